"""From a model's own scale to what users see: a chance, or a rating on the log's scale."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from palate.compute import Array, inline, kernel
from palate.errors import InputError, finite
from palate.gaussian import normal_cdf

_POINTS = 1001


@dataclass(frozen=True)
class Prediction:
    mean: Array
    std: Array  # the uncertainty about the mean
    spread: Array  # the standard deviation of the feedback itself, noise included
    low: float
    high: float
    levels: Array | None = None
    probabilities: Array | None = None  # (pairs, levels), where ratings are discrete

    @classmethod
    def of_chances(cls, mean: Array, std: Array) -> Prediction:
        return cls(mean, std, np.sqrt(mean * (1 - mean)), 0.0, 1.0)

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """A range for the feedback itself, cut to the scale."""
        if not 0 < finite(level, "the level") < 1:
            raise InputError(f"the level must be between 0 and 1, such as 0.9, not {level!r}")
        reach = NormalDist().inv_cdf((1 + level) / 2) * self.spread
        return np.maximum(self.mean - reach, self.low), np.minimum(self.mean + reach, self.high)


@dataclass(frozen=True, eq=False)
class Output:
    """The link is increasing, so ranking by score and by reported mean agree."""

    link: Array  # (2, n): evenly spaced scores, and the mean at each
    noise: float  # the variance of a target about its score
    low: float
    high: float
    is_chance: bool = False
    levels: Array = field(default_factory=lambda: np.empty(0))
    cuts: Array = field(default_factory=lambda: np.empty(0))  # the scores between levels
    level_scores: Array = field(default_factory=lambda: np.empty(0))  # a typical score for each

    @classmethod
    def clipped(cls, low: float, high: float, noise: float, rate: float | None = None) -> Output:
        """The score itself, eased into the ends of the scale. For chances, give the usual `rate`."""
        width = (high - low) or 1.0
        if rate is None:
            # One stray value widens the scale far more than it does the noise.
            ease = min(max(math.sqrt(noise) / 20, width / 10_000), width / 100)
        else:
            ease = min(max(rate / 10, 1e-4), 0.01)
        grid = np.linspace(low - width / 2, high + width / 2, round(4 * width / ease) + 1)
        over, under = (np.logaddexp(0, gap / ease) * ease for gap in (grid - high, low - grid))
        link = np.array([grid, (grid - over + under).clip(low, high)])
        return cls(link, noise, low, high, rate is not None)

    @classmethod
    def ordinal(
        cls, levels: Array, cuts: Array, level_scores: Array, noise: float, variance: float
    ) -> Output:
        """The expected level, when the score plus noise falls between cuts."""
        sd = math.sqrt(noise + variance)
        grid = np.linspace(cuts[0] - 5 * sd, cuts[-1] + 5 * sd, _POINTS)
        link = np.array([grid, _chances(grid, np.full(_POINTS, sd), cuts) @ levels])
        return cls(
            link, noise, float(levels[0]), float(levels[-1]), False, levels, cuts, level_scores
        )

    def scores_of(self, targets: Array) -> Array:
        """Targets on the model's scale."""
        if not len(self.levels):
            return targets
        return np.interp(targets, self.levels, self.level_scores).astype(np.float32)

    def predict(self, moments: Array) -> Prediction:
        mean, std = report(self.link, moments)
        if self.is_chance:
            return Prediction.of_chances(mean, std)
        sd = np.sqrt(moments[1] + self.noise)
        if not len(self.levels):
            return Prediction(mean, std, sd, self.low, self.high)
        chances, spread = _of_levels(self.link, self.cuts, self.levels, moments[0], sd, mean)
        return Prediction(mean, std, spread, self.low, self.high, self.levels, chances)


@kernel
def _of_levels(
    link: Array, cuts: Array, levels: Array, scores: Array, sds: Array, means: Array
) -> tuple[Array, Array]:
    """Each level's chance, and their spread. A pair's curve slides until its mean is the one reported."""
    centres, spreads = np.empty(len(scores)), np.zeros(len(scores))
    for row, sd in enumerate(sds):
        centre = min(max(scores[row], link[0, 0]), link[0, -1])
        for _ in range(4):
            gap, slope = means[row] - levels[-1], 1e-12
            for level, cut in enumerate(cuts):
                rise, z = levels[level + 1] - levels[level], (cut - centre) / sd
                gap += rise * normal_cdf(z)
                slope += rise * math.exp(-z * z / 2) / (sd * math.sqrt(2 * math.pi))
            centre += min(max(gap / slope, -sd), sd)
            if abs(gap) < 1e-4 * slope * sd:  # Newton's step has just squared that
                break
        centres[row] = centre
    chances = _chances(centres, sds, cuts)
    for row, mean in enumerate(means):
        for level, value in enumerate(levels):
            spreads[row] += chances[row, level] * (value - mean) ** 2
        spreads[row] = math.sqrt(spreads[row])
    return chances, spreads


@kernel
def _chances(centres: Array, sds: Array, cuts: Array) -> Array:
    chances = np.empty((len(centres), len(cuts) + 1))
    for row in range(len(centres)):
        below = 0.0
        for level in range(len(cuts)):
            up_to = normal_cdf((cuts[level] - centres[row]) / sds[row])
            chances[row, level], below = up_to - below, up_to
        chances[row, len(cuts)] = 1 - below
    return chances


@inline
def _through(link: Array, score: float) -> float:
    last = link.shape[1] - 1
    place = min(max((score - link[0, 0]) / (link[0, last] - link[0, 0]), 0.0), 1.0) * last
    left = min(int(place), last - 1)
    return link[1, left] + (place - left) * (link[1, left + 1] - link[1, left])


@kernel
def report(link: Array, moments: Array) -> tuple[Array, Array]:
    """Scores' means and variances, (2, n), as the mean and standard deviation that users see."""
    mean, std = np.empty(moments.shape[1]), np.empty(moments.shape[1])
    for at in range(len(mean)):
        score, sd = moments[0, at], math.sqrt(moments[1, at])
        mean[at] = _through(link, score)
        std[at] = max((_through(link, score + sd) - _through(link, score - sd)) / 2, 1e-6 * sd)
    return mean, std
