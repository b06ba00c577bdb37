"""Held-out users played as newcomers, to see how often each score turns out to be a like."""

from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel, spread
from palate.factor import search
from palate.factor.factors import Factors
from palate.factor.rows import Rows
from palate.factor.search import NOISE, OFFSET

_STEPS = 12


def play_sessions(factors: Factors, users: Rows) -> list[Array]:
    """Rows of (score, liked), for the items on offer at each step of a greedy session."""
    entries: Any = users.starts, users.columns, users.targets, users.liked
    arrays: Any = factors.vectors, factors.table, *factors.index, *entries
    quarters = np.array_split(np.arange(len(users.counts)), 4)
    return spread(lambda some: _sessions(some, *arrays), quarters)


@kernel
def _sessions(
    users: Array,
    vectors: Array,
    table: Array,
    sketch: Array,
    order: Array,
    tiers: Array,
    starts: Array,
    items: Array,
    targets: Array,
    liked: Array,
) -> Array:
    (n_items, rank), index = vectors.shape, (vectors, table, sketch, order, tiers)
    trials, count = np.empty((len(users) * _STEPS * 20, 2)), 0
    entry_of, allowed = np.full(n_items, -1), np.ones(n_items, np.bool_)
    shown, listed = np.empty(_STEPS, np.int32), np.empty(20, np.int32)
    for user in users:
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = entry
        belief = gaussian.from_precision(np.eye(rank), np.zeros(rank))
        for step in range(min(_STEPS, n_items)):
            top = search.best(*index, allowed, shown[:step], belief, 10, 0.0, 0.0, 0.0, 0)
            # The top ten matter most. Ten from anywhere give the curve its lower end.
            for place in range(20):
                anywhere = (user * 7919 + step * 20 + place) * 104729 % n_items
                listed[place] = top[place] if place < len(top) else anywhere
            scores = search.means(vectors, table, listed, gaussian.mean(belief), 0)
            for place, item in enumerate(listed):
                trials[count, 0] = scores[place]
                trials[count, 1] = entry_of[item] >= 0 and liked[entry_of[item]]
                count += 1
            pick = shown[step] = top[0]
            target = targets[entry_of[pick]] if entry_of[pick] >= 0 else 0.0
            gaussian.absorb(
                belief, vectors[pick], target - table[pick, OFFSET], 1 / table[pick, NOISE]
            )
        for entry in range(starts[user], starts[user + 1]):
            entry_of[items[entry]] = -1
    return trials[:count]
