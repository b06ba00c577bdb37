"""The manual's examples run, page by page and in order, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, run, ratings_csv, world):
    rows = (
        f"{item},{genre},{item % 30},{item % 4 > 0}\n" for item, genre in enumerate(world.genres)
    )
    Path("items.csv").write_text("item,genre,price,in_stock\n" + "".join(rows))
    text, names = page.read_text("utf-8"), {}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("palate "):
                run(*shlex.split(line)[1:])
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
