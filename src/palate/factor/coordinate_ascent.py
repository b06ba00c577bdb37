"""A variational fit of PMF in progress. See docs/models/pmf.md."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from palate.compute import Array, steps
from palate.factor import spectral
from palate.factor.model import Evidence
from palate.factor.ordinal import Expectation, Stars
from palate.factor.output import Output
from palate.factor.rows import Rows
from palate.factor.solver import Prepare, Side, Solved, scores, solve_side
from palate.factor.variants import (
    HELD_SHARE,
    SMALL_START,
    Standard,
    Variant,
    at_entries,
    held_out,
    standardised,
)
from palate.factor.whitening import Moments


class Hyperparameters(Protocol):
    """`PMF` explains them."""

    ridge: ClassVar[float]
    prior_scatter: ClassVar[float]
    spectral_start: ClassVar[float]
    pairs_a_vector_squared: ClassVar[int]
    most_vectors: ClassVar[int]
    rows_a_covariate: ClassVar[int]
    least_noise: ClassVar[float]
    trust_prior: ClassVar[int]


class Prior:
    """A side's prior: a ridge regression on covariates for the mean, and a full covariance."""

    def __init__(
        self, covariates: Array, active: Array, size: int, settings: Hyperparameters
    ) -> None:
        self.active, self._rows = active, slice(None) if active.all() else active
        used = covariates[self._rows]
        self.inverse = np.linalg.inv(used.T @ used + settings.ridge * np.eye(used.shape[1]))
        self.covariates = covariates.astype(np.float32)
        self.used = self.covariates[self._rows]
        self.mean: Array = np.zeros((len(active), size), np.float32)
        self.covariance = 0.1 * np.eye(size)
        self.anchor = settings.prior_scatter * np.eye(size)

    def learn(self, theta: Array, variance: Array) -> None:
        theta = theta[self._rows]
        slopes = self.inverse @ (self.used.T @ theta)
        self.mean = self.covariates @ slopes.astype(np.float32)
        residual = theta - self.mean[self._rows]
        self.covariance = (residual.T @ residual + variance + self.anchor) / (len(theta) + 1)


@dataclass(frozen=True)
class Targets:
    """Makes a block's targets and weights for a half sweep, so that no interaction has any state.

    Its note is the stars' tally, and each row's summed squared error.
    """

    standard: Standard
    side: int
    means: tuple[Array, Array] | None  # the block's side's and the other's, if scores are needed
    stars: Expectation | None
    trust: Array | None  # in each column
    on_trial: bool

    def __call__(self, block: Rows) -> tuple[Rows, tuple[Any, Any]]:
        targets, tally, errors = standardised(block, self.standard, self.side), None, None
        if self.means:
            expected = scores(block, *self.means)
            if self.stars:
                targets, tally = self.stars.of(block, expected)
            if self.trust is None:
                errors = np.bincount(block.owners, (targets - expected) ** 2, len(block.counts))
        weights = block.weights if self.trust is None else block.weights * self.trust[block.columns]
        if self.on_trial:
            weights = weights * ~held_out(block, self.side)
        return replace(block, targets=targets, weights=weights), (tally, errors)


def _held_error(block: Rows, standard: Standard, means: tuple[Array, Array]) -> float:
    held = block.select(held_out(block, 0))
    centre, unit = at_entries(held, standard, 0)
    return float(
        held.weights @ (centre + unit * scores(held, *means) - held.targets).astype(float) ** 2
    )


def _measurements(block: Rows) -> float:
    """A row that averages several impressions is one measurement; a faded one is less."""
    return float(np.minimum(block.weights, 1).sum(dtype=float))


