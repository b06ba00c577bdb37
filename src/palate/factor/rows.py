"""Sparse rows of interactions, and the map over their blocks that every fit is made of."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array, spread
from palate.compute.sorting import sorted_by

_ENTRIES_A_BLOCK = 125_000
_ROW_COST = 30  # in entries


def balanced_edges(counts: Array, blocks: int) -> list[int]:
    """Where to cut rows with these numbers of entries into blocks that cost about the same."""
    cost = np.append(0, np.cumsum(counts + _ROW_COST))
    return np.unique(cost.searchsorted(np.linspace(0, cost[-1], blocks + 1))).tolist()


@dataclass(frozen=True, eq=False)
class Rows:
    """Row `first + r` has the entries starts[r]:starts[r + 1]."""

    starts: Array  # int64
    columns: Array  # int32
    targets: Array  # float32: ratings, or how much of a like
    weights: Array  # float32
    liked: Array | None = None
    first: int = 0

    @classmethod
    def beside(cls, parts: Sequence[Rows]) -> Rows:
        """Parts that each hold some of the columns of the same rows."""
        fields = ((part.owners, part.columns, part.targets, part.weights) for part in parts)
        owners, *entries = map(np.concatenate, zip(*fields, strict=True))
        rows = cls(*sorted_by(owners, len(parts[0].counts), *entries))
        return replace(rows, first=parts[0].first)

    @cached_property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def own(self) -> slice:
        """These rows' part of an array that has something for every row."""
        return slice(self.first, self.first + len(self.counts))

    @property
    def owners(self) -> Array:
        """Each entry's row, counted from `first`."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    def _entries(self, at: Array | slice, starts: Array, first: int) -> Rows:
        liked = None if self.liked is None else self.liked[at]
        return Rows(starts, self.columns[at], self.targets[at], self.weights[at], liked, first)

    def part(self, start: int, stop: int) -> Rows:
        starts = self.starts[start : stop + 1]
        return self._entries(slice(starts[0], starts[-1]), starts - starts[0], self.first + start)

    def select(self, keep: Array) -> Rows:
        """Some of the entries, with rows and columns numbered as before."""
        kept = np.flatnonzero(keep)
        return self._entries(kept, kept.searchsorted(self.starts), self.first)

    def transposed(self, n_columns: int) -> Rows:
        owners = self.owners + self.first if self.first else self.owners
        return Rows(*sorted_by(self.columns, n_columns, owners, self.targets, self.weights))

    def with_targets(self, targets: Array) -> Rows:
        return replace(self, targets=targets.astype(np.float32, copy=False))

    @cached_property
    def blocks(self) -> list[Rows]:
        """They depend on the data alone, so the number of cores changes no result."""
        cost = len(self.columns) + _ROW_COST * len(self.counts)
        if cost < 20_000:
            return [self]
        edges = balanced_edges(self.counts, min(2 + 2 * (cost // (2 * _ENTRIES_A_BLOCK)), 256))
        return [self.part(start, stop) for start, stop in itertools.pairwise(edges)]

    def map(self, work: Callable[..., Any], *shared: Any, into: Sequence[Array] = ()) -> list[Any]:
        """`work(block, *shared)` for each block, in order. A cluster replaces this.

        With `into`, work's first results have a line for each row and are written there.
        """
        return spread(lambda block: deliver(block.own, work(block, *shared), into), self.blocks)


def deliver(own: slice, result: Any, into: Sequence[Array]) -> Any:
    """Write a block's lines to their place, and return the rest of its result."""
    for whole, lines in zip(into, result if into else (), strict=False):
        whole[own] = lines
    return result[len(into) :] if into else result
