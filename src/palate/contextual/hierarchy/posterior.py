"""The Gaussian posterior that statistics and priors give, and its scores.

Arms meet only through the shared weights w, so each is eliminated in turn, and then
own weights | w ~ N(mean − coupling·(w − E w), covariance).
"""

import math
from typing import NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, span
from palate.contextual.hierarchy.statistics import Statistics

# The groups of weights, each with a prior standard deviation. After those five come the
# relevances, by which each feature of the context multiplies that of its slopes for each arm.
ARM, CONTEXT, CONTEXT_BY_ARM, FEATURES, CONTEXT_BY_FEATURES, RELEVANCE = range(6)
_BASE_SD, _SHIFT_SD, _SLOT_SD = 3.0, 1.0, 2.0
_POOLING = 0.5  # arms' worth of belief that every feature is as relevant as the next
_ZERO = 1e-12  # the variance of a weight that is switched off


class Posterior(NamedTuple):
    shared: Array  # (z, z + 1): the covariance, and then the mean
    own: Array  # a row for each weight of each arm: (covariance, coupling, mean)
    starts: Array  # each arm's first row there, and then the end
    sds: Array  # the priors
    evidence: float  # the log of the marginal likelihood, but for a constant

    @property
    def shift(self) -> float:
        """How much higher scores were before the latest change."""
        return float(self.shared[-1, -1])


@inline
def _sweep(matrix: Array, first: int, count: int, scratch: Array) -> float:
    """Goodnight's sweep of `count` pivots, in the corner from `first` on. Returns their log-determinant."""
    size, total = len(matrix), 0.0
    for pivot in range(first, first + count):
        inverse = 1 / max(matrix[pivot, pivot], 1e-9)
        total -= math.log(inverse)
        for at in span(first, size):
            scratch[at] = matrix[pivot, at]
        for line in span(first, size):
            lead = scratch[line] * inverse
            if lead:
                for at in span(first, size):
                    matrix[line, at] -= lead * scratch[at]
        for at in span(first, size):
            matrix[pivot, at] = matrix[at, pivot] = scratch[at] * inverse
        matrix[pivot, pivot] = -inverse
    return total


@inline
def _prior_variance(at: int, size: int, is_slot: Array, sds: Array) -> float:
    n_context = len(is_slot) + 1
    if 0 < at < n_context and is_slot[at - 1]:
        return _SLOT_SD**2
    if at == 0 or at == size - 1:
        return (_SHIFT_SD if at else _BASE_SD) ** 2
    group = CONTEXT if at < n_context else CONTEXT_BY_FEATURES if at % n_context else FEATURES
    return max(sds[group] ** 2, _ZERO)


@inline
def _own_sd(sds: Array, at: int) -> float:
    return sds[CONTEXT_BY_ARM] * sds[RELEVANCE + at - 1] if at else sds[ARM]


