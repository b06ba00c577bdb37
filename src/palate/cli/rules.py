"""A request's conditions, boosts and caps, as they are typed on a command line."""

import json
from typing import Annotated, Any

import typer

from palate.cli import options
from palate.errors import InputError

Where = Annotated[
    list[str] | None,
    typer.Option(
        help="NAME=VALUE, NAME!=VALUE, or NAME<= or NAME>= a number or a date; may be repeated."
    ),
]
Boost = Annotated[
    list[str] | None,
    typer.Option(
        help="CONDITION:FACTOR multiplies the odds, as in brand=Acme:1.5; or the rule as JSON."
    ),
]
AtMost = Annotated[list[str] | None, typer.Option(help="NAME=N caps the items that share a value.")]
Repeats = Annotated[str | None, typer.Option(help="true, false, or only for what they have had.")]
_SIGNS = {"<": "max", ">": "min", "!": "not"}


def where(texts: list[str] | None, option: str = "--where") -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for text in texts or ():
        ((name, value),) = options.pairs([text], option).items()
        value = value if isinstance(value, dict | list) else [value]
        if word := _SIGNS.get(name[-1:]):
            name, value = (
                name[:-1].strip(),
                {word: value if word == "not" else _end(value)},
            )
        found[name] = _joined(name, found[name], value) if name in found else value
    return found or None


def _end(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _joined(name: str, first: Any, second: Any) -> Any:
    if isinstance(first, dict) != isinstance(second, dict):
        raise InputError(f"--where gives {name!r} both a value, and a range or a negation")
    if isinstance(first, list):
        return first + second
    both = (
        {"not": _joined(name, first["not"], second["not"])}
        if "not" in first.keys() & second
        else {}
    )
    return first | second | both


def boosts(texts: list[str] | None) -> list[Any] | None:
    found: list[Any] = []
    for text in texts or ():
        condition, _, factor = text.rpartition(":")
        try:
            rule = json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
            rule = rule or {"by": float(factor), "where": where([condition], "--boost")}
        except ValueError, RecursionError:
            raise InputError(
                f"--boost takes a rule like brand=Acme:1.5, or JSON, not {text!r}"
            ) from None
        found += rule if isinstance(rule, list) else [rule]
    return found or None


def repeats(text: str | None) -> Any:
    return text and {"true": True, "yes": True, "false": False, "no": False}.get(text.lower(), text)
