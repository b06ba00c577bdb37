import json

import numpy as np
import polars as pl
import pytest

import palate
from palate.bandit import findings


def experiment(rates, seed=0, batches=10, size=1000, **settings):
    """`rates` has each arm's on a phone and at a desk."""
    bandit, rng = palate.Bandit(rates.keys(), seed=seed, **settings), np.random.default_rng(seed)
    for _ in range(batches):
        at_desk = rng.random(size) < 0.3
        frame = pl.DataFrame(
            {"device": np.where(at_desk, "desk", "phone"), "age": rng.normal(40, 9, size)}
        )
        choices = bandit.choose(frame)
        chances = [
            rates[choice.arm][int(desk)] for choice, desk in zip(choices, at_desk, strict=True)
        ]
        bandit.observe(choices, rng.random(size) < chances)
    return bandit


@pytest.mark.parametrize("settings", [{}, {"model": "linear", "policy": "thompson"}])
def test_the_winner_its_rate_the_segment_and_the_lift(settings):
    report = experiment(
        {"a": (0.04, 0.12), "b": (0.12, 0.04), "c": (0.03, 0.03)}, **settings
    ).report()
    best = report.arms[0]
    assert (report.winner, best.arm, report.decisions) == ("b", "b", 10_000)
    assert best.low < 0.7 * 0.12 + 0.3 * 0.04 < best.high < best.low + 0.03
    assert sum(arm.chance_best for arm in report.arms) == pytest.approx(1)
    assert sum(arm.share for arm in report.arms) == pytest.approx(1)
    assert [(one.segment, one.winner) for one in report.segments] == [("device = desk", "a")]
    assert report.lift.low < report.reward / (0.19 / 3) - 1 < report.lift.high
    assert "b is the winner" in str(report) and "Where device = desk, a wins" in str(report)


def test_equal_arms_rarely_have_a_winner(monkeypatch):
    monkeypatch.setattr(findings, "_WORK", 1e6)
    reports = [
        experiment(dict.fromkeys("ab", (0.05, 0.05)), seed, 8, 400).report() for seed in range(60)
    ]
    assert sum(report.winner is not None or bool(report.segments) for report in reports) <= 3


def test_amounts_of_any_spread_give_rates_within_their_range(rng):
    rewards = rng.choice([0, 1, 1e6], 300, p=[0.8, 0.15, 0.05])
    bandit = palate.Bandit(range(40)).fit(
        rng.normal(size=(300, 2)), rng.integers(40, size=300), rewards
    )
    assert all(0 < arm.low <= arm.high <= 1e6 for arm in bandit.report().arms)


def test_a_report_changes_nothing_and_needs_no_outcome(tmp_path):
    fresh = palate.Bandit(["a", "b"])
    assert "No outcome is known yet" in str(fresh.report())
    fresh.choose()
    page, data = fresh.report().save(tmp_path / "report")
    assert json.loads(data.read_text())["waiting"] == 1 and "No outcome" in page.read_text()
    bandit = experiment({"<b>": (0.1, 0.1), "$x$": (0.1, 0.2)}, batches=3)
    bandit.remove_arm("$x$")
    before = bandit.state()
    page, _ = bandit.report().save(tmp_path / "report")
    assert "&lt;b&gt; is the only arm on offer" in page.read_text()
    np.testing.assert_equal(bandit.state(), before)


def test_from_a_table_of_customers_to_a_report_at_the_terminal(run, rng, tmp_path):
    (tmp_path / "arms.csv").write_text("arm\nplain\nbold\n")
    pl.DataFrame({"customer": range(3000), "age": rng.integers(18, 80, 3000)}).write_csv(
        tmp_path / "all.csv"
    )
    run("init", "arms.csv", "--bandit", "-o", "b.palate")
    run("choose", "b.palate", "--contexts", "all.csv", "--user", "customer", "-o", "sent.csv")
    sent = pl.read_csv(tmp_path / "sent.csv")
    clicked = sent.filter(rng.random(3000) < np.where(sent["arm"] == "bold", 0.2, 0.1))
    clicked.select("decision", reward=1).write_csv(tmp_path / "clicks.csv")
    assert f"{clicked.height} new" in run("reward", "b.palate", "--from", "clicks.csv")
    guesses = json.loads(run("predict", "b.palate", "age=40", "--json"))
    assert [guess["mean"] for guess in guesses] == pytest.approx([0.1, 0.2], abs=0.03)
    assert "bold is the winner" in run("report", "b.palate")
    ranked = json.loads(run("choose", "b.palate", '{"age": 30}', "-k", "2", "--json"))
    assert [one["arm"] for one in ranked] == ["bold", "plain"]
    run("reward", "b.palate", ranked[0]["decision"], "-2.5")
    assert "already has the reward -2.5" in run(
        "reward", "b.palate", ranked[0]["decision"], fails=True
    )
    assert "Erased 7" in run("forget", "b.palate", "7")
    assert json.loads(run("report", "b.palate", "--json"))["decisions"] == 3001
    assert "holds a bandit" in run("recommend", "b.palate", "ana", fails=True)


def test_an_even_split_has_no_lift_and_a_ranking_has_its_first_slots(rng):
    log = [{}] * 20_000, ["a", "b"] * 10_000, rng.random(20_000) < np.tile([0.03, 0.06], 10_000)
    lift = palate.Bandit().fit(*log).report().lift
    assert lift.low < 0 < lift.high
    bandit, rates = palate.Bandit(range(4)), [0.2, 0.1, 0.05, 0.02]
    for _ in range(1500):
        rank = bandit.rank(k=4)
        bandit.observe(rank, [rng.random() < rates[one.arm] * 0.6**one.slot for one in rank])
    assert bandit.report().lift.mean > 0.5


def test_the_best_of_very_many_arms_is_reported_whoever_offers_it(rng):
    arms = np.append(rng.integers(1, 800, 8000), np.zeros(200, int))
    bandit = palate.Bandit(["house"]).fit(
        [{}] * 8200, arms, rng.random(8200) < np.where(arms, 0.02, 0.5)
    )
    assert bandit.report().winner == 0


def test_clicks_that_are_steadily_late_are_no_change():
    rng, due, time = np.random.default_rng(4), [], 1.7e9
    bandit, rates = palate.Bandit(list("abc"), wait=600, seed=4), {"a": 0.3, "b": 0.18, "c": 0.08}
    for _ in range(300):
        time += 10 + rng.exponential(0.2)
        choices = bandit.choose([{}] * 40, time=time)
        due.append([one for one in choices if rng.random() < rates[one.arm]])
        if len(due) > 3:
            bandit.observe(due.pop(0), 1, time=time + 0.1)
    report = bandit.report()
    assert "shifted" not in report.about and report.arms[0].rate == pytest.approx(0.3, abs=0.02)
