"""The study in Deep Bayesian Recommendation Systems (Saberi and Spina)."""

from pathlib import Path
from typing import Any

import numpy as np

from palate.bandit.bandit import Bandit
from palate.compute import steps
from palate.contextual import recipes
from palate.data import datasets, tasks
from palate.data.log import Log
from palate.data.tasks import Task
from palate.evaluate.simulation import Run, Settings, best_in, compare, summarise
from palate.reports.report import Report
from palate.reports.results import Figure, Plot, Section

TABLES = {
    "shuttle": "shuttle/shuttle.trn",
    "magic": "magic/magic04.data",
    "adult": "adult/adult.data",
}
_LENGTH = 2000  # the most steps of a MovieLens run
_POSTERIORS = (
    recipes.MCMC,
    recipes.LaplaceFull,
    recipes.LaplaceKronecker,
    recipes.LaplaceDiagonal,
    recipes.LaplaceLastLayer,
    recipes.NeuralLinear,
    recipes.NeuralUCB,
    recipes.EKFFull,
    recipes.EKFDiagonal,
    recipes.EKFSubspace,
)
_PAPER = recipes.LaplaceLastLayer.paper


def load_tasks(data: Path | None) -> tuple[dict[str, Log], dict[str, Task | None]]:
    """The MovieLens logs, and those of the labelled tables that the folder holds."""
    logs = {f"ml-{release}": datasets.movielens(release, data) for release in ("100k", "1m")}
    tables: dict[str, Task | None] = dict.fromkeys([*TABLES, "MNIST"])
    for name, file in TABLES.items():
        if data and (data / file).exists():
            tables[name] = tasks.labelled(data / file)
    if data and (data / "mnist").is_dir():
        tables["MNIST"] = tasks.mnist(data / "mnist")
    return logs, tables


def methods(slow: bool) -> dict[str, Settings]:
    """The paper's own, its baselines (which sample), and its future work."""
    found: dict[str, Settings] = {
        "hierarchical (default)": {},
        "filter": {"model": "filter"},
        "BNN-UCB-LL": {"model": _PAPER(), "policy": "ucb"},
        "BNN-TS-LL": {"model": _PAPER(), "policy": "thompson"},
        "linear, UCB": {"model": "linear", "policy": "ucb"},
        "linear, Thompson": {"model": "linear", "policy": "thompson"},
    }
    for layers, hidden in (("MLP1", (50,)), ("MLP2", (50, 50))):
        baselines: dict[str, Any] = {
            "neural-linear": recipes.NeuralLinear(hidden),
            "neural-linear-limited": recipes.NeuralLinearLimited(hidden),
            "ekf-subspace, SVD": recipes.EKFSubspace(hidden),
            "ekf-subspace, random": recipes.EKFSubspace(hidden, basis="random"),
            "ekf-subspace, SVD, diagonal": recipes.EKFSubspace(hidden, covariance="diagonal"),
            "ekf-subspace, random, diagonal": recipes.EKFSubspace(
                hidden, basis="random", covariance="diagonal"
            ),
            "ekf-diagonal": recipes.EKFDiagonal(hidden),
            **({"ekf-full": recipes.EKFFull(hidden)} if slow else {}),
        }
        found |= {
            f"{name}, {layers}": {"model": m, "policy": "thompson"} for name, m in baselines.items()
        }
    later = [
        "laplace-last-layer",
        "neural-ucb",
        "laplace-diagonal",
        *(["laplace-kronecker", "laplace-full", "mcmc"] if slow else []),
    ]
    return (
        found
        | {name: {"model": name} for name in later}
        | {"random": {"model": "linear", "policy": "random"}}
    )


def study(
    logs: dict[str, Log], tables: dict[str, Task | None], slow: bool = False, seeds: int = 5
) -> Report:
    sections, shuffles = [], range(seeds)
    movies = {name: tasks.movielens(log) for name, log in logs.items()}
    for name, task in movies.items():
        found = compare(task, methods(slow), shuffles, _LENGTH)
        sections.append(_figures(name, task, found))
    few = {
        name: methods(slow)[name]
        for name in (
            "hierarchical (default)",
            "BNN-UCB-LL",
            "linear, UCB",
            "neural-linear, MLP1",
            "random",
        )
    }
    first = next(iter(logs))
    for reward in ("reconstructed", "raw"):
        task = tasks.movielens(logs[first], None if slow else 200, 50, reward)
        method = f"The paper's own size of context: a rank-50 SVD of {task.rewards.shape[1]:,} movies of {first}."
        sections.append(
            summarise(
                f"rank50_{reward}",
                f"Rank 50, {reward} ratings",
                method,
                compare(task, few, shuffles, _LENGTH),
            )
        )
    sections += [
        _ablations(movies, shuffles),
        _tables(tables, slow, range(min(seeds, 3))),
        against_mcmc(),
    ]
    about = (
        "Saberi and Spina's study, rerun on MovieLens (GroupLens) and on tables from the UCI repository "
        f"and LeCun, Cortes and Burges. No method sees an unchosen arm's reward. Intervals "
        f"are 95%, over {seeds} shuffles."
    )
    return Report(
        "Deep Bayesian Recommendation Systems", about, sections, recommendation=best_in(sections[0])
    )


