"""Histories as the signals read them: in order of time, each event with its strength."""

import itertools
import struct
from functools import cached_property
from typing import NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, spread
from palate.data.interactions import Interactions
from palate.factor.rows import balanced_edges
from palate.recommender.decay import TimeDecay
from palate.recommender.histories import HistoryTable
from palate.recommender.targets import TargetEncoding

# `strength` is how much of a like the event is. An entry that is not `met` stands in for a new item.
ENTRY = np.dtype(
    [
        ("item", "i4"),
        ("strength", "f4"),
        ("time", "f8"),
        ("basket", "u4"),
        ("met", "?"),
        ("liked", "?"),
    ],
    align=True,
)
NO_ENTRIES = np.empty(0, ENTRY)
LEAST_LIKE = 0.3  # a view or a middling rating is above it, and a poor rating below
pack = struct.Struct("=ifdI?3x").pack  # an entry, but for `liked`, which only training reads


class Timelines:
    """User u has `entries[starts[u]:starts[u + 1]]`."""

    def __init__(self, starts: Array, entries: Array, n_items: int) -> None:
        self.starts, self.entries, self.n_items = starts, entries, n_items

    @classmethod
    def of(
        cls,
        events: HistoryTable,
        pairs: HistoryTable,
        encoding: TargetEncoding,
        decay: TimeDecay,
        horizon: float,
        n_items: int,
    ) -> Timelines:
        events = pairs if _replaces(encoding) else events
        entries = _entries(events.rows, encoding, decay, horizon)
        limits = entries if pairs is events else _entries(pairs.rows, encoding, decay, horizon)
        edges = balanced_edges(events.counts, 8)
        parts = [slice(first, last + 1) for first, last in itertools.pairwise(edges)]
        spread(lambda at: _arrange(events.starts[at], entries, pairs.starts[at], limits), parts)
        return cls(events.starts, entries, n_items)

    def __getitem__(self, user: int) -> Array:
        return self.entries[self.starts[user] : self.starts[user + 1]]

    @property
    def n_users(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def likes(self) -> Likes:
        strengths = self.entries["strength"]
        owners = np.repeat(np.arange(self.n_users, dtype=np.int32), np.diff(self.starts))
        columns = (self.entries[name] for name in ("item", "strength", "time", "basket"))
        is_like = strengths > LEAST_LIKE
        return Likes(owners[is_like], *(column[is_like] for column in columns))

    @cached_property
    def distinct_likes(self) -> Likes:
        """Each user's latest like of each item, at the strength of their strongest."""
        likes = self.likes
        strongest = strongest_at_latest(likes.users, likes.items, likes.strengths)
        if strongest.all():
            return likes
        kept = np.flatnonzero(strongest)
        return Likes(*(column[kept] for column in likes._replace(strengths=strongest)))


class Likes(NamedTuple):
    users: Array  # ascending
    items: Array
    strengths: Array
    times: Array
    baskets: Array


def timeline(
    events: Interactions,
    pairs: Interactions,
    encoding: TargetEncoding,
    decay: TimeDecay | None,
    horizon: float,
) -> Array:
    """One user's."""
    events = pairs if _replaces(encoding) else events
    entries = _entries(events, encoding, decay, horizon)
    limits = entries if pairs is events else _entries(pairs, encoding, decay, horizon)
    _arrange(np.array([0, events.size]), entries, np.array([0, pairs.size]), limits)
    return entries


def _replaces(encoding: TargetEncoding) -> bool:
    """Whether a second event with an item corrects the first, and is no repeat."""
    return encoding.scale.values == "ratings"


def joined(entries: Array, more: bytes) -> Array:
    return np.frombuffer(bytearray(entries) + more, ENTRY)


def _entries(
    events: Interactions, encoding: TargetEncoding, decay: TimeDecay | None, horizon: float
) -> Array:
    """No logged event is later than the `horizon`."""
    entries = np.empty(events.size, ENTRY)
    strengths = encoding.targets(events.values, events.outcomes)[0]
    entries["strength"] = (
        strengths * decay(events.times) if decay and decay.half_life else strengths
    )
    entries["item"], entries["basket"], entries["met"] = events.items, events.baskets, True
    entries["time"], entries["liked"] = (
        events.times,
        encoding.scale.liked(events.values, events.outcomes),
    )
    entries["time"][events.logged & (events.times > horizon)] = horizon
    return entries


@kernel
def _arrange(starts: Array, entries: Array, pair_starts: Array, pairs: Array) -> None:
    """Sort each user's entries. None is stronger than its pair, so a second rating unsays the first."""
    size = 1
    for at in range(pair_starts[0], pair_starts[-1]):
        size = max(size, pairs[at]["item"] + 1)
    limits = np.empty(size, np.float32)
    for user in range(len(starts) - 1):
        for at in range(pair_starts[user], pair_starts[user + 1]):
            limits[pairs[at]["item"]] = pairs[at]["strength"]
        own = entries[starts[user] : starts[user + 1]]
        is_sorted = True
        for at in range(len(own)):
            own[at]["strength"] = min(own[at]["strength"], limits[own[at]["item"]])
            is_sorted &= at == 0 or _key(own, at - 1) <= _key(own, at)
        if not is_sorted:
            _sort(own)


@inline
def _key(entries: Array, at: int) -> tuple[float, int]:
    return entries[at]["time"], entries[at]["basket"]


@kernel
def _sort(entries: Array) -> None:
    """By time and basket: Shell's sort, which compiles ten times sooner than NumPy's."""
    gap, held = len(entries), np.empty(1, ENTRY)
    while gap > 1:
        gap = max(gap * 4 // 9, 1)
        for start in range(gap, len(entries)):
            held[0], at = entries[start], start
            while at >= gap and _key(entries, at - gap) > _key(held, 0):
                entries[at] = entries[at - gap]
                at -= gap
            entries[at] = held[0]


@kernel
def strongest_at_latest(users: Array, items: Array, strengths: Array) -> Array:
    """A pair's greatest strength in its last row, and 0 in its others."""
    size = 1
    for item in items:
        size = max(size, item + 1)
    found, last = np.empty(len(items), np.float32), np.full(size, -1, np.int64)
    for at, item in enumerate(items):
        found[at] = strengths[at]
        if last[item] >= 0 and users[last[item]] == users[at]:
            found[at] = max(found[at], found[last[item]])
            found[last[item]] = 0
        last[item] = at
    return found
