import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import ADMIN, in_process, post, user_url

import palate
from palate.store.database import Store


@pytest.fixture
def serve(store, tmp_path):
    def serve(arms="ab", wait=3600, **settings):
        if not (model := tmp_path / "bandit.palate").exists():
            palate.Bandit(list(arms), wait=wait).save(model)
        return in_process(model, store, **settings)

    return serve


def test_a_batch_its_clicks_and_the_report(serve, store, run, rng):
    with serve() as client:
        contexts = [{"age": age, "note": None} for age in rng.integers(20, 70, 900).tolist()]
        choices = post(client, "choose", contexts=contexts)["choices"]
        assert all(one["propensity"] == pytest.approx(0.5, abs=1e-3) for one in choices)
        clicked = [one for one in choices if rng.random() < {"a": 0.1, "b": 0.3}[one["arm"]]]
        rewards = [{"decision": one["decision"], "reward": 1} for one in clicked]
        refused = client.post(
            "/v1/reward", json={"rewards": [*rewards, {"decision": "?", "reward": 1}]}
        )
        assert (refused.status_code, client.get("/v1/status").json()["waiting"]) == (422, 900)
        assert post(client, "reward", rewards=rewards)["accepted"] == len(clicked)
        guesses = post(client, "predict", contexts=[{"age": 40}, None])["predictions"][0]["arms"]
        assert [one["mean"] for one in guesses] == pytest.approx([0.1, 0.3], abs=0.07)
        report = client.get("/v1/report/findings").json()
        assert (report["decisions"], report["winner"]) == (900, "b")
        assert report["reward"] == pytest.approx(len(clicked) / 900)
        assert json.loads(run("report", store, "--json"))["arms"] == report["arms"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"contexts": [{"x": 1}, [1, 2]]}, "row 2"),
        ({"contexts": [{}, {}], "ids": ["new", "taken"]}, "already exists"),
        ({"contexts": [{}, {}], "users": ["ana"]}, "as many users"),
        ({"contexts": [{}], "user": "ana"}, "cannot go with contexts"),
        ({"ids": ["new"]}, "needs contexts"),
    ],
)
def test_a_bad_batch_makes_no_decision(body, message, tmp_path):
    palate.Bandit(["a", "b"]).save(tmp_path / "bandit")
    with in_process(tmp_path / "bandit", tmp_path / "store.db") as client:
        post(client, "choose", context={"x": 2}, id="taken")
        reply = client.post("/v1/choose", json=body)
        assert reply.status_code == 422 and message in reply.json()["error"]
        assert client.get("/v1/status").json()["waiting"] == 1


def test_rewards_that_contradict_each_other_are_all_refused(serve):
    with serve() as client:
        for id in ("first", "second"):
            post(client, "choose", user="ana", id=id)
        for other in (
            {"decision": "second", "reward": 2},
            {"decision": "first", "reward": 1, "add": True},
        ):
            reply = client.post(
                "/v1/reward", json={"rewards": [other, {"decision": "first", "reward": 1}]}
            )
            assert (reply.status_code, client.get("/v1/status").json()["waiting"]) == (422, 1)


def test_every_arm_is_played(serve):
    with serve(range(30)) as client:
        choices = post(client, "choose", contexts=[{}] * 600)["choices"]
    assert len({one["arm"] for one in choices}) == 30


def test_a_user_has_one_decision_which_adds_up_and_can_be_erased(serve, store):
    ask = {"context": {"email": "ana@example.org"}, "user": "ana"}
    with serve(range(9)) as client, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda _: post(client, "choose", **ask), range(4)))
        assert len({(one["decision"], one["arm"]) for one in together}) == 1
        named = [post(client, "choose", **ask, id="mine") for _ in range(2)]
        assert {(one["decision"], one["arm"]) for one in named} == {("mine", together[0]["arm"])}
        for event_id in ("first", "second", "second"):
            post(client, "reward", decision="mine", reward=12.5, add=True, event_id=event_id)
    assert palate.read_decisions(store).rewards.tolist() == [25]
    with serve() as client:
        assert client.get("/v1/report").json()["reward"] == 25
        client.delete(user_url("ana"), headers=ADMIN).raise_for_status()
        assert client.get("/v1/report").json()["decisions"] == 0
    kept = Store(store)
    assert "ana" not in str([*kept.events(), *kept.decisions()])
    assert b"ana@" not in kept.generations.snapshot()


def test_a_ranking_survives_retries_and_restarts(serve):
    with serve("abcd") as client:
        first = post(client, "rank", k=3, id="page")["choices"]
    assert [one["decision"] for one in first] == ["page-1", "page-2", "page-3"]
    with serve() as client:
        again = post(client, "rank", k=3, id="page")["choices"]
        assert [(one["arm"], one["propensity"]) for one in again] == [
            (one["arm"], one["propensity"]) for one in first
        ]
        assert np.allclose([one["propensity"] for one in first], 0.25, atol=1e-3)
        assert post(client, "reward", decision="page-2", reward=1)["accepted"] == 1


def test_time_when_the_service_was_down_is_no_part_of_the_wait(serve, monkeypatch):
    def skip(seconds, clock=time.time):
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    with serve(wait=60) as client:
        ids = [one["decision"] for one in post(client, "choose", contexts=[{}] * 3)["choices"]]
    for hours, id in zip((1, 2), ids, strict=False):
        skip(3600 * hours)
        with serve() as client:
            post(client, "choose")
            assert post(client, "reward", decision=id, reward=1)["accepted"] == 1
            assert client.get("/v1/status").json()["lapsed"] == 0
