"""`linear` and `filter`: Bayesian heads, updated one reward at a time. See docs/models/contextual.md."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, boxed, inline, kernel, span
from palate.contextual.model import Batch
from palate.errors import whole
from palate.gaussian import narrow, normal_cdf, project
from palate.serialising import APART, Serialisable

# An expert's running sums.
_NOISE, _MISFIT, _FREEDOM, _LOSS = range(4)
_LOSS_MEMORY = 0.999
_HEAD_START = 3.0  # of squared error, which the network must make up to lead
_HIDDEN_PACE = 4.0  # how much faster than the average unit the shared input covariance narrows


@dataclass(frozen=True)
class Filter:
    """A linear model and a one-layer network both learn, and the better forecaster of late decides."""

    name = "filter"
    clicks = True
    warmup = 1
    hidden: int = 32

    def size(self, width: int, n_heads: int) -> int:
        return 8 * (n_heads + 1) * (width**2 + bool(self.hidden) * (width + self.hidden) ** 2)

    def start(self, seed: int) -> FollowTheLeader:
        return FollowTheLeader(whole(self.hidden, "hidden", 0), seed)

    def restore(self, state: dict[str, Any]) -> FollowTheLeader:
        return FollowTheLeader.restore(state, hidden=self.hidden)


@dataclass(frozen=True)
class Linear(Filter):
    """Bayesian linear regression for each arm, or probit regression for clicks."""

    name = "linear"
    hidden: int = 0


class Expert(NamedTuple):
    """reward ~ heads[a]·(x, relu(weights·u)), for an input's two forms x and u."""

    weights: Array  # (hidden, width)
    input_covariance: Array  # shared by all hidden units
    heads: Array  # (heads, width + hidden)
    covariances: Array
    sums: Array
    prior: Array  # the variance of each of a head's weights


