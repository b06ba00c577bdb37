"""Commands that write reports."""

from pathlib import Path
from typing import Annotated, Any

import typer

import palate
from palate.cli import options, terminal

app = typer.Typer()
reproduce = typer.Typer(help="Rerun a paper's study.", no_args_is_help=True)
app.add_typer(reproduce, name="reproduce")
Data = Annotated[Path | None, typer.Option(help="A folder of data sets. Default: download.")]
Out = Annotated[Path, typer.Option(help="A folder for the report.")]
Names = Annotated[list[str] | None, typer.Option(help="Names, with commas or repeated.")]


@app.command()
@options.reads_a_log
def evaluate(
    log: options.LogPath,
    output: options.Output = Path("report.html"),
    policy: Names = None,
    protocol: Names = None,
    objective: options.Objective = None,
    model: Names = None,
    label: Annotated[
        str | None, typer.Option(help="Play a table as a bandit that guesses this column.")
    ] = None,
    like_at: options.LikeAt = None,
    items: options.Items = None,
    split: Annotated[
        str | None, typer.Option(help="time or random. Default: time, if the log has any.")
    ] = None,
    seed: options.Seed = 0,
    ray: options.Ray = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    **reading: Any,
) -> None:
    """Compare policies and baselines on a log, and write an HTML and a JSON report."""
    from palate.errors import InputError, choose
    from palate.evaluate import evaluate_log

    for suffix in (".html", ".json"):
        options.check_output(output.with_suffix(suffix), log, items)
    title, models = f"Palate on {log.resolve().name}", options.listed(model)
    if label is not None:
        from palate.evaluate.simulation import evaluate_table

        with terminal.progress(), palate.connect(ray):
            report = evaluate_table(
                log, label, models=models, policies=options.policies(policy), seed=seed, title=title
            )
        terminal.report(report, output, as_json, as_csv)
        return
    if models and len(models) > 1:
        raise InputError("a log is evaluated with one --model at a time")
    with terminal.progress(), palate.connect(ray):
        report = evaluate_log(
            palate.read(log, **reading),
            policies=options.policies(policy),
            protocols=options.listed(protocol),
            objective=objective,
            model=models[0] if models else None,
            like_at=like_at,
            items=items,
            by_time=choose({"random": False, "time": True}, split, "split") if split else None,
            seed=seed,
            title=title,
        )
    terminal.report(report, output, as_json, as_csv)


@reproduce.command()
def cold_start(
    data: Data = None,
    out: Out = Path("cold-start"),
    finetune: Annotated[bool, typer.Option(help="Also compare the paper's slow feedback.")] = False,
    iterations: Annotated[int, typer.Option(help="Of pretraining.")] = 2000,
    seed: options.Seed = 0,
    ray: options.Ray = None,
) -> None:
    """Uncertainty Guided Recommendation with Bandits, on MovieLens 100k."""
    from palate.data.datasets import movielens
    from palate.evaluate.studies.cold_start import study

    log = movielens("100k", data)
    out.mkdir(parents=True, exist_ok=True)
    with terminal.progress(), palate.connect(ray):
        report = study(log, finetune, iterations, seed)
    terminal.report(report, out / "report.html")


@reproduce.command()
def contextual(
    data: Data = None,
    out: Out = Path("contextual"),
    slow: Annotated[bool, typer.Option(help="Also run the full covariances and MCMC.")] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Shuffles of each task.")] = 5,
    ray: options.Ray = None,
) -> None:
    """Deep Bayesian Recommendation Systems, on MovieLens and four labelled tables."""
    from palate.evaluate.studies.deep_bandits import load_tasks, study

    tasks = load_tasks(data)
    out.mkdir(parents=True, exist_ok=True)
    with terminal.progress(), palate.connect(ray):
        report = study(*tasks, slow=slow, seeds=seeds)
    terminal.report(report, out / "report.html")


@app.command()
def estimate(
    log: Annotated[str, typer.Argument(help="A service's store, a table, or a Vowpal Wabbit log.")],
    output: options.Output = Path("estimate.html"),
    policy: Names = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A bandit model's name, or a model file.")
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="ips, snips, dr, direct or replay.")
    ] = None,
    arm: options.Column = None,
    reward: options.Column = None,
    propensity: options.Column = None,
    rest: Annotated[str, typer.Option(help="As the service was run with.")] = "10m",
    seed: options.Seed = 0,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Estimate what other policies would have earned on logged decisions."""
    from palate.evaluate.decisions import evaluate_decisions

    for suffix in (".html", ".json"):
        options.check_output(output.with_suffix(suffix), *map(Path, [log, *(model or ())]))
    with terminal.progress():
        report = evaluate_decisions(
            log,
            options.policies(policy),
            model,
            options.listed(method),
            options.seconds(rest) or 0,
            seed,
            arm=arm,
            reward=reward,
            propensity=propensity,
        )
    terminal.report(report, output, as_json, as_csv)
