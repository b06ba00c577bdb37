"""The contextual paper

From one run of `palate reproduce contextual`, whose report has every method and interval.
"""

import time

from benchmarks.common import DATA, Row
from palate.evaluate.studies.deep_bandits import load_tasks, study
from palate.reports.results import show

PACKAGES = ("jax", "flax", "blackjax")


def run():
    start = time.perf_counter()
    report = study(*load_tasks(DATA))
    taken = time.perf_counter() - start
    yield Row("The whole study", "< 20 minutes", f"{taken / 60:.1f} minutes", taken < 1200)
    for name in ("ml-100k", "ml-1m"):
        rows = sorted(report[name].rows.items(), key=lambda row: row[1]["regret"].mean)
        shown = [(m, row) for m, row in rows if "MLP2" not in m and ", diagonal" not in m]
        yield Row(
            f"Regret, {name}", "", "; ".join(f"{m} {row['regret'].mean:.0f}" for m, row in shown)
        )
    for key, what in (
        ("ablations", "BNN-UCB-LL's regret, {}"),
        ("tables", "Mistakes, `{}`"),
        ("posteriors", "Beside MCMC, `{}`"),
    ):
        for name, row in report[key].rows.items():
            yield Row(
                what.format(name),
                "",
                "; ".join(f"{column} {show(cell)}" for column, cell in row.items()),
            )