@kernel
def solve(sums: Statistics, blocks: Array, is_slot: Array, sds: Array, noise: float) -> Posterior:
    """`noise` divides the statistics. `is_slot` marks the context's flags for a ranking's slots."""
    size, n_context = len(sums.shared), sums.slopes.shape[1] + 1
    starts = np.zeros(len(blocks) + 1, np.int64)
    for arm, block in enumerate(blocks):
        has_slopes = block >= 0 and sds[CONTEXT_BY_ARM] > 0
        starts[arm + 1] = starts[arm] + (sums.arms[arm, 0] > 0) * (n_context if has_slopes else 1)
    # An arm's weights end where the shared ones begin, and the information comes last.
    side = n_context + size + 1
    matrix, scratch = np.zeros((side, side)), np.empty(side)
    own, logarithm = np.zeros((starts[-1], side)), 0.0
    for line in range(size):
        for at in range(size + 1):
            matrix[n_context + line, n_context + at] = sums.shared[line, at] / noise
        matrix[-1, n_context + line] = matrix[n_context + line, -1]
    for arm, block in enumerate(blocks):
        count = starts[arm + 1] - starts[arm]
        first = n_context - count
        for line in range(count):
            source = sums.slopes[block, line - 1] if line else sums.arms[arm]
            for at in range(size + 1):
                matrix[first + line, n_context + at] = source[at] / noise
                matrix[n_context + at, first + line] = source[at] / noise
            for at in range(1 if line else 0, count):
                matrix[first + line, first + at] = source[at] / noise
            # Slopes may have been given to the arm after some of its rows.
            matrix[first + line, first] = matrix[first, first + line] = source[0] / noise
            variance = max(_own_sd(sds, line) ** 2, _ZERO)
            matrix[first + line, first + line] += 1 / variance
            logarithm += math.log(variance)
        logarithm += _sweep(matrix, first, count, scratch)
        for line in range(count):
            for at in range(count):
                own[starts[arm] + line, at] = -matrix[first + line, first + at]
            for at in range(n_context, side):
                own[starts[arm] + line, at] = matrix[first + line, at]
    for at in range(size):
        variance = _prior_variance(at, size, is_slot, sds)
        matrix[n_context + at, n_context + at] += 1 / variance
        logarithm += math.log(variance)
    logarithm += _sweep(matrix, n_context, size, scratch)
    shared = np.empty((size, size + 1))
    for line in range(size):
        for at in range(size):
            shared[line, at] = -matrix[n_context + line, n_context + at]
        shared[line, size] = matrix[n_context + line, -1]
    for line in range(len(own)):
        for at in range(size):
            own[line, -1] -= own[line, n_context + at] * shared[at, size]
    return Posterior(shared, own, starts, sds.copy(), -(matrix[-1, -1] + logarithm) / 2)


@inline
def _rows_of(starts: Array, arm: int) -> tuple[int, int]:
    """The first of an arm's rows, and their number: none if nothing is known about it."""
    start = starts[min(arm, len(starts) - 1)]
    return start, starts[min(arm + 1, len(starts) - 1)] - start


@inline
def _own_variance(own: Array, start: int, count: int, sds: Array, x: Array) -> float:
    variance = 0.0 if count else sds[ARM] ** 2
    for at in range(max(count, 1), len(x)):
        variance += (_own_sd(sds, at) * x[at]) ** 2
    for line in range(count):
        total = 0.0
        for at in span(0, count):
            total += own[start + line, at] * x[at]
        variance += total * x[line]
    return variance


@kernel
def means(posterior: Posterior, contexts: Array, features: Array, arms: Array) -> Array:
    """Of rows that each have a context, features and an arm."""
    shared, own, starts, _, _ = posterior
    found, n_context = np.zeros(len(arms)), contexts.shape[1]
    for row, arm in enumerate(arms):
        total = 0.0
        for feature in range(features.shape[1]):
            for at in range(n_context):
                weight = shared[feature * n_context + at, -1]
                total += weight * features[row, feature] * contexts[row, at]
        start, count = _rows_of(starts, arm)
        for at in range(count):
            total += own[start + at, -1] * contexts[row, at]
        found[row] = total
    return found


@kernel
def contrasts(posterior: Posterior, contexts: Array, features: Array, arms: Array) -> Array:
    """Each arm's mean in each context, and the variance that sets it apart from the other arms.

    What all arms share is left out, since it changes no choice. `features` has a row for each arm.
    """
    shared, own, starts, sds, _ = posterior
    n_context, n_features = contexts.shape[1], features.shape[1]
    found = np.empty((len(contexts), 2, len(arms)))
    weights, crossed = np.empty(n_features), np.zeros((n_features, n_features))
    for row, x in enumerate(contexts):
        for feature in range(n_features):
            weights[feature] = 0
            for at in range(n_context):
                weights[feature] += shared[feature * n_context + at, -1] * x[at]
            for other in range(1, feature + 1):
                total = 0.0
                for line in range(1, n_context):
                    for at in range(1, n_context):
                        cell = shared[feature * n_context + line, other * n_context + at]
                        total += cell * x[line] * x[at]
                crossed[feature, other] = crossed[other, feature] = total
        for place, arm in enumerate(arms):
            start, count = _rows_of(starts, arm)
            mean, variance = weights[0], _own_variance(own, start, count, sds, x)
            for at in range(count):
                mean += own[start + at, -1] * x[at]
            # As an arm's own term is learned, it makes up for an error in its features' weights.
            left = 1.0
            if count:
                left = (1 - own[start, n_context]) ** 2
            for feature in range(1, n_features):
                value = features[place, feature]
                if value:
                    mean += weights[feature] * value
                    for other in range(1, n_features):
                        main = shared[feature * n_context, other * n_context]
                        variance += (
                            (left * main + crossed[feature, other]) * value * features[place, other]
                        )
            found[row, 0, place], found[row, 1, place] = mean, max(variance, 0.0)
    return found


