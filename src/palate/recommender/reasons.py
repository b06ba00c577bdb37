"""Reasons in words, from whichever signal ties two items most closely."""

import numpy as np

from palate.compute import Array
from palate.data.scale import TAKEN
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.signals.trend import HALF_LIVES
from palate.recommender.state import ModelState

_DAY = 86_400
_UNITS = {
    "year": 365 * _DAY,
    "month": 30 * _DAY,
    "week": 7 * _DAY,
    "day": _DAY,
    "hour": 3600,
    "minute": 60,
    "second": 1,
}
_NUMBERS = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def is_a_shop(state: ModelState) -> bool:
    """Whether a like is best called a purchase."""
    scale, ranking = state.fitted.encoding.scale, state.ranking
    has_baskets = ranking is not None and len(ranking.signals.order.together.packed) > 0
    return has_baskets and scale.values in ("none", "counts")


def tie_in_words(state: ModelState, signal: str, other: str) -> str:
    liked = "bought" if is_a_shop(state) else "liked"
    return {
        "order": f"often {liked} after {other}",
        "baskets": f"{liked} with {other}",
        "neighbours": f"{liked} by people who {liked} {other}",
        "content": f"described like {other}",
        "taste": f"suits the same taste as {other}",
    }[signal]


def habit_in_words(state: ModelState, times: Array, outcomes: Array) -> str:
    """From a user's events with one item."""
    does, did = ("buy", "bought") if is_a_shop(state) else ("come back to", "had")
    if not (outcomes == TAKEN).any():
        return "you have looked at this"
    times = np.unique(times[(outcomes == TAKEN) & (times > 0)])
    if len(times) < 3 or (gap := float(np.median(np.diff(times)))) < 60:
        return f"you have {did} this before"
    unit, length = next((unit, length) for unit, length in _UNITS.items() if gap >= 0.85 * length)
    count = round(gap / length)
    every = unit if count == 1 else f"{_NUMBERS[count - 2] if count <= 10 else count} {unit}s"
    return f"you {does} this every {every}"


def trend_in_words(ranking: Ranking) -> str:
    """Over the time that the quickest count mostly spans."""
    knots = ranking.signals.knots
    span = knots[-1] - knots[-2 * int(HALF_LIVES[-1])]
    limits = {"today": 1.5 * _DAY, "this week": 12 * _DAY, "this month": 45 * _DAY}
    return "rising " + next((when for when, most in limits.items() if span <= most), "lately")


def period_in_words(seconds: float) -> str:
    """In days where it can be, since a chance is for just that long."""
    unit = next(
        (
            unit
            for unit in list(_UNITS)[3:]
            if seconds >= 3 * _UNITS[unit] or seconds == _UNITS[unit]
        ),
        "second",
    )
    count = max(round(seconds / _UNITS[unit]), 1)
    return f"{count:,} {unit}{'s' * (count > 1)}"
