"""A report's plots as SVG, narrow enough to read on a phone."""

import base64
import io
import itertools
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from palate.reports.results import Plot, Series

_WIDTH, _LINE_HEIGHT = 4.3, 0.21  # inches
_LETTERS = 42  # that fit across
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "palate",
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_HUES = ("blue", "orange", "green", "red", "purple", "brown", "pink", "olive", "cyan")
_GREYS = ("#222222", "#666666", "#999999")
_PLAIN = "#33415c"  # for whatever has no line in the report


class Painter:
    """It gives each method one look, in every plot of a report."""

    def __init__(self, plots: Iterable[Plot]) -> None:
        looks: dict[bool, Any] = {
            False: zip(itertools.cycle(f"tab:{hue}" for hue in _HUES), itertools.cycle("os^Dv")),
            True: zip(itertools.cycle(_GREYS), itertools.cycle("x+*1")),
        }
        self._looks: dict[str, tuple[str, str]] = {}
        for series in (one for plot in plots if plot.kind != "interval" for one in plot.series):
            if series.name not in self._looks:
                self._looks[series.name] = next(looks[series.dashed])

    def image(self, plot: Plot) -> str:
        with matplotlib.rc_context(_STYLE):
            figure = Figure(layout="constrained")
            axes = figure.add_subplot()
            draw = {"interval": self._intervals, "bar": self._bars}.get(plot.kind, self._lines)
            height, legend = draw(axes, plot)
            axes.set(xlabel=textwrap.fill(plot.x_label, _LETTERS), ylabel=plot.y_label)
            for mark in plot.marks:
                axes.axvline(mark, color="black", linestyle=":", linewidth=1)
            if legend:
                labels = [textwrap.fill(label, _LETTERS - 4) for label in legend]
                columns = 2 if max(map(len, labels)) <= 16 else 1
                where: Any = "outside lower left"
                figure.legend(legend.values(), labels, loc=where, ncols=columns, frameon=False)
                height += _LINE_HEIGHT * len("\n".join(labels).splitlines()) / columns
            figure.set_size_inches(_WIDTH, height)
            drawing = io.BytesIO()
            figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()

    def _lines(self, axes: Any, plot: Plot) -> tuple[float, dict[str, Any]]:
        """The first is on top, and alone has its band. Markers take turns, so none is hidden."""
        alike, legend = dict[Any, list[Series]](), {}
        for series in plot.series:
            alike.setdefault(tuple(series.y), []).append(series)
        for at, (series, *same) in enumerate(alike.values()):
            (colour, marker), gap = self._looks[series.name], max(len(series.x) // 4, 1)
            (line,) = axes.plot(
                series.x,
                series.y,
                "--" if series.dashed else "-",
                color=colour,
                linewidth=1.3 if at else 2.2,
                zorder=2.1 if at else 2.2,
                marker=marker,
                markersize=5,
                markevery=1 if plot.kind == "calibration" else (gap * at // len(alike), gap),
            )
            legend[" = ".join(one.name for one in (series, *same))] = line
            if series.reach and not at:
                low, high = np.subtract(series.y, series.reach), np.add(series.y, series.reach)
                axes.fill_between(series.x, low, high, color=colour, alpha=0.15, linewidth=0)
        if plot.kind == "calibration":
            axes.axline((plot.series[0].x[0],) * 2, slope=1, color="gray", linestyle=":")
        axes.grid(alpha=0.2)
        axes.locator_params(nbins=5)
        return 3.0, legend if len(plot.series) > 1 else {}

    def _intervals(self, axes: Any, plot: Plot) -> tuple[float, dict[str, Any]]:
        """Each name stands above its interval, since beside it there is no room."""
        (series,) = plot.series
        reaches = np.nan_to_num(np.array(series.reach, float), posinf=0).T
        for at, (name, mean, reach) in enumerate(zip(series.x, series.y, reaches, strict=True)):
            colour = self._looks.get(name, (_PLAIN,))[0]
            axes.errorbar(mean, at, xerr=reach[:, None], fmt="o", color=colour, capsize=3, ms=5)
            label = name if len(name) <= _LETTERS else f"{name[: _LETTERS - 1]}…"
            axes.axhline(at + 0.3, color="#e6e8ee", linewidth=0.8)
            blank = {"facecolor": "white", "linewidth": 0, "pad": 0}
            axes.text(0, at - 0.22, label, transform=axes.get_yaxis_transform(), bbox=blank)
        axes.set(yticks=[], ylim=(len(series.x) - 0.7, -0.7))
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x", alpha=0.2)
        axes.locator_params("x", nbins=5)
        return 0.6 + 2.2 * _LINE_HEIGHT * len(series.x), {}

    def _bars(self, axes: Any, plot: Plot) -> tuple[float, dict[str, Any]]:
        columns = [series.y for series in plot.series]
        colours = [self._looks[series.name][0] for series in plot.series]
        bars = axes.grouped_bar(
            columns, tick_labels=plot.series[0].x, colors=colours, orientation="horizontal"
        ).bar_containers
        return 3.0, {series.name: own for series, own in zip(plot.series, bars, strict=True)}
