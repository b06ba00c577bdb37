"""From sums by period to mean rewards and their intervals."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.reports.results import Figure
from palate.store.schema import Sums
from palate.store.windows import Window

GROUPS, ERRORS = ("policy", "random"), ("failed", "refused")
_FEWEST = 30  # outcomes of each group, for a comparison
_POOLED = 6  # periods in a step of the control


class Outcomes(NamedTuple):
    decisions: float
    known: float  # how many have an outcome
    reward: float
    squares: float

    @classmethod
    def of(cls, sums: Sums, default: float | None, unknown: float = 0.0) -> Outcomes:
        """Decisions with no reward earn the default, but for those whose outcome is still `unknown`."""
        reward, squares = (sums.reward, sums.squares) if sums.rewarded else (0.0, 0.0)
        if default is None:
            return cls(sums.number, sums.rewarded, reward, squares)
        silent = max(sums.number - sums.rewarded - unknown, 0)
        reward, squares = reward + silent * default, squares + silent * default**2
        return cls(sums.number, sums.rewarded + silent, reward, squares)

    @classmethod
    def pooled(cls, parts: Iterable[Outcomes]) -> Outcomes:
        return cls(*map(math.fsum, zip(*parts, strict=True)))

    @property
    def variance(self) -> float:
        spread = self.squares - self.reward**2 / (self.known or 1)
        return max(spread, 0) / max(self.known - 1, 1)

    def figure(self, whole: Outcomes) -> Figure | None:
        """A part of the `whole` may have seen none of its rare rewards, and is no surer for that."""
        if self.known < 1:
            return None
        mean = self.reward / self.known
        if math.isclose(whole.reward, whole.squares) and 0 <= mean <= 1:
            return Figure.of_share(self.known, mean)
        return Figure.of_moments(self.known, mean, max(self.variance, whole.variance))

    def earned(self, whole: Outcomes, floor: float) -> dict[str, Any]:
        figure = self.figure(whole)
        mean, low, high = (
            (figure.mean, max(figure.low, floor), figure.high) if figure else [None] * 3
        )
        return {"decisions": round(self.decisions), "reward": mean, "low": low, "high": high}


class Timeline:
    """The outcomes of a window's periods. No reward is below the `floor`."""

    def __init__(
        self,
        window: Window,
        now: float,
        sums: Mapping[str, Sums],
        default: float | None,
        unknown: Array,
        floor: float,
    ) -> None:
        self._starts = range(window.start(now), int(now) + 1, window.span)
        self._sums, self._floor, self._has_default = sums, floor, default is not None
        silences = {
            group: np.subtract(sums[group].number, sums[group].rewarded) for group in GROUPS
        }
        silent = silences["policy"] + silences["random"]
        shares = _unknown_shares(silent, unknown)
        self._outcomes = {
            group: [
                Outcomes.of(Sums(*own), default, early)
                for *own, early in np.transpose([*sums[group], shares * silences[group]]).tolist()
            ]
            for group in GROUPS
        }
        self.silent = int(silent.sum())  # decisions with no reward
        self.whole = Outcomes.pooled(self._group(group) for group in GROUPS)

    def _group(self, group: str, part: slice = slice(None)) -> Outcomes:
        return Outcomes.pooled(self._outcomes[group][part])

    def _total(self, names: Iterable[str], field: str, part: slice) -> int:
        return int(sum(getattr(self._sums[name], field)[part].sum() for name in names))

    def _earned(self, outcomes: Outcomes, part: slice) -> dict[str, Any]:
        """While most of a period still waits, its first clicks would make a spike."""
        if self._has_default and part != slice(None) and outcomes.known < outcomes.decisions / 2:
            outcomes = outcomes._replace(known=0)
        return outcomes.earned(self.whole, self._floor)

    def over(self, part: slice) -> dict[str, Any]:
        groups = {group: self._group(group, part) for group in GROUPS}
        slots = self._total(GROUPS, "slots", part)
        return {
            "start": self._starts[part][0],
            **self._earned(Outcomes.pooled(groups.values()), part),
            **{group: self._earned(own, part) for group, own in groups.items()},
            "rewarded": self._total(GROUPS, "rewarded", part),
            "exploring": self._total(GROUPS, "explored", part) / slots if slots else None,
            **{error: self._total([error], "number", part) for error in ERRORS},
        }

    def gain(self) -> Figure | None:
        groups = [self._group(group) for group in GROUPS]
        policy, random = (
            own.figure(self.whole) if own.known >= _FEWEST else None for own in groups
        )
        return policy.less(random) if policy and random else None

    def control(self) -> list[dict[str, Any]]:
        parts = (slice(at, at + _POOLED) for at in range(0, len(self._starts), _POOLED))
        return [
            {"start": self._starts[part].start, "end": self._starts[part].stop}
            | self._earned(self._group("random", part), part)
            for part in parts
        ]


def _unknown_shares(silent: Array, unknown: Array) -> Array:
    """For each period, how much of its silence is too early to mean anything.

    The decisions that wait, which `unknown` lists from the latest, are the latest silent ones.
    """
    totals = np.append(0, unknown.cumsum())
    reached = totals[silent[::-1].cumsum().astype(int).clip(0, len(unknown))]
    return np.diff(reached, prepend=0)[::-1] / silent.clip(1)
