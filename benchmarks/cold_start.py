"""The cold-start paper

From one run of `palate reproduce cold-start` on ml-100k, with seed 0. The best RMSE is that of the
default model, over three seeds. "Beyond exploit" is a paired difference in regret with its 95%
interval, over every user with enough ratings; below 0 would mean that exploring helps.
"""

import time

from benchmarks.common import Row, accuracy, log
from palate.evaluate.studies.cold_start import study
from palate.reports.results import show

PACKAGES = ("jax", "flax", "optax")


def run():
    start = time.perf_counter()
    report = study(log("ml-100k"))
    taken = time.perf_counter() - start
    for name, goal in (("svi-pmf", 0.88), ("svi-nnmf", 0.87), ("nnmf", 0.87), ("gibbs", 0.80)):
        error = report["mse"].rows[name]["MSE"]
        yield Row(f"Test MSE, `{name}`", f"≤ {goal}", f"{error:.3f}", error <= goal)
    yield Row("Test MSE, `pmf`", "", f"{report['mse'].rows['pmf']['MSE']:.3f}")
    row = report["adaptation"].rows["svi-nnmf"]
    fall, entropy = row["fall, %"], row["entropy change"]
    figures = f"MSE falls {show(fall)}%; entropy changes by {show(entropy)}"
    yield Row(
        "`svi-nnmf` after 10 ratings",
        "MSE falls ≥ 8%; entropy falls",
        figures,
        fall.mean >= 8 and entropy.high < 0,
    )
    from palate.factor.pmf import PMF

    for name, goal in (("u1", 0.880), ("ml-1m", 0.818)):
        error, gaussian = accuracy(name)[0], accuracy(name, model=PMF(likelihood="gaussian"))[0]
        yield Row(
            f"Best RMSE with ids only, {name}",
            f"≤ {goal:.3f}",
            f"{error:.4f} ordinal; {gaussian:.4f} Gaussian",
            error <= goal,
        )
    yield Row("The whole study", "< 10 minutes", f"{taken / 60:.1f} minutes", taken < 600)
    for name in ("Dense", "Full"):
        rows = report[f"exploration_{name.lower()}"].rows
        gaps = (
            f"""{method} {show(row["beyond exploit's"])}"""
            for method, row in rows.items()
            if method != "exploit"
        )
        yield Row(
            f"Regret beyond exploit's {show(rows['exploit']['regret'].mean)}, {name}",
            "",
            "; ".join(gaps),
        )
