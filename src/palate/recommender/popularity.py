"""How many users have lately liked each item, for a model that has no trend among its signals."""

from dataclasses import dataclass

import numpy as np

from palate.data.interactions import Interaction, Interactions, merged
from palate.data.scale import Scale
from palate.recommender.signals.trend import Trend, pace_of


@dataclass(eq=False)
class Popularity:
    """On the trend's clock, which counts likes. With no times, that leaves plain popularity."""

    trend: Trend
    scale: Scale

    @classmethod
    def of(cls, pairs: Interactions, scale: Scale, n_items: int) -> Popularity:
        likes = _likes(pairs, scale)
        pace = pace_of(likes.size)
        knots = np.sort(likes.times)[int(pace) // 2 :: int(pace)]
        return cls(Trend.of(likes, np.append(0.0, knots), pace, n_items), scale)

    def count(self, event: Interaction) -> None:
        """A user's first event with an item."""
        if self.scale.liked(np.float64(event.value), event.outcome):  # type: ignore[arg-type]
            self.trend.add(event.item, event.time)

    def recount(self, old: Interactions, new: Interactions) -> None:
        """Some of a user's events have become others."""
        before, after = (_likes(merged(own, self.scale), self.scale) for own in (old, new))
        self.trend.change(before, after)


def _likes(pairs: Interactions, scale: Scale) -> Interactions:
    return pairs.select(np.flatnonzero(scale.liked(pairs.values, pairs.outcomes)))
