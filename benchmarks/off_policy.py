"""Off-policy evaluation

Each world is 500 simulated logs with a known truth. For `dr`, a table of 5,000 rows is logged
uniformly 30 times, and the target is a linear bandit fitted on other rows. The cost of mixing is
measured in the open catalogue of ml-100k.
"""

import sys
from pathlib import Path

import numpy as np

import palate
from benchmarks.common import DATA, Row, seconds
from benchmarks.recommender import open_catalogue
from palate import policies
from palate.data import tasks
from palate.evaluate.studies.deep_bandits import TABLES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from logs_with_truth import WORLDS, coverage

PACKAGES = ("scipy",)


def doubly_robust(name):
    task, rng = tasks.labelled(DATA / TABLES[name]).shuffled(0), np.random.default_rng(0)
    taught, logged, count = (
        task.part(slice(2000)),
        task.part(slice(2000, 7000)),
        task.rewards.shape[1],
    )
    arms = rng.integers(0, count, 2000)
    policy = palate.Bandit(range(count), model="linear", policy="greedy").fit(
        taught.contexts, arms, taught.rewards[range(2000), arms]
    )
    target = np.eye(count)[[choice.arm for choice in policy.choose(logged.contexts)]]
    truth, errors = (target * logged.rewards).sum(axis=1).mean(), []
    for _ in range(30):
        arms = rng.integers(0, count, 5000)
        options = {"contexts": logged.contexts, "arms": arms, "target": target}
        errors.append(
            [
                palate.estimate(
                    logged.rewards[range(5000), arms], 1 / count, method=m, **options
                ).value
                - truth
                for m in ("dr", "ips")
            ]
        )
    return np.sqrt(np.mean(np.square(errors), axis=0))


def run():
    for world in WORLDS:
        found = {method: coverage(world, method, 500) for method in ("ips", "snips")}
        figures = "; ".join(
            f"`{m}` {ours:.1%} (normal {normal:.1%}), {ratio:.2f}× as wide"
            for m, (ours, normal, ratio) in found.items()
        )
        met = all(
            ours >= 0.93 and (normal < 0.93 or ratio <= 1.5)
            for ours, normal, ratio in found.values()
        )
        yield Row(f"Coverage: {world}", "≥ 93%; ≤ 1.5× a valid normal interval", figures, met)
    for name in ("shuttle", "magic"):
        dr, ips = doubly_robust(name)
        yield Row(
            f"RMSE of `dr`, {name}",
            "≤ half of `ips`'s",
            f"{dr:.4f} against {ips:.4f}",
            dr <= ips / 2,
        )
    thompson, uniform = (
        palate.read_decisions(DATA / "obd" / name / "all" / "all.csv") for name in ("bts", "random")
    )
    worth, rate = (
        palate.estimate(thompson.rewards, thompson.propensities, 1 / 80),
        uniform.rewards.mean(),
    )
    yield Row(
        "Open Bandit: the uniform policy, from the Thompson log",
        f"holds {rate:.4f}",
        str(worth),
        worth.low <= rate <= worth.high,
    )
    rng = np.random.default_rng(0)
    columns = rng.random(10**7) < 0.05, rng.uniform(0.05, 1, 10**7), rng.uniform(0.1, 0.6, 10**7)
    taken = seconds(lambda: palate.estimate(*columns))
    yield Row("`snips` on ten million rows", "< 2 s", f"{taken:.2f} s", taken < 2)
    mean = open_catalogue(
        "ml-100k", {"plain": "balanced", "mixed": policies.Mixed(policies.Balanced())}
    )
    plain, mixed = (mean(name, "likes at 40") for name in ("plain", "mixed"))
    yield Row(
        "Likes at 40 with the service's 5% of random choices",
        "",
        f"{mixed:.2f} against {plain:.2f}",
    )
