"""Variety within a slate, by maximal marginal relevance."""

from dataclasses import dataclass

import numpy as np

from palate.compute import Array
from palate.errors import InputError, finite
from palate.policies import Policy, Turn
from palate.policies.picks import is_deterministic, pick
from palate.policies.scores import Scores
from palate.recommender.similarity import similarity_of
from palate.recommender.state import ModelState


@dataclass(frozen=True)
class Varied:
    """Takes a longer list from a policy, and fills each slot with a high one unlike those above."""

    policy: Policy
    variety: float
    state: ModelState

    def __post_init__(self) -> None:
        if not 0 <= finite(self.variety, "variety") <= 1:
            raise InputError(f"variety must be from 0 to 1, not {self.variety!r}")

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        pool = pick(self.policy, scores, max(5 * k, 50), turn)
        if not len(pool):
            return pool
        similarity, is_warm = similarity_of(self.state).among(pool), self.state.fitted.is_warm
        cold = ~is_warm(pool)
        # Variety brings in no more cold items than the policy would have shown.
        room = np.sum(~is_warm(pick(self.policy, scores, k, turn))) if cold.any() else 0
        merit = (1 - self.variety + 1e-6) * (1 - np.arange(len(pool)) / len(pool))
        nearest, picks = np.zeros(len(pool)), []
        for _ in range(min(k, len(pool))):
            best = int(np.argmax(merit - 2 * self.variety * nearest - 10 * cold * (room <= 0)))
            picks.append(best)
            merit[best], room = -np.inf, room - cold[best]
            nearest = np.maximum(nearest, similarity(best))
        return pool[picks]

    @property
    def deterministic(self) -> bool:
        return is_deterministic(self.policy)