@dataclass(eq=False)
class FollowTheLeader(Serialisable):
    hidden: int = field(metadata=APART)
    seed: int
    experts: list[Expert] = field(default_factory=list)
    binary: bool = False

    def __post_init__(self) -> None:
        self._leading = 0
        self._enter(self.experts)

    def due(self, rewards: int, at_last_fit: int, forgot_some: bool) -> bool:
        return not forgot_some and rewards > 1 + at_last_fit * (1.2 if rewards < 300 else 1.8)

    def _beliefs(self, hidden: int) -> tuple[float, float, float, float]:
        """What is assumed before any data: (linear variance, its sample size, hidden variance, noise)."""
        if self.binary:
            return 1.0, 10.0, 4.0, 1.0
        # The linear expert bets that it can explain nearly everything; the network covers the rest.
        return (0.5, 3.0, 2.0, 0.1) if hidden else (7.5, 20.0, 0.0, 0.003)

    def fit(self, batch: Batch) -> None:
        """One more pass of the filter, in a new order, from the priors that the last pass learned."""
        width, rng = batch.inputs.shape[2], np.random.default_rng([self.seed, len(batch.heads)])
        is_new = (
            not self.experts
            or len(self.experts[0].input_covariance) != width
            or self.binary != batch.binary
        )
        self.binary, experts = batch.binary, []
        for place, hidden in enumerate(sorted({0, self.hidden})):
            linear, _, nonlinear, noise = self._beliefs(hidden)
            if is_new:
                weights = rng.standard_normal((hidden, width))
                weights[:, 0] /= 2
                prior = np.concatenate(
                    [
                        [1.0 if self.binary else 0.5],
                        np.full(width - 1, linear),
                        np.full(hidden, nonlinear / (hidden or 1)),
                    ]
                )
                sums = np.array(
                    [
                        noise,
                        0,
                        0,
                        self.experts[place].sums[_LOSS]
                        if self.experts
                        else _HEAD_START * bool(hidden),
                    ]
                )
            else:
                weights, *_, sums, prior = self.experts[place]
                sums[_MISFIT] = sums[_FREEDOM] = 0
            heads, covariances = (
                np.zeros((batch.n_heads, len(prior))),
                np.tile(np.diag(prior), (batch.n_heads, 1, 1)),
            )
            expert = Expert(weights, np.eye(width), heads, covariances, sums, prior)
            _replay(*expert[:5], self.binary, *batch[:4], rng.permutation(len(batch.heads)))
            self._learn_priors(expert)
            experts.append(expert)
        self._enter(experts)

    def _learn_priors(self, expert: Expert) -> None:
        """MacKay's fixed point: a variance is Σ weight² over the number of weights that data determined."""
        hidden, width = expert.weights.shape
        linear, prior_size, nonlinear, noise = self._beliefs(hidden)
        prior, squares = expert.prior, (expert.heads**2).sum(axis=0)
        determined = (1 - np.einsum("aii->ai", expert.covariances) / prior).sum(axis=0)
        own = slice(1, width)
        pooled = (squares[own].sum() + prior_size * linear) / (determined[own].sum() + prior_size)
        prior[own] = (squares[own] + 3 * pooled) / (determined[own] + 3)
        if hidden:
            prior[width:] = (squares[width:].sum() + 3 * nonlinear / hidden) / (
                determined[width:].sum() + 3
            )
        expert.sums[_NOISE] = max(
            (expert.sums[_MISFIT] + 2 * noise) / (expert.sums[_FREEDOM] + 2), 1e-3
        )

    def update(self, inputs: Array, head: int, target: float) -> float:
        self._leading, error = _update(
            self._boxed, self._leading, self.binary, inputs, head, target
        )
        return error

    def add_heads(self, n_heads: int) -> bool:
        if n_heads <= len(self.leader.heads):
            return True
        for place, expert in enumerate(self.experts):
            if (more := n_heads - len(expert.heads)) > 0:
                more = max(more, len(expert.heads) // 8)
                heads = np.vstack([expert.heads, np.zeros((more, len(expert.prior)))])
                covariances = np.concatenate(
                    [expert.covariances, np.tile(np.diag(expert.prior), (more, 1, 1))]
                )
                self.experts[place] = expert._replace(heads=heads, covariances=covariances)
        self._enter(self.experts)
        return True

    def _enter(self, experts: list[Expert]) -> None:
        self.experts = experts
        if experts:
            self._leading = int(np.argmin([expert.sums[_LOSS] for expert in experts]))
            self._boxed = boxed(tuple(experts))

    @property
    def leader(self) -> Expert:
        return self.experts[self._leading]

    def moments(self, inputs: Array, heads: Array) -> Array:
        return _moments(self._boxed, self._leading, inputs, heads)

    def root(self, inputs: Array, heads: Array) -> Array | None:
        if len(inputs) == 1:
            return None
        expert = self.leader
        features = np.hstack([inputs[:, 0], (inputs[:, 1] @ expert.weights.T).clip(0)])
        return features @ np.linalg.cholesky(expert.covariances[0] + 1e-9 * np.diag(expert.prior))


@inline
def _features(weights: Array, inputs: Array, row: int, features: Array) -> None:
    hidden, width = weights.shape
    for at in span(0, width):
        features[at] = inputs[row, 0, at]
    for unit in span(0, hidden):
        total = 0.0
        for at in span(0, width):
            total += weights[unit, at] * inputs[row, 1, at]
        features[np.uint64(width) + unit] = max(total, 0.0)


@inline
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for at in span(0, len(left)):
        total += left[at] * right[at]
    return total


@kernel
def _moments(box: Any, leading: int, inputs: Array, heads: Array) -> Array:
    weights, _, means, covariances, _, _ = box[0][leading]
    features = np.empty(means.shape[1])
    found = np.empty((2, len(heads)))
    for place, head in enumerate(heads):
        if place < len(inputs):
            _features(weights, inputs, place, features)
        found[0, place] = _dot(means[head], features)
        variance = 0.0
        for row in span(0, len(features)):
            if features[row]:  # half of the hidden units are off
                variance += features[row] * _dot(covariances[head, row], features)
        found[1, place] = max(variance, 0.0)
    return found


@kernel
def _step(
    weights: Array,
    input_covariance: Array,
    means: Array,
    covariances: Array,
    sums: Array,
    binary: bool,
    inputs: Array,
    row: int,
    head: int,
    target: float,
    weight: float,
    work: Array,
) -> float:
    """One extended Kalman step, or for clicks a probit moment match. Returns the squared error."""
    hidden, width = weights.shape
    features, cross, slopes, input_cross = work[0, : hidden + width], work[1], work[2], work[3]
    _features(weights, inputs, row, features)
    mean, variance = _dot(means[head], features), project(covariances[head], features, cross)
    steepness = 0.0
    for unit in range(hidden):
        slopes[unit] = means[head, width + unit] if features[width + unit] > 0 else 0.0
        steepness += slopes[unit] ** 2
    if hidden:
        variance += steepness * project(input_covariance, inputs[row, 1], input_cross)

    # The slope and curvature of the reward's log-probability in the score.
    if binary:
        sd, sign = math.sqrt(1 + variance), 2 * target - 1
        margin = max(sign * mean / sd, -8.0)
        chance = normal_cdf(margin)
        hazard = math.exp(-margin * margin / 2) / math.sqrt(2 * math.pi) / chance
        slope, curvature = weight * sign * hazard / sd, weight * hazard * (hazard + margin) / sd**2
        error = 1 - chance
    else:
        noise, error = sums[_NOISE] / weight, target - mean
        curvature = 1 / (variance + noise)
        slope = error * curvature
        sums[_MISFIT] += weight * (slope * noise) ** 2
        sums[_FREEDOM] += weight * noise * curvature

    for at in span(0, len(features)):
        means[head, at] += slope * cross[at]
    narrow(covariances[head], cross, curvature)
    for unit in span(0, hidden):
        push = slope * slopes[unit]
        if push:
            for at in span(0, width):
                weights[unit, at] += push * input_cross[at]
    if hidden:
        narrow(input_covariance, input_cross, curvature * steepness * min(_HIDDEN_PACE / hidden, 1))
    return error * error


@kernel
def _update(
    box: Any, leading: int, binary: bool, inputs: Array, head: int, target: float
) -> tuple[int, float]:
    """One step of each expert. Returns which now leads, and the squared error of the one that did."""
    experts, best, forecast_error = box[0], 0, 0.0
    work = np.empty((4, experts[-1].heads.shape[1]))
    for place in range(len(experts)):
        weights, shared, means, covariances, sums, _ = experts[place]
        error = _step(
            weights, shared, means, covariances, sums, binary, inputs, 0, head, target, 1.0, work
        )
        sums[_LOSS] = _LOSS_MEMORY * sums[_LOSS] + min(error, 25.0)
        if place == leading:
            forecast_error = error
        if sums[_LOSS] < experts[best].sums[_LOSS]:
            best = place
    return best, forecast_error


@kernel
def _replay(
    weights: Array,
    input_covariance: Array,
    means: Array,
    covariances: Array,
    sums: Array,
    binary: bool,
    inputs: Array,
    heads: Array,
    targets: Array,
    importance: Array,
    order: Array,
) -> None:
    work = np.empty((4, means.shape[1]))
    for row in order:
        _step(
            weights,
            input_covariance,
            means,
            covariances,
            sums,
            binary,
            inputs,
            row,
            int(heads[row]),
            targets[row],
            importance[row],
            work,
        )
