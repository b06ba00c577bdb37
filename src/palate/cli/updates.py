"""Commands that change a model file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import palate
from palate.cli import options, terminal
from palate.errors import InputError

app = typer.Typer()
Table = Annotated[Path, typer.Argument(help="Items, a row each, with any attributes.")]


@contextlib.contextmanager
def changing(path: Path, kind: type | None) -> Iterator[Any]:
    """Load, change and save under a lock, so that commands run at once lose nothing."""
    import filelock

    from palate.loading import load_for_command
    from palate.store.files import existing

    with filelock.FileLock(f"{existing(path).resolve()}.lock"):
        model = load_for_command(path, kind=kind)
        yield model
        model.save(path)


@app.command(context_settings={"ignore_unknown_options": True})  # so that -2.5 is a value
def observe(
    model: options.ModelPath,
    user: str,
    item: str,
    value: Annotated[float | None, typer.Argument(help="On the log's own scale.")] = None,
    event: Annotated[str | None, typer.Option(help="Such as view or purchase.")] = None,
    skip: Annotated[bool, typer.Option("--skip", help="Shown and not taken up.")] = False,
    time: options.Time = None,
    basket: Annotated[str | None, typer.Option(help="The order or the session.")] = None,
    skip_unknown: options.SkipUnknown = False,
    as_json: options.Json = False,
) -> None:
    """Record one interaction in the model file."""
    if unknown := [word for word in (user, item) if word.startswith("--")]:
        raise InputError(f"No such option: {unknown[0]}")
    if (value is not None) + (event is not None) + skip != 1:
        raise InputError("give one of a VALUE, --event and --skip")
    with changing(model, palate.Recommender) as rec:
        when, is_unknown = options.time(time), skip_unknown and not rec.has_item(item)
        outcome = f"Skipped the unknown item {item!r}" if is_unknown else "Recorded"
        if skip and not is_unknown:
            rec.skip(user, item, time=when)
        elif not is_unknown and not rec.observe(
            user, item, value, event=event, time=when, basket=basket
        ):
            outcome = f"Ignored the event {event!r}, as reading does"
    interactions = len(rec.history(user))
    if as_json:
        terminal.as_json(
            {"user": user, "item": item, "answers": interactions}
            | ({"unknown": [item]} if is_unknown else {})
        )
    else:
        terminal.say(f"{outcome}. Interactions from {user}: {interactions}.")


@app.command()
def refit(model: options.ModelPath) -> None:
    """Fit a model file again, on its log and all feedback since."""
    with terminal.progress(), changing(model, palate.Recommender) as rec:
        rec.refit()
    terminal.say(f"{rec.summary}\nWrote {model}.")


@app.command()
def retract(model: options.ModelPath, user: str, item: str) -> None:
    """Take back all that a user did with an item."""
    with changing(model, palate.Recommender) as rec:
        rec.retract(user, item)
    terminal.say(f"Interactions from {user}: {len(rec.history(user))}.")


@app.command()
def merge(model: options.ModelPath, visitor: str, user: str) -> None:
    """Give a visitor's interactions to a user."""
    with changing(model, palate.Recommender) as rec:
        rec.merge_users(visitor, user)
    terminal.say(f"Interactions from {user}: {len(rec.history(user))}.")


@app.command()
def forget(model: options.ModelPath, user: str) -> None:
    """Erase a user."""
    with changing(model, None) as one:
        names, is_bandit = one.names(user), isinstance(one, palate.Bandit)
        erased = "" if is_bandit else f" Interactions erased: {len(one.history(user))}."
        is_known = names[0] in one.names()
        one.forget(user)
    if is_known:
        terminal.say(f"Erased {', '.join(names)}.{erased}")
    else:
        terminal.say(f"No user {user!r} is known, so nothing was erased.")


@app.command()
def add_items(
    model: options.ModelPath,
    table: Table,
    update: Annotated[bool, typer.Option("--update", help="Update those already there.")] = False,
) -> None:
    """Put new items on offer."""
    with terminal.progress(), changing(model, palate.Recommender) as rec:
        rec.add_items(table, update=update)
    terminal.say(f"Items on offer: {len(rec.items):,}.")


@app.command()
def update_items(model: options.ModelPath, table: Table) -> None:
    """Change items' attributes. A blank keeps the old value."""
    with terminal.progress(), changing(model, palate.Recommender) as rec:
        rec.update_items(table)
    terminal.say(f"Updated {model}.")


@app.command()
def remove_items(model: options.ModelPath, items: list[str]) -> None:
    """Stop offering items."""
    with changing(model, palate.Recommender) as rec:
        rec.remove_items(items)
    terminal.say(f"Items on offer: {len(rec.items):,}.")