def _figures(name: str, task: Task, found: dict[str, list[Run] | str]) -> Section:
    length = min(_LENGTH, len(task.rewards))
    cut = round(0.8 * length)
    method = (
        f"The first {task.rewards.shape[1]} movies as arms, and {length:,} users. The first "
        "80% of steps are the paper's "
        "tuning split; models keep learning through the last 20%, its test split. Nothing here is tuned on either."
    )
    section = summarise(name, f"The paper's three figures: {name}", method, found)
    ran = {method: runs for method, runs in found.items() if not isinstance(runs, str)}
    measures = {
        "reward, first 80%": lambda run: run.rewards[:cut].sum(),
        "reward, last 20%": lambda run: run.rewards[cut:].sum(),
        "CPU seconds": lambda run: run.seconds,
    }
    for place, (measure, of) in enumerate(measures.items()):
        figures = {method: Figure.of([of(run) for run in runs]) for method, runs in ran.items()}
        for method, figure in figures.items():
            section.rows[method][measure] = figure
        section.plots.insert(
            place, Plot.of_figures(measure[0].upper() + measure[1:], measure, figures)
        )
    return section


def _ablations(movies: dict[str, Task], shuffles: range) -> Section:
    changes: dict[str, dict[str, Any]] = {
        "as published": {},
        "SGD for Adam": {"optimiser": "sgd"},
        "1 epoch": {"epochs": 1},
        "30 epochs": {"epochs": 30},
        "regularisation 0.07": {"regularisation": 0.07},
        "regularisation 7": {"regularisation": 7.0},
        "64-32-32 network": {"hidden": (64, 32, 32)},
    }
    section = Section(
        "ablations", "Ablations of BNN-UCB-LL", "Regret, with one setting changed at a time."
    )
    for place, (name, task) in enumerate(movies.items()):
        # The larger data is there for the larger network.
        tried = [
            change
            for change in changes
            if not place or change in ("as published", "64-32-32 network")
        ]
        found = compare(
            task,
            {c: {"model": _PAPER(**changes[c]), "policy": "ucb"} for c in tried},
            shuffles,
            _LENGTH,
        )
        for change, runs in found.items():
            cell = runs if isinstance(runs, str) else Figure.of([run.regrets.sum() for run in runs])
            section.rows.setdefault(change, {})[name] = cell
    return section


def _tables(tables: dict[str, Task | None], slow: bool, shuffles: range) -> Section:
    section = Section(
        "tables",
        "Classification as a bandit",
        f"Mistakes in 5,000 rows, over {len(shuffles)} shuffles.",
    )
    usual = [
        "hierarchical",
        "filter",
        "linear",
        "laplace-last-layer",
        "neural-linear",
        "ekf-subspace",
        "ekf-diagonal",
        "neural-ucb",
    ]
    for name, task in tables.items():
        if task is None:
            section.method += f" {name} is not in the data folder."
            continue
        # On hundreds of features, a step through every weight's gradient takes milliseconds.
        models = usual if slow or task.contexts.shape[1] < 500 else usual[:4]
        for model, runs in compare(
            task, {model: {"model": model} for model in models}, shuffles
        ).items():
            cell = (
                "too large"
                if isinstance(runs, str)
                else Figure.of([run.regrets.sum() for run in runs])
            )
            section.rows.setdefault(model, {})[name] = cell
    return section


def against_mcmc(rows: int = 300) -> Section:
    """Each approximate posterior beside samples, with one network, prior, noise and log."""
    task, shared = (
        tasks.nonlinear(rows + 100),
        {"hidden": (8,), "noise": 0.2, "epochs": 1000, "period": 100},
    )
    arms = np.random.default_rng(0).integers(0, task.rewards.shape[1], rows)
    guesses = {}
    for at in steps("Comparing posteriors", len(_POSTERIORS)):
        bandit = Bandit(range(task.rewards.shape[1]), model=_POSTERIORS[at](**shared))  # type: ignore[arg-type]
        bandit.fit(task.contexts[:rows], arms, task.rewards[np.arange(rows), arms])
        guesses[_POSTERIORS[at].name] = (
            np.array([list(bandit.predict(x).values()) for x in task.contexts[rows:]])
            .reshape(-1, 2)
            .T
        )
    exact, truth = guesses["mcmc"], task.part(slice(rows, None)).expected.ravel()  # type: ignore[union-attr]
    return Section(
        "posteriors",
        "Approximate posteriors against MCMC",
        f"Eight hidden units and {rows} logged rewards from the nonlinear world, read at 100 new contexts.",
        {
            name: {
                "gap to MCMC's mean, in its sds": float(
                    np.sqrt(np.mean(((mean - exact[0]) / exact[1]) ** 2))
                ),
                "sd over MCMC's": float(np.median(std / exact[1])),
                "correlation of sds": float(np.corrcoef(std, exact[1])[0, 1]),
                "RMSE from the truth": float(np.sqrt(np.mean((mean - truth) ** 2))),
            }
            for name, (mean, std) in guesses.items()
        },
    )
