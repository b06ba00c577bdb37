"""How interactions become a model's targets and weights."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array, spread
from palate.data.interactions import Interactions
from palate.data.scale import Scale
from palate.factor.model import Feedback
from palate.factor.rows import Rows
from palate.recommender.decay import TimeDecay
from palate.recommender.histories import HistoryTable

# So that a bot cannot lift or sink an item, one user counts on it for at most so many typical ones.
_USERS_WORTH_OF_IMPRESSIONS, _USERS_WORTH_OF_CLICKS = 10.0, 3.0
_IN_CACHE = 1 << 17  # rows


@dataclass(frozen=True)
class TargetEncoding:
    feedback: Feedback
    scale: Scale
    max_weight: float = _USERS_WORTH_OF_IMPRESSIONS
    max_clicks: float = _USERS_WORTH_OF_CLICKS

    def bounded_for(self, pairs: Interactions) -> TargetEncoding:
        """With the bounds that suit a log, whose rows may each total many impressions."""
        if not self.scale.impressions:
            return self
        sample = pairs.select(slice(None, None, 1 + pairs.size // 1_000_000))
        clicks = sample.values * sample.weights
        clicks = clicks[clicks > 0]
        # Where hardly anyone clicks an item twice, three clicks could be all that the best item has.
        return replace(
            self,
            max_weight=_USERS_WORTH_OF_IMPRESSIONS * _typical(sample.weights),
            max_clicks=min(_USERS_WORTH_OF_CLICKS * _typical(clicks), _typical(clicks, 0.9)),
        )

    def weights(self, pairs: Interactions, decay: TimeDecay | None = None) -> Array:
        most: Any = self.max_weight
        if self.scale.impressions and self.scale.values == "binary":
            most = self.max_clicks / np.maximum(pairs.values, self.max_clicks / most)
        weights = np.minimum(pairs.weights, most, dtype=np.float32)
        return weights * decay(pairs.times) if decay and decay.half_life else weights

    def targets(self, values: Array, outcomes: Array) -> tuple[Array, Array]:
        """Each interaction's target, and whether it says anything at all."""
        if self.feedback is Feedback.RATINGS:
            # Where the rating is a click, its absence is a rating too.
            informative = self.scale.is_rated(values, outcomes) | self.scale.impressions
            return values.astype(np.float32), informative
        graded = self.feedback is Feedback.IMPLICIT or self.scale.values == "binary"
        targets = (self.scale.liking if graded else self.scale.liked)(values, outcomes)
        return targets.astype(np.float32, copy=False), np.ones(len(values), bool)

    @cached_property
    def target(self) -> functools._lru_cache_wrapper[float | None]:
        """`targets` for one interaction. Few values recur, so remembering them beats NumPy."""

        def one(value: float, outcome: int) -> float | None:
            target, informative = self.targets(np.array([value]), np.array([outcome], np.uint8))
            return float(target[0]) if informative[0] else None

        return functools.lru_cache(4096)(one)

    def rows(self, table: HistoryTable, decay: TimeDecay, first: int = 0) -> Rows:
        """Those of a merged table's rows that say something."""
        pairs, size = table.rows, table.rows.size
        targets, informative, liked = (np.empty(size, kind) for kind in (np.float32, bool, bool))

        def fill(start: int) -> None:
            at = slice(start, start + _IN_CACHE)
            targets[at], informative[at] = self.targets(pairs.values[at], pairs.outcomes[at])
            liked[at] = self.scale.liked(pairs.values[at], pairs.outcomes[at])

        spread(fill, list(range(0, size, _IN_CACHE)))
        rows = Rows(table.starts, pairs.items, targets, self.weights(pairs, decay), liked, first)
        return rows if informative.all() else rows.select(informative)


def _typical(counts: Array, quantile: float = 0.5) -> float:
    return max(1.0, float(np.quantile(counts, quantile))) if len(counts) else 1.0
