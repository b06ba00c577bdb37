"""Sparse item-to-item tables: how they are counted from groups of likes, and how they are read."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from palate.compute import Array, add_products, inline, kernel, prefetch, span, spread
from palate.compute.sorting import largest, sorted_by
from palate.factor.rows import balanced_edges
from palate.recommender.signals.timeline import Likes

LANES = 4  # the sums that one reading of a table makes
_FADE = 0.6  # of a link, for each further group between its items
_REACH = 8  # likes, after which no further group is linked
_MOST_GROUPS = 1000  # of a popular item's, a sample of so many is enough
_LINKS_A_LIKE = 50  # so that a rare item keeps few
_MOST_LINKS = 16_000_000


class Links(NamedTuple):
    """Item i has the links `packed[starts[i]:starts[i + 1]]`.

    Each is an item, over a byte that times `units[i]` is the root of the link. Following them is bound by memory.
    """

    starts: Array
    packed: Array  # uint32
    units: Array

    def state(self) -> list[Array]:
        """Nothing changes them, so they need no copies."""
        return list(self)

    def row(self, item: int) -> tuple[Array, Array]:
        if item >= len(self.units):
            return NO_LINKS.packed, NO_LINKS.units
        items, roots = unpacked(self.packed[slice(*self.starts[item : item + 2])])
        return items, (roots * self.units[item]) ** 2


NO_LINKS = Links(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))
MOST_ITEMS = 1 << 24


@register_jitable
def unpacked(link: Any) -> tuple[Any, Any]:
    """Of one link or an array, in a kernel or out of one."""
    return np.uint32(link >> np.uint32(8)), np.float32(np.uint8(link & np.uint32(255)))


class Damping(NamedTuple):
    """A link is divided by powers of its group's size, and of `prior` plus the likes of each of its items."""

    prior: float = 1.0
    source: float = 0.45
    target: float = 0.45
    group: float = 1.0

    def of(self, counts: Array, power: float) -> Array:
        return ((counts + self.prior) ** -power).astype(np.float32)


NEAR_COSINE = Damping()


