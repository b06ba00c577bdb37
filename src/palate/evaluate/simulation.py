"""Bandits on tasks, through the same `Bandit` that serves."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.bandit.bandit import Bandit
from palate.compute import Array, cores
from palate.compute.cluster import current, each
from palate.compute.processes import spawned
from palate.data.tasks import Task, labelled
from palate.errors import InputError
from palate.policies import by_name
from palate.policies.picks import name_of
from palate.reports.comparison import judge, leading
from palate.reports.report import Recommendation, Report
from palate.reports.results import Figure, Plot, Section, Series

type Settings = Mapping[str, Any]  # a Bandit's keyword arguments


class Run(NamedTuple):
    rewards: Array
    regrets: Array  # against the best arm's expected reward
    seconds: float  # of processor time


def simulate(task: Task, seed: int = 0, **settings: Any) -> Run:
    """One pass over the task in its order. The bandit sees only its chosen arm's reward."""
    bandit, picks = Bandit(range(task.rewards.shape[1]), seed=seed, **settings), []
    start = time.process_time()
    for context, rewards in zip(task.contexts, task.rewards, strict=True):
        choice = bandit.choose(context)
        bandit.observe(choice.id, rewards.item(choice.arm))
        picks.append(choice.arm)
    seconds, chosen = time.process_time() - start, (np.arange(len(picks)), picks)
    expected = (task.rewards if task.expected is None else task.expected).astype(float)
    return Run(task.rewards[chosen].astype(float), expected.max(axis=1) - expected[chosen], seconds)


def _seeds(task: Task, settings: Settings, seeds: list[int], length: int | None) -> list[Run] | str:
    try:
        # A short run first, so that compiling is not timed.
        simulate(task.shuffled(0, min(40 + task.rewards.shape[1], length or 10**9)), **settings)
        return [simulate(task.shuffled(seed, length), seed, **settings) for seed in seeds]
    except InputError as error:
        return str(error)


def compare(
    task: Task,
    methods: Mapping[str, Settings],
    seeds: Iterable[int] = range(5),
    length: int | None = 5000,
) -> dict[str, list[Run] | str]:
    """Each method's runs, or why it could not run, spread over the cores or the cluster."""
    seeds = list(seeds)
    # Each worker compiles a method once, so seeds are split only if methods are too few.
    workers = cluster.cores if (cluster := current()) else cores()
    shares = min(len(seeds), max(1, 2 * workers // len(methods)))
    jobs = [(name, part.tolist()) for name in methods for part in np.array_split(seeds, shares)]

    def work(job: tuple[str, list[int]]) -> list[Run] | str:
        return _seeds(task, methods[job[0]], job[1], length)

    found: dict[str, Any] = {}
    results = each(f"Simulating {task.name}", work, jobs, spawned)
    for (name, _), runs in zip(jobs, results, strict=True):
        found[name] = runs if isinstance(runs, str) else found.get(name, []) + runs
    return found


def summarise(
    key: str, title: str, method: str, found: Mapping[str, list[Run] | str], loss: str = "regret"
) -> Section:
    section, totals, curves = Section(key, title, method), {}, []
    for name, runs in found.items():
        if isinstance(runs, str):
            section.method += f"\n{name} was not run: {runs}."
            continue
        regrets = np.array([run.regrets for run in runs])
        totals[name] = regrets.sum(axis=1)
        section.rows[name] = {
            loss: Figure.of(totals[name]),
            "reward": Figure.of([run.rewards.sum() for run in runs]),
            "µs a step": float(
                round(1e6 * np.mean([run.seconds for run in runs]) / regrets.shape[1])
            ),
        }
        curves.append(Series.of(name, regrets.cumsum(axis=1), dashed=name == "random"))
    if not totals:
        return section
    section.plots = [Plot(f"{loss.capitalize()} so far", "steps", loss, leading(curves, False, 4))]
    return judge(section, totals, loss, higher_is_better=False)


def best_in(section: Section) -> Recommendation | None:
    if not (lead := section.lead):
        return None
    return Recommendation.of(lead.ours, lead.is_clear, f"{section.title}: {lead}")


def evaluate_table(
    table: Any,
    label: str | int | None = None,
    *,
    models: Iterable[Any] | None = None,
    policies: Iterable[Any] | None = None,
    length: int = 5000,
    seed: int = 0,
    title: str = "Palate on your table",
) -> Report:
    """Compare contextual models on a labelled table, played as a bandit."""
    task, methods = labelled(table, label), dict[str, Settings]()
    for model in models or ("hierarchical", "linear"):
        for suffix, policy in (by_name(policies) if policies else {"": None}).items():
            name = name_of(model) + (f", {suffix}" if suffix else "")
            if name in methods and methods[name]["model"] != model:
                raise InputError(
                    f"two models are called {name_of(model)}; evaluate them one at a time"
                )
            methods[name] = {"model": model, **({"policy": policy} if policy else {})}
            Bandit(**methods[name])
    methods["random"] = {"model": "linear", "policy": "random"}
    rows, arms = min(length, len(task.rewards)), task.rewards.shape[1]
    method = (
        f"{rows:,} shuffled rows, with an arm for each of {arms} labels. A model learns only whether "
        f"its own guess was right. Always guessing the commonest label makes "
        f"{rows * (1 - task.rewards.mean(axis=0).max()):,.0f} mistakes."
    )
    section = summarise(
        "table",
        "Guessing the label",
        method,
        compare(task, methods, range(seed, seed + 5), length),
        "mistakes",
    )
    return Report(
        title,
        f"{task.contexts.shape[1]} features. Intervals are 95%, over five shuffles.",
        [section],
        recommendation=best_in(section),
    )
