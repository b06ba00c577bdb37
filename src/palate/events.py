"""Every change to a recommender or a bandit is an event."""

import datetime
import time as clock
from collections.abc import Sequence
from typing import Any, NamedTuple

from palate.errors import InputError, finite, positive

_A_DAY = 86_400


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


def stamp(time: float | datetime.datetime | None, latest: float) -> float:
    """An event's time in seconds. This is the one place that reads the clock."""
    now = clock.time()
    if time is None:
        return now if now > latest else latest
    seconds = (
        time.timestamp()
        if isinstance(time, datetime.datetime) and time == time
        else finite(time, "time")
    )
    if seconds > max(now, latest) + 366 * _A_DAY:
        raise InputError(f"time={time!r} is over a year ahead; give seconds since 1970")
    return seconds


def duration(length: float | datetime.timedelta | None, what: str) -> float | None:
    if isinstance(length, datetime.timedelta):
        length = length.total_seconds()
    return None if length is None else positive(length, what)