def width(n_items: int) -> int:
    """The most links from an item. Factors describe whatever spans more of the catalogue than that."""
    return int(min(np.clip(n_items // 32, 24, 200), 10 + _MOST_LINKS // n_items))


class Groups:
    """Runs of likes, each one user's: their history, a visit or a basket."""

    def __init__(
        self, likes: Likes, is_first: Array, n_items: int, damping: Damping = NEAR_COSINE
    ) -> None:
        firsts, groups = np.flatnonzero(is_first), np.cumsum(is_first, dtype=np.int32) - 1
        totals = np.bincount(groups, likes.strengths)
        weights = likes.strengths * (totals ** (-damping.group / 2)).astype(np.float32)[groups]
        self._by_group = np.append(firsts, len(groups)), likes.items, weights, likes.users[firsts]
        self._by_item = sorted_by(likes.items, n_items, groups, weights)
        self.counts = np.diff(self._by_item[0])  # each item's likes
        self.scales = tuple(
            damping.of(self.counts, power) for power in (damping.source, damping.target)
        )

    def links(self, direction: int, most: int, pairs: int) -> Links:
        """To the items of the same group; or, with 1 or -1, of the user's next or last few.

        Pairs cost the square of a group's length, so past about so many a like meets a sample of each.
        """
        edges = balanced_edges(np.minimum(self.counts, _MOST_GROUPS), 1 + len(self.counts) // 2000)
        partners = pairs // int(np.minimum(self.counts, _MOST_GROUPS).sum())
        shared = *self._by_item, *self._by_group, *self.scales, direction, most, partners
        parts = spread(lambda ends: _count(*ends, *shared), list(itertools.pairwise(edges)))
        sizes, packed, units = map(np.concatenate, zip(*parts, strict=True))
        return Links(np.append(0, sizes.cumsum()), packed, units)


@kernel
def _count(
    first: int,
    last: int,
    item_starts: Array,
    item_groups: Array,
    item_weights: Array,
    starts: Array,
    items: Array,
    weights: Array,
    owners: Array,
    source_scale: Array,
    scale: Array,
    direction: int,
    most: int,
    partners: int,
) -> tuple[Array, Array, Array]:
    sums, values = np.zeros(len(scale), np.float32), np.empty(len(scale), np.float32)
    touched, sizes = np.empty(len(scale) + 1, np.int32), np.empty(last - first, np.int64)
    packed, units, size = (
        np.empty(len(sizes) * most, np.uint32),
        np.empty(len(sizes), np.float32),
        0,
    )
    for item in range(first, last):
        likes, found = item_starts[item + 1] - item_starts[item], 0
        stride = 1 + likes // _MOST_GROUPS
        for like in range(item_starts[item], item_starts[item + 1], stride):
            own, fade, reached = item_groups[like], item_weights[like] * stride, 0
            group = own + direction
            while 0 <= group < len(owners) and owners[group] == owners[own] and reached < _REACH:
                start, stop = starts[group], starts[group + 1]
                step = 1 + (stop - start - 1) // partners
                weight, start = np.float32(fade * step), start + (like * 0x9E3779B1 >> 8) % step
                for at in range(np.uint64(start), np.uint64(stop), np.uint64(step)):
                    touched[found] = other = np.uint32(items[at])
                    found += sums[other] == 0
                    sums[other] += weight * weights[at]
                reached += stop - starts[group] if direction else _REACH
                group, fade = group + direction, fade * _FADE
        sums[item] = 0
        for at in span(0, found):
            other = np.uint32(touched[at])
            values[at], sums[other] = sums[other] * scale[other], 0
        best = largest(values[:found], min(most, _LINKS_A_LIKE * likes))
        top = np.float32(1e-30)
        for at in best:
            top = max(top, values[at])
        for at in best:
            packed[size] = touched[at] << 8 | int(255 * np.sqrt(values[at] / top) + 0.5)
            size += 1
        sizes[item - first], units[item - first] = (
            len(best),
            np.sqrt(top * source_scale[item]) / 255,
        )
    return sizes, packed[:size].copy(), units


class Sums(NamedTuple):
    """Scores for the few items that a history reaches, each in a slot. Slot 0 stands for none."""

    slots: Array  # each item's
    items: Array  # each slot's
    lanes: Array  # (tables, slots, LANES)
    cleared: Array  # [how many slots' lanes hold numbers yet]. Most of the room is never needed


@inline
def clear_up_to(sums: Sums, size: int) -> None:
    if size > sums.cleared[0]:
        size = min(size + 256, len(sums.items))
        for table in range(len(sums.lanes)):
            values = sums.lanes[table].reshape(-1)
            for at in span(LANES * sums.cleared[0], LANES * size):
                values[at] = 0
        sums.cleared[0] = size


@kernel
def follow(links: Links, sources: Array, weights: Array, sums: Sums, table: int, size: int) -> int:
    """Add each source's links, times its `LANES` weights, to one table's lanes. The last takes their roots.

    `size` slots are in use. Returns how many are then.
    """
    if not len(links.packed):
        return size
    (starts, packed, units), (slots, items, _, _), lanes = links, sums, sums.lanes[table]
    ends = np.empty((len(sources) + 1, 2), np.int64)
    for at, source in enumerate(sources):
        ends[at, 0], ends[at, 1] = starts[items[source]], starts[items[source] + 1]
    free, ends[-1, 0], ends[-1, 1] = np.uint32(size), 0, 0
    for place, source in enumerate(sources):
        prefetch(packed, ends[place + 1, 0], ends[place + 1, 1])
        clear_up_to(sums, int(free) + ends[place, 1] - ends[place, 0])
        unit, square = units[items[source]], units[items[source]] * units[items[source]]
        own = (
            square * weights[0, source],
            square * weights[1, source],
            square * weights[2, source],
            unit * weights[3, source],
        )
        for at in span(ends[place, 0], ends[place, 1]):
            item, root = unpacked(packed[at])
            # Whether an item is new is unpredictable, so there is no branch on it.
            slot = np.uint32(slots[item])
            is_new, items[free] = slot == 0, item
            slots[item] = slot = np.uint32(slot + free * is_new)
            free, value = np.uint32(free + is_new), root * root
            add_products(lanes, LANES * np.intp(slot), own, (value, value, value, root))  # type: ignore[call-arg]
    return int(free)
