"""What a model expects of the arms on offer, and how a policy sees that."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.policies.scores import Bonus, Scores


class Forecasts(NamedTuple):
    """For some contexts, each with the same arms."""

    tables: Array  # (contexts, 2, arms): means and variances, on the model's own scale
    # For a slice of the contexts and some places among the arms: expected rewards and their sds.
    reported: Callable[[slice, Array], Array]
    root: Callable[[int], Array | None] | None = None  # L with L Lᵀ one context's covariance
    temper: float = 1.0


class ArmScores(Scores):
    """What is learned about an arm serves every visitor, so all its variance is the item's share."""

    def __init__(self, arms: Array, forecasts: Forecasts, at: int = 0) -> None:
        self.items, self.forecasts, self.at = arms, forecasts, at
        self.table, self.temper = forecasts.tables[at], forecasts.temper

    mean = cached_property(lambda self: self.table[0])
    item_var = cached_property(lambda self: self.table[1])
    user_var = cached_property(lambda self: np.zeros(len(self.items)))
    new = cached_property(lambda self: np.ones(len(self.items), bool))

    @cached_property
    def _root(self) -> Array | None:
        root = self.forecasts.root and self.forecasts.root(self.at)
        return (
            None if root is None else root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-150)
        )

    def draw(self, rng: np.random.Generator) -> Array:
        if self._root is None:
            return super().draw(rng)
        return self.mean + self.std * (self._root @ rng.standard_normal(self._root.shape[1]))

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        if k > 1 or bonus.log:
            return super().best(k, bonus)
        place = _highest(self.table, bonus.new)
        return self.items[place : place + 1]


@kernel
def _highest(moments: Array, optimism: float) -> int:
    best, highest = 0, -np.inf
    for place in range(moments.shape[1]):
        value = moments[0, place] + optimism * math.sqrt(moments[1, place])
        if value > highest:
            best, highest = place, value
    return best
