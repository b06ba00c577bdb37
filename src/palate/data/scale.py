"""What a log's values mean: their range, what counts as a like, and how much of one."""

import enum
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numba.extending import register_jitable

from palate.compute import Array, kernel
from palate.data.event_names import (
    DISLIKE,
    IGNORED,
    RATING,
    REFUNDED,
    STRENGTHS,
    UNRELATED,
    event_name,
)
from palate.errors import InputError, finite

VALUES = ("ratings", "counts", "binary", "none")
# As shares of a like: an item that was picked and not rated, and what a top rating adds.
_UNRATED, _TOP_BONUS = 0.6, 1 / 3
_DISLIKED = -1.0  # as an event's value: below 0, so that it replaces stronger ones
_TRUTHS = bool, np.bool_
_USUAL_TOPS = (5, 7, 10, 20, 100)


class Outcome(enum.IntEnum):
    """What a user did with an item. From SKIPPED on, it is not offered to them again."""

    MISSED = 0  # shown and passed over
    BROWSED = 1  # a view or a cart
    SKIPPED = 2
    TAKEN = 3  # rated or bought


# Plain integers are quicker to look up than an enum's members, and kernels can use them.
MISSED, BROWSED, SKIPPED, TAKEN = map(int, Outcome)


@register_jitable
def is_taken_up(outcomes: Any) -> Any:
    """Browsed or taken: of one outcome or an array, in a kernel or out of one."""
    return outcomes & 1 == 1


def stated_value(value: float, outcome: int) -> float | None:
    """The value, or None where the item was passed over or taken up with no rating."""
    return value if is_taken_up(outcome) and value == value else None


