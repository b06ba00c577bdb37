"""From a ranker's scores to chances, and how far those could be out."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, span
from palate.recommender.ranking.examples import Rows
from palate.recommender.ranking.network import Network, forward
from palate.recommender.signals.candidates import ELIGIBLE, REFERENCE
from palate.recommender.signals.features import LIKES, TASTE, TOP_TASTE, USER, VISITS, squash

# The curve is linear between these logarithms of an item's share of the reference's softmax.
KNOTS = np.array([-40, -9, -7, -5.5, -4.5, -3.5, -2.5, -1, 40])
_LEAST_SLOPE, _PRIOR_PRECISION = 0.1, 3.0
_OTHERS_WEIGHT = 0.1  # the many items that nobody is shown must not bend the curve for the rest
_SUREST = 0.999
_NUDGE = 0.1  # of the best taste, to find the slope in it


class Curve(NamedTuple):
    """logit = Σ slopes × the part of each segment between the share and e^−4.5, + user·their features."""

    slopes: Array
    user: Array

    def later_by(self, growth: float) -> Curve:
        """For histories that are all longer by this, in logarithms. That makes nobody keener."""
        user = self.user.copy()
        user[0] -= growth * (user[LIKES - USER] + user[VISITS - USER])
        return self._replace(user=user)


def _segments(shares: Array) -> Array:
    return shares[:, None].clip(KNOTS[:-1], KNOTS[1:]) - KNOTS[4].clip(KNOTS[:-1], KNOTS[1:])


def calibrate(network: Network, rows: Rows, query_weights: Array) -> Curve:
    """By logistic regression, on every like and a sample of the rest."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores, owners = forward(network, rows.features)[1].astype(float), rows.owners
    scores -= np.maximum.reduceat(scores, rows.starts[:-1])[owners]
    totals = np.bincount(owners, np.exp(scores) * (rows.kinds & REFERENCE > 0))
    shares, liked = scores - np.log(totals + 1e-12)[owners], rows.gains > 0
    stride = 1 + len(scores) // 20_000
    weights = (
        np.where(rows.kinds & ELIGIBLE, 1, _OTHERS_WEIGHT) * rows.weights * query_weights[owners]
    )
    weights *= np.where(liked, 1, stride * (np.arange(len(scores)) % stride == 0))
    kept = np.flatnonzero(weights)
    liked, weights = liked[kept], weights[kept] / query_weights[query_weights > 0].mean()
    users = rows.features[kept, USER:]
    centre = np.append(0, np.average(users[:, 1:], 0, weights))
    inputs, n_slopes = np.hstack([_segments(shares[kept]), users - centre]), len(KNOTS) - 1
    prior = np.r_[np.ones(n_slopes), -4, np.zeros(len(centre) - 1)]
    # In units of each weight's rough standard error, the optimiser needs few steps.
    unit = (weights * liked @ inputs**2 + _PRIOR_PRECISION) ** -0.5

    def loss(point: Array) -> tuple[float, Array]:
        logits, gap = inputs @ (point * unit), point * unit - prior
        chances = expit(logits)
        value = -weights @ np.log(np.where(liked, chances, 1 - chances) + 1e-300)
        gradient = (weights * (chances - liked)) @ inputs + _PRIOR_PRECISION * gap
        return value + _PRIOR_PRECISION * gap @ gap / 2, gradient * unit

    bounds = [(_LEAST_SLOPE / x if at < n_slopes else None, None) for at, x in enumerate(unit)]
    found = minimize(loss, prior / unit, jac=True, bounds=bounds, tol=1e-7).x * unit
    found[n_slopes] -= found[n_slopes:] @ centre
    return Curve(found[:n_slopes], found[n_slopes:])


@inline
def _chance(curve: Curve, offset: float, share: float) -> tuple[float, float]:
    """And its slope in the score."""
    logit, slope = offset, curve.slopes[0]
    for at in range(len(curve.slopes)):
        low, high = KNOTS[at], KNOTS[at + 1]
        logit += curve.slopes[at] * (min(max(share, low), high) - min(max(KNOTS[4], low), high))
        slope = curve.slopes[at] if share > low else slope
    chance = 1 / (1 + np.exp(-logit))
    return chance, chance * (1 - chance) * slope


@kernel
def assess(
    network: Network,
    curve: Curve,
    root: Array,
    kinds: Array,
    features: Array,
    units: Array,
    scores: Array,
    rows: Array,
) -> tuple[Array, Array, Array, float]:
    """For some rows: the chance; its slope in the taste; and its slopes in the ranker's own doubts.

    All are divided by the last result, so that the reference sums to no less than its taste does.
    """
    top, total, usual = -np.inf, 1e-12, np.zeros(len(root))
    for score in scores:
        top = max(top, score)
    offset, top_taste = 0.0, np.exp(features[0, TOP_TASTE])
    for column in range(len(curve.user)):
        offset += curve.user[column] * features[0, USER + column]
    for row in range(len(scores)):
        if kinds[row] & REFERENCE:
            weight = np.exp(scores[row] - top)
            total += weight
            for unit in span(0, len(usual)):
                usual[unit] += weight * (max(units[unit, row], 0) if unit else units[0, row])
    baseline, chances, tastes = top + np.log(total), 1e-12, 0.0
    for row in range(len(scores)):
        if kinds[row] & REFERENCE:
            chances += _chance(curve, offset, scores[row] - baseline)[0]
            tastes += max(features[row, TASTE + 1], 0) * top_taste
    unit_chance = chances / max(tastes, chances)

    means, slopes, doubts = (
        np.empty(len(rows)),
        np.empty(len(rows)),
        np.zeros((len(rows), len(root))),
    )
    for at, row in enumerate(rows):
        chance, slope = _chance(curve, offset, scores[row] - baseline)
        means[at], slope, rise, taste = (
            chance / unit_chance,
            slope / unit_chance,
            0.0,
            features[row, TASTE + 1],
        )
        curved = squash(taste + _NUDGE) - squash(taste - _NUDGE)
        for unit in range(len(root)):
            if unit == 0 or units[unit, row] > 0:
                step = (
                    network.weights[TASTE, unit] * curved
                    + network.weights[TASTE + 1, unit] * 2 * _NUDGE
                )
                rise += network.output[unit] * step
            gap = (max(units[unit, row], 0) if unit else units[0, row]) - usual[unit] / total
            for other in span(0, len(root)):
                doubts[at, other] += slope * gap * root[unit, other]
        slopes[at] = slope * abs(rise) / (2 * _NUDGE * top_taste)
    return means, slopes, doubts, unit_chance


@kernel
def variances(slopes: Array, doubts: Array, of_taste: Array) -> Array:
    """Taste's variance through the ranker, and the ranker's own."""
    found = np.empty(len(slopes))
    for at in range(len(found)):
        found[at] = slopes[at] ** 2 * of_taste[at]
        for doubt in doubts[at]:
            found[at] += doubt**2
    return found


@kernel
def link_of(unit_chance: float) -> Array:
    """From what `assess` gives to chances."""
    link = np.zeros((2, 2))
    link[0, 1], link[1, 1] = _SUREST / unit_chance, _SUREST
    return link
