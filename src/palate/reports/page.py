"""A report as one HTML page that loads nothing."""

from typing import Any

import jinja2

from palate.reports.glossary import meanings
from palate.reports.plots import Painter
from palate.reports.results import show


def to_html(report: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("palate.reports", ""), autoescape=True
    )
    painter = Painter(plot for section in report.sections for plot in section.plots)
    return templates.get_template("report.html").render(
        report=report, show=show, draw=painter.image, meanings=meanings
    )
