"""The pages, and the libraries that they load from installed packages."""

from pathlib import Path
from typing import Any

import jinja2
from fastapi import FastAPI
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent / "web"
_LIBRARIES = {"plotly": ("plotly", "package_data"), "swagger": ("fastapi_swagger", "resources")}
# Both libraries write styles of their own. Scripts come from this service alone.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


def add_pages(app: FastAPI, is_recommender: bool) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True)

    def page(name: str) -> Any:
        html = templates.get_template(f"{name}.html").render(name=name)
        return lambda _: HTMLResponse(html, headers={"content-security-policy": _POLICY})

    app.add_route("/", page("try" if is_recommender else "dashboard"))
    app.add_route("/try", page("try" if is_recommender else "try-bandit"))
    app.add_route("/dashboard", page("dashboard"))
    app.add_route("/docs", page("docs"))
    app.mount("/pages", StaticFiles(directory=_FOLDER))
    for name, package in _LIBRARIES.items():
        app.mount(f"/libraries/{name}", StaticFiles(packages=[package]))
