"""Held-out users and held-out rows."""

from typing import NamedTuple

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
    test: Array  # the held-out rows, as a mask


def hold_out(log: Log, in_train: Array, in_test: Array) -> Split:
    if not in_train.any() or not in_test.any():
        raise InputError("the log is too small to hold any of it out")
    train, rows = log[in_train], np.flatnonzero(in_test)
    item_rows, liked = train.item_ids.find(log.item_ids.ids)[log.item_rows], log.liked
    starts, order = group(log.user_rows[rows], len(log.user_ids))
    truths = []
    for user in np.flatnonzero(np.diff(starts)).tolist():
        own = rows[order[starts[user] : starts[user + 1]]]
        own = own[item_rows[own] >= 0]
        columns = item_rows[own], log.ratings[own], log.outcomes[own], liked[own]
        truths.append(Truth(log.user_ids.ids[user], *columns))
    return Split(train, truths, in_test)


def _times(log: Log) -> Array:
    if log.times is None or log.times.min() == log.times.max():
        raise InputError("a split by time needs a time column whose values differ")
    return log.times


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
        return hold_out(log, ~in_test, in_test)
    times, arrival = _times(log), np.full(len(counts), np.inf)
    np.minimum.at(arrival, log.user_rows, times)
    held = eligible[np.argsort(arrival[eligible], kind="stable")[-users:]]
    return hold_out(log, times < arrival[held].min(), np.isin(log.user_rows, held))


def by_row(log: Log, share: float, seed: int, by_time: bool = False) -> Split:
    if by_time:
        in_test = _times(log) > np.quantile(_times(log), 1 - share)
    else:
        in_test = np.random.default_rng(seed).random(len(log)) < share
    return hold_out(log, ~in_test, in_test)
