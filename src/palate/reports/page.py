"""A report as one HTML page that loads nothing."""

import base64
import io
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from palate.reports.results import Plot, Section, show

_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "palate",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLOURS = [
    f"tab:{name}"
    for name in ["blue", "orange", "green", "red", "purple", "brown", "pink", "olive", "cyan"]
]
_COLOURS += ["navy", "goldenrod", "teal", "crimson", "indigo"]
_GREYS = ["black", "dimgray", "darkgray", "slategray"]


def to_html(title: str, about: str, sections: list[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("palate.reports", ""), autoescape=True
    )
    return templates.get_template("report.html").render(
        title=title, about=about, sections=sections, show=show, draw=_image
    )


def _image(plot: Plot, seen: dict[bool, dict[str, int]]) -> str:
    """`seen` keeps each method in one colour throughout a section."""
    with matplotlib.rc_context(_STYLE):
        tall = 0.9 + 0.24 * len(plot.series[0].x) * len(plot.series) if plot.kind == "bar" else 0
        figure = Figure(figsize=(6.4, max(3.6, tall)), layout="constrained")
        axes = figure.add_subplot()
        if plot.kind == "bar":
            _bars(axes, plot)
        else:
            _lines(axes, plot, seen)
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if len(plot.series) > 1:
            figure.legend(loc="outside right upper", frameon=False, fontsize=8)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _lines(axes: Any, plot: Plot, seen: dict[bool, dict[str, int]]) -> None:
    for series in plot.series:
        palette = _GREYS if series.dashed else _COLOURS
        names = seen.setdefault(series.dashed, {})
        colour = palette[names.setdefault(series.name, len(names)) % len(palette)]
        style = "o-" if plot.kind == "calibration" else "--" if series.dashed else "-"
        axes.plot(series.x, series.y, style, color=colour, label=series.name, linewidth=1.5)
        if series.reach:
            low, high = np.subtract(series.y, series.reach), np.add(series.y, series.reach)
            axes.fill_between(series.x, low, high, color=colour, alpha=0.1, linewidth=0)
    if plot.kind == "calibration":
        axes.axline((plot.series[0].x[0],) * 2, slope=1, color="gray", linestyle=":")
    for mark in plot.marks:
        axes.axvline(mark, color="black", linestyle=":")
    axes.grid(alpha=0.2)


def _bars(axes: Any, plot: Plot) -> None:
    height = 0.8 / len(plot.series)
    places = np.arange(len(plot.series[0].x))
    for at, (series, colour) in enumerate(zip(plot.series, _COLOURS, strict=False)):
        axes.barh(
            places + at * height,
            series.y,
            height,
            xerr=series.reach,
            color=colour,
            label=series.name,
        )
    axes.set_yticks(places + 0.4 - height / 2, list(map(str, plot.series[0].x)))
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.2)