class CoordinateAscent:
    """A fit in progress, on standardised targets."""

    def __init__(
        self,
        evidence: Evidence,
        rank: int,
        ordinal: bool,
        variant: Variant,
        settings: Hyperparameters,
    ) -> None:
        self.evidence, self.rng = evidence, np.random.default_rng(evidence.seed)
        self.standard, self.has_tails, self.settings = variant.standard, variant.has_tails, settings
        is_regularised = variant.random_start is not None
        self.least_noise = settings.least_noise * is_regularised
        self.stars = Stars(evidence) if ordinal else None
        self.rows = evidence.by_user, evidence.by_item
        self.count = sum(evidence.by_user.map(_measurements))
        self.noise, self.sweeps = 1.0, 0
        # Each side's Σ Cov(θ), over rows that have data.
        self.variances = [np.zeros(0), np.zeros(0)]
        self.understatement = 1.0  # of everyone's noise by `noise`, which leans to the trusted

        supported = math.sqrt(evidence.n_interactions / settings.pairs_a_vector_squared)
        count = int(np.clip(supported, rank, settings.most_vectors))
        covariates = self._covariates(0 if is_regularised else count)
        self.priors = [
            Prior(design, rows.counts > 0, rank + 1, settings)
            for design, rows in zip(covariates, self.rows, strict=True)
        ]
        items = (variant.random_start or SMALL_START) * self.rng.standard_normal(
            (evidence.n_items, rank + 1)
        )
        if not is_regularised:
            guide = covariates[1][:, 3 : 3 + rank]
            items[:, 1 : 1 + guide.shape[1]] += settings.spectral_start * guide
        self.sides = [Side.blank(evidence.n_users, rank + 1), Side.at(items)]

    def _covariates(self, count: int) -> list[Array]:
        """How much each user and item is rated, by whom or what, and their features."""
        counts, designs = [rows.counts + 1.0 for rows in self.rows], []
        features = self.evidence.user_features, self.evidence.item_features
        for n, vectors, extra in zip(
            counts, self._singular_vectors(counts, count), features, strict=True
        ):
            raw = np.column_stack([np.log(n), n**-0.5, vectors])
            # Rows with no interactions take the average, not the limit of having few.
            rated = raw[n > 1]
            scaled = (raw - rated.mean(axis=0)) / (
                rated.std(axis=0) + 1e-3 * np.abs(rated).max(axis=0) + 1e-12
            )
            scaled[n == 1] = 0
            scaled *= min(
                1.0, math.sqrt(len(rated) / (self.settings.rows_a_covariate * raw.shape[1]))
            )
            designs.append(
                np.column_stack([np.ones(len(n)), scaled, *([] if extra is None else [extra])])
            )
        return designs

    def _singular_vectors(self, counts: list[Array], count: int) -> list[Array]:
        """Of who rated what, with each side scaled by the fourth root of its counts."""
        if not count:
            return [np.empty((len(n), 0)) for n in counts]
        evidence, scales = self.evidence, (counts[0] ** -0.25, counts[1] ** -0.25)
        start = self.rng.standard_normal((evidence.n_items, min(count + 8, *map(len, counts))))
        left, eigenvalues, right = spectral.leading(
            evidence, 0, scales, np.zeros(evidence.n_items), start, 4
        )
        real = np.flatnonzero(eigenvalues[:count] > 1e-5 * eigenvalues[0])
        return [
            vectors[:, real] * scale[:, None]
            for vectors, scale in zip((left, right), scales, strict=True)
        ]

    def solve(
        self,
        side: int,
        rows: Rows,
        prior_mean: Array,
        certain: bool = False,
        prepare: Prepare | None = None,
    ) -> Solved:
        """One half sweep."""
        precision, own = np.linalg.inv(self.priors[side].covariance), self.sides[side]
        other = self.sides[1 - side]
        solved = solve_side(rows, other, self.noise, precision, prior_mean, own, certain, prepare)
        if not certain:
            # Rows with no interactions only echo the prior.
            idle = np.count_nonzero(~self.priors[side].active)
            self.variances[side] = solved.covariance - idle * self.priors[side].covariance
        return solved

    def trial(self, sweeps: int) -> float:
        """Sweep without the held-out interactions, and return the squared error on them."""
        for _ in steps("Trying a way to fit", sweeps):
            self.sweep(on_trial=True)
        means = self.sides[0].mean, self.sides[1].mean
        return sum(self.rows[0].map(_held_error, self.standard, means))

    def sweep(self, on_trial: bool = False) -> None:
        stars = self.stars.expectation(self.noise) if self.stars else None
        # To distrust the users who gave rare ratings would be to lean against those ratings.
        weighs_users, trust = self.sweeps and not self.has_tails, None
        for side, prior in enumerate(self.priors):
            means = self.sides[side].mean, self.sides[1 - side].mean
            scored = stars or (weighs_users and not side)
            targets = Targets(
                self.standard, side, means if scored else None, stars, trust, on_trial
            )
            solved = self.solve(side, self.rows[side], prior.mean, prepare=targets)
            prior.learn(self.sides[side].theta, self.variances[side])
            tallies, parts = zip(*solved.notes, strict=True)
            if weighs_users and not side:
                errors = np.concatenate(parts)
                trust = self._trust(errors)
                self.understatement = (errors.sum() + 1) / (trust @ errors + 1)
        spread = self.stars.update(stars, np.sum(tallies, axis=0)) if self.stars and stars else 0
        count = self.count * (1 - HELD_SHARE * on_trial)
        self.noise = max((max(solved.misfit, 0) + spread + 1) / (count + 2), self.least_noise)
        self.sweeps += 1

    def _trust(self, errors: Array) -> Array:
        """Items listen less to users whose ratings the model explains badly."""
        counts = self.rows[0].counts
        relative = errors / (errors.sum() / counts.sum() + 1e-12)
        trust = (self.settings.trust_prior + counts) / (self.settings.trust_prior + relative)
        return (trust / np.average(trust, weights=counts)).astype(np.float32)

    def moments(self) -> Moments:
        users, items = self.sides
        prior, theta = self.priors[0], users.theta
        active = theta[prior.active].astype(float)
        average = np.append(active.mean(axis=0), 1)
        population = np.cov(active.T, bias=True) + self.variances[0] / len(active)
        # The users' E[e eᵀ] in the order (bias, factors, 1), which is how items meet them.
        met = np.pad(population, (0, 1)) + np.outer(average, average)
        rows, columns = np.tril_indices(len(met))
        packed = (met[rows, columns] * np.where(rows == columns, 1, 2)).astype(np.float32)
        blocks = np.array_split(items.second, 1 + len(items.second) // 4096)
        squares = items.unit * np.concatenate([block @ packed for block in blocks])
        item_variance = squares - ((items.mean @ met) * items.mean).sum(axis=1)
        spreads = item_variance, population, prior.covariance, self.noise
        return Moments(theta, items.mean, *spreads, self.standard)

    def output(self, usual_variance: float) -> Output:
        if self.evidence.is_chance:
            return self.evidence.output(self.evidence.rates.noise)
        centre, unit = self.standard
        typical = np.average(unit**2, weights=self.rows[1].counts) if np.ndim(unit) else unit**2
        noise = float(typical) * self.noise * self.understatement
        if not self.stars:
            return self.evidence.output(noise)
        cuts, level_scores = (
            centre + unit * x for x in (self.stars.edges[1:-1], self.stars.typical)
        )
        return Output.ordinal(
            self.stars.levels, cuts, level_scores, noise, unit**2 * usual_variance
        )

    def usual_variance(self, moments: Moments) -> float:
        """About a typical interaction's score, from its item."""
        return float(np.average(moments.item_variance.clip(0), weights=self.rows[1].counts))
