"""Likes as factor analysis: a user's likes are p + F·w + noise. See docs/models/likes.md."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from palate.compute import Array, steps
from palate.errors import whole
from palate.factor import spectral
from palate.factor.calibration import chance_output
from palate.factor.factors import Factors, item_table
from palate.factor.impression_update import with_impressions
from palate.factor.model import Evidence, Feedback, Model
from palate.factor.output import Output
from palate.factor.pmf import PMF
from palate.factor.rows import Rows
from palate.factor.sessions import play_sessions


@dataclass(frozen=True)
class Likes:
    """The factor model alone. The fit chooses a rank up to `max_rank`."""

    name = "likes"
    handles = Feedback.IMPLICIT, Feedback.IMPRESSIONS
    max_rank: int = 64

    # What a logged user's having no row for an item weighs, against a real miss.
    unobserved_weight: ClassVar[float] = 0.5
    # A user counts for (their likes) ** −this, or the keenest would set the factors by themselves.
    activity_power: ClassVar[float] = 0.5
    # Subspace iteration finds the last components badly, unless it carries more and repeats.
    oversampling: ClassVar[int] = 16
    passes: ClassVar[int] = 3
    # Enough to judge the components and calibrate. A small log gets them from up to four folds.
    held_out_users: ClassVar[int] = 300
    # A sparse log's components are single popular items, and pass by chance without this margin.
    noise_margin: ClassVar[float] = 1.05
    # Components with less of their variance shared between items would cost time, and add nothing.
    least_shared: ClassVar[float] = 0.01
    # The leading factors that live impressions may move. An item that the log lacks has no others.
    moved_by_impressions: ClassVar[int] = 16

    def __post_init__(self) -> None:
        whole(self.max_rank, "max_rank")

    def for_feedback(self, feedback: Feedback) -> Model:
        return self if feedback is Feedback.IMPLICIT else PMF(self.max_rank)

    def fit(self, evidence: Evidence, previous: Any = None) -> Factors:
        chosen = evidence.self_selected
        if chosen is None or chosen.all() or not evidence.targets[chosen].any():
            return self._fit_self_selected(evidence)
        factors = self._fit_self_selected(evidence.select(chosen))
        return with_impressions(factors, evidence, chosen, self.moved_by_impressions)

    def restore(self, state: dict[str, Any]) -> Factors:
        return Factors.restore(state)

    def _fit_self_selected(self, evidence: Evidence) -> Factors:
        """Held-out users say how much of each component is shared, and what scores mean. Then fit all."""
        rng = np.random.default_rng(evidence.seed)
        active = evidence.by_user.counts > 0
        width = min(self.max_rank + self.oversampling, int(active.sum()), evidence.n_items)
        start = rng.standard_normal((evidence.n_items, width), np.float32)
        shuffled = rng.permutation(np.flatnonzero(active))
        size = min(len(shuffled) // 4, self.held_out_users)
        folds = min(4, math.ceil(self.held_out_users / size)) if size else 0
        likes = spectral.multiply(evidence.by_user, np.ones((evidence.n_items, 1)))[:, 0]
        weights = (likes + 1) ** -self.activity_power
        trials = []
        for fold in steps("Fitting likes", folds):
            held = np.isin(np.arange(len(active)), shuffled[fold * size : (fold + 1) * size])
            components = Components(evidence, weights * (active & ~held), start, self.passes)
            trials.append((components, _rows_of(evidence, held), weights[held]))
        # Only the last fit may start from a basis that has seen the held-out users.
        # Under a hundredth of all users would not turn it.
        start, passes = (
            (trials[-1][0].right, 100 * size > len(shuffled)) if trials else (start, self.passes)
        )
        everyone, shared = (
            Components(evidence, weights * active, start, passes),
            np.full(width, 0.5),
        )
        if trials:
            shares = [
                one.shared_variance(held, own, self.noise_margin) for one, held, own in trials
            ]
            shared = _decreasing(np.mean(shares, axis=0))
        shared = shared[: np.clip((shared > self.least_shared).sum(), 1, self.max_rank)].clip(
            self.least_shared, 1
        )
        played = [np.empty((0, 2))]
        for components, newcomers, _ in trials:
            played += play_sessions(
                components.factors(shared, self.unobserved_weight), newcomers.by_user
            )
        scores, liked = np.concatenate(played).T
        factors = everyone.factors(shared, self.unobserved_weight)
        return replace(factors, output=chance_output(scores, liked, everyone.typical))


@dataclass(frozen=True)
class Hybrid(Likes):
    """The default for `objective="like"`: these factors, which a recommender joins with other signals."""

    name = "hybrid"


def _decreasing(shares: Array) -> Array:
    from scipy.optimize import isotonic_regression

    return isotonic_regression(shares, increasing=False).x


def _rows_of(evidence: Evidence, users: Array) -> Evidence:
    """A few users' rows, in this process, with those users numbered from 0."""
    counts, *entries = map(np.concatenate, zip(*evidence.by_user.map(_pick, users), strict=True))
    return Evidence(Rows(np.append(0, counts.cumsum()), *entries), evidence.n_items)  # type: ignore[arg-type]


