"""The simple recommenders that any other must beat."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from palate.compute import Array, serial_blas, spread
from palate.data.log import Log
from palate.factor import spectral
from palate.factor.rows import Rows

_LATELY = 1 / 24  # of the span, so about two weeks of a year
_ALS_FACTORS, _ALS_PENALTY, _ALS_ALPHA = 64, 10, 3
_ALS_BLOCK = 1024  # rows
EASE_ITEMS = 3000
EASE_PENALTIES = (20, 60, 200, 500, 1500, 5000)


def popularity(log: Log) -> Array:
    return np.bincount(log.item_rows[log.liked], minlength=len(log.item_ids)).astype(float)


def ages(log: Log) -> Array:
    """Of a dated log's events, as shares of its span."""
    times: Any = log.events.times
    first, last = np.quantile(times, [0.001, 0.999])
    return (last - times).clip(0) / max(last - first, 1e-9)


def lately(log: Log) -> Array:
    """Each item's users in the last part of a dated log. Ties go to the more popular."""
    recent, popular = log.events.select(ages(log) <= _LATELY).merged(), popularity(log)
    return popularity(recent) + popular / (popular.max() + 1)


def item_mean(log: Log) -> Array:
    """Each item's mean rating, damped with five ratings at the overall mean."""
    rated = log.scale.is_rated(log.ratings, log.outcomes)
    items, ratings, size = log.item_rows[rated], log.ratings[rated], len(log.item_ids)
    totals, counts = np.bincount(items, ratings, size), np.bincount(items, minlength=size)
    return (totals + 5 * ratings.mean()) / (counts + 5)


def target_matrix(log: Log) -> scipy.sparse.csr_array:
    """How much of a like each pair is, as Palate grades it."""
    targets = log.scale.liking(log.ratings, log.outcomes)
    pairs, shape = (
        (log.user_rows[targets > 0], log.item_rows[targets > 0]),
        (len(log.user_ids), len(log.item_ids)),
    )
    return scipy.sparse.csr_array((targets[targets > 0], pairs), shape)


def fold_in(
    targets: scipy.sparse.csr_array,
    factors: Array,
    start: Array | None = None,
    gram: Array | None = None,
) -> Array:
    """Each row's weighted ridge regression on the factors: conjugate gradients, for all rows at once."""
    columns, weights = (
        targets.indices.astype(np.int32),
        _ALS_ALPHA * targets.data.astype(np.float32),
    )
    rows = Rows(targets.indptr.astype(np.int64), columns, weights, weights)
    gram = _gram(factors) if gram is None else gram

    def product(vectors: Array) -> Array:
        extra = (weights - 1).clip(0) * spectral.pair_products(rows, vectors, factors)
        return vectors @ gram + spectral.times(rows.starts, columns, extra, factors)

    found = np.zeros((targets.shape[0], len(gram)), np.float32) if start is None else start
    direction = residual = spectral.times(rows.starts, columns, weights, factors) - product(found)
    for _ in range(10 if start is None else 3):
        pushed, size = product(direction), (residual**2).sum(axis=1, keepdims=True) + 1e-20
        step = size / ((direction * pushed).sum(axis=1, keepdims=True) + 1e-10)
        found, residual = found + step * direction, residual - step * pushed
        direction = residual + (residual**2).sum(axis=1, keepdims=True) / size * direction
    return found


def als(targets: scipy.sparse.csr_array, seed: int) -> Array:
    """Items' factors, by alternating least squares for implicit feedback (Hu, Koren and Volinsky 2008)."""
    rng, by_item = np.random.default_rng(seed), targets.T.tocsr()
    users, items = (rng.standard_normal((n, _ALS_FACTORS), np.float32) / 100 for n in targets.shape)
    sides = [(_in_blocks(side), own) for side, own in ((targets, users), (by_item, items))]
    for _ in range(10):
        for (blocks, own), other in zip(sides, (items, users), strict=True):
            _solve_side(blocks, own, other)
    return items


def _in_blocks(targets: scipy.sparse.csr_array) -> list[tuple[slice, scipy.sparse.csr_array]]:
    """Small enough for a block's vectors to stay in the processor's cache."""
    parts = (slice(start, start + _ALS_BLOCK) for start in range(0, targets.shape[0], _ALS_BLOCK))
    return [(part, targets[part]) for part in parts]


def _solve_side(blocks: list[tuple[slice, Any]], own: Array, other: Array) -> None:
    gram = _gram(other)

    def solve(block: tuple[slice, Any]) -> None:
        own[block[0]] = fold_in(block[1], other, own[block[0]], gram)

    with serial_blas():
        spread(solve, blocks)


def _gram(factors: Array) -> Array:
    return factors.T @ factors + np.float32(_ALS_PENALTY) * np.eye(
        factors.shape[1], dtype=np.float32
    )


def ease(log: Log) -> Iterator[tuple[Array, Array]]:
    """EASE (Steck 2019) on the most liked items, at each penalty: those items and their weights."""
    items = np.argsort(-popularity(log), kind="stable")[:EASE_ITEMS]
    likes = target_matrix(log)[:, items]
    gram = (likes.T @ likes).toarray()
    for penalty in EASE_PENALTIES:
        ridged = gram + np.float32(penalty) * np.eye(len(items), dtype=np.float32)
        lower = np.tril(scipy.linalg.lapack.spotri(np.linalg.cholesky(ridged), lower=True)[0])
        weights = -(lower + lower.T) / lower.diagonal()
        np.fill_diagonal(weights, 0)
        yield items, weights
