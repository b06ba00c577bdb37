"""All the signals of one fit."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from palate.compute import Array
from palate.factor.factors import Factors
from palate.factor.model import NO_ROWS
from palate.recommender.signals import links, repeats
from palate.recommender.signals.candidates import Popularity
from palate.recommender.signals.content import NO_VECTORS, Content
from palate.recommender.signals.features import COLUMNS, Tables
from palate.recommender.signals.links import NO_LINKS, Links
from palate.recommender.signals.neighbours import Neighbours
from palate.recommender.signals.order import Order
from palate.recommender.signals.regression import NO_REGRESSION, Regression
from palate.recommender.signals.timeline import Timelines
from palate.recommender.signals.trend import NO_KNOTS, Trend

SIGNALS = tuple(name for name in COLUMNS if name != "user")


@dataclass(frozen=True, eq=False)
class Signals:
    regression: Regression
    neighbours: Neighbours
    order: Order
    custom: Links
    content: Content
    repeat_rates: Array  # empty where nobody likes an item twice
    trend: Trend | None  # None for a log with no times
    prominence: Array

    @classmethod
    def fit(cls, timelines: Timelines, knots: Array, content: Content, custom: Links) -> Signals:
        likes, trend = timelines.distinct_likes, Trend.fit(timelines, knots) if len(knots) else None
        counts = np.bincount(likes.items, likes.strengths, timelines.n_items)[:, None]
        counts = np.hstack([counts, trend.counts]) if trend else counts
        has_repeats = likes is not timelines.likes
        return cls(
            Regression.fit(timelines),
            Neighbours.fit(timelines),
            Order.fit(timelines, trend is not None),
            custom,
            content,
            repeats.item_column(timelines) if has_repeats else np.empty(0, np.float32),
            trend,
            (counts / (counts.max(axis=0) + 1e-30)).sum(axis=1, dtype=np.float32),
        )

    def without_order(self) -> Signals:
        """The other tables say what is similar, and so are kept even if no ranker reads them."""
        return replace(self, order=self.order._replace(after=NO_LINKS, before=NO_LINKS))

    @property
    def knots(self) -> Array:
        return self.trend.knots if self.trend else NO_KNOTS

    @cached_property
    def by_prominence(self) -> Array:
        return np.argsort(-self.prominence, kind="stable").astype(np.int32)

    def tables(self, factors: Factors, used: Collection[str] = SIGNALS) -> Tables:
        order = (self if "order" in used else self.without_order()).order
        trend = self.trend if "trend" in used else None
        return Tables(
            factors.vectors,
            factors.table,
            self.regression if "regression" in used else NO_REGRESSION,
            self.neighbours if "neighbours" in used else self.neighbours._replace(links=NO_LINKS),
            order if "baskets" in used else order._replace(together=NO_LINKS),
            self.custom if "custom" in used else NO_LINKS,
            self.content.vectors if "content" in used else NO_VECTORS,
            self.repeat_rates[: None if "repeats" in used else 0],
            trend.counts if trend else np.empty((0, 0)),
            trend.typical if trend else np.empty(0),
            Popularity(self.prominence, self.by_prominence, trend.rising if trend else NO_ROWS),
            links.width(factors.n_items),
        )
