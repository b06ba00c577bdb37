"""Taste: the factor model's score; and its recency, the same factors along the latest likes."""

from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, prefetch, span
from palate.factor.search import NORM, OFFSET, dot
from palate.recommender.signals.history import History
from palate.recommender.signals.links import Sums

RECENT_COLUMNS = 2


class Taste(NamedTuple):
    vectors: Array
    table: Array
    weights: Array  # the user's


@inline
def taste_of(taste: Taste, item: int) -> float:
    return taste.table[item, OFFSET] + dot(taste.vectors, item, taste.weights)


@inline
def fetch(taste: Taste, item: Any) -> None:
    rank, columns = taste.vectors.shape[1], taste.table.shape[1]
    prefetch(taste.vectors, item * rank, (item + 1) * rank)
    prefetch(taste.table, item * columns, item * columns + 1)


@kernel
def recent(taste: Taste, history: History, sums: Sums, sources: Array, items: Array) -> Array:
    """Each item's product with the sum of liked items' directions, faded at two rates."""
    totals = np.zeros((RECENT_COLUMNS, len(taste.weights)), np.float32)
    for slot in sources:
        item = sums.items[slot]
        for lane in range(RECENT_COLUMNS):
            weight = history.faded[1 + lane, slot] / (taste.table[item, NORM] + np.float32(1e-9))
            for factor in span(0, totals.shape[1]):
                totals[lane, factor] += weight * taste.vectors[item, factor]
    found = np.empty((RECENT_COLUMNS, len(items)), np.float32)
    for lane in range(RECENT_COLUMNS):
        own = totals[lane]
        for place, item in enumerate(items):
            found[lane, place] = dot(taste.vectors, item, own)
    return found
