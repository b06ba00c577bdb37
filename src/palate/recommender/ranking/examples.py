"""Held-out requests, scored as the recommender would score them, with what their users then liked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palate.compute import Array, boxed, kernel, spread
from palate.compute.sorting import runs
from palate.factor.factors import Factors
from palate.factor.model import NO_ROWS, Observations
from palate.recommender.signals.candidates import ELIGIBLE, NO_GROUPS
from palate.recommender.signals.features import Tables, features_of
from palate.recommender.signals.timeline import strongest_at_latest

_OTHERS = 10  # items at random, and as many liked ones, to show what is true beyond the candidates


class Query(NamedTuple):
    user: int
    timeline: Array
    now: int
    liked: Array  # the items liked next
    gains: Array  # how much each counts towards the order
    repeats: bool  # whether the timeline's own items are on offer
    row: int = -1  # whose prior the taste starts from, if not a newcomer's
    weight: float = 1.0  # how many users it stands for, in calibrating
    given: Array = NO_ROWS  # a cart, which is never on offer


class Rows(NamedTuple):
    """Query q has the rows starts[q]:starts[q + 1]."""

    starts: Array
    features: Array
    kinds: Array
    gains: Array
    weights: Array  # how many items each stands for

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def of_queries(self, queries: Array) -> Rows:
        starts, places = runs(self.starts, queries)
        return Rows(starts, *(column.take(places, axis=0) for column in self[1:]))


def belief_of(factors: Factors, row: int, timeline: Array, has_repeats: bool) -> Array:
    items, targets = timeline["item"].copy(), timeline["strength"].copy()
    if has_repeats:
        targets = strongest_at_latest(np.zeros_like(items), items, targets + 1)
        items, targets = items[targets > 0], targets[targets > 0] - 1
    return factors.belief(row, Observations(items, targets, np.ones_like(targets)))


def rows_of(
    queries: Sequence[Query],
    factors: Factors,
    tables: Tables,
    knots: Array,
    rng: np.random.Generator,
) -> Rows:
    n_items, has_repeats = factors.n_items, len(tables.repeat_rates) > 0
    allowed, box = np.ones(n_items, bool), boxed(tables)
    drawn = rng.integers(n_items, size=(len(queries), _OTHERS), dtype=np.int32)

    def one(at: int) -> tuple[Array, ...]:
        _, timeline, now, liked, gains, repeats, row, _, cart = queries[at]
        belief = belief_of(factors, row, timeline, has_repeats)
        barred = cart if repeats else timeline["item"].copy()
        some = liked[:: 1 + (len(liked) - 1) // _OTHERS] if len(liked) else liked
        given = _unbarred(np.concatenate([drawn[at], some]), barred)
        items, kinds, features = features_of(
            box, knots, now, timeline, belief, allowed, barred, given, NO_GROUPS, 1, 1
        )
        return features, kinds, *_label(items, kinds, liked, gains, some, n_items)

    parts = np.array_split(np.arange(len(queries)), 16)
    found = [x for part in spread(lambda part: list(map(one, part.tolist())), parts) for x in part]
    starts = np.cumsum([0, *(len(one[1]) for one in found)])
    return Rows(starts, *map(np.concatenate, zip(*found, strict=True)))


@kernel
def _unbarred(items: Array, barred: Array) -> Array:
    size = 0
    for item in items:
        items[size], is_barred = item, False
        for other in barred:
            is_barred |= other == item
        size += not is_barred
    return items[:size]


@kernel
def _label(
    items: Array, kinds: Array, liked: Array, gains: Array, some: Array, n_items: int
) -> tuple[Array, Array]:
    found, weights = np.zeros(len(items), np.float32), np.ones(len(items), np.float32)
    for row, item in enumerate(items):
        for at in range(len(liked)):
            if liked[at] == item:
                found[row] = max(found[row], gains[at])
        if not kinds[row] & ELIGIBLE:
            weights[row] = len(liked) / len(some) if found[row] else n_items / _OTHERS
    return found, weights
