"""Metrics of ranked lists. `hits` is (users, slots), and each result has one entry a user."""

import numpy as np

from palate.compute import Array


def precision(hits: Array) -> Array:
    return hits.mean(axis=1)


def recall(hits: Array, relevant: Array) -> Array:
    return hits.sum(axis=1) / np.maximum(relevant, 1)


def capped_recall(hits: Array, relevant: Array) -> Array:
    """Recall over the most that the list could have held."""
    return recall(hits, np.minimum(relevant, hits.shape[1]))


def _running_precision(hits: Array) -> Array:
    return hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)


def average_precision(hits: Array, relevant: Array) -> Array:
    return (_running_precision(hits) * hits).sum(axis=1) / np.clip(relevant, 1, hits.shape[1])


def mean_running_precision(hits: Array) -> Array:
    """The mean of precision@1 to @K, which the cold-start paper calls AP@K."""
    return _running_precision(hits).mean(axis=1)


def ndcg(hits: Array, relevant: Array) -> Array:
    discounts = 1 / np.log2(np.arange(2, hits.shape[1] + 2))
    return hits @ discounts / discounts.cumsum()[np.clip(relevant, 1, hits.shape[1]) - 1]


def regrets(ratings: Array, picks: Array) -> Array:
    """At each pick, the best rating still available minus the one received."""
    never_picked = np.delete(ratings, picks).max(initial=-np.inf)
    still_to_come = np.maximum.accumulate(ratings[picks][::-1])[::-1]
    return np.maximum(still_to_come, never_picked) - ratings[picks]


def discounted_regret(ratings: Array, picks: Array, discount: float = 0.99) -> float:
    """The best order's discounted reward minus that of the picks."""
    best = np.sort(ratings)[::-1][: len(picks)]
    return float((best - ratings[picks]) @ discount ** np.arange(len(picks)))
