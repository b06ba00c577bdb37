"""The weighted row solver: each row's Gaussian, given the other side's second moments.

A row has θ = (bias, factors), and meets each of its columns' e = (1, factors, bias) in
target ~ N(θ·e[:-1] + e[-1], 1 / weight). A side keeps E[e] and the lower triangle of E[e eᵀ].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, span
from palate.factor.rows import Rows
from palate.factor.spectral import add_rows, pair_products

_LANES = 32  # rows solved abreast, so that small matrices still fill the vector units
_STEPS, _MARGIN = 32_700, 3


class Side(NamedTuple):
    """Summing second moments is bound by memory, so each is kept in 16 bits, as steps of `unit`."""

    mean: Array  # (rows, rank + 2) float32
    second: Array  # (rows, triangle) int16
    unit: Array  # (rows,) float32

    @classmethod
    def at(cls, theta: Array) -> Side:
        """Rows that are certain of θ."""
        side = cls.blank(*theta.shape)
        side.mean[:, 1:-1], side.mean[:, -1] = theta[:, 1:], theta[:, 0]
        _store_certain(*side)
        return side

    @classmethod
    def blank(cls, n_rows: int, size: int) -> Side:
        """Rows with θ = 0 that are to be solved before anything meets them."""
        mean = np.zeros((n_rows, size + 1), np.float32)
        mean[:, 0] = 1
        second = np.empty((n_rows, (size + 1) * (size + 2) // 2), np.int16)
        return cls(mean, second, np.empty(n_rows, np.float32))

    @property
    def theta(self) -> Array:
        return np.column_stack([self.mean[:, -1], self.mean[:, 1:-1]])


def scores(block: Rows, own_mean: Array, other_mean: Array) -> Array:
    """Each entry's score, from the `mean` of the block's side and of the other."""
    swapped = own_mean[block.own].copy()
    swapped[:, [0, -1]] = swapped[:, [-1, 0]]
    return pair_products(block, swapped, other_mean)


class Solved(NamedTuple):
    """Sums over rows, which blocks and shards add up."""

    covariance: Array  # Σ Cov(θ)
    misfit: float  # Σ weight·E[(target − score)²]
    notes: list[Any]  # from each block's `prepare`


type Prepare = Callable[..., tuple[Rows, Any]]


def solve_side(
    rows: Rows,
    other: Side,
    noise: float,
    prior_precision: Array,
    prior_mean: Array,
    out: Side,
    certain: bool = False,
    prepare: Prepare | None = None,
) -> Solved:
    """Overwrite `out` with each row's posterior. If `certain`, keep its mean alone.

    `prepare` gives the block to solve in place of each stored one, and a note on it.
    """
    prior = np.ascontiguousarray(prior_precision), prior_mean
    parts = rows.map(_solve_block, prepare, other, 1 / noise, *prior, certain, into=out)
    covariances, misfits, notes = zip(*parts, strict=True)
    return Solved(np.sum(covariances, axis=0), sum(misfits), list(notes))


def _solve_block(
    block: Rows,
    prepare: Prepare | None,
    other: Side,
    precision: float,
    prior_precision: Array,
    prior_mean: Array,
    certain: bool,
) -> tuple[Any, ...]:
    block, note = prepare(block) if prepare else (block, None)
    entries = block.starts, block.columns, block.weights, block.targets
    information = prior_mean[block.own] @ prior_precision
    return *_solve(*entries, *other, precision, prior_precision, information, certain), note


@inline
def _store(cells: Array, size: int, second: Array) -> float:
    """Returns the unit. The diagonal is rounded up, so that sums stay positive definite."""
    largest = np.float32(0)
    for a in range(size + 1):
        largest = max(largest, cells[a * (a + 3) // 2])
    steps = np.float32(_STEPS) / largest
    for cell in span(0, len(cells)):
        second[cell] = np.rint(cells[cell] * steps)
    for a in range(1, size + 1):
        second[a * (a + 3) // 2] += _MARGIN
    return 1 / steps  # type: ignore[return-value]


@kernel
def _store_certain(mean: Array, second: Array, unit: Array) -> None:
    cells, size = np.empty(second.shape[1], np.float32), mean.shape[1] - 1
    for row in range(len(mean)):
        for a in range(size + 1):
            for b in range(a + 1):
                cells[a * (a + 1) // 2 + b] = mean[row, a] * mean[row, b]
        unit[row] = _store(cells, size, second[row])


@kernel
def _invert(matrices: Array, pivot_column: Array) -> None:
    """Turn packed symmetric matrices, one a lane, into minus their inverses: the sweep operator."""
    size = len(pivot_column)
    inverse = np.empty(_LANES)
    for pivot in range(size):
        corner = pivot * (pivot + 3) // 2
        for lane in range(_LANES):
            inverse[lane] = 1 / matrices[corner, lane]
        for row in range(size):
            high, low = max(row, pivot), min(row, pivot)
            cell = np.uint64(high * (high + 1) // 2 + low)
            for lane in span(0, _LANES):
                pivot_column[row, lane] = matrices[cell, lane]
        cell = np.uint64(0)
        for row in span(0, size):
            for column in span(0, row + np.uint64(1)):
                if row == pivot or column == pivot:
                    other = column if row == pivot else row
                    for lane in range(_LANES):
                        matrices[cell, lane] = pivot_column[other, lane] * inverse[lane]
                else:
                    for lane in range(_LANES):
                        lead = pivot_column[row, lane] * inverse[lane]
                        matrices[cell, lane] -= lead * pivot_column[column, lane]
                cell += np.uint64(1)
        for lane in range(_LANES):
            matrices[corner, lane] = -inverse[lane]


@kernel
def _solve(
    starts: Array,
    columns: Array,
    weights: Array,
    targets: Array,
    other_mean: Array,
    other_second: Array,
    other_unit: Array,
    precision: float,
    prior_precision: Array,
    prior_information: Array,
    certain: bool,
) -> tuple[Array, Array, Array, Array, float]:
    n_rows, size = prior_information.shape
    cells = size * (size + 1) // 2
    mean = np.empty((n_rows, size + 1), np.float32)
    second, unit = np.empty((n_rows, cells + size + 1), np.int16), np.empty(n_rows, np.float32)
    gram, cross = np.empty(cells + size + 1, np.float32), np.empty(size + 1, np.float32)
    matrices, grams = np.empty((cells, _LANES)), np.zeros((cells, _LANES), np.float32)
    pulls, informations = np.zeros((size, _LANES)), np.zeros((size, _LANES))
    thetas, scratch = np.empty((size, _LANES)), np.empty((size, _LANES))
    longest = 0
    for row in range(n_rows):
        longest = max(longest, starts[row + 1] - starts[row])
    weighted, in_units = np.empty(longest, np.float32), np.empty(longest, np.float32)
    covariance, misfit = np.zeros((size, size)), 0.0

    for base in range(0, n_rows, _LANES):
        used = min(_LANES, n_rows - base)
        for lane in range(used):
            start, stop = starts[base + lane], starts[base + lane + 1]
            gram[:], cross[:] = 0, 0
            for entry in span(start, stop):
                weighted[entry - np.uint64(start)] = weights[entry] * targets[entry]
                in_units[entry - np.uint64(start)] = weights[entry] * other_unit[columns[entry]]
                misfit += weights[entry] * targets[entry] ** 2
            add_rows(columns[start:], in_units, 0, stop - start, other_second, gram)
            add_rows(columns[start:], weighted, 0, stop - start, other_mean, cross)
            misfit += gram[cells + size] - 2 * cross[size]
            for cell in span(0, cells):
                grams[cell, lane] = gram[cell]
            for a in range(size):
                pulls[a, lane] = cross[a] - gram[cells + a]
                informations[a, lane] = (
                    precision * pulls[a, lane] + prior_information[base + lane, a]
                )

        for a in span(0, size):
            for b in span(0, a + np.uint64(1)):
                cell = (a * (a + np.uint64(1)) >> np.uint64(1)) + b
                for lane in range(_LANES):
                    matrices[cell, lane] = precision * grams[cell, lane] + prior_precision[a, b]
        _invert(matrices, scratch)
        thetas[:] = 0
        for a in span(0, size):
            for b in span(0, size):
                high, low = max(a, b), min(a, b)
                cell = (high * (high + np.uint64(1)) >> np.uint64(1)) + low
                for lane in range(_LANES):
                    thetas[a, lane] -= matrices[cell, lane] * informations[b, lane]

        # From here `matrices` holds E[θ θᵀ].
        sign = 0.0 if certain else -1.0
        for a in span(0, size):
            for lane in span(0, used):
                misfit -= 2 * thetas[a, lane] * pulls[a, lane]
            for b in span(0, a + np.uint64(1)):
                cell = (a * (a + np.uint64(1)) >> np.uint64(1)) + b
                spread, fit = 0.0, 0.0
                for lane in span(0, used):
                    own = sign * matrices[cell, lane]
                    matrices[cell, lane] = own + thetas[a, lane] * thetas[b, lane]
                    spread += own
                    fit += matrices[cell, lane] * grams[cell, lane]
                covariance[a, b] = covariance[b, a] = covariance[a, b] + spread
                misfit += fit if a == b else 2 * fit

        # e is θ with a 1 in the bias's place, and the bias moved to the end.
        for lane in range(used):
            row = base + lane
            for cell in span(0, cells):
                gram[cell] = matrices[cell, lane]
            for a in range(size):
                lead = a * (a + 1) // 2
                gram[cells + a] = matrices[lead, lane]
                gram[lead] = mean[row, a] = thetas[a, lane]
            gram[cells + size] = matrices[0, lane]
            gram[cells] = mean[row, size] = thetas[0, lane]
            gram[0] = mean[row, 0] = 1
            unit[row] = _store(gram, size, second[row])
    return mean, second, unit, covariance, misfit
