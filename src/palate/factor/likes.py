"""Likes as factor analysis: a user's likes are p + F·w + noise. See docs/models/likes.md."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel, spread, steps
from palate.errors import whole
from palate.factor import search, spectral
from palate.factor.calibration import chance_output
from palate.factor.factors import Factors, item_table
from palate.factor.impressions import with_impressions
from palate.factor.model import Evidence, Posterior
from palate.factor.output import Output
from palate.factor.pmf import PMF, supported_rank
from palate.factor.rows import Rows
from palate.factor.search import NOISE, OFFSET

SILENCE = 0.5  # what a gap in the log weighs against a real miss
_SPARE_FACTORS = 16
_HELD_OUT_USERS = 300
_REHEARSAL_STEPS = 12


@dataclass(frozen=True)
class Likes:
    """The default for `objective="like"`. The fit chooses a rank up to `max_rank`."""

    name = "likes"
    max_rank: int = 64

    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Factors:
        whole(self.max_rank, "max_rank")
        chosen = evidence.chosen
        logged = None if chosen is None else evidence.select(chosen)
        if chosen is None or logged is None or not any(logged.by_user.map(_has_like)):
            return PMF(min(self.max_rank, supported_rank(evidence))).fit(evidence, previous)
        factors = self._fit_chosen(logged)
        return factors if chosen.all() else with_impressions(factors, evidence, chosen)

    def restore(self, state: dict[str, Any]) -> Factors:
        return Factors.restore(state)

    def _fit_chosen(self, evidence: Evidence) -> Factors:
        """Held-out users say how much of each factor is real and what scores mean. Then fit all."""
        rng = np.random.default_rng(evidence.seed)
        active = evidence.by_user.counts > 0
        width = min(self.max_rank + _SPARE_FACTORS, int(active.sum()), evidence.n_items)
        start = rng.standard_normal((evidence.n_items, width), np.float32)
        shuffled = rng.permutation(np.flatnonzero(active))
        size = min(len(shuffled) // 4, _HELD_OUT_USERS)
        folds = min(4, math.ceil(_HELD_OUT_USERS / size)) if size else 0
        # The keenest users would otherwise set the factors by themselves.
        say = (
            spectral.multiply(evidence.by_user, np.ones((evidence.n_items, 1)))[:, 0] + 5
        ) ** -0.3
        trials = []
        for fold in steps("Fitting likes", folds):
            held = np.isin(np.arange(len(active)), shuffled[fold * size : (fold + 1) * size])
            analysis = Analysis(evidence, say * (active & ~held), start, 3)
            trials.append((analysis, _answers_of(evidence, held), say[held]))
        # Only the last fit may start from a basis that has seen the held-out users.
        # Under a hundredth of all users would not turn it.
        start, passes = (trials[-1][0].right, 100 * size > len(shuffled)) if trials else (start, 3)
        everyone = Analysis(evidence, say * active, start, passes)
        real = np.full(width, 0.5)
        if trials:
            real = _falling(np.mean([one.real_share(held, says) for one, held, says in trials], 0))
        real = real[: self.max_rank]
        rehearsals = [np.empty((0, 3))]
        for analysis, newcomers, _ in trials:
            rehearsals += _rehearse(analysis.factors(real), newcomers.by_user)
        factors = everyone.factors(real)
        scores, liked, weights = np.concatenate(rehearsals).T
        return replace(factors, output=chance_output(scores, liked, weights, everyone.typical))


def _has_like(block: Rows) -> bool:
    return bool(block.targets.any())


def _answers_of(evidence: Evidence, users: Array) -> Evidence:
    """A few users' answers, in this process, with those users numbered from 0."""
    counts, *entries = map(np.concatenate, zip(*evidence.by_user.map(_pick, users), strict=True))
    return Evidence(Rows(np.append(0, counts.cumsum()), *entries), evidence.n_items)  # type: ignore[arg-type]


def _pick(block: Rows, users: Array) -> tuple[Any, ...]:
    some = block.select(np.repeat(users[block.own], block.counts))
    return some.counts[users[block.own]], some.columns, some.targets, some.weights, some.liked


def _item_moments(evidence: Evidence, share: Array) -> tuple[Array, Array]:
    """Each item's mean and variance, over users who count for these shares."""
    mean, square = (spectral.multiply(evidence.by_item, share[:, None], p)[:, 0] for p in (1, 2))
    return mean.astype(float), np.maximum(square - mean**2, 0).astype(float)


