"""Closed-form variational matrix factorisation. See docs/models/pmf.md."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palate.compute import Array, steps
from palate.errors import InputError, choose, whole
from palate.factor import spectral
from palate.factor.factors import Factors
from palate.factor.model import Evidence, Posterior
from palate.factor.ordinal import Expectation, Stars
from palate.factor.output import Output
from palate.factor.plans import (
    HELD_SHARE,
    Plan,
    Standard,
    at_entries,
    held_out,
    plans_for,
    standardised,
)
from palate.factor.rows import Rows
from palate.factor.solver import Prepare, Side, Solved, scores, solve_side
from palate.factor.whitening import Moments, to_factors

RIDGE = 10.0
_STEADYING = 20  # ordinary ratings that each user is credited with before being judged
_LEAST_NOISE = 0.75  # of the variance, in a wary fit


@dataclass(frozen=True)
class PMF:
    """The default for `objective="rating"`. The learned prior switches off unneeded factors.

    `likelihood` is "ordinal", "gaussian", or "auto" for ordinal where ratings are stars.
    `max_rank` counts the user's bias as one.
    """

    name = "pmf"
    max_rank: int | None = None
    sweeps: int = 24
    likelihood: str = "auto"

    def __post_init__(self) -> None:
        choose(dict.fromkeys(("auto", "ordinal", "gaussian")), self.likelihood, "likelihood")
        whole(self.sweeps, "sweeps")
        whole(1 if self.max_rank is None else self.max_rank, "max_rank")

    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Factors:
        fit = self.start(evidence, previous)
        for _ in steps("Fitting ratings", self.sweeps - fit.sweeps):
            fit.sweep()
        moments = fit.moments()
        return to_factors(evidence, moments, fit.output(fit.usual_doubt(moments)))

    def start(self, evidence: Evidence, previous: Posterior | None = None) -> "Sweeper":
        if self.likelihood == "ordinal" and not evidence.levels:
            raise InputError("the ordinal likelihood needs ratings with 3 to 21 distinct levels")
        rank = (self.max_rank or supported_rank(evidence)) - 1  # one is the user's bias
        ordinal = bool(evidence.levels) and self.likelihood != "gaussian"
        plans = plans_for(evidence, ordinal)
        fits = (
            Sweeper(evidence, min(rank, plan.max_rank or rank), ordinal, previous, plan)
            for plan in plans
        )
        if len(plans) == 1:
            return next(fits)
        return min(fits, key=lambda fit: fit.trial(3 * self.sweeps // 4))

    def restore(self, state: dict[str, Any]) -> Factors:
        return Factors.restore(state)


def supported_rank(evidence: Evidence) -> int:
    """More answers can support more factors, if users and items each have enough of them."""
    each = evidence.n_answers / (evidence.n_users + evidence.n_items)
    return 1 + int(np.clip(round(min(evidence.n_answers**0.25, max(2 * each, 10))), 2, 30))


class Prior:
    """A side's prior: a ridge regression on covariates for the mean, and a full covariance."""

    def __init__(self, covariates: Array, active: Array, size: int) -> None:
        self.active, self._rows = active, slice(None) if active.all() else active
        used = covariates[self._rows]
        self.inverse = np.linalg.inv(used.T @ used + RIDGE * np.eye(used.shape[1]))
        self.covariates = covariates.astype(np.float32)
        self.used = self.covariates[self._rows]
        self.mean: Array = np.zeros((len(active), size), np.float32)
        self.covariance = 0.1 * np.eye(size)
        # A little prior scatter keeps a factor from dying before the data have spoken.
        self.anchor = min(1.5, 0.002 * len(used) + 0.1) * np.eye(size)

    def learn(self, theta: Array, doubt: Array) -> None:
        theta = theta[self._rows]
        slopes = self.inverse @ (self.used.T @ theta)
        self.mean = self.covariates @ slopes.astype(np.float32)
        residual = theta - self.mean[self._rows]
        self.covariance = (residual.T @ residual + doubt + self.anchor) / (len(theta) + 1)


