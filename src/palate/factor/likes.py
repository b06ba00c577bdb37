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
from palate.factor.model import Evidence, Posterior
from palate.factor.output import Output
from palate.factor.pmf import PMF
from palate.factor.search import NOISE, OFFSET

SILENCE = 0.5  # what a gap in the log weighs against a real miss
_SPARE_FACTORS = 16
_REHEARSAL_USERS = 300
_REHEARSAL_STEPS = 12
T = dict(floor=.5,damp=1.4,ua=.15,soft=2,nz=.7,sh=.5,om=.5,passes=3)


@dataclass(frozen=True)
class Likes:
    """The default for `objective="like"`. The fit chooses a rank up to `max_rank`."""

    name = "likes"
    max_rank: int = 64

    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Factors:
        whole(self.max_rank, "max_rank")
        if evidence.chosen is None or not evidence.targets[evidence.chosen].any():
            return PMF().fit(evidence, previous)
        return self._fit_chosen(evidence.select(evidence.chosen))

    def restore(self, state: dict[str, Any]) -> Factors:
        return Factors.restore(state)

    def _fit_chosen(self, evidence: Evidence) -> Factors:
        """Rehearse on held-out users to learn what scores mean, then fit on everyone."""
        rng = np.random.default_rng(evidence.seed)
        active = np.diff(evidence.by_user.starts) > 0
        width = min(self.max_rank + _SPARE_FACTORS, int(active.sum()), evidence.n_items)
        basis = rng.standard_normal((evidence.n_items, width), np.float32)
        shuffled = rng.permutation(np.flatnonzero(active))
        size = min(len(shuffled) // 4, _REHEARSAL_USERS)
        folds = min(4, math.ceil(_REHEARSAL_USERS / size)) if size else 0
        start, trials = basis, [np.empty((0, 3))]
        for fold in steps("Fitting likes", folds + 1):
            held = shuffled[fold * size : (fold + 1) * size] if fold < folds else shuffled[:0]
            included = active.copy()
            included[held] = False
            # Only the last fit may start from a basis that has seen the held-out users.
            warm = 0 < fold == folds
            factors, start = self._analyse(evidence, included, start if warm else basis, warm)
            trials += _rehearse(factors, evidence, held)
        return replace(factors, output=chance_output(*np.concatenate(trials).T, factors.output.noise))

    def _analyse(
        self, evidence: Evidence, included: Array, start: Array, warm: bool
    ) -> tuple[Factors, Array]:
        values, n_users = evidence.targets * evidence.weights, int(included.sum())
        # The keenest users would otherwise set the factors by themselves.
        totals = spectral.multiply(evidence.by_user, values, np.ones((evidence.n_items, 1)))[:, 0]
        share = included * (totals + 5.0) ** -T["ua"]
        share /= share.sum()
        by_item, order = evidence.transposed
        mean, square = (
            spectral.multiply(by_item, v, share[:, None])[:, 0].astype(float)
            for v in (values[order], values[order] ** 2)
        )
        variance = np.maximum(square - mean**2, 0)
        # The variance of a typical liked item: the yardstick that makes sparsity not matter.
        typical = max(float(mean @ variance / max(mean.sum(), 1e-12)), 1e-6)
        scale = np.sqrt(variance) + T["damp"] * math.sqrt(typical)
        scales = np.sqrt(share), 1 / scale
        _, energy, right = spectral.leading(evidence, values, scales, mean, start, 1 if warm else T["passes"])

        # Noise alone would spread this much energy over each factor, so shrink those near it.
        bulk = (variance / scale**2).sum() / n_users + 1e-12
        first_unused = energy[self.max_rank] if len(energy) > self.max_rank else 0.0
        kept = (energy - T["sh"] * first_unused).clip(0) * energy / (energy + T["soft"] * bulk)
        rank = max(1, int((kept[: self.max_rank] > 0.02 * bulk).sum()))
        vectors = right[:, :rank] * np.sqrt(kept[:rank], dtype=np.float32)
        vectors *= scale[:, None].astype(np.float32)
        residual = np.maximum(variance - (vectors**2).sum(axis=1), 0.1 * variance)
        doubt = T["nz"] * (variance + typical / n_users) * rank / n_users
        noise = T["nz"] * (residual + T["floor"] * typical)

        # Turn the factors so that a known user's silence has a diagonal precision.
        covered = np.diff(by_item.starts) > 0
        silence = T["om"] * covered
        weighted = vectors * (silence / (noise + doubt))[:, None].astype(np.float32)
        strength, turn = np.linalg.eigh((weighted.T @ vectors).astype(float))
        turn = turn[:, ::-1].astype(np.float32)
        shift = np.outer(included, -(mean.astype(np.float32) @ weighted) @ turn)
        vectors = vectors @ turn
        table = item_table(vectors, mean, doubt, noise, silence)
        output = Output.clipped(0, 1, typical)
        return Factors(vectors, table, strength[::-1].clip(0), included, shift, output), right


def _rehearse(factors: Factors, evidence: Evidence, users: Array) -> list[Array]:
    """Rows of (score, liked, weight) from treating some users as new."""
    arrays = factors.vectors, factors.table, *factors.tiers, *evidence.by_user
    return spread(
        lambda some: _sessions(*arrays, evidence.targets, evidence.liked, some),
        np.array_split(users, 4) if len(users) else [],
    )


@kernel
def _sessions(
    vectors: Array,
    table: Array,
    order: Array,
    tiers: Array,
    starts: Array,
    items: Array,
    targets: Array,
    liked: Array,
    users: Array,
) -> Array:
    n_items, rank = vectors.shape
    trials, count = np.empty((len(users) * _REHEARSAL_STEPS * 20, 3)), 0
    entry_of, allowed = np.full(n_items, -1), np.ones(n_items, np.bool_)
    shown, listed = np.empty(_REHEARSAL_STEPS, np.int32), np.empty(20, np.int32)
    for user in users:
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = entry
        belief = gaussian.from_precision(np.eye(rank), np.zeros(rank))
        for step in range(min(_REHEARSAL_STEPS, n_items)):
            top = search.best(
                vectors, table, order, tiers, allowed, shown[:step], belief, 10, 0.0, 0.0, 0.0, 0
            )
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
            gaussian.absorb(belief, vectors[pick], target - table[pick, OFFSET], 1 / table[pick, NOISE])
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = -1
    return trials[:count]
