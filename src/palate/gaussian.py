"""A Gaussian belief over d weights, in square-root information form.

A belief is one float64 array of shape (d + 2, d). Its first d rows are the upper triangle R
with RᵀR = precision, the next is z = R·mean, and the last is the mean. Rotations keep R's
diagonal positive, so no run of updates can make the covariance invalid.
"""

import math

import numpy as np
from numba.extending import register_jitable

from palate.compute import Array, inline, kernel, span

NO_WEIGHTS = np.zeros((2, 0))


@register_jitable
def mean(belief: Array) -> Array:
    return belief[-1]


@inline
def _whiten(belief: Array, vector: Array) -> None:
    """vector ← R⁻ᵀ vector."""
    size = belief.shape[1]
    for row in span(0, size):
        vector[row] /= belief[row, row]
        lead = vector[row]
        for column in span(row + 1, size):
            vector[column] -= lead * belief[row, column]


@inline
def _colour(belief: Array, vector: Array) -> None:
    """vector ← R⁻¹ vector."""
    size = belief.shape[1]
    for row in range(size - 1, -1, -1):
        total = 0.0
        for column in span(row + 1, size):
            total += belief[row, column] * vector[column]
        vector[row] = (vector[row] - total) / belief[row, row]


@inline
def _solve_mean(belief: Array) -> None:
    size = belief.shape[1]
    for column in range(size):
        belief[size + 1, column] = belief[size, column]
    _colour(belief, belief[size + 1])


@kernel
def from_precision(precision: Array, information: Array) -> Array:
    """The belief N(precision⁻¹ information, precision⁻¹). Only the upper triangle is read."""
    size = len(information)
    belief = np.zeros((size + 2, size))
    work = np.empty(size)
    for row in span(0, size):
        # From a round column on, so that the loops are whole vectors. Rows are 0 below the diagonal.
        first, fours = row >> np.uint64(4) << np.uint64(4), row >> np.uint64(2) << np.uint64(2)
        for column in span(first, size):
            work[column] = precision[row, column]
        for above in range(0, fours, 4):
            a, b, c, d = belief[above], belief[above + 1], belief[above + 2], belief[above + 3]
            w, x, y, z = a[row], b[row], c[row], d[row]
            for column in span(first, size):
                work[column] -= w * a[column] + x * b[column] + y * c[column] + z * d[column]
        for above in span(fours, row):
            lead = belief[above, row]
            for column in span(first, size):
                work[column] -= lead * belief[above, column]
        scale = 1 / math.sqrt(work[row])
        for column in span(row, size):
            belief[row, column] = work[column] * scale
        belief[size, row] = information[row]
    _whiten(belief, belief[size])
    _solve_mean(belief)
    return belief


@kernel
def absorb(belief: Array, features: Array, target: float, weight: float) -> None:
    """Condition in place on target ~ N(features·w, 1 / weight): one Kalman step, by rotations."""
    size = belief.shape[1]
    root = math.sqrt(weight)
    new = np.empty(size)
    for column in range(size):
        new[column] = root * features[column]
    target *= root
    for row in span(0, size):
        if new[row] == 0:
            continue
        inverse = 1 / math.sqrt(belief[row, row] ** 2 + new[row] ** 2)
        cos, sin = belief[row, row] * inverse, new[row] * inverse
        for column in span(row, size):
            old = belief[row, column]
            belief[row, column] = cos * old + sin * new[column]
            new[column] = cos * new[column] - sin * old
        old = belief[size, row]
        belief[size, row] = cos * old + sin * target
        target = cos * target - sin * old
    _solve_mean(belief)


@kernel
def condition(belief: Array, features: Array, target: float, weight: float) -> Array:
    """The belief after `absorb`, leaving the input alone."""
    updated = np.empty(belief.shape)
    source, copy = belief.reshape(-1), updated.reshape(-1)
    for cell in range(len(source)):
        copy[cell] = source[cell]
    absorb(updated, features, target, weight)
    return updated


@kernel
def variance(belief: Array, features: Array, work: Array) -> float:
    """Var(features·w). `work` is scratch space for d numbers."""
    for column in range(len(work)):
        work[column] = features[column]
    _whiten(belief, work)
    total = 0.0
    for column in range(len(work)):
        total += work[column] ** 2
    return total


@kernel
def deviate(belief: Array, normal: Array) -> Array:
    """The draw of w that a standard normal vector maps to."""
    size = belief.shape[1]
    draw = belief[size] + normal
    _colour(belief, draw)
    return draw


@inline
def project(covariance: Array, features: Array, cross: Array) -> float:
    """cross ← covariance·features. Returns the variance of features·w."""
    variance = 0.0
    for row in span(0, len(covariance)):
        total = 0.0
        for column in span(0, len(covariance)):
            total += covariance[row, column] * features[column]
        cross[row] = total
        variance += total * features[row]
    return max(variance, 0.0)


@inline
def narrow(covariance: Array, cross: Array, curvature: float) -> None:
    """covariance −= curvature·cross crossᵀ, which stays exactly symmetric. Overwrites `cross`."""
    for row in span(0, len(covariance)):
        cross[row] *= math.sqrt(curvature)
    for row in span(0, len(covariance)):
        lead = cross[row]
        for column in span(0, len(covariance)):
            covariance[row, column] -= lead * cross[column]


@kernel
def kalman(weights: Array, covariance: Array, features: Array, target: float, noise: float) -> None:
    """`absorb` in covariance form, for beliefs whose variances are read more than they change."""
    cross = np.empty(len(weights))
    total = noise + project(covariance, features, cross)
    for row in range(len(weights)):
        target -= weights[row] * features[row]
    for row in range(len(weights)):
        weights[row] += cross[row] * target / total
    narrow(covariance, cross, 1 / total)


@inline
def normal_cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


def sample(belief: Array, rng: np.random.Generator) -> Array:
    return deviate(belief, rng.standard_normal(belief.shape[1:]))


def covariance_root(belief: Array) -> Array:
    """L with L Lᵀ = covariance."""
    return np.linalg.inv(belief[:-2])


def entropy(belief: Array) -> float:
    size = belief.shape[1]
    return size / 2 * math.log(2 * math.pi * math.e) - float(np.log(belief.diagonal()).sum())
