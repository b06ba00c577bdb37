"""What an evaluation found, ready to print, to save as JSON or to draw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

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
    def of(cls, samples: Any) -> Figure:
        samples = np.asarray(samples, float)
        mean, reach = float(samples.mean()), float(half_width(samples))
        return cls(mean, mean - reach, mean + reach)


type Cell = Figure | float | str | None


def show(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if not isinstance(cell, Figure):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    size = max(abs(cell.mean), 1e-3)
    digits = int(np.clip(2 - math.floor(math.log10(size)), 0, 4))
    mean, below, above = f"{cell.mean:,.{digits}f}", cell.mean - cell.low, cell.high - cell.mean
    if not math.isfinite(above):
        return mean
    if abs(above - below) > 0.1 * (above + below):
        return f"{mean} ({cell.low:,.{digits}f} to {cell.high:,.{digits}f})"
    return f"{mean} ± {(above + below) / 2:,.{digits}f}"


@dataclass(frozen=True)
class Series:
    name: str
    x: list[Any]
    y: list[float]
    reach: list[Any] | None = None  # of the 95% interval each way; for bars, or down and then up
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
    kind: str = "line"  # or "bar", or "calibration"
    marks: list[float] = field(default_factory=list)  # vertical lines


@dataclass
class Section:
    key: str
    title: str
    method: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    verdict: str = ""
    plots: list[Plot] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


def verdict(samples: Mapping[str, Array], measure: str, higher_is_better: bool = True) -> str:
    """Who won, from paired samples, allowing for the number of comparisons."""
    sign = 1 if higher_is_better else -1
    best, *others = sorted(samples, key=lambda name: -sign * samples[name].mean())
    level = 1 - 0.05 / max(len(others), 1)
    gaps = {name: sign * (samples[best] - samples[name]) for name in others}
    tied = [name for name, gap in gaps.items() if gap.mean() <= half_width(gap, level)]
    beaten = [name for name in others if name not in tied]
    if not others:
        return ""
    if not tied:
        return f"{best} won on {measure}, clearly ahead of {beaten[0]} and all others."
    comma = "; " if "," in "".join(samples) else ", "
    leaders = f"{comma.join([best, *tied[:-1]])} and {tied[-1]}"
    rest = f" {best} is clearly ahead of {comma.join(beaten)}." if beaten else ""
    return f"None clearly won on {measure}: {leaders} are within noise of each other.{rest}"
