"""Variety within a slate, by maximal marginal relevance."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from palate.compute import Array
from palate.errors import InputError, finite
from palate.picking import is_deterministic, pick
from palate.policies import Mixed, Policy, Turn
from palate.scores import Scores


@dataclass(frozen=True)
class Varied:
    """Takes a longer list from a policy, and fills each slot with a high one unlike those above."""

    policy: Policy
    variety: float
    directions: Callable[[Array], tuple[Array, Array]]

    def __post_init__(self) -> None:
        if not 0 <= finite(self.variety, "variety") <= 1:
            raise InputError(f"variety must be from 0 to 1, not {self.variety!r}")

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        pool = pick(self.policy, scores, max(5 * k, 50), turn)
        if not len(pool):
            return pool
        vectors, young = self.directions(pool)
        # Variety brings in no more new items than the policy would have shown.
        room = self.directions(pick(self.policy, scores, k, turn))[1].sum() if young.any() else 0
        merit = (1 - self.variety + 1e-6) * (1 - np.arange(len(pool)) / len(pool))
        likeness, picks = np.zeros(len(pool)), []
        for _ in range(min(k, len(pool))):
            best = int(np.argmax(merit - 2 * self.variety * likeness - 10 * young * (room <= 0)))
            picks.append(best)
            merit[best], room = -np.inf, room - young[best]
            likeness = np.maximum(likeness, vectors @ vectors[best])
        return pool[picks]

    @property
    def deterministic(self) -> bool:
        return is_deterministic(self.policy)


def varied(
    policy: Policy, variety: float, directions: Callable[[Array], tuple[Array, Array]]
) -> Policy:
    # Mixing goes outermost, so that its propensities stay exact.
    if isinstance(policy, Mixed):
        return replace(policy, policy=Varied(policy.policy, variety, directions))
    return Varied(policy, variety, directions)
