"""The baselines of top-ten protocols. Each has the targets, times and baskets that Palate has."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from palate.compute import Array, cores, inline, kernel, span, spread
from palate.data.log import Log
from palate.evaluate import baselines
from palate.evaluate.lists import Baseline, Case

_HABIT_HALF_LIFE = 1 / 6  # of the log's span, so about two months of a year
_SHRINKAGE = 10


def fixed(scores: Array) -> Baseline:
    return lambda cases: np.broadcast_to(scores, (len(cases), len(scores)))


class Baselines:
    def __init__(self, train: Log, seed: int) -> None:
        self.train, self.events, self.seed = train, train.events, seed
        self.targets = baselines.target_matrix(train)

    def _of_events(self, weights: Any, rows: Array | None = None) -> scipy.sparse.csr_array:
        events = self.events
        places = events.user_rows if rows is None else rows, events.item_rows
        values = (weights * events.scale.liking(events.ratings, events.outcomes)).astype(np.float32)
        return scipy.sparse.csr_array((values, places), (places[0].max() + 1, len(events.item_ids)))

    @cached_property
    def lately(self) -> Array:
        return baselines.lately(self.train)

    def _histories(
        self, cases: Sequence[Case], of: scipy.sparse.csr_array
    ) -> scipy.sparse.csr_array:
        if cases[0].user >= 0:
            return of[[case.user for case in cases]]
        starts = np.cumsum([0, *(len(case.barred) for case in cases)])
        items = np.concatenate([case.barred for case in cases])
        return scipy.sparse.csr_array(
            (np.ones(len(items), np.float32), items, starts), (len(cases), of.shape[1])
        )

    def own_frequency(self) -> Baseline:
        faded = self._of_events(np.exp2(-baselines.ages(self.train) / _HABIT_HALF_LIFE))
        return lambda cases: (
            self._histories(cases, faded).toarray() + 1e-4 * self.lately / self.lately.max()
        )

    def item_knn(self, by_basket: bool = False, half_life: float | None = None) -> Baseline:
        """The summed cosine with a history, whose events may fade by their number from its end."""
        groups, histories, events = self.targets, self.targets, self.events
        if by_basket and events.baskets is not None:
            keys = (events.user_rows.astype(np.int64) << 32) + events.baskets
            groups = (self._of_events(1, np.unique(keys, return_inverse=True)[1]) > 0).astype(
                np.float32
            )
        if half_life and events.times is not None:
            order, later = np.lexsort((events.times, events.user_rows)), np.empty(len(events))
            later[order] = np.bincount(events.user_rows).cumsum()[
                events.user_rows[order]
            ] - np.arange(len(order))
            histories = self._of_events(np.exp2(-later / half_life))
        unit = (groups * ((groups**2).sum(axis=0) + _SHRINKAGE) ** -0.5).tocsr()
        by_group, by_item = _arrays(unit), _arrays(unit.T.tocsr())

        def scores(cases: Sequence[Case]) -> Array:
            own = _arrays(self._histories(cases, histories))
            found = np.zeros((len(cases), unit.shape[1]), np.float32)
            parts = np.array_split(np.arange(len(cases)), cores())
            spread(lambda part: _add_cosines(part, own, by_item, by_group, found), parts)
            return found

        return scores

    def ease(self) -> list[Baseline]:
        def at(items: Array, weights: Array) -> Baseline:
            def scores(cases: Sequence[Case]) -> Array:
                found = np.full((len(cases), self.targets.shape[1]), -1e9, np.float32)
                found[:, items] = self._histories(cases, self.targets)[:, items].toarray() @ weights
                return found

            return scores

        return [at(*one) for one in baselines.ease(self.train)]

    @cached_property
    def _factors(self) -> Array:
        return baselines.als(self.targets, self.seed)

    def als(self, lately: bool = False) -> Baseline:
        """It may be multiplied by the root of each item's recent users."""
        factors, scale = self._factors, np.sqrt(self.lately) if lately else 1
        return lambda cases: (
            baselines.fold_in(self._histories(cases, self.targets), factors) @ factors.T * scale
        )


type Sparse = tuple[Array, Array, Array]


def _arrays(matrix: scipy.sparse.csr_array) -> Sparse:
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(np.float32),
    )


@inline
def _add_row(matrix: Sparse, row: Any, weight: float, sums: Array) -> None:
    starts, columns, values = matrix
    for at in span(starts[row], starts[row + 1]):
        sums[columns[at]] += weight * values[at]


@kernel
def _add_cosines(
    cases: Array, histories: Sparse, by_item: Sparse, by_group: Sparse, scores: Array
) -> None:
    """Through each case's neighbours, since a table of all pairs of items would not fit."""
    starts, items, weights = histories
    overlaps = np.zeros(len(by_group[0]) - 1, np.float32)
    for case in cases:
        for at in span(starts[case], starts[case + 1]):
            _add_row(by_item, items[at], weights[at], overlaps)
        for group in np.flatnonzero(overlaps):
            _add_row(by_group, group, overlaps[group], scores[case])
            overlaps[group] = 0
