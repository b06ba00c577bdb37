"""Leading singular vectors of a sparse matrix, centred without making it dense."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel, map_rows, span
from palate.factor.model import Evidence, Rows


class Spectrum(NamedTuple):
    left: Array  # (users, rank): U·diag(√energy)
    energy: Array  # squared singular values, falling
    right: Array  # (items, rank), orthonormal


def multiply(rows: Rows, values: Array, dense: Array) -> Array:
    """The sparse matrix times a dense one, in float32."""
    dense = np.ascontiguousarray(dense, np.float32)
    out = np.zeros((len(rows.starts) - 1, dense.shape[1]), np.float32)
    map_rows(lambda first, last: _multiply(*rows, values, dense, out, first, last), rows.starts)
    return out


@kernel
def _multiply(
    starts: Array, columns: Array, values: Array, dense: Array, out: Array, first: int, last: int
) -> None:
    for row in span(first, last):
        add_rows(columns, values, starts[row], starts[row + 1], dense, out[row])


@kernel
def add_rows(
    columns: Array, values: Array, start: int, stop: int, dense: Array, total: Array
) -> None:
    """total += Σ values[e]·dense[columns[e]], four entries a pass to spare the stores."""
    whole = stop - (stop - start) % 4
    for at in range(start, whole, 4):
        i, j = np.uint32(columns[at]), np.uint32(columns[at + 1])
        k, m = np.uint32(columns[at + 2]), np.uint32(columns[at + 3])
        a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
        for x in span(0, len(total)):
            total[x] += a * dense[i, x] + b * dense[j, x] + c * dense[k, x] + d * dense[m, x]
    for at in range(whole, stop):
        i, a = np.uint32(columns[at]), values[at]
        for x in span(0, len(total)):
            total[x] += a * dense[i, x]


def _orthonormal(basis: Array) -> Array:
    """By the Gram matrix, which is far quicker than QR. Directions lost to rounding become 0."""
    basis = basis / (np.linalg.norm(basis, axis=0) + np.float32(1e-20))
    energy, turn = np.linalg.eigh((basis.T @ basis).astype(float))
    scale = np.where(energy > 1e-6 * energy[-1], np.maximum(energy, 1e-30) ** -0.5, 0)
    return basis @ (turn * scale).astype(np.float32)


def leading(
    evidence: Evidence,
    values: tuple[Array, Array],
    scales: tuple[Array, Array],
    centre: Array,
    start: Array,
    passes: int,
) -> Spectrum:
    """Of diag(user scale)·(X − 1·centreᵀ)·diag(item scale), by subspace iteration from `start`."""
    by_item, (by_user_values, by_item_values) = evidence.transposed[0], values
    user_scale, item_scale = (scale.astype(np.float32)[:, None] for scale in scales)
    centre = centre.astype(np.float32)
    right = start.astype(np.float32)
    for remaining in range(passes, -1, -1):
        right = _orthonormal(right)
        scaled = right * item_scale
        left = multiply(evidence.by_user, by_user_values, scaled)
        left -= centre @ scaled
        left *= user_scale
        energy, turn = np.linalg.eigh((left.T @ left).astype(float))
        energy, turn = energy[::-1].clip(0), turn[:, ::-1].astype(np.float32)
        left = left @ turn
        if not remaining:
            break
        left *= user_scale
        right = multiply(by_item, by_item_values, left)
        right -= np.outer(centre, left.sum(axis=0))
        right *= item_scale
    return Spectrum(left, energy, right @ turn)
