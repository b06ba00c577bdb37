"""Commands for a bandit."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import palate
from palate.cli import options, terminal
from palate.cli.updates import changing
from palate.errors import InputError, import_extra

app = typer.Typer()
Context = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME=VALUE...", help="The context; or one JSON value."),
]
Contexts = Annotated[Path | None, typer.Option(help="A table of contexts, a row each.")]
Arms = Annotated[list[str] | None, typer.Option(help="Those on offer, with commas or repeated.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A CSV or Parquet file to write.")
]


def _context(
    words: list[str] | None, table: Path | None, user: str | None = None
) -> tuple[Any, Any]:
    """One context or a table's, and whose they are."""
    from palate.bandit.logs import read_contexts

    if table and words:
        raise InputError("give one context or --contexts, not both")
    if table:
        return read_contexts(table, user)
    if words and len(words) == 1 and words[0].startswith(("{", "[")):
        try:
            return json.loads(words[0]), user
        except (ValueError, RecursionError) as error:
            raise InputError(f"the context is not JSON: {error}") from None
    return options.pairs(words, "a context"), user


def _check(output: Path | None, *inputs: Path | None) -> None:
    from palate.store import frames

    if output:
        frames.check_name(output)
        options.check_output(output, *inputs)


def _deliver(rows: list[dict[str, Any]], output: Path | None, as_json: bool) -> None:
    if output:
        import polars as pl

        from palate.store import frames

        frames.write(
            [
                pl.DataFrame(
                    [row | {"arm": str(row["arm"])} for row in rows], infer_schema_length=None
                )
            ],
            output,
        )
        terminal.say(f"Wrote {len(rows):,} rows to {output}.")
    elif as_json:
        terminal.as_json(rows)
    else:
        terminal.table(rows)


@app.command()
def choose(
    model: options.ModelPath,
    context: Context = None,
    contexts: Contexts = None,
    arms: Arms = None,
    user: Annotated[
        str | None, typer.Option(help="Who it is for; with --contexts, the column that says so.")
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Rank arms for this many slots.")] = 1,
    output: Output = None,
    time: options.Time = None,
    as_json: options.Json = False,
) -> None:
    """Choose an arm, and record the decision in the model file."""
    _check(output, model, contexts)
    if contexts and k != 1:
        raise InputError("-k takes one context, not --contexts")
    asked, users = _context(context, contexts, user)
    settings = {"arms": options.listed(arms), "user": users, "time": options.time(time)}
    with changing(model, palate.Bandit) as bandit:
        found = bandit.choose(asked, **settings) if contexts else bandit.rank(asked, k, **settings)
        rows = [
            {
                "decision": one.id,
                "arm": one.arm,
                "mean": one.mean,
                "std": one.std,
                "propensity": one.propensity,
            }
            for one in found
        ]
    if contexts and users:
        rows = [{"user": own, **row} for own, row in zip(users, rows, strict=True)]
    _deliver(rows, output, as_json)


@app.command(context_settings={"ignore_unknown_options": True})  # so that -2.5 is a reward
def reward(
    model: options.ModelPath,
    decision: Annotated[str | None, typer.Argument(help="A decision's id.")] = None,
    value: Annotated[float, typer.Argument(metavar="REWARD")] = 1.0,
    table: Annotated[
        Path | None, typer.Option("--from", help="A table with the columns decision and reward.")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Add to any reward that it has.")] = False,
    time: options.Time = None,
) -> None:
    """Give a decision its reward, in the model file."""
    from palate.bandit.logs import read_rewards

    if (decision is None) == (table is None):
        raise InputError("give a DECISION, or --from with a table")
    ids, rewards = read_rewards(table) if table else ([decision], [value])
    with changing(model, palate.Bandit) as bandit:
        news = bandit.observe(ids, rewards, add=add, time=options.time(time))
    known = f", and {news.count(False):,} known already" * (not all(news))
    terminal.say(f"Rewards: {sum(news):,} new{known}. Decisions waiting: {bandit.waiting:,}.")


@app.command()
def predict(
    model: options.ModelPath,
    context: Context = None,
    contexts: Contexts = None,
    arms: Arms = None,
    output: Output = None,
    as_json: options.Json = False,
) -> None:
    """Each arm's expected reward, for a bandit. It records nothing."""
    from palate.loading import load_for_command

    _check(output, model, contexts)
    bandit = load_for_command(model, kind=palate.Bandit)
    found = bandit.predict(_context(context, contexts)[0], arms=options.listed(arms))
    rows = [
        ({"row": at} if isinstance(found, list) else {}) | {"arm": arm, "mean": mean, "std": std}
        for at, guesses in enumerate(found if isinstance(found, list) else [found], 1)
        for arm, (mean, std) in guesses.items()
    ]
    _deliver(rows, output, as_json)


@app.command()
def report(
    source: Annotated[
        str,
        typer.Argument(metavar="MODEL_OR_STORE", help="A bandit's file, or its service's store."),
    ],
    arms: Annotated[list[str] | None, typer.Option(help="Those of one experiment.")] = None,
    output: options.Output = Path("report.html"),
    as_json: options.Json = False,
) -> None:
    """Say which of a bandit's arms is best, and for whom, and write that as a page."""
    from palate.bandit.logs import is_store
    from palate.loading import load_for_command

    for suffix in (".html", ".json"):
        options.check_output(output.with_suffix(suffix), Path(source))
    with terminal.progress():
        if is_store(source):
            served = import_extra("palate.service.stored_model", "server", "a store")
            found = served.load_bandit(source).report(options.listed(arms))
        else:
            found = load_for_command(source, kind=palate.Bandit).report(options.listed(arms))
    terminal.report(found, output, as_json)
