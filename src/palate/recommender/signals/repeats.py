"""Repeats: how often and how lately a user has liked an item, and how often others come back to it."""

import numpy as np

from palate.compute import Array, kernel
from palate.recommender.signals.history import History
from palate.recommender.signals.links import Sums
from palate.recommender.signals.timeline import Timelines
from palate.recommender.signals.trend import TICKS, tick_of

_HALF_LIVES = (TICKS / 4, TICKS / 16, TICKS / 64)
COUNT, FADED, SHARE, AGE, MET, STRONGEST, IN_LAST_VISITS = 0, 1, 4, 5, 6, 7, 8
COLUMNS = 9


def item_column(timelines: Timelines) -> Array:
    """The logarithm of each item's likes a user."""
    likes, users = (
        np.bincount(some.items, minlength=timelines.n_items) + 2
        for some in (timelines.likes, timelines.distinct_likes)
    )
    return np.log(likes / users, dtype=np.float32)


@kernel
def own_columns(timeline: Array, history: History, sums: Sums, knots: Array) -> Array:
    """By slot. Counts fade from the user's own latest event, so that an absence erases no habit."""
    found = np.zeros((history.met, COLUMNS), np.float32)
    fades, latest, tick, time = np.ones(len(_HALF_LIVES), np.float32), -1, 0, np.nan
    for at in range(len(timeline) - 1, -1, -1):
        item, strength = timeline[at]["item"], timeline[at]["strength"]
        if not timeline[at]["met"] or item >= len(sums.slots):
            continue
        if timeline[at]["time"] != time:
            time = timeline[at]["time"]
            tick = tick_of(knots, time)
            latest = max(latest, tick)
            for lane, half_life in enumerate(_HALF_LIVES):
                fades[lane] = 2 ** -min((latest - tick) / half_life, 60)
        slot = sums.slots[item]
        if not found[slot, MET]:
            found[slot, MET], found[slot, AGE] = 1, 16 * (latest - tick) / TICKS
            found[slot, STRONGEST] = history.strengths[slot]
        found[slot, COUNT] += strength
        found[slot, SHARE] += 4 * strength / max(history.visits, 1)
        found[slot, IN_LAST_VISITS] += strength * history.fades[1, at]
        for lane in range(len(_HALF_LIVES)):
            found[slot, FADED + lane] += strength * fades[lane]
    for slot in range(history.met):
        for column in range(COLUMNS):
            found[slot, column] = 2 * np.sqrt(np.sqrt(found[slot, column]))
    return found