def _pick(block: Rows, users: Array) -> tuple[Any, ...]:
    some = block.select(np.repeat(users[block.own], block.counts))
    return some.counts[users[block.own]], some.columns, some.targets, some.weights, some.liked


def _item_moments(evidence: Evidence, share: Array) -> tuple[Array, Array]:
    """Each item's mean and variance, over users who count for these shares."""
    mean, square = (spectral.multiply(evidence.by_item, share[:, None], p)[:, 0] for p in (1, 2))
    return mean.astype(float), np.maximum(square - mean**2, 0).astype(float)


class Components:
    """The leading principal components of users' likes, each user counting for their `sample_weight`."""

    def __init__(self, evidence: Evidence, sample_weight: Array, start: Array, passes: int) -> None:
        self.evidence, self.included = evidence, sample_weight > 0
        share = sample_weight / sample_weight.sum()
        self.mean, self.variance = _item_moments(evidence, share)
        # The variance of a typical liked item: the yardstick that makes sparsity not matter.
        self.typical = max(float(self.mean @ self.variance / max(self.mean.sum(), 1e-12)), 1e-6)
        self.scale = np.sqrt(self.variance) + math.sqrt(self.typical)
        scales = np.sqrt(share), 1 / self.scale
        _, self.eigenvalues, self.right = spectral.leading(
            evidence, 1, scales, self.mean, start, passes
        )

    def shared_variance(self, held: Evidence, sample_weight: Array, margin: float) -> Array:
        """The share of each component's variance that other users show too, beyond items' own noise."""
        share = sample_weight / sample_weight.sum()
        mean, variance = _item_moments(held, share)
        directions = self.right / self.scale[:, None].astype(np.float32)
        projected = spectral.multiply(held.by_user, directions)
        total = share @ (projected - mean.astype(np.float32) @ directions) ** 2
        noise = margin * variance.astype(np.float32) @ directions**2
        return (total - noise) / (self.eigenvalues + 1e-9 * self.eigenvalues[0] + 1e-30)

    def factors(self, shared: Array, unobserved_weight: float) -> Factors:
        """With a factor for each of the leading components' `shared` variances."""
        n_users, rank, typical = int(self.included.sum()), len(shared), self.typical
        shrunk = self.eigenvalues[:rank] * np.sqrt(shared)
        vectors = self.right[:, :rank] * np.sqrt(shrunk, dtype=np.float32)
        vectors *= self.scale[:, None].astype(np.float32)
        residual = np.maximum(self.variance - (vectors**2).sum(axis=1), 0)
        # By its own noise alone, one like of a rare item would outweigh all the rest.
        noise = (residual + typical) / 2
        item_variance = (self.variance + typical / n_users) * rank / n_users

        # Rotate the factors so that a logged user's unobserved items have a diagonal precision.
        unobserved = unobserved_weight * (self.evidence.by_item.counts > 0)
        weighted = vectors * (unobserved / (noise + item_variance))[:, None].astype(np.float32)
        precision, rotation = np.linalg.eigh((weighted.T @ vectors).astype(float))
        rotation, in_log = rotation[:, ::-1].astype(np.float32), self.evidence.in_log
        known = self.included & (True if in_log is None else in_log)
        information = -(self.mean.astype(np.float32) @ weighted)[None] @ rotation
        vectors = vectors @ rotation
        table = item_table(vectors, self.mean, item_variance, noise, unobserved)
        output = Output.clipped(0, 1, typical, rate=0.1)
        return Factors(vectors, table, precision[::-1].clip(0), known, information, output)