class Analysis:
    """The leading principal components of users' likes. `say` is how much each user counts."""

    def __init__(self, evidence: Evidence, say: Array, start: Array, passes: int) -> None:
        self.evidence, self.included, share = evidence, say > 0, say / say.sum()
        self.mean, self.variance = _item_moments(evidence, share)
        # The variance of a typical liked item: the yardstick that makes sparsity not matter.
        self.typical = max(float(self.mean @ self.variance / max(self.mean.sum(), 1e-12)), 1e-6)
        self.scale = np.sqrt(self.variance) + 1.4 * math.sqrt(self.typical)
        scales = np.sqrt(share), 1 / self.scale
        _, self.energy, self.right = spectral.leading(evidence, 1, scales, self.mean, start, passes)

    def real_share(self, held: Evidence, say: Array) -> Array:
        """The share of each component's energy that other users show too, beyond items' own noise."""
        share = say / say.sum()
        mean, variance = _item_moments(held, share)
        directions = self.right / self.scale[:, None].astype(np.float32)
        projected = spectral.multiply(held.by_user, directions)
        energy = share @ (projected - mean.astype(np.float32) @ directions) ** 2
        # All of it, and a margin for chance: a sparse log's components are single popular items.
        noise = 1.05 * variance.astype(np.float32) @ directions**2
        return (energy - noise) / (self.energy + 1e-9 * self.energy[0] + 1e-30)

    def factors(self, real: Array) -> Factors:
        n_users, variance, typical = int(self.included.sum()), self.variance, self.typical
        rank = max(1, int((real > 0.01).sum()))
        kept = self.energy[:rank] * np.sqrt(real[:rank].clip(0.01, 1))
        vectors = self.right[:, :rank] * np.sqrt(kept, dtype=np.float32)
        vectors *= self.scale[:, None].astype(np.float32)
        residual = np.maximum(variance - (vectors**2).sum(axis=1), 0.1 * variance)
        # Without a floor on the noise, one like of a rare item would outweigh all the rest.
        doubt = 0.5 * (variance + typical / n_users) * rank / n_users
        noise = 0.5 * residual + 0.4 * typical

        # Turn the factors so that a known user's silence has a diagonal precision.
        silence = SILENCE * (self.evidence.by_item.counts > 0)
        weighted = vectors * (silence / (noise + doubt))[:, None].astype(np.float32)
        strength, turn = np.linalg.eigh((weighted.T @ vectors).astype(float))
        turn = turn[:, ::-1].astype(np.float32)
        in_log = self.evidence.in_log
        known = self.included & (True if in_log is None else in_log)
        shift = np.outer(known, -(self.mean.astype(np.float32) @ weighted) @ turn)
        vectors = vectors @ turn
        table = item_table(vectors, self.mean, doubt, noise, silence)
        output = Output.clipped(0, 1, typical, rate=0.1)
        return Factors(vectors, table, strength[::-1].clip(0), known, shift, output)


def _falling(shares: Array) -> Array:
    """The nearest falling sequence, by the min-max formula of isotonic regression."""
    totals, places = np.append(0, shares.cumsum()), np.arange(len(shares))
    lengths = places - places[:, None] + 1
    means = np.where(lengths > 0, (totals[1:] - totals[:-1, None]) / lengths.clip(1), -np.inf)
    highest_onward = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return np.where(lengths > 0, highest_onward, np.inf).min(axis=0)


def _rehearse(factors: Factors, users: Rows) -> list[Array]:
    """Rows of (score, liked, weight) from treating some users as new."""
    answers: Any = users.starts, users.columns, users.targets, users.liked
    arrays: Any = factors.vectors, factors.table, *factors.index, *answers
    quarters = np.array_split(np.arange(len(users.counts)), 4)
    return spread(lambda some: _sessions(some, *arrays), quarters)


@kernel
def _sessions(
    users: Array,
    vectors: Array,
    table: Array,
    sketch: Array,
    order: Array,
    tiers: Array,
    starts: Array,
    items: Array,
    targets: Array,
    liked: Array,
) -> Array:
    (n_items, rank), index = vectors.shape, (vectors, table, sketch, order, tiers)
    trials, count = np.empty((len(users) * _REHEARSAL_STEPS * 20, 3)), 0
    entry_of, allowed = np.full(n_items, -1), np.ones(n_items, np.bool_)
    shown, listed = np.empty(_REHEARSAL_STEPS, np.int32), np.empty(20, np.int32)
    for user in users:
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = entry
        belief = gaussian.from_precision(np.eye(rank), np.zeros(rank))
        for step in range(min(_REHEARSAL_STEPS, n_items)):
            top = search.best(*index, allowed, shown[:step], belief, 10, 0.0, 0.0, 0.0, 0)
            # The top ten matter most. Ten from anywhere give the curve its lower end.
            for place in range(20):
                anywhere = (user * 7919 + step * 20 + place) * 104729 % n_items
                listed[place] = top[place] if place < len(top) else anywhere
            scores = search.means(vectors, table, listed, belief[-1], 0)
            for place, item in enumerate(listed):
                trials[count, 0] = scores[place]
                trials[count, 1] = entry_of[item] >= 0 and liked[entry_of[item]]
                trials[count, 2] = (1.0 if place < len(top) else 0.3) * (3 if step == 0 else 1)
                count += 1
            pick = shown[step] = top[0]
            target = targets[entry_of[pick]] if entry_of[pick] >= 0 else 0.0
            gaussian.absorb(
                belief, vectors[pick], target - table[pick, OFFSET], 1 / table[pick, NOISE]
            )
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = -1
    return trials[:count]
