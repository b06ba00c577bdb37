"""Stars as a score plus noise, cut into levels."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.factor.model import Evidence
from palate.factor.rows import Rows
from palate.gaussian import normal_cdf

# Standardised scores. Looking an interaction up here is ten times quicker than working it out.
_REACH, _POINTS = 8.0, 513


class Expectation(NamedTuple):
    """What follows from one level and one score, for every level and a grid of scores."""

    between: Array  # the ratings halfway between levels
    targets: Array  # (levels, grid): the truncated normal's mean
    variances: Array
    slopes: Array  # (2, levels, grid): of the log-likelihood, in the lower and the upper cut

    def of(self, block: Rows, scores: Array) -> tuple[Array, Array]:
        """Each interaction's target, and the tally of weight at each level and grid point."""
        return _look_up(block.targets, block.weights, scores, self.between, self.targets)


class Stars:
    """The cuts between levels, learned by EM, and each level's typical score."""

    def __init__(self, evidence: Evidence) -> None:
        self.levels = levels = np.array(evidence.levels)
        self.between = ((levels[1:] + levels[:-1]) / 2).astype(np.float32)
        shares = np.sum(evidence.by_user.map(_count_levels, self.between), axis=0) + 0.5
        inner = [NormalDist().inv_cdf(share) for share in shares.cumsum()[:-1] / shares.sum()]
        self.edges = np.array([-30, *inner, 30])
        density = np.exp(-(self.edges**2) / 2) / math.sqrt(2 * math.pi)
        self.typical = self._at_first = -np.diff(density) / (shares / shares.sum())

    def expectation(self, noise: float) -> Expectation:
        table = _tabulate(self.edges, math.sqrt(noise))
        return Expectation(self.between, table[0], table[1], table[2:])

    def update(self, expected: Expectation, tally: Array) -> float:
        """Move the cuts and the typical scores. Returns Σ weight·Var(target)."""
        lower, upper = (tally * expected.slopes).sum(axis=2)
        bends = (tally * expected.slopes**2).sum(axis=2)
        # A damped Newton step that cannot take a cut past its neighbours.
        step = 0.7 * (upper[:-1] + lower[1:]) / (bends[1, :-1] + bends[0, 1:] + 1)
        gaps = np.diff(self.edges)
        self.edges[1:-1] += step.clip(-gaps[:-1] / 3, gaps[1:] / 3)
        totals = (tally * expected.targets).sum(axis=1) + self._at_first
        self.typical = np.maximum.accumulate(totals / (tally.sum(axis=1) + 1))
        return float((tally * expected.variances).sum())

    def draw(self, rows: Rows, scores: Array, noise: float, rng: np.random.Generator) -> Array:
        """For a Gibbs sampler: move the cuts, and draw each target from between its two."""
        from scipy.special import ndtr, ndtri

        expected = self.expectation(noise)
        self.update(expected, expected.of(rows, scores)[1])
        sd, edges = math.sqrt(noise), self.edges.astype(np.float32)
        level_of = self.between.searchsorted(rows.targets)
        low, high = (ndtr((edges[level_of + side] - scores) / sd) for side in (0, 1))
        share = low + (high - low) * rng.random(len(scores), np.float32)
        return scores + sd * ndtri(share.clip(1e-7, 1 - 1e-7))


def _count_levels(block: Rows, between: Array) -> Array:
    return np.bincount(between.searchsorted(block.targets), minlength=len(between) + 1)


@kernel
def _tabulate(edges: Array, sd: float) -> Array:
    table = np.empty((4, len(edges) - 1, _POINTS))
    for level in range(len(edges) - 1):
        for point in range(_POINTS):
            score = _REACH * (2 * point / (_POINTS - 1) - 1)
            # Far in a tail the ratios below lose all their digits.
            centre = min(max(score, edges[level] - 5 * sd), edges[level + 1] + 5 * sd)
            low, high = (edges[level] - centre) / sd, (edges[level + 1] - centre) / sd
            mass = (normal_cdf(high) - normal_cdf(low) + 1e-14) * math.sqrt(2 * math.pi)
            below, above = math.exp(-low * low / 2) / mass, math.exp(-high * high / 2) / mass
            spread = 1 + low * below - high * above - (below - above) ** 2
            table[0, level, point] = centre + sd * (below - above)
            table[1, level, point] = sd * sd * spread
            table[2, level, point], table[3, level, point] = -below / sd, above / sd
    return table


@kernel
def _look_up(
    ratings: Array, weights: Array, scores: Array, between: Array, table: Array
) -> tuple[Array, Array]:
    targets, tally = np.empty(len(ratings), np.float32), np.zeros(table.shape)
    levels = np.zeros(len(ratings), np.uint8)
    for middle in between:
        for entry in span(0, len(ratings)):
            levels[entry] += ratings[entry] > middle
    for entry in span(0, len(ratings)):
        place = min(max(scores[entry] / (2 * _REACH) + 0.5, 0.0), 1 - 1e-9) * (_POINTS - 1)
        level, left = levels[entry], np.uint32(place)
        right, onward = np.uint32(left + 1), place - left
        targets[entry] = table[level, left] + onward * (table[level, right] - table[level, left])
        tally[level, left] += weights[entry] * (1 - onward)
        tally[level, right] += weights[entry] * onward
    return targets, tally
