import functools

import numpy as np

import palate
from palate.evaluate.studies import cold_start


def test_the_cold_start_study_has_every_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(cold_start, "_everyone", functools.partial(cold_start._everyone, folds=2))
    report = cold_start.study(palate.synthetic.world(users=70, items=80).log, iterations=50)
    page = report.save(tmp_path / "report.html")[0].read_text()
    assert all(f"Figure {number}:" in page for number in range(2, 13))
    table = report["ranking_full"].rows
    assert table["Best"]["CIR"] == "0 (0)"
    regrets = {name: float(row["CIR"].split()[0]) for name, row in table.items()}
    assert max(regrets, key=regrets.get) == "Worst"
    assert "Clearly better than exploiting" in report["exploration_full"].verdict


def test_the_dense_subset_of_movielens(data):
    log = palate.datasets.movielens("100k", data)
    dense = cold_start.dense_subset(palate.Log(**{**vars(log), "scale": log.scale.with_like_at(3)}))
    assert (len(dense.user_ids), len(dense.item_ids)) == (191, 103)
    assert np.bincount(dense.item_rows).min() >= 191 / 4


def test_the_contextual_study_has_every_part(monkeypatch, tmp_path):
    from palate.contextual import learners, recipes
    from palate.data import tasks
    from palate.evaluate import simulation
    from palate.evaluate.studies import deep_bandits

    class Hasty(learners.Sampler):
        def due(self, rewards, *_):
            return rewards == 300

    # Every part, but with the quickest model in place of those that must be compiled.
    real = simulation.simulate
    monkeypatch.setattr("palate.compute.cluster.cores", lambda: 1)
    monkeypatch.setattr(
        simulation,
        "simulate",
        lambda task, seed=0, **s: real(task, seed, **{**s, "model": "linear"}),
    )
    monkeypatch.setattr(
        deep_bandits, "_POSTERIORS", (recipes.MCMC, recipes.LaplaceFull, recipes.LaplaceDiagonal)
    )
    monkeypatch.setattr(recipes.MCMC, "_learner", lambda _: Hasty)
    log = palate.synthetic.world(users=80, items=60).log
    report = deep_bandits.study(
        {"small": log}, {"table": tasks.nonlinear(100), "absent": None}, seeds=2
    )
    page = report.save(tmp_path / "report.html")[0].read_text()
    assert all(
        part in page
        for part in (
            "BNN-TS-LL",
            "Reward, last 20%",
            "CPU seconds",
            "SGD for Adam",
            "absent is not",
        )
    )
    assert 0.4 < report["posteriors"].rows["laplace-full"]["sd over MCMC's"] < 2.5


def test_the_movielens_task_has_the_published_optimum(data):
    from palate.data import tasks

    task = tasks.movielens(palate.datasets.movielens("100k", data))
    assert (task.contexts.shape, task.rewards.max(axis=1).sum()) == ((737, 20), 3370)
