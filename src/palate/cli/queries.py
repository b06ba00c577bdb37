"""Commands that ask a model file, and leave it as it is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import palate
from palate.cli import options, terminal
from palate.errors import InputError

if TYPE_CHECKING:
    from palate.recommender.recommender import Recommender

app = typer.Typer()
Where = Annotated[
    list[str] | None,
    typer.Option(help="NAME=VALUE, NAME<=N or NAME>=N; may be repeated."),
]
Ids = Annotated[list[str] | None, typer.Option(help="Item ids, with commas or repeated.")]


def open_recommender(path: Path, policy: str | None = None) -> "Recommender":
    from palate.loading import load_for_command

    rec = load_for_command(path, policy)
    if not isinstance(rec, palate.Recommender):
        raise InputError(f"{path}: holds a bandit, and this command needs a recommender")
    return rec


def _rows(rec: "Recommender", items: list[Any], **columns: list[Any]) -> list[dict[str, Any]]:
    if any(rec.title(item) != str(item) for item in items):
        columns = {"title": list(map(rec.title, items)), **columns}
    return [
        dict(zip(("item", *columns), cells, strict=True))
        for cells in zip(items, *columns.values(), strict=True)
    ]


def _conditions(texts: list[str]) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for text in texts:
        ((name, value),) = options.pairs([text], "--where").items()
        if name.endswith(("<", ">")):
            name, value = name[:-1].strip(), {"max" if name[-1] == "<" else "min": value}
        value = value if isinstance(value, dict | list) else [value]
        earlier: Any = where.get(name, value)
        if isinstance(earlier, dict) != isinstance(value, dict):
            raise InputError(f"--where gives {name!r} both a range and a value")
        where[name] = {**earlier, **value} if isinstance(value, dict) else [*earlier, *value]
    return where


def _print(rows: list[dict[str, Any]], as_json: bool, if_none: str) -> None:
    if as_json:
        terminal.as_json(rows)
    elif rows:
        terminal.table(rows)
    else:
        terminal.say(if_none)


@app.command()
def recommend(
    model: options.ModelPath,
    users: Annotated[
        list[str] | None, typer.Argument(metavar="USER...", help="Known or new.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(help="The same, as an option.")] = None,
    k: options.K = 10,
    candidates: Ids = None,
    exclude: Ids = None,
    where: Where = None,
    variety: Annotated[float, typer.Option(help="From 0 to 1.")] = 0.0,
    policy: options.PolicyName = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Recommend items. The model file is left as it is."""
    users = [*(users or []), *(user or [])]
    if not users:
        raise InputError("name a user, who may be new: palate recommend MODEL USER")
    rec = open_recommender(model, policy)
    slates = rec.recommend(
        users,
        k,
        candidates=options.listed(candidates),
        exclude=options.listed(exclude),
        where=_conditions(where or []) or None,
        variety=variety,
    )
    listed = [
        (name, one, _rows(rec, one.items, mean=one.mean.tolist(), std=one.std.tolist()))
        for name, one in zip(users, slates, strict=True)
    ]
    flat = [
        {"user": name, "rank": at, **row}
        for name, _, rows in listed
        for at, row in enumerate(rows, 1)
    ]
    if as_json:
        for name, slate, rows in listed:
            terminal.as_json({"user": name, "decision": slate.id, "items": rows})
    elif as_csv:
        titled = ["title"] if any("title" in row for row in flat) else []
        terminal.as_csv(flat, ["user", "rank", "item", *titled, "mean", "std"])
    elif flat:
        terminal.table(flat)
    else:
        terminal.say("Nothing is left to recommend.")


@app.command()
def similar(
    model: options.ModelPath,
    item: str,
    k: options.K = 10,
    where: Where = None,
    as_json: options.Json = False,
) -> None:
    """List the items most like one."""
    found = (rec := open_recommender(model)).similar(
        item, k, where=_conditions(where or []) or None
    )
    rows = _rows(rec, found.items, similarity=found.similarity.tolist(), reason=found.reasons)
    _print(rows, as_json, "No other item.")


@app.command()
def explain(
    model: options.ModelPath, user: str, item: str, k: options.K = 3, as_json: options.Json = False
) -> None:
    """List the interactions that moved an item's score most for a user."""
    reasons = (rec := open_recommender(model)).explain(user, item, k)
    columns = {
        name: [getattr(reason, name) for reason in reasons] for name in ("value", "effect", "text")
    }
    rows = _rows(rec, [reason.item for reason in reasons], **columns)
    _print(rows, as_json, f"No interaction from {user} bears on it.")


@app.command()
def history(model: options.ModelPath, user: str, as_json: options.Json = False) -> None:
    """List a user's interactions, oldest first."""
    interactions = (rec := open_recommender(model)).history(user)
    columns = {
        name: [getattr(interaction, name) for interaction in interactions]
        for name in ("value", "kind", "time")
    }
    _print(
        _rows(rec, [a.item for a in interactions], **columns),
        as_json,
        f"No interactions from {user}.",
    )
