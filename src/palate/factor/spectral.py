"""Products with a sparse matrix, and its leading singular vectors, centred but never made dense."""

from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, prefetch, span
from palate.factor.model import Evidence
from palate.factor.rows import Rows
from palate.factor.search import dot

_AHEAD = 12  # entries


class Spectrum(NamedTuple):
    left: Array  # (users, rank): U·diag(√eigenvalues)
    eigenvalues: Array  # squared singular values, falling
    right: Array  # (items, rank), orthonormal


def multiply(rows: Rows, dense: Array, power: int = 1) -> Array:
    """The sparse matrix of (weight × target) ** power times a dense one, in float32."""
    out = np.empty((len(rows.counts), dense.shape[1]), np.float32)
    rows.map(_block_times, np.ascontiguousarray(dense, np.float32), power, into=[out])
    return out


def _block_times(block: Rows, dense: Array, power: int) -> tuple[Array]:
    return (times(block.starts, block.columns, (block.weights * block.targets) ** power, dense),)


@inline
def _fetch(dense: Array, row: int) -> None:
    """The rows that entries meet lie all over memory, so ask for each early."""
    width = dense.shape[1]
    prefetch(dense, row * width, (row + 1) * width)


@kernel
def times(starts: Array, columns: Array, values: Array, dense: Array) -> Array:
    out = np.zeros((len(starts) - 1, dense.shape[1]), np.float32)
    for row in span(0, len(out)):
        if dense.shape[1] > 1:
            add_rows(columns, values, starts[row], starts[row + 1], dense, out[row])
            continue
        total = 0.0
        for entry in span(starts[row], starts[row + 1]):
            total += values[entry] * dense[np.uint32(columns[entry]), 0]
        out[row, 0] = total
    return out


def pair_products(block: Rows, left: Array, right: Array) -> Array:
    """left[row]·right[column] for each entry. `left` has the block's own rows."""
    sides = (np.ascontiguousarray(side, np.float32) for side in (left, right))
    return _pair_products(block.starts, block.columns, *sides)


@kernel
def _pair_products(starts: Array, columns: Array, left: Array, right: Array) -> Array:
    out = np.empty(len(columns), np.float32)
    for row in range(len(left)):
        mine = left[row]
        for entry in span(starts[row], starts[row + 1]):
            ahead: Any = np.int64(entry) + _AHEAD
            _fetch(right, columns[min(ahead, len(columns) - 1)])
            out[entry] = dot(right, np.uint32(columns[entry]), mine)  # type: ignore[arg-type]
    return out


@kernel
def add_rows(
    columns: Array, values: Array, start: int, stop: int, dense: Array, total: Array
) -> None:
    """total += Σ values[e]·dense[columns[e]], four entries a pass to spare the stores."""
    whole = stop - (stop - start) % 4
    for at in range(start, whole, 4):
        for ahead in range(at + _AHEAD, min(at + _AHEAD + 4, len(columns))):
            _fetch(dense, columns[ahead])
        i, j = np.uint32(columns[at]), np.uint32(columns[at + 1])
        k, m = np.uint32(columns[at + 2]), np.uint32(columns[at + 3])
        a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
        for x in span(0, len(total)):
            near = a * np.float32(dense[i, x]) + b * np.float32(dense[j, x])
            total[x] += near + c * np.float32(dense[k, x]) + d * np.float32(dense[m, x])
    for at in range(whole, stop):
        i, a = np.uint32(columns[at]), values[at]
        for x in span(0, len(total)):
            total[x] += a * np.float32(dense[i, x])


def _orthonormal(basis: Array) -> Array:
    """By the Gram matrix, which is far quicker than QR. Directions lost to rounding become 0."""
    gram = (basis.T @ basis).astype(float)
    lengths = np.sqrt(gram.diagonal())[:, None] + 1e-20
    eigenvalues, rotation = np.linalg.eigh(gram / lengths / lengths.T)
    scale = np.where(
        eigenvalues > 1e-6 * eigenvalues[-1], np.maximum(eigenvalues, 1e-30) ** -0.5, 0
    )
    return basis @ (rotation * scale / lengths).astype(np.float32)


def leading(
    evidence: Evidence,
    power: int,
    scales: tuple[Array, Array],
    centre: Array,
    start: Array,
    passes: int,
) -> Spectrum:
    """Of diag(user scale)·(X − 1·centreᵀ)·diag(item scale), by subspace iteration from `start`.

    X holds (weight × target) ** power.
    """
    user_scale, item_scale = (scale.astype(np.float32)[:, None] for scale in scales)
    centre = centre.astype(np.float32)
    right = start.astype(np.float32)
    for remaining in range(passes, -1, -1):
        right = _orthonormal(right)
        scaled = right * item_scale
        left = multiply(evidence.by_user, scaled, power)
        left -= centre @ scaled
        left *= user_scale
        eigenvalues, rotation = np.linalg.eigh((left.T @ left).astype(float))
        eigenvalues, rotation = eigenvalues[::-1].clip(0), rotation[:, ::-1].astype(np.float32)
        # Turned before the product, so that rounding makes no directions outside the matrix's own.
        left = left @ rotation
        if not remaining:
            break
        left *= user_scale
        right = multiply(evidence.by_item, left, power)
        right -= np.outer(centre, left.sum(axis=0))
        right *= item_scale
    return Spectrum(left, eigenvalues, right @ rotation)
