"""Regression: each popular item on all the others, which is EASE (Steck 2019).

Neighbours count all that goes with an item. This keeps what nothing else explains, such as a sequel.
"""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.recommender.signals.history import History
from palate.recommender.signals.links import Sums
from palate.recommender.signals.timeline import Likes, Timelines

COLUMNS = 2
_MOST_ITEMS, _MOST_USERS = 1024, 20_000
_LEAST_SHARE = 0.5  # of the likes. In a longer tail, the popular items are too little of a history
_PENALTY = 3.0  # times the mean of the Gram matrix's diagonal
_ACTIVITY_POWER = 0.25  # each user's likes are divided by their sum ** this


class Regression(NamedTuple):
    """A like of the item in place p adds `weights[p] * scales[p]` to those in every place."""

    places: Array  # each item's, or -1
    weights: Array  # int8, so that the table stays in cache
    scales: Array

    def state(self) -> list[Array]:
        """Nothing changes them, so they need no copies."""
        return list(self)

    @classmethod
    def fit(cls, timelines: Timelines) -> Regression:
        from scipy.linalg import lapack

        likes = timelines.distinct_likes
        counts = np.bincount(likes.items, minlength=timelines.n_items)
        popular = np.argsort(-counts, kind="stable")[: min(_MOST_ITEMS, np.count_nonzero(counts))]
        if counts[popular].sum() < _LEAST_SHARE * len(likes.items):
            return NO_REGRESSION
        places = np.full(len(counts), -1, np.int32)
        places[popular] = np.arange(len(popular))
        targets = _targets(likes, places, len(popular))
        gram = targets.T @ targets
        gram[np.diag_indices_from(gram)] += _PENALTY * gram.diagonal().mean() + 1e-6
        lower = np.tril(lapack.spotri(np.linalg.cholesky(gram), lower=True)[0])
        weights = -(lower + lower.T) / lower.diagonal()
        np.fill_diagonal(weights, 0)
        scales = np.abs(weights).max(axis=1) / 127 + np.float32(1e-30)
        return cls(places, np.rint(weights / scales[:, None]).astype(np.int8, "C"), scales)


NO_REGRESSION = Regression(
    np.empty(0, np.int32), np.empty((0, 0), np.int8), np.empty(0, np.float32)
)


def _targets(likes: Likes, places: Array, size: int) -> Array:
    """A sample of users by the popular items."""
    stride = 1 + likes.users[-1] // _MOST_USERS
    kept = np.flatnonzero((places[likes.items] >= 0) & (likes.users % stride == 0))
    targets = np.zeros((1 + likes.users[-1] // stride, size), np.float32)
    targets[likes.users[kept] // stride, places[likes.items[kept]]] = likes.strengths[kept]
    targets *= (1 + targets.sum(axis=1, keepdims=True)) ** -_ACTIVITY_POWER
    return targets


@kernel
def predicted(regression: Regression, history: History, sums: Sums) -> Array:
    """By place, and then a 0 for every other item."""
    places, weights, scales = regression
    totals = np.zeros(len(weights) + 1, np.float32)
    for slot in range(1, history.size if len(weights) else 0):
        source = places[sums.items[slot]]
        if source >= 0 and history.strengths[slot] > 0:
            weight, row = history.strengths[slot] * scales[source], weights[source]
            for place in span(0, len(row)):
                totals[place] += weight * np.float32(row[place])
    return totals


@kernel
def of_items(regression: Regression, totals: Array, items: Array) -> Array:
    found = np.empty(len(items), np.float32)
    for at in span(0, len(items)):
        found[at] = totals[regression.places[np.uint32(items[at])]]
    return found


@kernel
def add_to_merits(
    regression: Regression, totals: Array, sums: Sums, merits: Array, met: int, weight: int
) -> None:
    """Their shares of the highest among items new to the user."""
    values, top = of_items(regression, totals, sums.items[met : len(merits)]), np.float32(1e-6)
    for value in values:
        top = max(top, value)
    for at in span(0, len(values)):
        merits[np.uint64(met) + at] += np.float32(weight) / top * max(values[at], np.float32(0))
