"""The stretches of time that a report can cover, and the periods that they are counted in."""

from typing import NamedTuple

MINUTE = 60


class Window(NamedTuple):
    span: int  # seconds in a period
    periods: int

    def start(self, now: float) -> int:
        """The last period is the one that is under way."""
        return (int(now // self.span) - self.periods + 1) * self.span


class Period(NamedTuple):
    span: int
    start: int


WINDOWS = {"hour": Window(MINUTE, 60), "day": Window(3600, 24), "month": Window(86_400, 30)}


def period_of(time: float, now: float) -> Period | None:
    """In the shortest window that still holds the time. A longer window adds up the shorter ones too."""
    for window in WINDOWS.values():
        if time >= window.start(now):
            return Period(window.span, int(time // window.span) * window.span)
    return None
