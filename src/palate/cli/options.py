"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from palate.errors import InputError


def _reading(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the log")


LogPath = Annotated[
    Path, typer.Argument(metavar="LOG", help="A table, a folder of its parts, or MovieLens.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Column = Annotated[str | None, _reading("This column's header, its number from 1, or 'none'.")]
Objective = Annotated[str | None, typer.Option(help="like (the default) or rating.")]
ModelName = Annotated[str | None, typer.Option("--model", help="A model's name.")]
PolicyName = Annotated[
    str | None, typer.Option(help="Such as thompson, ucb:0.8, or your own MODULE.NAME.")
]
LikeAt = Annotated[float | None, typer.Option(help="The lowest value that is a like.")]
Items = Annotated[Path | None, typer.Option(help="A table of items and their attributes.")]
K = Annotated[int, typer.Option("-k", "--k", help="How many.")]
Seed = Annotated[int, typer.Option(help="Equal seeds give equal results.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, or local.")
]
SkipUnknown = Annotated[
    bool,
    typer.Option(
        "--skip-unknown", help="Leave out unknown items and say which, instead of failing."
    ),
]
Text = Annotated[
    str | None,
    typer.Option(
        help="A sentence model for titles and descriptions: its name on Hugging Face, or its folder."
    ),
]
Time = Annotated[str | None, typer.Option(help="Such as 2024-11-01T09:30, or seconds since 1970.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

_READING = {
    **dict.fromkeys(("user", "item", "rating", "time", "event", "basket"), Column),
    "layout": Annotated[str | None, _reading("events (one a row), wide, lists or baskets.")],
    "values": Annotated[str | None, _reading("ratings, counts, binary or none.")],
    "strengths": Annotated[list[str] | None, _reading("EVENT=NUMBER; may be repeated.")],
    "impressions": Annotated[bool | None, _reading("Whether zeros were shown and not taken up.")],
    "time_format": Annotated[str | None, _reading("Such as %d/%m/%Y.")],
}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `palate.read`, which arrive as its `**reading`."""

    @functools.wraps(command)
    def with_reading(strengths: list[str] | None, **others: Any) -> None:
        command(strengths=pairs(strengths, "--strengths"), **others)

    *own, _ = inspect.signature(command).parameters.values()
    added = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    )
    vars(with_reading)["__signature__"] = inspect.Signature([*own, *added])
    return with_reading


def pairs(texts: list[str] | None, option: str) -> dict[str, Any]:
    """NAME=VALUE options, where a value is JSON or else text."""
    found = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
        try:
            found[name] = json.loads(value)
        except ValueError, RecursionError:
            found[name] = value
    return found


def listed(texts: list[str] | None) -> list[str] | None:
    """An option that may be repeated, or hold commas."""
    return [part.strip() for text in texts for part in text.split(",")] if texts else None


def policies(texts: list[str] | None) -> dict[str, Any] | None:
    from palate.policies import from_command_line

    return {name: from_command_line(name) for name in listed(texts) or ()} or None


def seconds(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text[:-1]) * _UNITS[text[-1]] if text[-1:] in _UNITS else float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a duration such as 90s, 30m, 12h or 7d") from None


def time(text: str | None) -> float | str | None:
    """Seconds since 1970, or else a date."""
    return float(text) if text and text.replace(".", "", 1).isdecimal() else text


def check_output(path: Path, *inputs: Path | None) -> None:
    """Fail before the long work, not after it."""
    from palate.store.files import writable

    writable(path)
    if any(source and source.resolve() == path.resolve() for source in inputs):
        raise InputError(f"{path}: is an input, and would be overwritten; choose another output")