@dataclass(frozen=True)
class Targets:
    """Makes a block's targets and weights for a half sweep, so that no answer has any state.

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


def _head_start(factors: Array, guide: Array, previous: Posterior | None) -> None:
    factors[:, : guide.shape[1]] += 0.3 * guide
    if previous is not None and previous.n_items:
        lines = previous.lines()[:, 2 : 2 + factors.shape[1]]
        warmed = factors[: len(lines), : lines.shape[1]]
        warmed[:] = 0.3 * (warmed + lines / (lines.std(axis=0) + 1e-9))


class Sweeper:
    """A fit in progress, on standardised targets."""

    def __init__(
        self, evidence: Evidence, rank: int, ordinal: bool, previous: Posterior | None, plan: Plan
    ) -> None:
        self.evidence, self.rng = evidence, np.random.default_rng(evidence.seed)
        self.standard, self.has_tails, start, _ = plan
        self.least_noise = 0.0 if start is None else _LEAST_NOISE
        self.stars = Stars(evidence) if ordinal else None
        self.rows = evidence.by_user, evidence.by_item
        self.count = sum(evidence.by_user.map(_measurements))
        self.noise, self.sweeps = max(0.7, self.least_noise), 0
        self.doubts = [np.zeros(0), np.zeros(0)]  # each side's Σ Cov(θ), over rows with answers
        self.understatement = 1.0  # of everyone's noise by `noise`, which leans to the trusted

        count = int(np.clip(math.sqrt(evidence.n_answers) / 14, rank, 72))
        covariates = self._covariates(count if start is None else 0)
        self.priors = [
            Prior(design, rows.counts > 0, rank + 1)
            for design, rows in zip(covariates, self.rows, strict=True)
        ]
        items = (0.03 if start is None else start) * self.rng.standard_normal(
            (evidence.n_items, rank + 1)
        )
        if start is None:
            _head_start(items[:, 1:], covariates[1][:, 3 : 3 + rank], previous)
        self.sides = [Side.blank(evidence.n_users, rank + 1), Side.at(items)]

    def _covariates(self, count: int) -> list[Array]:
        """How much each user and item is rated, by whom or what, and their features."""
        evidence = self.evidence
        counts = [rows.counts + 1.0 for rows in self.rows]
        width = min(count + 8, evidence.n_users, evidence.n_items) if count else 1
        start = self.rng.standard_normal((evidence.n_items, width))
        scales = counts[0] ** -0.25, counts[1] ** -0.25
        centre = np.zeros(evidence.n_items)
        left, energy, right = spectral.leading(evidence, 0, scales, centre, start, 4 * bool(count))
        real = np.flatnonzero(energy[:count] > 1e-5 * energy[0])
        designs = []
        features = evidence.user_features, evidence.item_features
        for n, scale, vectors, extra in zip(counts, scales, (left, right), features, strict=True):
            raw = np.column_stack([np.log(n), n**-0.5, vectors[:, real] * scale[:, None]])
            # Rows with no answers take the average, not the limit of having few.
            rated = raw[n > 1]
            scaled = (raw - rated.mean(axis=0)) / (
                rated.std(axis=0) + 1e-3 * np.abs(rated).max(axis=0) + 1e-12
            )
            scaled[n == 1] = 0
            # On a small log, many covariates would explain each row by itself.
            scaled *= min(1.0, math.sqrt(len(rated) / (20 * raw.shape[1])))
            designs.append(
                np.column_stack([np.full(len(n), 3.0), scaled, *([] if extra is None else [extra])])
            )
        return designs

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
            # Rows with no answers only echo the prior.
            idle = np.count_nonzero(~self.priors[side].active)
            self.doubts[side] = solved.covariance - idle * self.priors[side].covariance
        return solved

    def trial(self, sweeps: int) -> float:
        """Sweep without the held-out answers, and return the squared error on them."""
        for _ in steps("Trying a way to fit", sweeps):
            self.sweep(on_trial=True)
        means = self.sides[0].mean, self.sides[1].mean
        return sum(self.rows[0].map(_held_error, self.standard, means))

    def sweep(self, on_trial: bool = False) -> None:
        # At first every score is 0, and the noise is all of the targets' variance.
        stars = self.stars.expectation(self.noise if self.sweeps else 1.0) if self.stars else None
        # To doubt the users who gave rare ratings would be to lean against those ratings.
        weighs_users, trust = self.sweeps and not self.has_tails, None
        for side, prior in enumerate(self.priors):
            means = self.sides[side].mean, self.sides[1 - side].mean
            scored = stars or (weighs_users and not side)
            targets = Targets(
                self.standard, side, means if scored else None, stars, trust, on_trial
            )
            solved = self.solve(side, self.rows[side], prior.mean, prepare=targets)
            prior.learn(self.sides[side].theta, self.doubts[side])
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
        trust = (_STEADYING + counts) / (_STEADYING + relative)
        return (trust / np.average(trust, weights=counts)).astype(np.float32)

    def moments(self) -> Moments:
        users, items = self.sides
        prior, theta = self.priors[0], users.theta
        active = theta[prior.active].astype(float)
        average = np.append(active.mean(axis=0), 1)
        population = np.cov(active.T, bias=True) + self.doubts[0] / len(active)
        # The users' E[e eᵀ] in the order (bias, factors, 1), which is how items meet them.
        met = np.pad(population, (0, 1)) + np.outer(average, average)
        rows, columns = np.tril_indices(len(met))
        packed = (met[rows, columns] * np.where(rows == columns, 1, 2)).astype(np.float32)
        blocks = np.array_split(items.second, 1 + len(items.second) // 4096)
        squares = items.unit * np.concatenate([block @ packed for block in blocks])
        doubt = squares - ((items.mean @ met) * items.mean).sum(axis=1)
        spreads = doubt, population, prior.covariance, self.noise
        return Moments(theta, items.mean, *spreads, self.standard)

    def output(self, usual_doubt: float) -> Output:
        if self.evidence.is_chance:
            return self.evidence.output(self.evidence.rates[0].noise)
        centre, unit = self.standard
        typical = np.average(unit**2, weights=self.rows[1].counts) if np.ndim(unit) else unit**2
        noise = float(typical) * self.noise * self.understatement
        if not self.stars:
            return self.evidence.output(noise)
        cuts, level_scores = (
            centre + unit * x for x in (self.stars.edges[1:-1], self.stars.typical)
        )
        return Output.ordinal(self.stars.levels, cuts, level_scores, noise, unit**2 * usual_doubt)

    def usual_doubt(self, moments: Moments) -> float:
        """About a typical answer's score: the item's share, and as much again for the user's."""
        return 2 * float(np.average(moments.doubt.clip(0), weights=self.rows[1].counts))
