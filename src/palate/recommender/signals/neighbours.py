"""Neighbours: items that the same users like, one and two steps from a history."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.compute.sorting import largest
from palate.recommender.signals import links
from palate.recommender.signals.history import History
from palate.recommender.signals.links import LANES, Groups, Links, Sums, follow
from palate.recommender.signals.timeline import Timelines

COLUMNS = 2 * LANES
ITEM_COLUMNS = 5
_PAIRS_A_LIKE, _FEWEST_PAIRS = 40, 100_000_000
MOST_SOURCES, SECOND_STEPS = 200, 12


class Neighbours(NamedTuple):
    links: Links
    damping: Array
    # How popular and how closely linked each item is, which the ranker plays against the sums.
    columns: Array

    @classmethod
    def fit(cls, timelines: Timelines) -> Neighbours:
        likes, n_items = timelines.distinct_likes, timelines.n_items
        groups = Groups(likes, np.diff(likes.users, prepend=-1) > 0, n_items)
        pairs = max(_PAIRS_A_LIKE * len(likes.items), _FEWEST_PAIRS)
        found, counts = groups.links(0, links.width(n_items), pairs), groups.counts
        shares = (1 / np.bincount(likes.users).clip(1))[likes.users]
        columns = (
            counts + 0.5,
            *_totals(found) + 1e-3,
            _item_means(likes.items, shares, counts),
            _item_means(likes.items, likes.strengths, counts),
        )
        return cls(found, groups.scales[0], np.log(np.column_stack(columns), dtype=np.float32))


@kernel
def _totals(found: Links) -> Array:
    """Of the links from each item, and of those to it."""
    totals = np.zeros((2, len(found.units)))
    for item in range(totals.shape[1]):
        for at in span(found.starts[item], found.starts[item + 1]):
            other, root = links.unpacked(found.packed[at])
            totals[0, item] += (root * found.units[item]) ** 2
            totals[1, other] += (root * found.units[item]) ** 2
    return totals


def _item_means(items: Array, values: Array, counts: Array) -> Array:
    return (np.bincount(items, values, len(counts)) + values.mean()) / (counts + 1)


@kernel
def first_step(
    table: Links,
    damping: Array,
    history: History,
    sources: Array,
    sums: Sums,
    lanes: int,
    size: int,
) -> int:
    """From a history as it is, damped by its items' popularity, and faded."""
    weights = np.empty((LANES, history.size), np.float32)
    for slot in range(1, history.size):
        weights[0, slot] = weights[3, slot] = history.strengths[slot]
        weights[1, slot] = history.strengths[slot] * damping[sums.items[slot]]
        weights[2, slot] = history.faded[2, slot]
    return follow(table, sources, weights, sums, lanes, size)


@kernel
def add(neighbours: Neighbours, history: History, sources: Array, sums: Sums) -> int:
    size = first_step(neighbours.links, neighbours.damping, history, sources, sums, 0, history.size)
    scores = np.empty(size, np.float32)
    for slot in span(0, size):
        scores[slot] = sums.lanes[0, slot, 0]
    best = largest(scores[history.met : size], SECOND_STEPS) + np.int32(history.met)
    weights = np.empty((LANES, size), np.float32)
    for slot in best:
        weights[0, slot] = weights[3, slot] = scores[slot]
        weights[1, slot] = scores[slot] * neighbours.damping[sums.items[slot]]
        weights[2, slot] = sums.lanes[0, slot, 2]
    return follow(neighbours.links, best, weights, sums, 1, size)
