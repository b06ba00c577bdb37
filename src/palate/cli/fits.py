"""Commands that make a model file."""

from pathlib import Path
from typing import Annotated, Any

import typer

import palate
from palate.cli import options, terminal
from palate.errors import InputError

app = typer.Typer()
HalfLife = Annotated[str | None, typer.Option(help="A duration, such as 30d.")]
Repeats = Annotated[bool, typer.Option("--repeats", help="Offer rated and bought items again.")]


@app.command()
@options.reads_a_log
def fit(
    log: options.LogPath,
    output: options.Output = Path("model.palate"),
    objective: options.Objective = None,
    model: options.ModelName = None,
    policy: options.PolicyName = None,
    like_at: options.LikeAt = None,
    items: options.Items = None,
    users: Annotated[
        Path | None, typer.Option(help="A table of users and their attributes.")
    ] = None,
    repeats: Repeats = False,
    half_life: HalfLife = None,
    item_half_life: HalfLife = None,
    text: options.Text = None,
    seed: options.Seed = 0,
    ray: options.Ray = None,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Fit a recommender to a log."""
    from palate.policies import from_command_line

    options.check_output(output, log, items, users)
    rec = palate.Recommender(
        objective,
        model=model,
        policy=from_command_line(policy or "balanced"),
        like_at=like_at,
        repeats=repeats,
        half_life=options.seconds(half_life),
        item_half_life=options.seconds(item_half_life),
        text=text,
        seed=seed,
    )
    with terminal.progress(), palate.connect(ray):
        read = (palate.read_shards if ray else palate.read)(log, **reading)
        if not as_json and read.reading:
            terminal.say(f"{read.reading.describe()}\n")
        rec.fit(read, items=items, users=users).save(output)
    if as_json:
        terminal.as_json({"model": output, **_understood(read), "summary": rec.summary})
    else:
        terminal.say(f"{rec.summary}\nWrote {output}.")


@app.command()
@options.reads_a_log
def inspect(log: options.LogPath, as_json: options.Json = False, **reading: Any) -> None:
    """Show how a log is read, without fitting it."""
    with terminal.progress():
        read = palate.read(log, **reading)
    if as_json:
        likes = {"likes": int(read.liked.sum()), "values": read.scale.describe()}
        terminal.as_json(_understood(read) | likes)
    else:
        terminal.say(read.describe())


def _understood(log: Any) -> dict[str, Any]:
    sizes = {"rows": len(log), "users": len(log.user_ids), "items": len(log.item_ids)}
    columns = [dict(zip(("role", "column", "sample"), x, strict=True)) for x in log.reading.columns]
    reading = {"layout": log.reading.layout, "columns": columns, "left_out": log.reading.left_out}
    return {**sizes, "dropped": log.dropped, **reading}


@app.command()
def init(
    table: Annotated[Path, typer.Argument(help="Items or arms, a row each, with any attributes.")],
    output: options.Output = Path("model.palate"),
    bandit: Annotated[
        bool, typer.Option("--bandit", "--arms", help="The rows are a bandit's arms.")
    ] = False,
    objective: options.Objective = None,
    model: options.ModelName = None,
    policy: options.PolicyName = None,
    repeats: Repeats = False,
    text: options.Text = None,
    wait: Annotated[
        str | None, typer.Option(help="How long a bandit waits for a reward: 1h.")
    ] = None,
    forgetting: Annotated[float, typer.Option(help="A bandit's forgetting rate.")] = 0.0,
    seed: options.Seed = 0,
) -> None:
    """Start a recommender or a bandit that has no log yet."""
    from palate.data.catalogue import Catalogue
    from palate.data.names import is_title
    from palate.data.reading.records import read_records
    from palate.policies import from_command_line

    options.check_output(output, table)
    if (objective or repeats or text) if bandit else (wait or forgetting):
        raise InputError(
            "--wait and --forgetting need --bandit; --objective, --repeats and --text forbid it"
        )
    records = read_records(table, "arm" if bandit else "item")
    settings: dict[str, Any] = {
        name: value
        for name, value in (("model", model), ("policy", policy and from_command_line(policy)))
        if value
    }
    if bandit:
        rows = map(Catalogue.of(records.ids, records).attributes.row, range(len(records.ids)))
        features = (
            {name: cell for name, cell in row.items() if not is_title(name)} for row in rows
        )
        arms = dict(zip(records.ids, features, strict=True))
        palate.Bandit(
            arms,
            wait=options.seconds(wait or "1h") or 0,
            forgetting=forgetting,
            seed=seed,
            **settings,
        ).save(output)
    else:
        rec = palate.Recommender(objective, repeats=repeats, text=text, seed=seed, **settings)
        rec.add_items(records.ids, records.cells or None)
        rec.save(output)
    terminal.say(f"Wrote {output}, with {len(records.ids):,} {'arms' if bandit else 'items'}.")