@kernel
def widen(
    posterior: Posterior, contexts: Array, features: Array, arms: Array, found: Array
) -> None:
    """Give what `contrasts` found each score's whole variance."""
    (shared, own, starts, sds, _), n_context = posterior, contexts.shape[1]
    z = np.empty(len(shared))
    for row, x in enumerate(contexts):
        for place, arm in enumerate(arms):
            start, count = _rows_of(starts, arm)
            z[-1] = 0
            for feature in range(features.shape[1]):
                for at in range(n_context):
                    z[feature * n_context + at] = features[place, feature] * x[at]
            for line in range(count):
                for at in span(0, len(z)):
                    z[at] -= own[start + line, np.uint64(n_context) + at] * x[line]
            variance = _own_variance(own, start, count, sds, x)
            for line in span(0, len(z)):
                total = 0.0
                for at in span(0, len(z)):
                    total += shared[line, at] * z[at]
                variance += total * z[line]
            found[row, 1, place] = max(variance, 0.0)


def relevances(posterior: Posterior) -> Array:
    """A step to MacKay's fixed point: Σ slope² over the number of arms whose slope the data determine."""
    shared, own, starts, sds, _ = posterior
    count = len(sds) - RELEVANCE
    firsts = starts[:-1][np.diff(starts) > 1]
    rows, lines = own[firsts[:, None] + np.arange(1, count + 1)], np.arange(count)
    couplings, usual = rows[..., count + 1 : -1], sds[CONTEXT_BY_ARM] ** 2 + _ZERO
    variances = rows[:, lines, lines + 1] + (couplings @ shared[:, :-1] * couplings).sum(axis=2)
    determined = (1 - variances / (usual * sds[RELEVANCE:] ** 2)).clip(0).sum(axis=0)
    found = ((rows[..., -1] ** 2).sum(axis=0) / usual + _POOLING) / (determined + _POOLING)
    return np.sqrt(found / found.mean())


class Draws:
    """Joint draws of the weights, from which any arm's scores follow."""

    def __init__(self, posterior: Posterior, count: int, rng: np.random.Generator) -> None:
        self._posterior, self._rng = posterior, rng
        self._moves = self._normal(posterior.shared[:, :-1], count)
        self._own: dict[int, Array] = {}

    def _normal(self, covariance: Array, count: int) -> Array:
        zero = np.zeros(len(covariance))
        return self._rng.multivariate_normal(zero, covariance, count, "ignore", method="eigh")

    def scores(self, contexts: Array, features: Array, arm: int) -> Array:
        """(draws, contexts), for one arm with its features."""
        shared, own, starts, sds, _ = self._posterior
        (draws, _), n_context = self._moves.shape, contexts.shape[1]
        if arm not in self._own:
            rows = own[starts[arm] : starts[arm + 1]] if arm < len(starts) - 1 else own[:0]
            count, covariance = (
                len(rows),
                np.diag([sds[ARM], *sds[CONTEXT_BY_ARM] * sds[RELEVANCE:]]) ** 2,
            )
            covariance[:count, :count] = rows[:, :count]
            self._own[arm] = self._normal(covariance, draws)
            self._own[arm][:, :count] += rows[:, -1] - self._moves @ rows[:, n_context:-1].T
        weights = (shared[:, -1] + self._moves)[:, :-1].reshape(draws, len(features), n_context)
        return (features @ weights + self._own[arm]) @ contexts.T
