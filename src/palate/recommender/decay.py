"""Weights that halve with age."""

from dataclasses import dataclass

import numpy as np

from palate.compute import Array

_EPOCHS_A_HALF_LIFE = 32


@dataclass
class TimeDecay:
    """The weights move in small steps, so that a belief stays cached between them."""

    half_life: float | None = None
    now: float = 0.0
    origin: float = 0.0  # when interactions with no time of their own count as made

    def _epoch(self, time: Array | float) -> Array:
        return np.maximum(time, self.origin) * _EPOCHS_A_HALF_LIFE // (self.half_life or np.inf)

    def advance(self, time: float) -> bool:
        """Move on to a later time. True if that changes the weights."""
        before, self.now = self.now, time
        if not before:
            self.origin = time
        return self.half_life is not None and bool(self._epoch(time) != self._epoch(before))

    def __call__(self, times: Array | float) -> Array:
        age = (self._epoch(self.now) - self._epoch(times)).clip(0, 60 * _EPOCHS_A_HALF_LIFE)
        return np.exp2(-age / _EPOCHS_A_HALF_LIFE).astype(np.float32)
