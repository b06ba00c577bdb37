"""Items as directions in the space of tastes."""

import numpy as np

from palate.compute import Array
from palate.factor.model import Posterior
from palate.forking import cached_property


class Directions:
    """If items were `shown` and not chosen, what they all share says nothing, and is taken off."""

    def __init__(self, posterior: Posterior, shown: bool) -> None:
        # How each fitted item's score depends on the user's weights.
        self.slopes = posterior.lines()[:, 1:].astype(np.float32)
        sample = self.slopes[:: 1 + len(self.slopes) // 10_000]
        self._shared, self._small = np.zeros(sample.shape[1], np.float32), 1e-9
        if len(sample):
            self._shared = sample.mean(axis=0) * shown
            self._small = float(np.median(((sample - self._shared) ** 2).sum(axis=1))) / 4 + 1e-12

    def _lengths(self, slopes: Array) -> Array:
        own = slopes - self._shared
        return np.sqrt(np.einsum("ij,ij->i", own, own) + self._small)

    def unit(self, slopes: Array) -> Array:
        return (slopes - self._shared) / self._lengths(slopes)[:, None]

    @cached_property
    def _fitted_lengths(self) -> Array:
        blocks = np.array_split(self.slopes, 1 + len(self.slopes) // 8192)
        return np.concatenate([self._lengths(block) for block in blocks])

    def likeness(self, direction: Array) -> Array:
        """Of every fitted item to a unit vector."""
        return (self.slopes @ direction - self._shared @ direction) / self._fitted_lengths
