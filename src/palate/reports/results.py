"""What an evaluation found, ready to print, to save as JSON or to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from palate.compute import Array


def half_width(samples: Array, level: float = 0.95) -> Array:
    """Of Student's interval for the mean along the first axis; infinite for one sample."""
    n = len(samples)
    if n < 2:
        return np.full(samples.shape[1:], np.inf)
    return stdtrit(n - 1, (1 + level) / 2) * samples.std(axis=0, ddof=1) / math.sqrt(n)


@dataclass(frozen=True)
class Figure:
    """A measured number with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Any, level: float = 0.95) -> Figure:
        samples = np.asarray(samples, float)
        mean, reach = float(samples.mean()), float(half_width(samples, level))
        return cls(mean, mean - reach, mean + reach)

    @classmethod
    def of_share(cls, count: float, share: float) -> Figure:
        """Wilson's interval, which holds for rare clicks."""
        extra = float(ndtri(0.975)) ** 2
        reach = math.sqrt(extra * (count * share * (1 - share) + extra / 4))
        low, high = ((count * share + extra / 2 + x) / (count + extra) for x in (-reach, reach))
        return cls(share, min(max(low, 0.0), share), max(min(high, 1.0), share))

    @classmethod
    def of_moments(cls, count: float, mean: float, variance: float) -> Figure:
        """Student's interval."""
        if count < 2:
            return cls(mean, -math.inf, math.inf)
        reach = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
        return cls(mean, mean - reach, mean + reach)

    def less(self, other: Figure) -> Figure:
        """The difference from an independent figure, with Newcombe's interval."""
        gap = self.mean - other.mean
        down = math.hypot(self.mean - self.low, other.high - other.mean)
        return Figure(
            gap, gap - down, gap + math.hypot(self.high - self.mean, other.mean - other.low)
        )


type Cell = Figure | float | str | None


def show(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if not isinstance(cell, Figure):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    reach = cell.high - cell.mean
    size = max(abs(cell.mean), reach if math.isfinite(reach) else 0) or 1
    # Three figures, but for those past the fourth decimal that a small number does not need.
    power = math.floor(math.log10(size))
    digits = int(np.clip(2 - power, 0, min(max(4, 1 - power), 10)))
    mean, below, above = f"{cell.mean:z,.{digits}f}", cell.mean - cell.low, cell.high - cell.mean
    if not math.isfinite(above):
        return mean
    if abs(above - below) > 0.1 * (above + below):
        return f"{mean} ({cell.low:z,.{digits}f} to {cell.high:z,.{digits}f})"
    return f"{mean} ± {(above + below) / 2:,.{digits}f}"


@dataclass(frozen=True)
class Series:
    name: str
    x: list[Any]
    y: list[float]
    reach: list[Any] | None = None  # of the 95% interval each way; or down, and then up
    dashed: bool = False

    @classmethod
    def of(cls, name: str, samples: Array, dashed: bool = False, x: Any = None) -> Series:
        """The mean of (samples, steps), thinned to a hundred points."""
        at = np.unique(np.linspace(0, samples.shape[1] - 1, 100).round().astype(int))
        steps, some = at + 1 if x is None else np.asarray(x)[at], samples[:, at].astype(float)
        reach = half_width(some).tolist() if len(some) > 1 else None
        return cls(name, steps.tolist(), some.mean(axis=0).tolist(), reach, dashed)


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    kind: str = "line"  # or "interval", "bar" or "calibration"
    marks: list[float] = field(default_factory=list)  # vertical lines

    @classmethod
    def of_figures(
        cls, title: str, unit: str, figures: Mapping[str, Figure], marks: Sequence[float] = ()
    ) -> Plot:
        means, lows, highs = np.array([astuple(figure) for figure in figures.values()]).T
        reach = np.clip([means - lows, highs - means], 0, None).tolist()
        series = Series("", list(figures), means.tolist(), reach)
        return cls(title, unit, "", [series], "interval", list(marks))


@dataclass(frozen=True)
class Lead:
    """How one method stands against a rival, on the same cases."""

    ours: str
    rival: str
    measure: str
    gap: Figure  # positive if ours is better
    rivals_mean: float
    cases: int

    @property
    def is_clear(self) -> bool:
        return self.gap.low > 0 or self.gap.high < 0

    def __str__(self) -> str:
        if not self.gap.mean:
            return f"{self.ours} is level with {self.rival} in {self.measure}."
        sign, side = (1, "ahead of") if self.gap.mean > 0 else (-1, "behind")
        gap = Figure(sign * self.gap.mean, *sorted([sign * self.gap.low, sign * self.gap.high]))
        share = f", or {gap.mean / self.rivals_mean:.1%}" if self.rivals_mean > 0 else ""
        how = f"is clearly {side}" if self.is_clear else f"may be {side}"
        return f"{self.ours} {how} {self.rival}: by {show(gap)} in {self.measure}{share}."


@dataclass
class Section:
    key: str
    title: str
    method: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    verdict: str = ""
    plots: list[Plot] = field(default_factory=list)
    lead: Lead | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))
