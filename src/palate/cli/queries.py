"""Commands that ask a model file, and leave it as it is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import palate
from palate.cli import options, rules, terminal
from palate.errors import InputError

if TYPE_CHECKING:
    from palate.recommender.lookups import Found
    from palate.recommender.recommender import Recommender
    from palate.recommender.slate import Slate

app = typer.Typer()
Ids = Annotated[list[str] | None, typer.Option(help="Item ids, with commas or repeated.")]


def open_recommender(path: Path, policy: str | None = None) -> Recommender:
    from palate.loading import load_for_command

    return load_for_command(path, policy, palate.Recommender)


def _rows(rec: Recommender, items: list[Any], **columns: list[Any]) -> list[dict[str, Any]]:
    if any(rec.title(item) != str(item) for item in items):
        columns = {"title": list(map(rec.title, items)), **columns}
    return [
        dict(zip(("item", *columns), cells, strict=True))
        for cells in zip(items, *columns.values(), strict=True)
    ]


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
    everyone: Annotated[bool, typer.Option("--all", help="Every user; needs -o.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or a .parquet file to write.")
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(help="A cart's or a session's items, with or without a user."),
    ] = None,
    repeats: rules.Repeats = None,
    candidates: Ids = None,
    exclude: Ids = None,
    where: rules.Where = None,
    boost: rules.Boost = None,
    pin: Annotated[list[str] | None, typer.Option(help="Items to put first.")] = None,
    at_most: rules.AtMost = None,
    offset: Annotated[int | None, typer.Option(help="How many items earlier pages had.")] = None,
    skip_unknown: options.SkipUnknown = False,
    variety: Annotated[float, typer.Option(help="From 0 to 1.")] = 0.0,
    policy: options.PolicyName = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Recommend items. The model file is left as it is."""
    named: list[Any] = [*(users or []), *(user or [])]
    if not (named or everyone or given):
        raise InputError(
            "name a user, who may be new: palate recommend MODEL USER; or use --given or --all"
        )
    if (everyone and named) or (everyone and not output) or (output and not (named or everyone)):
        raise InputError("--all needs -o FILE and no USER, and -o needs --all or a USER")
    asked: dict[str, Any] = {
        "given": options.listed(given),
        "repeats": rules.repeats(repeats),
        "candidates": options.listed(candidates),
        "exclude": options.listed(exclude),
        "where": rules.where(where),
        "boost": rules.boosts(boost),
        "pin": options.listed(pin),
        "at_most": options.pairs(at_most, "--at-most"),
        "offset": offset,
        "skip_unknown": skip_unknown,
        "variety": variety,
    }
    rec = open_recommender(model, policy)
    if output:
        options.check_output(output, model)
        _warn(rec.recommend("anyone", 1, **asked))
        with terminal.progress():
            written = rec.write_slates(output, k, users=named or None, **asked)
        return terminal.say(f"Wrote {written:,} rows to {output}.")
    slates = rec.recommend(named, k, **asked) if named else [rec.recommend(None, k, **asked)]
    _warn(slates[0])
    return _print_slates(rec, named or [None], slates, offset or 0, as_json, as_csv)


def _warn(slate: Slate) -> None:
    skipped = [f"skipped unknown items: {', '.join(map(repr, slate.unknown))}"] * bool(
        slate.unknown
    )
    for note in skipped + slate.notes:
        terminal.note(note)


def _print_slates(
    rec: Recommender,
    users: list[Any],
    slates: list[Slate],
    offset: int,
    as_json: bool,
    as_csv: bool,
) -> None:
    listed = [
        (name, one, _rows(rec, one.items, mean=one.mean.tolist(), std=one.std.tolist()))
        for name, one in zip(users, slates, strict=True)
    ]
    flat = [
        {"user": name, "rank": at, **row}
        for name, _, rows in listed
        for at, row in enumerate(rows, 1 + offset)
    ]
    if as_json:
        for name, slate, rows in listed:
            terminal.as_json(
                {"user": name, "decision": slate.id, "items": rows}
                | ({"unknown": slate.unknown} if slate.unknown else {})
            )
    elif as_csv:
        titled = ["title"] if any("title" in row for row in flat) else []
        terminal.as_csv(flat, ["user", "rank", "item", *titled, "mean", "std"])
    elif flat:
        terminal.table([{name: x for name, x in row.items() if x is not None} for row in flat])
    else:
        terminal.say("Nothing is left to recommend.")


@app.command()
def similar(
    model: options.ModelPath,
    item: str,
    k: options.K = 10,
    where: rules.Where = None,
    as_json: options.Json = False,
) -> None:
    """List the items most like one."""
    found = (rec := open_recommender(model)).similar(item, k, where=rules.where(where))
    rows = _rows(rec, found.items, similarity=found.similarity.tolist(), reason=found.reasons)
    _print(rows, as_json, "No other item.")


def _print_found(rec: Recommender, found: Found, as_json: bool, if_none: str) -> None:
    for note in found.notes:
        terminal.note(note)
    _print(_rows(rec, found.items, score=found.score.tolist()), as_json, if_none)


@app.command()
def trending(
    model: options.ModelPath,
    k: options.K = 10,
    where: rules.Where = None,
    as_json: options.Json = False,
) -> None:
    """List the items that most users have liked lately."""
    found = (rec := open_recommender(model)).trending(k, where=rules.where(where))
    _print_found(rec, found, as_json, "No such item has been liked.")


@app.command()
def search(
    model: options.ModelPath,
    words: Annotated[
        list[str], typer.Argument(metavar="QUERY...", help="Words, or parts of words.")
    ],
    k: options.K = 10,
    where: rules.Where = None,
    as_json: options.Json = False,
) -> None:
    """Find items by their titles."""
    found = (rec := open_recommender(model)).search(" ".join(words), k, where=rules.where(where))
    has_titles = len(found) or any(rec.title(item) != str(item) for item in rec.items)
    lack = "No id has those words, and the items have no titles; give some with `fit --items`."
    _print_found(rec, found, as_json, "No title has those words." if has_titles else lack)


@app.command()
def audience(
    model: options.ModelPath,
    item: str,
    k: options.K = 100,
    repeats: rules.Repeats = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List the users who are likeliest to like an item."""
    with terminal.progress():
        found = open_recommender(model).audience(item, k, repeats=rules.repeats(repeats))
    columns = ["user", "mean", "std"]
    cells = zip(found.users, found.mean.tolist(), found.std.tolist(), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    terminal.as_csv(rows, columns) if as_csv else _print(
        rows, as_json, "No user is left to offer it to."
    )


@app.command("users")
def list_users(model: options.ModelPath, as_json: options.Json = False) -> None:
    """List every user, as CSV."""
    users = open_recommender(model).users
    terminal.as_json(users) if as_json else terminal.as_csv([{"user": x} for x in users], ["user"])


@app.command()
def explain(
    model: options.ModelPath,
    user: Annotated[str, typer.Argument(help="With --given, '' is nobody.")],
    item: str,
    k: options.K = 3,
    given: Ids = None,
    as_json: options.Json = False,
) -> None:
    """List the interactions that moved an item's score most for a user."""
    reasons = (rec := open_recommender(model)).explain(
        user or None, item, k, given=options.listed(given)
    )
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
