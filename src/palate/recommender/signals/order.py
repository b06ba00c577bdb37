"""Order: what is liked after an item, before it, and in the same basket."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.compute.sorting import largest
from palate.recommender.signals import links
from palate.recommender.signals.history import History
from palate.recommender.signals.links import LANES, NO_LINKS, Damping, Groups, Links, Sums, follow
from palate.recommender.signals.timeline import Likes, Timelines

COLUMNS = 2 * LANES  # and as many as one table makes for baskets
_PAIRS_A_LIKE, _FEWEST_PAIRS = 10, 10_000_000
MOST_SOURCES = 32
_AT_ONCE = 0.5  # seconds. A shop reports a basket's lines one by one, faster than anyone clicks
_EVER = 1e18
# Nearer the chance of one item given the other. A cart is a few items, so each must have sure links.
_IN_BASKETS = Damping(prior=20, source=0.7, target=0.3, group=0.5)


class Order(NamedTuple):
    after: Links
    before: Links
    together: Links
    visit_gap: float  # the seconds that can part two likes of one visit

    @classmethod
    def fit(cls, timelines: Timelines, is_dated: bool) -> Order:
        likes, n_items = timelines.likes, timelines.n_items
        new_user, most = np.diff(likes.users, prepend=-1) > 0, links.width(n_items) // 2
        pairs = max(_PAIRS_A_LIKE * len(likes.items), _FEWEST_PAIRS)
        after = before = together = NO_LINKS
        gap = _EVER
        if is_dated:
            waits = np.diff(likes.times, prepend=0)
            gap = _AT_ONCE if np.mean(waits == 0) > 0.5 else 0.0
            visits = Groups(likes, new_user | (waits > gap), n_items)
            after = visits.links(1, most, pairs)
            # Where visits are baskets, what came before adds nothing to what came with it.
            before = NO_LINKS if gap else visits.links(-1, most, pairs)
        if is_dated or likes.baskets.any():
            is_first = first_in_basket(likes, gap)
            if not is_first.all():
                together = Groups(likes, is_first, n_items, _IN_BASKETS).links(0, most, 2 * pairs)
        return cls(after, before, together, gap)


def first_in_basket(likes: Likes, visit_gap: float) -> Array:
    """Likes with no basket share one if they are in one visit."""
    is_first = (likes.baskets == 0) & (np.diff(likes.times, prepend=0) > visit_gap)
    is_first[1:] |= likes.baskets[1:] != likes.baskets[:-1]
    return is_first | (np.diff(likes.users, prepend=-1) > 0)


@kernel
def add(order: Order, history: History, sums: Sums, first: int, size: int) -> int:
    weights: Array = np.empty((LANES, history.size), np.float32)
    for slot in range(history.size):
        for own in range(LANES):
            weights[own, slot] = history.faded[min(own, 2), slot]
    sources = largest(history.ranks, MOST_SOURCES)
    for place, table in enumerate((order.together, order.after, order.before)):
        size = follow(table, sources, weights, sums, first + place, size)
    return size
