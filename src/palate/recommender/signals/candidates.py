"""Which items the ranker is asked about: those that some signal puts near the top."""

from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, span
from palate.compute.sorting import largest
from palate.recommender.signals.links import Sums
from palate.recommender.signals.taste import Taste, taste_of

# Why an item is scored. The reference is the user's candidates with no filter, and sets their scale.
REFERENCE, ELIGIBLE, GIVEN = 1, 2, 4
BARRED = 8
NO_GROUPS = np.empty(0, np.uint8)
# So many by the sum of the signals; by taste, among the most prominent items; and by prominence.
BY_SUM, BY_TASTE, BY_PROMINENCE, PROMINENT = 100, 30, 10, 300
MOST = BY_SUM + BY_TASTE + BY_PROMINENCE


class Popularity(NamedTuple):
    prominence: Array  # each item's likes, as a share of the most liked's: all time, and lately
    order: Array  # the most prominent first
    rising: Array


class Filter(NamedTuple):
    """The `allowed` items that are in one of the `groups`. Either may be empty, for all."""

    allowed: Array
    groups: Array
    group: int


@inline
def passes(filter: Filter, sums: Sums, kinds: Array, item: Any) -> bool:
    item = np.uint32(item)
    if not len(filter.allowed):
        return True
    is_in_group = not len(filter.groups) or filter.groups[item] == filter.group
    return filter.allowed[item] & is_in_group & (kinds[np.uint32(sums.slots[item])] < BARRED)


@inline
def mark(sums: Sums, kinds: Array, item: int, kind: int, size: int) -> int:
    if not sums.slots[item]:
        sums.slots[item], sums.items[size] = size, item
        size += 1
    kinds[sums.slots[item]] |= kind
    return size


@kernel
def choose(
    merits: Array,
    taste: Taste,
    popularity: Popularity,
    sums: Sums,
    kinds: Array,
    kind: int,
    filter: Filter,
    met: int,
    breadth: int,
    size: int,
) -> int:
    """Mark candidates that are new to the user and pass the filter. Returns the slots in use."""
    if len(filter.allowed):
        every, merits = merits, np.empty(len(merits), np.float32)
        for slot in span(met, len(merits)):
            merits[slot] = every[slot] * passes(filter, sums, kinds, sums.items[slot])
    for place in largest(merits[met:], breadth * BY_SUM):
        kinds[met + place] |= kind

    items, scores = (
        np.empty(breadth * PROMINENT, np.int32),
        np.empty(breadth * PROMINENT, np.float32),
    )
    found = 0
    for item in popularity.order:
        if passes(filter, sums, kinds, item) and not 0 < sums.slots[item] < met:
            # Shifted, as only positive numbers are compared.
            items[found], scores[found] = item, max(taste_of(taste, item) + 1, 1e-3)
            found += 1
            if found == len(items):
                break
    for place in largest(scores[:found], breadth * BY_TASTE):
        size = mark(sums, kinds, items[place], kind, size)
    for item in items[: min(found, breadth * BY_PROMINENCE)]:
        size = mark(sums, kinds, item, kind, size)
    for item in popularity.rising:
        if passes(filter, sums, kinds, item) and not 0 < sums.slots[item] < met:
            size = mark(sums, kinds, item, kind, size)
    return size
