"""The simple recommenders that any other must beat."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse

from palate.compute import Array
from palate.data.log import Log

EASE_ITEMS = 3000
EASE_PENALTIES = (20, 60, 200, 500, 1500, 5000)


def popularity(log: Log) -> Array:
    return np.bincount(log.item_rows[log.liked], minlength=len(log.item_ids)).astype(float)


def item_mean(log: Log) -> Array:
    """Each item's mean rating, damped with five ratings at the overall mean."""
    rated = log.scale.is_rated(log.ratings, log.outcomes)
    items, ratings, size = log.item_rows[rated], log.ratings[rated], len(log.item_ids)
    totals, counts = np.bincount(items, ratings, size), np.bincount(items, minlength=size)
    return (totals + 5 * ratings.mean()) / (counts + 5)


def like_matrix(log: Log) -> scipy.sparse.csr_array:
    liked, shape = log.liked, (len(log.user_ids), len(log.item_ids))
    pairs = log.user_rows[liked], log.item_rows[liked]
    return scipy.sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape)


def ease(log: Log) -> Iterator[tuple[Array, Array]]:
    """EASE (Steck 2019) on the most liked items, at each penalty: those items and their weights."""
    items = np.argsort(-popularity(log), kind="stable")[:EASE_ITEMS]
    likes = like_matrix(log)[:, items]
    gram = (likes.T @ likes).toarray()
    for penalty in EASE_PENALTIES:
        ridged = gram + np.float32(penalty) * np.eye(len(items), dtype=np.float32)
        lower = np.tril(scipy.linalg.lapack.spotri(np.linalg.cholesky(ridged), lower=True)[0])
        weights = -(lower + lower.T) / lower.diagonal()
        np.fill_diagonal(weights, 0)
        yield items, weights
