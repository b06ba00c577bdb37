"""Stars as a score plus noise, cut into levels."""

import math
from statistics import NormalDist

import numpy as np

from palate.compute import Array, kernel, map_rows, span
from palate.factor.model import Evidence
from palate.gaussian import normal_cdf


class Stars:
    """The cuts between levels, learned by EM, and each rating's expected place between them."""

    def __init__(self, evidence: Evidence) -> None:
        self.starts, self.weights = evidence.by_user.starts, evidence.weights
        levels = np.array(evidence.levels)
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, evidence.targets)
        self.levels, self.level_of = levels, nearest.astype(np.uint8)
        shares = np.bincount(self.level_of, minlength=len(levels)) + 0.5
        inner = [NormalDist().inv_cdf(share) for share in shares.cumsum()[:-1] / shares.sum()]
        self.edges = np.array([-30, *inner, 30])
        density = np.exp(-(self.edges**2) / 2) / math.sqrt(2 * math.pi)
        self.typical = -np.diff(density) / (shares / shares.sum())
        self.targets = self.typical[self.level_of].astype(np.float32)
        self.spread = 0.0  # Σ weight·Var(target)

    def update(self, scores: Array, noise: float) -> None:
        arrays = self.level_of, self.weights, scores, self.edges, self.targets
        sd, starts = math.sqrt(noise), self.starts
        parts = map_rows(lambda a, b: _truncate(*arrays, sd, starts[a], starts[b]), starts)
        gradient, curvature, spread = np.sum(parts, axis=0)
        self.spread = float(spread.sum())
        # A damped Newton step that cannot take a cut past its neighbours.
        gaps = np.diff(self.edges)
        step = (0.7 * gradient / (curvature + 1))[1:-1]
        self.edges[1:-1] += step.clip(-gaps[:-1] / 3, gaps[1:] / 3)

    def draw(self, scores: Array, noise: float, rng: np.random.Generator) -> None:
        """For a Gibbs sampler: move the cuts, and draw each target from between its two."""
        from scipy.special import ndtr, ndtri

        self.update(scores, noise)
        sd, edges = math.sqrt(noise), self.edges.astype(np.float32)
        low, high = (ndtr((edges[self.level_of + side] - scores) / sd) for side in (0, 1))
        share = low + (high - low) * rng.random(len(scores), np.float32)
        self.targets[:] = scores + sd * ndtri(share.clip(1e-7, 1 - 1e-7))

    def settle(self) -> None:
        """Fix each level's typical score, which is all that online updates use."""
        counts = np.bincount(self.level_of, minlength=len(self.levels))
        totals = np.bincount(self.level_of, self.targets, len(self.levels))
        self.typical = np.maximum.accumulate((totals + self.typical) / (counts + 1))


@kernel
def _truncate(
    level_of: Array,
    weights: Array,
    scores: Array,
    edges: Array,
    targets: Array,
    sd: float,
    start: int,
    stop: int,
) -> Array:
    """Each target's truncated-normal mean; and, by edge, the gradient, curvature and variance."""
    sums = np.zeros((3, len(edges)))
    for entry in span(start, stop):
        level, weight = level_of[entry], weights[entry]
        # Far in a tail the ratios below lose all their digits.
        centre = min(max(scores[entry], edges[level] - 5 * sd), edges[level + 1] + 5 * sd)
        low, high = (edges[level] - centre) / sd, (edges[level + 1] - centre) / sd
        mass = (normal_cdf(high) - normal_cdf(low) + 1e-14) * math.sqrt(2 * math.pi)
        below, above = math.exp(-low * low / 2) / mass, math.exp(-high * high / 2) / mass
        targets[entry] = centre + sd * (below - above)
        sums[0, level] -= weight * below / sd
        sums[0, level + 1] += weight * above / sd
        sums[1, level] += weight * (below / sd) ** 2
        sums[1, level + 1] += weight * (above / sd) ** 2
        sums[2, level] += weight * sd * sd * (1 + low * below - high * above - (below - above) ** 2)
    return sums