@dataclass(frozen=True)
class Scale:
    values: str = "none"  # one of VALUES, or "events"
    low: float = 0.0
    high: float = 1.0
    like_at: float | None = None  # None: anything above 0
    levels: tuple[float, ...] = ()  # the stars, where ratings are discrete
    zero_is_unrated: bool = False
    impressions: bool = False  # the log records what was shown and not taken up
    strengths: dict[str, float] = field(default_factory=lambda: dict(STRENGTHS))
    ignored: tuple[str, ...] = IGNORED  # events that say nothing

    @classmethod
    def of(cls, numbers: Array, values: str, impressions: bool) -> Scale:
        if values == "ratings":
            return cls.of_ratings(numbers)
        return cls(values, impressions=impressions)

    @classmethod
    def of_ratings(cls, ratings: Array) -> Scale:
        levels, counts = np.unique(ratings, return_counts=True)
        # Nobody's scale runs from -1 to 5, and real ratings thin out towards 0.
        is_marked = len(levels) > 2 and levels[0] == -1 and levels[1] >= 0 and levels[-1] >= 4
        unrated = bool(is_marked) or bool(
            len(levels) > 2
            and levels[0] == 0
            and len(levels) <= 21
            and levels[-1] >= 4
            and counts[0] > max(2, 1.5 * counts[1:][levels[1:] <= 0.4 * levels[-1]].sum())
        )
        levels = levels[levels > 0] if unrated else levels
        least, most = float(levels[0]), float(levels[-1])
        if least < 0:
            low, high = float(math.floor(least)), float(max(math.ceil(most), 1))
            signed = min(-low, high) >= max(-low, high) / 2
            like_at = None if signed else low + 0.7 * (high - low)
        else:
            # A short log may not happen to reach either end of its scale.
            tops = (1, *_USUAL_TOPS) if len(levels) > 2 else _USUAL_TOPS
            high = float(next((top for top in tops if top >= most), most))
            if len(ratings) >= 200 and len(levels) > 1 and most < 0.95 * high:
                high = float(math.ceil(most))
            low = min(least, 1.0) if high > 1 else 0.0
            like_at = round(0.8 * high if high >= 5 else 0.75 * high, 6)
            if like_at <= least < most and high > _USUAL_TOPS[-1]:
                low, like_at = least, least + 0.7 * (most - least)
        discrete = 2 < len(levels) <= 21 and bool(np.all(levels * 2 == np.round(levels * 2)))
        stars = tuple(levels.tolist()) if discrete else ()
        return cls("ratings", low, high, like_at, stars, unrated)

    def with_like_at(self, like_at: float | None) -> Scale:
        if like_at is None:
            return self
        if self.values == "ratings" and not self.low <= like_at <= self.high:
            raise InputError(f"like_at={like_at:g} is off the scale, {self.low:g} to {self.high:g}")
        return replace(self, like_at=like_at)

    def interpret(self, numbers: Array) -> tuple[Array, Array]:
        """A log's values and outcomes. An event is given by its place in `events`."""
        if self.values == "events":
            values, outcomes = zip(*map(self.event, self.events), strict=True)
            return np.array(values)[numbers], np.array(outcomes, np.uint8)[numbers]
        numbers = numbers.clip(0) if self.values == "binary" or self.zero_is_unrated else numbers
        taken = np.full(len(numbers), TAKEN, np.uint8)
        if self.impressions or self.values == "counts":
            taken[numbers <= 0] = MISSED
        return numbers, taken

    @property
    def counts_impressions(self) -> bool:
        """Whether a pair's impressions add up to its weight."""
        return self.impressions and self.values != "counts"

    @property
    def _takes_truth(self) -> bool:
        """Whether 1 and 0 mean yes and no."""
        is_stars = self.values == "ratings" and self.high > 1
        return not is_stars and (self.like_at is None or 0 < self.like_at <= 1)

    def is_like(self, said: float | str) -> bool:
        """Of one value, or one named event."""
        value, outcome = self.event(said) if isinstance(said, str) else (said, TAKEN)
        return bool(is_taken_up(outcome) and self._reaches_a_like(np.float64(value)))

    def _reaches_a_like(self, values: Any) -> Any:
        """As an item that was taken up and not rated does."""
        return ~(values <= 0 if self.like_at is None else values < self.like_at)

    def overrules(self, said: float | str) -> bool:
        """Whether it takes the place of what the user said of the item before: a rating, or a dislike."""
        value, outcome = self.event(said) if isinstance(said, str) else self.number(said)
        is_rating = self.values == "ratings" and value == value
        return outcome == TAKEN and (is_rating or not self.is_like(said))

    def is_click(self, said: float | str) -> bool:
        """Whether a value or a named event shows that the user picked the item out."""
        if self.values != "ratings":
            return self.is_like(said)
        return not isinstance(said, str) or bool(is_taken_up(self.event(said)[1]))

    def number(self, value: object) -> tuple[float, int]:
        """The value and outcome that a number stands for, if this scale allows it."""
        number = finite(value, "the value")
        if type(value) in _TRUTHS and not self._takes_truth:
            said, scale = str(value).lower(), self.describe_like()
            raise InputError(f"the value must be a number, not {said}: on this scale {scale}")
        if self.values == "ratings":
            number = 0.0 if number == -1 and self.zero_is_unrated else number
            # Stars end where they end. A continuous scale is known only by its sample.
            slack = 0.0 if self.levels and self.high >= 5 else max(self.high - self.low, 4)
            if not min(self.low, 0) - slack <= number <= self.high + slack:
                raise InputError(f"{number:g} is off the scale, {self.low:g} to {self.high:g}")
        elif self.values == "binary" and number not in (-1, 0, 1):
            raise InputError(f"the log's values are 0 and 1, so {number:g} means nothing here")
        if self.values == "events" and 0 < number < self.strengths["purchase"]:
            return number, BROWSED
        if number <= 0 and self.impressions:
            return 0.0, MISSED
        return max(number, 0.0) if self.values == "binary" else number, TAKEN

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys([*self.strengths, RATING, DISLIKE, REFUNDED]))

    def name_of(self, event: object) -> str:
        return event_name(str(event), self.strengths, self.ignored)

    def ignores(self, event: object) -> bool:
        return self.name_of(event) in (*self.ignored, UNRELATED)

    def event(self, text: str) -> tuple[float, Outcome]:
        """The value and outcome that a named event stands for."""
        name = self.name_of(text)
        if name not in self.strengths:
            if name == DISLIKE:
                lowest = {"events": _DISLIKED, "ratings": self.low}.get(self.values, 0.0)
                return lowest, Outcome.TAKEN
            if name == REFUNDED:
                return 0.0, Outcome.SKIPPED
            if name != RATING:
                known = ", ".join(self.strengths)
                raise InputError(f"unknown event {text!r}; use {known}, or add it with strengths=")
            name = "purchase"
        strength = self.strengths[name]
        if strength <= 0:
            return 0.0, Outcome.MISSED
        outcome = Outcome.TAKEN if strength >= self.strengths["purchase"] else Outcome.BROWSED
        if self.values == "ratings":
            return math.nan, outcome  # taken up, but not rated
        return strength if self.values == "events" else self.like_at or 1.0, outcome

    def is_rated(self, values: Array, outcomes: Array) -> Array:
        """Which interactions carry a value of their own."""
        valued = ~np.isnan(values) & ((values != 0) | (not self.zero_is_unrated))
        return is_taken_up(outcomes) & valued

    def liked(self, values: Array, outcomes: Array) -> Array:
        return self._reaches_a_like(values) & is_taken_up(outcomes)

    def liking(self, values: Array, outcomes: Array) -> Array:
        """How much of a like each interaction is: 0 for a miss, 1 for a plain like.

        A middling rating still shows what a person picks, and a top rating says more than one at
        the threshold. The lowest rating counts as a miss.
        """
        if self.values == "ratings":
            threshold, unrated = self.like_at or 0.0, 0.0 if self.zero_is_unrated else math.nan
            ends = float(self.low), float(threshold), float(self.high)
            return _graded(values, outcomes, *ends, self.like_at is None, unrated)
        if self.values == "events" and self.like_at is None:
            graded = np.sqrt((values / max(self.strengths.values())).clip(0, 1))
        elif self.values == "binary":
            graded = values
        else:
            graded = self.liked(values, outcomes)
        return (graded * is_taken_up(outcomes)).astype(np.float32)

    def describe_like(self) -> str:
        return "a like is " + ("above 0" if self.like_at is None else f"{self.like_at:g} or more")

    def describe(self) -> str:
        like = self.describe_like()
        if self.values == "ratings":
            zero = "; -1 or 0 means not rated" if self.zero_is_unrated else ""
            return f"ratings from {self.low:g} to {self.high:g}; {like}{zero}"
        if self.impressions:
            return "impressions; items rank by the rate at which they are taken up"
        if self.values == "events":
            return "events: " + ", ".join(f"{n} {s:g}" for n, s in self.strengths.items())
        if self.values == "none":
            return "no values; every row is a like"
        return f"{'0/1 values' if self.values == 'binary' else 'counts'}; {like}"


@kernel
def _graded(
    values: Array,
    outcomes: Array,
    low: float,
    threshold: float,
    high: float,
    strictly: bool,
    unrated: float,
) -> Array:
    graded = np.zeros(len(values), np.float32)
    for at, value in enumerate(values):
        if not is_taken_up(outcomes[at]):
            continue
        if value != value or value == unrated:
            graded[at] = 1 if value != value and outcomes[at] == TAKEN else _UNRATED
        elif value > threshold or (value == threshold and not strictly):
            graded[at] = 1 + min((value - threshold) / max(high - threshold, 1e-9), 1) * _TOP_BONUS
        else:
            graded[at] = min(max((value - low) / max(threshold - low, 1e-9), 0), 1) ** 2
    return graded
