"""Held-out users and held-out rows."""

from typing import NamedTuple, cast

import numpy as np

from palate.compute import Array
from palate.compute.sorting import group
from palate.data.ids import Id
from palate.data.log import Log
from palate.errors import InputError


class Truth(NamedTuple):
    """One user's held-out rows, about items that the training log knows."""

    user: Id
    items: Array  # rows in the training log
    ratings: Array
    outcomes: Array
    liked: Array


class Split(NamedTuple):
    train: Log
    truths: list[Truth]
    test: Log


def hold_out(log: Log, in_train: Array, in_test: Array) -> Split:
    """The masks are over a log's rows, or over its events if that is what it is given."""
    if not in_train.any() or not in_test.any():
        raise InputError("the log is too small to hold any of it out")
    train, log = log[in_train].merged(), log[in_test].merged()
    item_rows, liked = train.item_ids.find(log.item_ids.ids)[log.item_rows], log.liked
    starts, order = group(log.user_rows, len(log.user_ids))
    is_known, truths = item_rows[order] >= 0, []
    edges, order = np.append(0, is_known.cumsum())[starts].tolist(), order[is_known]
    items, ratings, outcomes, liked = (
        x[order] for x in (item_rows, log.ratings, log.outcomes, liked)
    )
    for user in np.flatnonzero(np.diff(starts)).tolist():
        own, id = slice(edges[user], edges[user + 1]), log.user_ids.ids[user]
        truths.append(Truth(id, items[own], ratings[own], outcomes[own], liked[own]))
    return Split(train, truths, log)


def is_dated(log: Log) -> bool:
    times = log.events.times
    return times is not None and times.min() < times.max()


def times_of(log: Log) -> Array:
    """Of its events. An undated log is refused."""
    if not is_dated(log):
        raise InputError("a split by time needs a time column whose values differ")
    return cast(Array, log.events.times)


def _latest(times: Array, share: float) -> Array:
    """About that share, with no time on both sides."""
    cut = np.quantile(times, 1 - share, method="higher")
    return times >= cut if cut > times.min() else times > cut


def by_user(log: Log, users: int, least_rows: int, seed: int, by_time: bool = False) -> Split:
    """Hold out users with enough rows: at random, or the latest to arrive.

    A small log gives up a third of its users at most, and asks fewer rows of them.
    """
    counts = np.bincount(log.user_rows, minlength=len(log.user_ids))
    users = min(users, max(1, int(np.count_nonzero(counts)) // 3))
    eligible = np.flatnonzero(counts >= min(least_rows, np.sort(counts)[-users]))
    if not by_time:
        held = np.random.default_rng(seed).choice(eligible, users, replace=False)
        in_test = np.isin(log.user_rows, held)
        return hold_out(log.undated(), ~in_test, in_test)
    times, log, arrival = times_of(log), log.events, np.full(len(counts), np.inf)
    np.minimum.at(arrival, log.user_rows, times)
    held = eligible[np.argsort(arrival[eligible], kind="stable")[-users:]]
    return hold_out(log, times < arrival[held].min(), np.isin(log.user_rows, held))


def by_row(log: Log, share: float, seed: int, by_time: bool = False) -> Split:
    """The latest events, or some pairs at random. Such a split leaves the times out."""
    if by_time:
        return hold_out(log.events, ~(in_test := _latest(times_of(log), share)), in_test)
    in_test = np.random.default_rng(seed).random(len(log)) < share
    return hold_out(log.undated(), ~in_test, in_test)


def by_basket(log: Log, share: float, seed: int) -> Split:
    """The latest events, or with no times some whole baskets."""
    if is_dated(log):
        return by_row(log, share, seed, by_time=True)
    baskets, owners = np.unique(cast(Array, log.events.baskets), return_inverse=True)
    in_test = (np.random.default_rng(seed).random(len(baskets)) < share)[owners]
    return hold_out(log.events, ~in_test, in_test)


def last_visits(log: Log) -> Split:
    """Each user's events at their last time, if they have earlier ones."""
    times, users = times_of(log), log.events.user_rows
    first, last = np.full(len(log.user_ids), np.inf), np.full(len(log.user_ids), -np.inf)
    np.minimum.at(first, users, times)
    np.maximum.at(last, users, times)
    in_test = (times == last[users]) & (times > first[users])
    return hold_out(log.events, ~in_test, in_test)
