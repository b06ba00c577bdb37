"""`GET /v1/report`, against counts kept by hand."""

import sqlite3
import time
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from serving import ADMIN, in_process, items, post, user_url

import palate
from palate.service.timeline import Outcomes
from palate.store import counting
from palate.store.database import Store
from palate.store.schema import DecisionRow

NOON = 1_800_014_400


class Clock:
    def __init__(self):
        self.now = float(NOON)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(Store, "_beat", lambda *_: None)  # or each leap would be downtime
    return clock


def report(client, window="hour"):
    return client.get("/v1/report", params={"window": window}).raise_for_status().json()


def bandit(tmp_path, **settings):
    palate.Bandit(["a", 7], **settings).save(path := tmp_path / "bandit.palate")
    return path


def test_intervals_from_sums_are_wilsons_and_students(rng):
    def outcomes(rewards):
        return Outcomes(len(rewards), len(rewards), rewards.sum(), rewards @ rewards)

    for clicks in (0, 3, 200):
        found = (own := outcomes(1.0 * (np.arange(200) < clicks))).figure(own)
        wilson = stats.binomtest(clicks, 200).proportion_ci(method="wilson")
        assert (found.low, found.high) == pytest.approx(wilson)
    found = (own := outcomes(amounts := rng.normal(-3, 2, 30))).figure(own)
    students = stats.ttest_1samp(amounts, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(students)
    # Twenty visits with no purchase do not show that the mean is under 1.
    assert outcomes(np.zeros(20)).figure(outcomes(50.0 * (np.arange(1000) < 20))).high > 1


def test_a_like_counts_once_and_only_for_its_slate(serve):
    with serve() as client:

        def likes_after(route="feedback", user="ana", **said):
            post(client, route, user=user, **said)
            found = report(client)
            assert found["reward"] * 2 == sum(one["reward"] for one in found["items"])
            return found["reward"] * found["decisions"]

        post(client, "feedback", user="ana", item=0, value=5)
        assert (report(client)["decisions"], report(client)["reward"]) == (0, None)
        slate, _ = (post(client, "recommend", user="ana", k=2) for _ in range(2))
        (first, second), id = items(slate), slate["decision"]
        assert likes_after(item=first, value=5, decision=id) == 1
        assert likes_after(item=first, value=4, decision=id) == 1
        assert likes_after(item=0, value=5, decision=id) == 1
        assert likes_after(item=second, value=5, time=1e9) == 1
        assert likes_after(user="bo", item=second, value=5, decision=id) == 1
        assert likes_after(item=first, value=1) == 0
        post(client, "merge", visitor="ana", user="ines")
        assert likes_after(user="ines", item=first, value=5) == 1
        assert likes_after(item=second, event="purchase", decision=id) == 2
        assert likes_after("retract", item=first) == 1
        found = report(client)
        assert (found["shown"], found["offered"], found["items"][0]["item"]) == (4, 120, second)


def test_every_replica_and_every_restart_agree(model, postgres, rng):
    url, likes = postgres.database(), 0
    with in_process(model, url, random_share=0.3) as one, in_process(model, url) as other:
        for visit in range(40):
            slate = post(one, "recommend", user=visit, k=3)
            if rng.random() < 0.5:
                # The other replica hears of the like, and counts, before the slate is written.
                said = {"item": items(slate)[1], "value": 5, "decision": slate["decision"]}
                likes += post(other, "feedback", user=visit, **said)["accepted"]
                report(other)
        assert other.post("/v1/feedback", json={}).status_code == 422
        post(other, "refit", ADMIN, force=True)
        report(one), report(other)
        assert (found := report(one, "month")) == report(other, "month")
    assert (found["decisions"], found["reward"], found["refused"]) == (40, likes / 40, 1)
    assert 3 < found["random"]["decisions"] < 25
    assert [(one["version"], one["swapped"]) for one in found["refits"]] == [(2, True)]
    with in_process(model, url) as client:
        assert report(client, "month") == found


def test_late_clicks_count_for_their_decisions(tmp_path, clock, rng):
    due, made, clicked = {}, Counter(), Counter()
    with in_process(bandit(tmp_path, policy="random"), tmp_path / "db") as client:
        for second in range(0, 240, 5):
            clock.now = NOON + second
            ids = [one["decision"] for one in post(client, "choose", contexts=[{}] * 20)["choices"]]
            due[second + 30] = rng.permutation(ids)[:6].tolist()
            post(
                client,
                "reward",
                rewards=[{"decision": x, "reward": 1} for x in due.pop(second, ())],
            )
            made[second // 60] += 20
            clicked[second // 60] += 6 * (second < 210)
        found = report(client)
        busy = [one for one in found["periods"] if one["decisions"]]
        assert [one["decisions"] for one in busy] == list(made.values())
        rates = [one["reward"] for one in (*busy, *found["arms"], found)]
        assert rates == pytest.approx([0.3] * 7, abs=0.04)
        assert (found["waiting"], found["exploring"]) == (960 - clicked.total(), 1)
        assert found["random"]["decisions"] == 960
        clock.now = NOON + 240
        newest = post(client, "choose", contexts=[{}] * 20)["choices"][0]
        post(client, "reward", decision=newest["decision"], reward=0)
        assert report(client)["periods"][-1]["reward"] is None
        clock.now += 4000
        found = report(client, "day")
        assert (found["waiting"], found["reward"]) == (0, clicked.total() / 980)
        assert report(client)["decisions"] == 0


@pytest.mark.parametrize(("default", "mean"), [(-0.0004, (-5 + 2 - 0.0008) / 4), (None, -1.5)])
def test_default_and_added_rewards(default, mean, tmp_path, clock):
    with in_process(bandit(tmp_path, default_reward=default, wait=60), tmp_path / "db") as client:
        post(client, "choose", contexts=[{}] * 4, ids=list("wxyz"), users=["ana", None, None, None])
        post(client, "choose", user="ana", id="again")
        report(client)
        for id, reward in (("again", -4), ("w", -1), ("x", 2)):
            post(client, "reward", decision=id, reward=reward, add=True)
        clock.now += 61
        found = report(client)
    assert found["reward"] == pytest.approx(mean) and found["low"] < mean
    assert {one["arm"] for one in found["arms"]} == {"a", 7}


def test_tallies_match_a_recount_as_time_passes(serve, likes, store, clock, rng, monkeypatch):
    monkeypatch.setattr(counting, "_ROWS", 7)
    made = {}
    with serve(retention=1e9) as client:
        writer = Store(store)
        for turn, wait in enumerate([0, 50, 3000, 700, 80_000, 7000, 29 * 86_400, 60, 90_000]):
            clock.now += wait
            # Some share a moment, some are written late, and some are written twice.
            slates = {
                f"{turn}-{at}": (clock.now - rng.choice([0, 1, 4000]), f"u{at % 3}", int(item))
                for at, item in enumerate(rng.integers(0, 6, 12))
            }
            rows = [
                DecisionRow(id, float(when), user, f"[{item},9]", "[1,1]", False, "{}", 1)
                for id, (when, user, item) in slates.items()
            ]
            for _ in range(2):
                writer.append([], rows)
                while writer.counting.step(likes, {}):
                    pass
            made |= {id: (*slate, False) for id, slate in slates.items()}
            for id in rng.choice(list(made), 4).tolist():
                _, user, item, _ = made[id]
                post(client, "feedback", user=user, item=item, event="purchase", decision=id)
                made[id] = *made[id][:3], True
            if turn % 4 == 3:
                client.delete(user_url("u1"), headers=ADMIN).raise_for_status()
                made = {id: slate for id, slate in made.items() if slate[1] != "u1"}
            for window, span, periods in (
                ("hour", 60, 60),
                ("day", 3600, 24),
                ("month", 86_400, 30),
            ):
                found = report(client, window)
                own = [x for x in made.values() if x[0] // span > clock.now // span - periods]
                by_period = {x["start"]: x["decisions"] for x in found["periods"] if x["decisions"]}
                assert by_period == Counter(when // span * span for when, *_ in own)
                shown = {x["item"]: x["decisions"] for x in found["items"]}
                assert shown == Counter([x[2] for x in own] + [9] * len(own))
                earned = Counter(
                    {x["item"]: round(x["reward"] * x["decisions"]) for x in found["items"]}
                )
                assert earned == Counter(item for _, _, item, liked in own if liked)
                assert np.isclose(found["reward"] * len(own), earned.total())
        writer.close()


def test_a_locked_store_shows_its_failures_and_no_decisions(tmp_path):
    with in_process(bandit(tmp_path), tmp_path / "db") as client:
        post(client, "choose")
        assert report(client)["problem"] is None
        other = sqlite3.connect(tmp_path / "db")
        other.execute("BEGIN IMMEDIATE")
        assert client.post("/v1/choose", json={}).status_code == 503
        found = report(client)
        assert (found["decisions"], found["failed"], bool(found["problem"])) == (1, 1, True)
        assert "palate_decisions_total 1.0" in client.get("/metrics").text
        other.close()
        post(client, "choose")
    with in_process(tmp_path / "bandit.palate", tmp_path / "db") as client:
        found = report(client)
        assert (found["decisions"], found["failed"], found["problem"]) == (2, 1, None)
