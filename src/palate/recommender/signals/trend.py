"""Trend: how many users have lately liked each item.

Its clock counts likes and not seconds, so idle time ages nothing. A log is `TICKS` long, and the
clock ticks on at that pace with live likes. `knots` holds the time of each tick.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from palate.compute import Array, inline, kernel
from palate.data.interactions import Interactions
from palate.recommender.signals.timeline import Likes, Timelines

TICKS = 1024
HALF_LIVES = (TICKS / 8, TICKS / 32, TICKS / 128)
COLUMNS = len(HALF_LIVES)
NO_KNOTS = np.empty(0)
_RISING = 16  # items, which are candidates for everyone
_FEWEST_LIKES_A_TICK = 8.0


type Dated = Likes | Interactions


def pace_of(n_likes: int) -> float:
    """Likes a tick."""
    return max(n_likes / TICKS, _FEWEST_LIKES_A_TICK)


def knots_of(times: Array) -> Array:
    """None is the very last time, which may be a mistake. None at all, unless times tell an order."""
    sample = np.sort(times[:: 1 + len(times) // 2_000_000])
    if not len(sample):
        return NO_KNOTS
    knots = sample[((np.arange(TICKS) + 0.5) / TICKS * (len(sample) - 1)).astype(int)]
    # A log with no times has only those of its live feedback.
    return knots if knots[0] < knots[-1] and knots[TICKS // 2] > 0 else NO_KNOTS


@inline
def tick_of(knots: Array, time: float) -> int:
    low, high = 0, len(knots)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if knots[middle] <= time else (low, middle)
    return low


@kernel
def count_lately(knots: Array, now: int, timeline: Array) -> int:
    """A user's events in the last eighth of a log."""
    first = min(now - TICKS // 8, len(knots) - 1)
    since, count = knots[max(first, 0)] if len(knots) else np.inf, 0
    while count < len(timeline) and timeline[-1 - count]["time"] >= since:
        count += 1
    return count


@dataclass(eq=False)
class Trend:
    """Each user counts once for an item, as of their latest like of it."""

    knots: Array
    counts: Array  # (items, half-lives)
    typical: Array  # the mean count at the fit, for each half-life
    likes_a_tick: float
    n_fitted: int  # the items that can be candidates. Those added since are only counted
    progress: float = 0.0  # likes since the last tick
    previous: float = 0.0  # the time of the last of them

    def __post_init__(self) -> None:
        self.rising = np.empty(min(_RISING, self.n_fitted), np.int32)
        _find_rising(self.counts[: self.n_fitted], self.rising)

    @classmethod
    def fit(cls, timelines: Timelines, knots: Array) -> Trend:
        likes, pace = timelines.distinct_likes, pace_of(len(timelines.likes.items))
        return cls.of(likes, knots, pace, timelines.n_items)

    @classmethod
    def of(cls, likes: Dated, knots: Array, pace: float, n_items: int) -> Trend:
        counts = np.zeros((n_items, COLUMNS))
        _count(counts, knots, likes.items, likes.times, 1.0)
        return cls(knots, counts, counts.sum(axis=0) / (n_items or 1) + 1e-9, pace, n_items)

    def grow(self, n_items: int) -> None:
        self.counts = np.pad(self.counts, ((0, n_items - len(self.counts)), (0, 0)))

    def add(self, item: int, time: float) -> None:
        """A user's first like of an item."""
        self.advance(1, time)
        _add(self.counts, self.rising, self.knots, item, time, item < self.n_fitted)

    def change(self, old: Dated, new: Dated) -> None:
        """Replace some of one user's distinct likes."""
        for likes, sign in ((new, 1.0), (old, -1.0)):
            _count(self.counts, self.knots, likes.items, likes.times, sign)
        if (self.rising[:, None] == old.items).any():
            _find_rising(self.counts[: self.n_fitted], self.rising)
        for item in new.items[new.items < self.n_fitted].tolist():
            _promote(self.counts, self.rising, item)

    def advance(self, likes: int, time: float) -> None:
        """Events of one time share a tick, so that each can be taken back at the weight that it had."""
        if self.progress >= self.likes_a_tick and time > max(self.previous, self.knots[-1]):
            ticks, self.progress = divmod(self.progress, self.likes_a_tick)
            self.knots = np.append(self.knots, np.full(int(ticks), time))
            self.counts *= np.exp2(-ticks / np.array(HALF_LIVES))
        self.progress, self.previous = self.progress + likes, time

    @contextlib.contextmanager
    def steadied(self, item: int, usual: float) -> Iterator[None]:
        """Inside the block, an item's counts are `usual` times the typical."""
        counts = self.counts[item].copy()
        self.counts[item] = usual * self.typical
        try:
            yield
        finally:
            self.counts[item] = counts

    def surge(self, item: int, usual: float) -> float:
        """By how many standard deviations its quickest count exceeds `usual` times the typical."""
        expected = usual * self.typical[-1]
        return float((self.counts[item, -1] - expected) / np.sqrt(expected + 1))


@inline
def _weigh(counts: Array, knots: Array, item: int, time: float, sign: float) -> None:
    age = len(knots) - tick_of(knots, time)
    for lane, half_life in enumerate(HALF_LIVES):
        counts[item, lane] = max(counts[item, lane] + sign * 2.0 ** (-age / half_life), 0.0)


@kernel
def _count(counts: Array, knots: Array, items: Array, times: Array, sign: float) -> None:
    for at, item in enumerate(items):
        _weigh(counts, knots, item, times[at], sign)


@kernel
def _add(
    counts: Array, rising: Array, knots: Array, item: int, time: float, is_fitted: bool
) -> None:
    _weigh(counts, knots, item, time, 1.0)
    if is_fitted:
        _promote(counts, rising, item)


@inline
def _weakest(counts: Array, rising: Array) -> int:
    place = 0
    for at, item in enumerate(rising):
        if (counts[item, -1], -item) < (counts[rising[place], -1], -rising[place]):
            place = at
    return place


@kernel
def _promote(counts: Array, rising: Array, item: int) -> None:
    place = _weakest(counts, rising)
    if (counts[item, -1], -item) > (counts[rising[place], -1], -rising[place]):
        for other in rising:
            if other == item:
                return
        rising[place] = item


@kernel
def _find_rising(counts: Array, rising: Array) -> None:
    for item in range(len(rising)):
        rising[item] = item
    bar = -1.0
    for item in range(len(rising), len(counts)):
        if counts[item, -1] > bar:
            _promote(counts, rising, item)
            bar = counts[rising[_weakest(counts, rising)], -1]
