"""The manual's examples run, page by page and in order, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest
import typer

import palate.cli
from palate.service.app import create_app
from palate.service.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, run, ratings_csv, world, request):
    if "text=" in page.read_text("utf-8").partition("```python")[2].partition("```")[0]:
        request.getfixturevalue("sentence_model")
    if page.stem == "evaluating":  # every protocol plays each user many times
        pl.read_csv(ratings_csv).filter(pl.col("user") < 80).write_csv(ratings_csv)
    rows = (
        f"{item},{genre},{item % 30},{item % 4 > 0}\n" for item, genre in enumerate(world.genres)
    )
    Path("items.csv").write_text("item,genre,price,in_stock\n" + "".join(rows))
    pl.DataFrame(palate.synthetic.orders(150)).write_csv("orders.csv")
    text, names = page.read_text("utf-8"), {}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("palate "):
                run(*shlex.split(line)[1:])
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        titles = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8")) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_references_are_complete(run, likes):
    api, commands, http = (
        (ROOT / "docs" / f"{p}.md").read_text("utf-8") for p in ("api", "commands", "http")
    )
    assert [name for name in palate.__all__ if not re.search(rf"\b{name}\b", api)] == []
    names = typer.main.get_command(palate.cli.app).commands
    assert [name for name in names if f"`{name}" not in commands] == []
    for number, door in enumerate((likes, palate.Bandit(["a"]))):
        door.save("model")
        paths = create_app(Settings("model", f"{number}.db")).openapi()["paths"]
        assert [path for path in paths if f"{path}`" not in http] == []
