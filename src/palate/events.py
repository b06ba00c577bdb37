"""Every change to a recommender or a bandit is an event."""

import datetime
import time as clock
from collections.abc import Sequence
from typing import Any, NamedTuple

from palate.errors import InputError, moment, positive

A_DAY = 86_400
type Time = float | str | datetime.datetime | None


class Event(NamedTuple):
    """What `value` holds depends on the kind. See docs/architecture.md."""

    kind: str
    time: float
    user: Any = None
    item: Any = None
    value: Any = None
    decision: str | None = None
    sequence: int | None = None  # set by a store; otherwise the next number
    above: Sequence[Any] = ()  # the items that were passed over for this one
    basket: Any = None  # the order or the session that an interaction is part of


def stamp(time: Time, latest: float, leeway: float = 366 * A_DAY) -> float:
    """An event's time in seconds. This is the one place that reads the clock."""
    now = clock.time()
    if time is None:
        return now if now > latest else latest
    is_datetime = isinstance(time, datetime.datetime) and time == time
    seconds = time.timestamp() if is_datetime else moment(time, "time")  # type: ignore[union-attr]
    if seconds > max(now, latest) + leeway:
        ahead = "a year" if leeway > A_DAY else "a day"
        raise InputError(f"time={time!r} is over {ahead} ahead; give seconds since 1970")
    return seconds


def duration(length: float | datetime.timedelta | None, what: str) -> float | None:
    if isinstance(length, datetime.timedelta):
        length = length.total_seconds()
    return None if length is None else positive(length, what)
