"""What one user can be offered at one moment, from which narrower offers are made."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.factor.model import Pool
from palate.policies.scores import Scores
from palate.recommender.cold_scores import ColdScores, MixedScores


class Offer(NamedTuple):
    scorer: Callable[[Pool], Scores]  # of warm items
    pool: Pool
    cold: ColdScores | None

    def scores(self) -> Scores:
        return (
            MixedScores(self.scorer, self.pool, self.cold) if self.cold else self.scorer(self.pool)
        )

    def without(self, items: Array, mask: Array | None = None) -> Offer:
        """Less some items, and those of a mask over the catalogue."""
        (allowed, barred, candidates), cold = self.pool, self.cold
        if mask is not None:
            allowed = allowed & ~mask[: len(allowed)]
        if cold:
            out = np.isin(cold.items, items) | (False if mask is None else mask[cold.items])
            cold = None if out.all() else cold.select(~out)
        return Offer(self.scorer, Pool(allowed, np.concatenate([barred, items]), candidates), cold)
