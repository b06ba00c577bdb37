import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import palate
from palate.evaluate import baselines, evaluate_log, metrics, splits
from palate.evaluate.list_baselines import Baselines
from palate.evaluate.lists import Case
from palate.reports.comparison import judge
from palate.reports.results import Figure, Section


@pytest.fixture(scope="module")
def report(world):
    return evaluate_log(world.log, policies=["balanced", "random"], title="<script>$x$")


def test_palate_beats_the_baselines_and_is_calibrated(report):
    new = report["open_catalogue"].rows
    assert new["balanced"]["likes at 10"].low > new["popularity"]["likes at 10"].high
    seen = new["balanced"]["precision@10"]
    assert abs(new["balanced"]["chance said, first 10"] - seen.mean) < seen.high - seen.low
    replay, accuracy = report["rated_replay"].rows, report["rating_accuracy"].rows
    assert replay["balanced"]["regret"].mean < replay["item mean"]["regret"].mean
    assert 0.86 < accuracy["Palate"]["90% interval holds"].mean < 0.95


def test_the_page_is_self_contained_and_keeps_text_as_text(report, tmp_path):
    page, data = (path.read_text() for path in report.save(tmp_path / "report.html"))
    assert "<script" not in page and "http:" not in page and "https:" not in page
    assert page.count("<img") >= 5
    assert json.loads(data)["title"] == "<script>$x$"


@pytest.mark.parametrize("by_time", [False, True])
def test_no_held_out_row_is_trained_on(world, by_time, rng):
    log = dataclasses.replace(
        world.log, times=world.log.user_rows + 50 * rng.random(len(world.log))
    )
    for split in (splits.by_user(log, 50, 20, 0, by_time), splits.by_row(log, 0.2, 0, by_time)):
        test = split.test
        assert not set(zip(split.train.users, split.train.items, strict=True)) & set(
            zip(test.users, test.items, strict=True)
        )
        assert not by_time or split.train.times.max() < test.times.min()


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(world):
    items, weights = next(baselines.ease(world.log))
    likes = baselines.target_matrix(world.log).toarray()[:, items].astype(float)
    others = likes[:, 1:]
    ridge = baselines.EASE_PENALTIES[0] * np.eye(others.shape[1])
    np.testing.assert_allclose(
        weights[1:, 0],
        np.linalg.solve(others.T @ others + ridge, others.T @ likes[:, 0]),
        atol=1e-5,
    )


def test_item_knn_sums_shrunk_cosines(world):
    simple = Baselines(world.log, 0)
    likes = simple.targets.toarray()
    lengths = np.sqrt((likes**2).sum(axis=0) + 10)
    cosines = likes.T @ likes / np.outer(lengths, lengths)
    knn, cart = simple.item_knn(), np.array([3, 9])
    users = [Case(user, cart, cart) for user in range(5)]
    np.testing.assert_allclose(knn(users), likes[:5] @ cosines, rtol=1e-4)
    np.testing.assert_allclose(knn([Case(-1, cart, cart)])[0], cosines[cart].sum(axis=0), rtol=1e-4)


def test_forked_policies_play_as_they_do_alone():
    # In a new interpreter, as this one may have loaded JAX or Ray, and then never forks.
    program = """
import multiprocessing, palate
from palate.evaluate import evaluate_log

def figures():
    log = palate.synthetic.world().log[:1500]
    protocols = ["warm-ranking", "launch"]
    return evaluate_log(log, policies=["balanced", "thompson"], protocols=protocols).to_json()

forked = figures()
multiprocessing.current_process().daemon = True
assert forked == figures() and "thompson" in forked and "Not run" not in forked
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def test_the_page_opens_with_the_deciding_result(world, tmp_path):
    protocols = ["rated-replay", "warm-ranking"]
    report = evaluate_log(world.log, protocols=protocols, policies=["balanced", "greedy", "random"])
    lead = report.sections[0].lead
    assert lead.cases >= 100 > report["rated_replay"].lead.cases
    assert ("Palate" if lead.gap.mean > 0 else lead.rival) in report.recommendation.action
    page = report.save(tmp_path / "report")[0].read_text()
    assert page.index(report.recommendation.action) < page.index("<section")


def test_a_verdict_claims_only_clear_wins(rng):
    shared = 10 * rng.normal(size=100)
    noisy = {name: shared + rng.normal(size=100) for name in "ab"}

    def judged(samples, **options):
        rows = {name: {"likes": Figure.of(own)} for name, own in samples.items()}
        return judge(Section("", "", "", rows), samples, "likes", **options)

    assert judged(noisy).verdict.startswith("None clearly won")
    section = judged({**noisy, "c": shared + 1}, baselines=["c"])
    assert section.verdict.startswith("c won") and next(iter(section.rows)) == "c"
    paired = stats.ttest_rel(shared + 1, noisy["a"]).confidence_interval(0.975)
    gap = section.rows["a"]["behind the leader"]
    assert (gap.low, gap.high) == pytest.approx(paired)
    assert str(section.lead).startswith("a is clearly behind c")


@pytest.mark.parametrize(
    "column",
    [
        {"rating": [5, 3, 4, 1]},
        {"click": [1, 0, 0, 1]},
        {"event": ["view", "cart", "purchase", "view"]},
        {},
    ],
)
def test_protocols_scale_down_to_a_tiny_log(column, rng):
    log = {
        "user": rng.integers(0, 6, 24),
        "item": rng.integers(0, 8, 24),
        **{k: v * 6 for k, v in column.items()},
    }
    assert "popularity" in evaluate_log(log)["open_catalogue"].rows


def test_a_time_split_needs_times(world):
    with pytest.raises(palate.InputError, match="time column"):
        evaluate_log(world.log, by_time=True)


def test_metrics_on_a_worked_example():
    hits, relevant = np.array([[1, 0, 1]]), np.array([4])
    assert metrics.recall(hits, relevant) == 0.5
    assert metrics.capped_recall(hits, relevant) == pytest.approx(2 / 3)
    assert metrics.average_precision(hits, relevant) == pytest.approx((1 + 2 / 3) / 3)
    assert metrics.mean_running_precision(hits) == pytest.approx((1 + 1 / 2 + 2 / 3) / 3)
    assert metrics.ndcg(hits, relevant) == pytest.approx(1.5 / (1.5 + 1 / np.log2(3)))
    ratings, picks = np.array([5.0, 3, 4, 1]), np.array([1, 0, 3])
    assert metrics.regrets(ratings, picks).tolist() == [2, 0, 3]
    assert metrics.discounted_regret(ratings, picks, 0.5) == 2 - 0.5 + 0.5
