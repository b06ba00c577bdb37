"""Recency: a timeline as one weight an item, plain and faded by its age in visits."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.recommender.signals.links import Sums
from palate.recommender.signals.timeline import LEAST_LIKE

# What a further visit leaves of a weight: the last visit alone, and half-lives of 1 and 5.
FADES = (0.0, 2**-1, 2 ** (-1 / 5))
_FAINTEST = 0.02  # a weaker item is not worth following


class History(NamedTuple):
    """By slot. The user has met the items in slots below `met`. The rest stand in for new items."""

    met: int
    size: int
    strengths: Array
    faded: Array  # (fades, slots)
    ranks: Array  # which items to follow first, and 0 for not at all
    fades: Array  # (fades, entries of the timeline)
    likes: int
    visits: int


@kernel
def read(timeline: Array, visit_gap: float, sums: Sums) -> History:
    """Give the timeline's items their slots. Likes within `visit_gap` seconds are one visit."""
    size, met = 1, 1
    for is_met in (True, False):
        for entry in timeline:
            item = entry["item"]
            if entry["met"] == is_met and item < len(sums.slots) and not sums.slots[item]:
                sums.slots[item], sums.items[size] = size, item
                size += 1
        met = size if is_met else met

    table = np.zeros((len(FADES) + 2, size), np.float32)
    strengths, ranks, faded = table[0], table[1], table[2:]
    fades, fade = np.empty((len(FADES), len(timeline)), np.float32), np.ones(len(FADES), np.float32)
    likes, visits, later = 0, 0, np.inf
    for at in range(len(timeline) - 1, -1, -1):
        item, strength, time = timeline[at]["item"], timeline[at]["strength"], timeline[at]["time"]
        if strength > LEAST_LIKE:
            is_new_visit = visits == 0 or later - time > visit_gap
            for lane in range(len(FADES) if is_new_visit and visits else 0):
                # The floor keeps a long history clear of slow, denormal numbers.
                fade[lane] = fade[lane] * FADES[lane] if fade[lane] > 1e-9 else 0
            likes, visits, later = likes + 1, visits + is_new_visit, time
        slot = sums.slots[item] if item < len(sums.slots) else 0
        for lane in range(len(FADES)):
            fades[lane, at] = fade[lane]
            faded[lane, slot] = max(faded[lane, slot], strength * fade[lane])
        strengths[slot] = max(strengths[slot], strength)
        if slot and strength > _FAINTEST and not ranks[slot]:
            ranks[slot] = strength / (1 + visits)
    return History(met, size, strengths, faded, ranks, fades, likes, visits)
