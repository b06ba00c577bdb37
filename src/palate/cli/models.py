"""Commands that make, ask and teach a model file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import palate
from palate.cli import options, printing
from palate.errors import InputError

if TYPE_CHECKING:
    from palate.recommender import Recommender
    from palate.slate import Slate

app = typer.Typer()
Ids = Annotated[list[str] | None, typer.Option(help="Item ids, with commas or repeated.")]
HalfLife = Annotated[str | None, typer.Option(help="A duration, such as 30d.")]
Repeats = Annotated[bool, typer.Option("--repeats", help="Offer rated and bought items again.")]


def open_recommender(path: Path, policy: str | None = None) -> "Recommender":
    rec = palate.load(path, policy=policy)
    if not isinstance(rec, palate.Recommender):
        raise InputError(f"{path}: holds a bandit, and this command needs a recommender")
    return rec


@contextlib.contextmanager
def changing(path: Path) -> Iterator["Recommender"]:
    """Load, change and save under a lock, so that commands run at once lose nothing."""
    import filelock

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with filelock.FileLock(f"{path.resolve()}.lock"):
        rec = open_recommender(path)
        yield rec
        rec.save(path)


def slate_rows(rec: "Recommender", slate: "Slate") -> list[dict[str, Any]]:
    titled = any(rec.title(item) != str(item) for item in slate)
    return [
        {"item": item, **({"title": rec.title(item)} if titled else {}), "mean": mean, "std": std}
        for item, mean, std in zip(slate, slate.mean.tolist(), slate.std.tolist(), strict=True)
    ]


@app.command()
def fit(
    context: typer.Context,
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
    seed: options.Seed = 0,
    ray: options.Ray = None,
    as_json: options.Json = False,
    user: options.Column = None,
    item: options.Column = None,
    rating: options.Column = None,
    time: options.Column = None,
    event: options.Column = None,
    values: options.Values = None,
    strengths: options.Strengths = None,
    impressions: options.Impressions = None,
    time_format: options.TimeFormat = None,
) -> None:
    """Fit a recommender to a log."""
    options.check_output(output, log, items, users)
    rec = palate.Recommender(
        objective,
        model=model,
        policy=policy or "balanced",
        like_at=like_at,
        repeats=repeats,
        half_life=options.seconds(half_life),
        item_half_life=options.seconds(item_half_life),
        seed=seed,
    )
    with printing.progress(), palate.connect(ray):
        read = (palate.read_shards if ray else palate.read)(log, **options.reading(context.params))
        rec.fit(read, items=items, users=users).save(output)
    if as_json:
        sizes = {"rows": len(read), "users": len(read.user_ids), "items": len(read.item_ids)}
        printing.as_json(
            {"model": output, **sizes, "dropped": read.dropped, "summary": rec.summary}
        )
    else:
        printing.say(f"{rec.summary}\nWrote {output}.")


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
    wait: Annotated[str, typer.Option(help="How long a bandit waits for a reward.")] = "1h",
    forgetting: Annotated[float, typer.Option(help="A bandit's forgetting rate.")] = 0.0,
    seed: options.Seed = 0,
) -> None:
    """Start a recommender or a bandit that has no log yet."""
    from palate.catalogue import Catalogue
    from palate.data.attributes import is_title
    from palate.data.records import read_records

    options.check_output(output, table)
    records = read_records(table, "arm" if bandit else "item")
    settings: dict[str, Any] = {
        name: value for name, value in (("model", model), ("policy", policy)) if value
    }
    if bandit:
        rows = map(Catalogue.of(records.ids, records).attributes.row, range(len(records.ids)))
        features = (
            {name: cell for name, cell in row.items() if not is_title(name)} for row in rows
        )
        arms = dict(zip(records.ids, features, strict=True))
        palate.Bandit(
            arms, wait=options.seconds(wait) or 0, forgetting=forgetting, seed=seed, **settings
        ).save(output)
    else:
        rec = palate.Recommender(objective, repeats=repeats, seed=seed, **settings)
        rec.add_items(records.ids, records.cells or None)
        rec.save(output)
    printing.say(f"Wrote {output}, with {len(records.ids):,} {'arms' if bandit else 'items'}.")


@app.command()
def refit(model: options.ModelPath) -> None:
    """Fit a model file again, on its log and all feedback since."""
    with printing.progress(), changing(model) as rec:
        rec.refit()
    printing.say(f"Refitted {model}.")


@app.command()
def recommend(
    model: options.ModelPath,
    users: Annotated[
        list[str] | None, typer.Argument(metavar="USER...", help="Known or new.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(help="The same, as an option.")] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Items for each user.")] = 10,
    candidates: Ids = None,
    exclude: Ids = None,
    where: Annotated[list[str] | None, typer.Option(help='NAME=VALUE, or NAME={"max":5}.')] = None,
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
        where=options.pairs(where, "--where") or None,
        variety=variety,
    )
    answers = [
        (name, slate, slate_rows(rec, slate)) for name, slate in zip(users, slates, strict=True)
    ]
    flat = [
        {"user": name, "rank": at, **row}
        for name, _, rows in answers
        for at, row in enumerate(rows, 1)
    ]
    if as_json:
        for name, slate, rows in answers:
            printing.as_json({"user": name, "decision": slate.id, "items": rows})
    elif as_csv:
        titled = ["title"] if any("title" in row for row in flat) else []
        printing.as_csv(flat, ["user", "rank", "item", *titled, "mean", "std"])
    elif flat:
        printing.table(flat)
    else:
        printing.say("Nothing is left to recommend.")


@app.command(context_settings={"ignore_unknown_options": True})  # so that -2.5 is a value
def observe(
    model: options.ModelPath,
    user: str,
    item: str,
    value: Annotated[float | None, typer.Argument(help="On the log's own scale.")] = None,
    event: Annotated[str | None, typer.Option(help="Such as view or purchase.")] = None,
    skip: Annotated[bool, typer.Option("--skip", help="Shown and not taken up.")] = False,
    as_json: options.Json = False,
) -> None:
    """Record one answer in the model file."""
    if (value is not None) + (event is not None) + skip != 1:
        raise InputError("give one of a VALUE, --event and --skip")
    with changing(model) as rec:
        if skip:
            rec.skip(user, item)
        else:
            rec.observe(user, item, value, event=event)
    answers = len(rec.history(user))
    if as_json:
        printing.as_json({"user": user, "item": item, "answers": answers})
    else:
        printing.say(f"Recorded. Answers from {user}: {answers}.")
