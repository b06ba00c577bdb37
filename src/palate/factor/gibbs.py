"""Bayesian PMF by Gibbs sampling, on the closed-form model's solver. See docs/models/pmf.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, steps
from palate.errors import InputError, whole
from palate.factor import search
from palate.factor.coordinate_ascent import CoordinateAscent, Prior
from palate.factor.factors import Factors
from palate.factor.model import Evidence, FactorPosterior, Observations, Pool, Posterior, UserPriors
from palate.factor.pmf import PMF
from palate.factor.rows import Rows
from palate.factor.solver import scores
from palate.factor.variants import standardised
from palate.factor.whitening import to_factors
from palate.policies.scores import Scores

_MAX_BYTES = 8 << 30


@dataclass(frozen=True)
class Gibbs:
    """Keeps `samples` draws of the items, one in every `thinning`. Users are integrated out."""

    name = "gibbs"
    samples: int = 100
    thinning: int = 3
    burn_in: int = 30
    max_rank: int | None = None
    likelihood: str = "auto"

    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Ensemble:
        total = whole(self.samples, "samples") * whole(self.thinning, "thinning")
        fit = PMF(self.max_rank, likelihood=self.likelihood).start(evidence)
        if self.samples * sum(side.mean.nbytes for side in fit.sides) > _MAX_BYTES:
            raise InputError(
                f"{self.samples} samples of this log would take over 8 GiB; use model='pmf'"
            )
        for _ in range(15):
            fit.sweep()
        variational, rows = fit.moments(), _draw_targets(fit, _scores(fit))
        usual, fit.understatement = fit.usual_variance(variational), 1.0
        like, members = to_factors(evidence, variational, fit.output(usual)).vectors, []
        for step in steps("Sampling", whole(self.burn_in, "burn_in", 0) + total):
            if step >= self.burn_in and (step - self.burn_in) % self.thinning == 0:
                fit.solve(0, rows, fit.priors[0].mean)
                members.append(to_factors(evidence, fit.moments(), fit.output(usual), like))
            rows = _sample(fit, rows)
        return Ensemble(members)

    def restore(self, state: dict[str, Any]) -> Ensemble:
        return Ensemble.restore(state)


def draw_side(fit: CoordinateAscent, side: int, rows: Rows) -> None:
    """Solving with noise added to the targets and the prior mean gives an exact posterior draw."""
    prior, rng = fit.priors[side], fit.rng
    jitter = rng.standard_normal(len(rows.targets), np.float32) * np.sqrt(fit.noise / rows.weights)
    start = (
        prior.mean + rng.standard_normal(prior.mean.shape) @ np.linalg.cholesky(prior.covariance).T
    )
    fit.solve(side, rows.with_targets(rows.targets + jitter), start, certain=True)


def _draw_prior(prior: Prior, theta: Array, rng: np.random.Generator) -> None:
    """The covariance from its inverse Wishart, then the regression from its matrix normal."""
    used, theta, size = prior.used, theta[prior.active], theta.shape[1]
    slopes = prior.inverse @ (used.T @ theta)
    residual = theta - used @ slopes
    scatter = residual.T @ residual + PMF.ridge * slopes.T @ slopes + prior.anchor
    normal = rng.standard_normal((len(theta) + size + 2, size))
    root = np.linalg.cholesky(scatter)
    prior.covariance = root @ np.linalg.solve(normal.T @ normal, root.T)
    noise = rng.standard_normal(slopes.shape) @ np.linalg.cholesky(prior.covariance).T
    prior.mean = prior.covariates @ (slopes + np.linalg.cholesky(prior.inverse) @ noise)


def _scores(fit: CoordinateAscent) -> Array:
    return np.concatenate(fit.rows[0].map(scores, *(side.mean for side in fit.sides)))


def _draw_targets(fit: CoordinateAscent, expected: Array) -> Rows:
    rows = fit.rows[0]
    if fit.stars:
        return rows.with_targets(fit.stars.draw(rows, expected, fit.noise, fit.rng))
    return rows.with_targets(standardised(rows, fit.standard, 0))


def _sample(fit: CoordinateAscent, rows: Rows) -> Rows:
    """One round. `rows` are by user, with the latest draw of the standardised targets."""
    for side, prior in enumerate(fit.priors):
        draw_side(fit, side, rows.transposed(fit.evidence.n_items) if side else rows)
        _draw_prior(prior, fit.sides[side].theta, fit.rng)
    expected = _scores(fit)
    misfit = float(rows.weights @ (rows.targets - expected) ** 2)
    fit.noise = max((misfit + 1) / fit.rng.chisquare(fit.count + 2), fit.least_noise)
    return _draw_targets(fit, expected)


@dataclass(eq=False)
class Ensemble(FactorPosterior):
    """Equally likely `Factors`, turned to one basis. A belief has a Gaussian for each."""

    members: list[Factors]

    def __post_init__(self) -> None:
        self.output = self.members[len(self.members) // 2].output

    def knows(self, user: int) -> bool:
        return self.members[0].knows(user)

    def belief(
        self, user: int, observations: Observations, retained: float, prior_mean: Array | None
    ) -> tuple[Array, ...]:
        return tuple(
            member.belief(user, observations, retained, prior_mean) for member in self.members
        )

    def update(self, belief: tuple[Array, ...], *observed: Any) -> tuple[Array, ...]:
        return tuple(m.update(one, *observed) for m, one in zip(self.members, belief, strict=True))

    def scores(self, belief: tuple[Array, ...], pool: Pool) -> Scores:
        return EnsembleScores(self, belief, pool.items())

    def gaussian(self, belief: tuple[Array, ...]) -> Array:
        return belief[len(belief) // 2]

    def forget(self, user: int) -> None:
        for member in self.members:
            member.forget(user)

    def user_priors(self) -> UserPriors:
        rows = np.hstack([member.information for member in self.members])
        return UserPriors(self.members[0].known, rows)

    def with_user_priors(self, priors: UserPriors) -> Ensemble:
        parts = zip(self.members, np.hsplit(priors.rows, len(self.members)), strict=True)
        return Ensemble(
            [one.with_user_priors(UserPriors(priors.known.copy(), rows)) for one, rows in parts]
        )

    def loadings(self) -> Array:
        return sum(member.loadings() for member in self.members) / len(self.members)  # type: ignore[return-value]


class EnsembleScores(Scores):
    def __init__(self, ensemble: Ensemble, belief: tuple[Array, ...], items: Array) -> None:
        self.pairs, self.items = list(zip(ensemble.members, belief, strict=True)), items
        self.bounded = ensemble.output.is_chance
        means = np.array(
            [
                search.means(m.vectors, m.table, items, gaussian.mean(one), 0)
                for m, one in self.pairs
            ]
        )
        self.mean, self.item_var = means.mean(axis=0), means.var(axis=0)

    def _user_var(self, items: Array) -> Array:
        return np.mean(
            [search.moments(m.vectors, m.table, items, one)[1] for m, one in self.pairs], axis=0
        )

    @cached_property
    def user_var(self) -> Array:  # type: ignore[override]
        return self._user_var(self.items)

    def draw(self, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal(self.pairs[0][1].shape[1:])
        member, belief = self.pairs[rng.integers(len(self.pairs))]
        return search.means(
            member.vectors, member.table, self.items, gaussian.deviate(belief, normal), 0
        )

    def moments(self, items: Array) -> Array:
        places = self.places(items)
        return np.array([self.mean[places], self._user_var(items) + self.item_var[places]])
