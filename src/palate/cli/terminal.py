"""Tables, CSV, JSON and progress at the terminal."""

import contextlib
import csv
import io
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from palate.reports.report import Report


def safe(text: object) -> Text:
    """Users' text, with no markup or terminal codes at work in it."""
    return Text("".join(c if c.isprintable() or c == "\n" else "�" for c in str(text)))


def say(text: object, style: str = "") -> None:
    Console(soft_wrap=True).print(safe(text), style=style)


def note(text: object) -> None:
    Console(soft_wrap=True, stderr=True).print(safe(f"note: {text}"))


def table(rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    grid = Table(box=None, header_style="bold", pad_edge=False)
    for name in columns:
        numeric = name not in (
            "",
            "user",
            "item",
            "title",
            "genre",
            "kind",
            "reason",
            "text",
            "arm",
            "decision",
        )
        grid.add_column(safe(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        cells = ("" if row.get(name) is None else row[name] for name in columns)
        grid.add_row(*(safe(f"{cell:.3f}" if isinstance(cell, float) else cell) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 200).print(grid)


def as_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def as_csv(rows: list[dict[str, Any]], columns: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow(inert(row.get(name)) for name in columns)


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def report(found: Report, output: Any, as_data: bool = False, as_rows: bool = False) -> None:
    """Save a report, and print it as tables, JSON or CSV."""
    from palate.reports.glossary import meanings
    from palate.reports.results import Figure, show

    page, data = found.save(output)
    if as_data:
        print(found.to_json())
    elif as_rows:
        rows = [
            {"section": section.key, "method": name, "metric": metric}
            | (vars(cell) if isinstance(cell, Figure) else {"mean": cell})
            for section in found.sections
            for name, cells in section.rows.items()
            for metric, cell in cells.items()
        ]
        as_csv(rows, ["section", "method", "metric", "mean", "low", "high"])
    else:
        if found.recommendation:
            say(f"{found.recommendation}\n", "bold")
        say(found.about)
        explained = set[str]()
        for section in found.sections:
            say(f"\n{section.title}", "bold")
            say(section.method, "dim")
            # A terminal has room for the first few columns; the page has them all.
            columns = section.columns[: 4 if sys.stdout.isatty() else None]
            if section.rows:
                table(
                    [
                        {"": n, **{c: show(r.get(c)) for c in columns}}
                        for n, r in section.rows.items()
                    ]
                )
            for column, meaning in meanings(c for c in columns if c not in explained).items():
                say(f"{column}: {meaning}.", "dim")
            explained.update(columns)
            say(section.verdict)
        say(f"\nWrote {page} and {data}.")


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show the library's long work on standard error."""
    from rich.progress import Progress

    from palate.compute import watch

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        tasks: dict[str, Any] = {}

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
                if not console.is_terminal:
                    console.print(f"{task}…", markup=False)
            bars.update(tasks[task], completed=done, total=total, visible=done < total)

        with watch(update):
            yield
