"""What a bandit's rewards are like: their range, and whether they take just two values."""

import math
from typing import NamedTuple

import numpy as np

from palate.compute import Array

_STRAY = 10.0  # times as far from the median as the third farthest reward
_DEARER = 50.0  # times that again, for an arm whose rewards are all so far out


class RewardScale(NamedTuple):
    """One or two rewards far beyond all others are strays, and count as the nearest of those others."""

    low: float = math.inf
    high: float = -math.inf
    median: float = 0.0
    reach: float = math.inf  # from the median, past which a reward is a stray
    levels: int = 0  # distinct rewards, up to three

    @classmethod
    def of(cls, rewards: Array, arms: Array, earlier: RewardScale | None = None) -> RewardScale:
        """`earlier` speaks for rewards that are no longer at hand."""
        if earlier and earlier.levels:
            rewards = np.append(rewards, [earlier.low, earlier.high] * 3)
        if not len(rewards):
            return cls()
        median = float(np.partition(rewards, len(rewards) // 2)[len(rewards) // 2])
        distances = np.abs(rewards - median)
        third = np.partition(distances, -3)[-3] if len(rewards) >= 3 else 0
        reach = _STRAY * float(third) or math.inf
        # An arm that has no ordinary rewards yet may simply pay more.
        own = distances[: len(arms)]
        ordinary = np.bincount(arms, (own > 0) & (own <= reach))[arms]
        reach = max(reach, float(own[(ordinary < 2) & (own <= _DEARER * reach)].max(initial=0)))
        usual = rewards[distances <= reach]
        low, high = float(usual.min()), float(usual.max())
        levels = 1 + (low < high) + bool(((low < usual) & (usual < high)).any())
        return cls(low, high, median, reach, max(levels, earlier.levels if earlier else 0))

    def holds(self, rewards: Array | float) -> bool:
        """Whether these rewards would leave the scale much as it is."""
        if self.levels < 3:
            fits = (rewards == self.low) | (rewards == self.high)
        else:
            reach = min(self.reach, _STRAY * (self.high - self.low))
            fits = (self.median - reach <= rewards) & (rewards <= self.median + reach)
        return fits if isinstance(fits, bool) else bool(fits.all())

    def tamed(self, rewards: Array) -> Array:
        is_stray = np.abs(rewards - self.median) > self.reach
        return np.where(is_stray, rewards.clip(self.low, self.high), rewards)
