import contextlib
import itertools
import json
import resource
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from crashes import crash_repeatedly, lose_a_replica_and_the_database
from serving import ADMIN, Server, items, post, user_url
from starlette.testclient import TestClient

import palate
from palate.service.app import create_app
from palate.service.settings import Settings
from palate.store.database import Store

AWKWARD = "=<b>\"a\"/'b'?#% é</b>"


def test_feedback_shows_at_once_counts_once_and_survives_a_restart(serve, likes, store):
    with serve() as client:
        said = {"user": AWKWARD, "item": 1, "value": 5, "event_id": "e1"}
        assert [post(client, "feedback", **said)["accepted"] for _ in range(2)] == [1, 0]
        batch = [said, {"user": AWKWARD, "item": "2", "skipped": True}]
        assert post(client, "feedback/batch", events=batch) == {"accepted": 1, "duplicates": 1}
        likes.observe(AWKWARD, 1, 5)
        likes.skip(AWKWARD, 2)
        assert (
            items(post(client, "recommend", user=AWKWARD, preview=True))
            == likes.recommend(AWKWARD).items
        )
        slate = post(client, "recommend", user=AWKWARD, k=3, where={"genre": "Horror"})
        assert "palate_feedback_total 2.0" in client.get("/metrics").text
    (logged,) = Store(store).decisions()
    assert (logged.id, json.loads(logged.items), logged.version) == (
        slate["decision"],
        items(slate),
        1,
    )
    assert json.loads(logged.propensities) == [entry["propensity"] for entry in slate["items"]]
    with serve() as client:
        assert [
            (a["item"], a["value"]) for a in client.get(user_url(AWKWARD)).json()["feedback"]
        ] == [(1, 5), (2, None)]
        assert post(client, "feedback", **said)["duplicates"] == 1


def test_only_items_above_a_click_are_misses(serve, store):
    with serve() as client:
        slate = post(client, "recommend", user="ana", k=5)
    with serve() as client:
        post(
            client,
            "feedback",
            user="ana",
            item=items(slate)[2],
            value=5,
            decision=slate["decision"],
        )
        assert client.get("/v1/users/ana").json()["missed"] == items(slate)[:2]
        assert len(items(post(client, "recommend", user="ana", candidates=items(slate)))) == 4
    assert len(list(Store(store).events())) == 1


def test_shown_items_rest_and_a_small_shop_never_runs_dry(serve):
    with serve() as client:
        pages = [items(post(client, "recommend", user="ana")) for _ in range(30)]
        assert len(set(itertools.chain(*pages[:12]))) == 120
        assert all(
            len(page) == 10 and not set(page) & set(last)
            for last, page in itertools.pairwise(pages)
        )
    with serve(rest=0, random_share=0) as client:
        assert items(post(client, "recommend", user="bo")) == items(
            post(client, "recommend", user="bo")
        )


def test_a_new_item_that_nobody_answers_stops_being_explored(serve):
    with serve(random_share=0) as client:
        post(client, "items", ADMIN, items=[{"item": "dud"}])
        shown = []
        for visitor in range(300):
            shown.append("dud" in items(post(client, "recommend", user=f"v{visitor}")))
            if visitor % 20 == 0:
                post(client, "retract", user="anyone", item=1)  # waits for a commit
        post(client, "refit", ADMIN)
        assert shown[0] and not any(shown[-50:])
        assert "dud" not in items(post(client, "recommend", user="later"))


@pytest.mark.parametrize("habit", ["first like", "glance"])
def test_the_service_beats_popularity_with_quiet_visitors(habit, tmp_path, rng):
    log = palate.synthetic.world(items=600).log
    palate.Recommender().fit(log[log.user_rows >= 60]).save(tmp_path / "model")
    popular = np.argsort(-np.bincount(log.items[log.liked & (log.user_rows >= 60)])).tolist()

    def click(page, likes, slot):
        return next(
            (item for item in (page if habit == "first like" else [page[slot]]) if item in likes),
            None,
        )

    clicks = {"service": 0, "popularity": 0}
    with TestClient(
        create_app(Settings(str(tmp_path / "model"), str(tmp_path / "db"))),
        base_url="http://localhost",
    ) as client:
        for user, turn in itertools.product(range(60), range(8)):
            likes, slot = (
                set(log.items[log.liked & (log.user_rows == user)].tolist()),
                rng.integers(4),
            )
            # Popularity pages on too, as the service's rests make it do.
            clicks["popularity"] += click(popular[4 * turn : 4 * turn + 4], likes, slot) is not None
            slate = post(client, "recommend", user=f"u{user}", k=4)
            if (item := click(items(slate), likes, slot)) is not None:
                post(
                    client,
                    "feedback",
                    user=f"u{user}",
                    item=item,
                    value=5,
                    decision=slate["decision"],
                )
                clicks["service"] += 1
    assert clicks["service"] > clicks["popularity"]


def test_the_catalogue_and_users_over_http(serve):
    with serve() as client:
        added = {
            "items": [{"item": AWKWARD, "attributes": {"title": AWKWARD + "!", "price": 3}}],
            "event_id": "add",
        }
        assert [post(client, "items", ADMIN, **added)["accepted"] for _ in range(2)] == [1, 0]
        client.patch(
            "/v1/items", json={"items": [{"item": 1, "attributes": {"price": 9}}]}, headers=ADMIN
        ).raise_for_status()
        assert (
            post(client, "recommend", user="a", where={"price": {"max": 5}})["items"][0]["title"]
            == AWKWARD + "!"
        )
        client.delete(
            "/v1/items/" + urllib.parse.quote(AWKWARD, safe=""), headers=ADMIN
        ).raise_for_status()
        post(client, "feedback", user="visitor", item=7, event="purchase")
        post(client, "merge", visitor="visitor", user="ana")
        client.put("/v1/users/ana", json={"attributes": {"age": 30}}).raise_for_status()
    with serve() as client:
        assert items(post(client, "recommend", user="a", where={"price": {"min": 0}})) == [1]
        assert post(client, "explain", user="ana", item=13)["reasons"][0]["item"] == 7
        assert len(post(client, "similar", item=7, k=4)["items"]) == 4


def test_erasure_leaves_no_trace(serve, store, likes, tmp_path):
    with serve(snapshot_every=1) as client:
        post(client, "items", ADMIN, items=[{"item": "new"}])
        for user in ("secret-visitor", "secret-login", "3"):
            post(client, "recommend", user=user)
            post(client, "feedback", user=user, item="new", value=5)
        post(client, "merge", visitor="secret-visitor", user="secret-login")
        post(client, "refit", ADMIN)
        assert client.delete("/v1/users/secret-login", headers=ADMIN).json() == {"erased": 2}
        client.delete("/v1/users/3", headers=ADMIN).raise_for_status()
        kept = Store(store)
        traces = [kept.generations.snapshot(), repr([*kept.events(), *kept.decisions()]).encode()]
        assert not any(
            b"secret-" in data
            for data in traces + [file.read_bytes() for file in tmp_path.glob("store.db*")]
        )
    # A new model file, fitted on a log that still has user 3.
    likes.observe("other", 1, 5)
    likes.save(tmp_path / "newer.palate")
    with serve(tmp_path / "newer.palate") as client:
        assert [
            len(client.get(f"/v1/users/{user}").json()["feedback"]) for user in (3, "other")
        ] == [0, 1]
        assert client.get("/v1/status").json()["new_count"] == 1


def test_a_bandit_over_http(serve, bandit_model, rng):
    with serve(bandit_model) as client:
        for x in rng.normal(size=80).tolist():
            choice = post(client, "choose", context={"x": x})
            post(
                client,
                "reward",
                decision=choice["decision"],
                reward=(x > 0) == (choice["arm"] == "a"),
            )
        post(client, "choose", context={"x": 1}, id="open")
        post(client, "arms", ADMIN, arm="c")
    with serve(bandit_model, random_share=0) as client:
        assert [
            post(client, "reward", decision="open", reward=1)["accepted"] for _ in range(2)
        ] == [1, 0]
        assert client.post("/v1/reward", json={"decision": "never", "reward": 1}).status_code == 422
        assert [one["arm"] for one in post(client, "predict")["arms"]] == ["a", "b", "c"]
        assert [
            post(client, "choose", context={"x": x}, arms=["a", "b"])["arm"] for x in (2, -2)
        ] == ["a", "b"]


def test_retries_in_flight_together_get_one_answer(serve, bandit_model, store):
    with serve(bandit_model, random_share=1) as client, ThreadPoolExecutor(2) as pool:
        for id in "abcdefgh":
            first, second = pool.map(lambda _, id=id: post(client, "choose", id=id), range(2))
            assert first["arm"] == second["arm"]
            rewards = ({"decision": id, "reward": reward} for reward in (0, 1))
            replies = pool.map(lambda body: client.post("/v1/reward", json=body), rewards)
            assert sorted(reply.status_code for reply in replies) == [200, 422]
    assert sum(event.kind == "choose" for event in Store(store).events()) == 8


def test_a_new_bandit_file_keeps_old_outcomes_and_must_suit_the_store(serve, bandit_model):
    with serve(bandit_model, policy="random") as client:
        for turn in range(20):
            choice = post(client, "choose", context={"x": turn})
            post(client, "reward", decision=choice["decision"], reward=turn % 2)
    with serve(bandit_model) as client:
        assert client.get("/v1/status").json()["policy"].startswith("Hopeful")
    palate.Bandit(["a", "b"], wait=1e-6).save(bandit_model)
    with serve(bandit_model) as client:
        assert client.get("/v1/status").json()["lapsed"] == 0
    palate.Bandit().fit([[1], [2]], ["a", "b"], [0, 1]).save(bandit_model)
    with pytest.raises(palate.InputError, match="does not suit"):
        serve(bandit_model)


def test_arms_that_requests_bring_are_numbered_alike_after_a_restart(serve, bandit_model, rng):
    ask = {"context": {"x": 1}, "arms": {"a": {"size": 1}, "b": {"size": 2}, "s7-2": {"size": 0}}}
    with serve(bandit_model, random_share=0) as client:
        for turn in range(30):
            arms = {f"s{turn}-{n}": {"size": rng.normal()} for n in range(3)}
            choice = post(client, "choose", context={"x": rng.normal()}, arms=arms)
            post(client, "reward", decision=choice["decision"], reward=rng.normal())
        before = post(client, "predict", **ask)
    with serve(bandit_model, random_share=0) as client:
        assert post(client, "predict", **ask) == before


def test_keys_origins_and_limits(serve):
    with pytest.raises(palate.InputError, match="API key"):
        Settings("model", "store", host="0.0.0.0")
    ask = {"json": {"user": "a"}, "url": "/v1/recommend"}
    with serve(admin_key=None) as client:
        for headers in (
            {"origin": "https://other.example"},
            {"host": "other.example"},
            {"sec-fetch-site": "cross-site"},
        ):
            assert client.post(**ask, headers=headers).status_code == 403
        assert (
            client.post(
                "/v1/recommend", content='{"user":"a"}', headers={"content-type": "text/plain"}
            ).status_code
            == 422
        )
        assert client.post("/v1/refit", headers={"x-api-key": ""}).status_code == 403
        assert client.post("/v1/feedback", content=b" " * (5 << 20)).status_code == 413
    with serve(api_key="app-secret") as client:
        app = {"authorization": "Bearer app-secret"}
        assert [
            client.post(**ask, headers=h).status_code for h in (None, {"x-api-key": "wrong"}, app)
        ] == [401, 401, 200]
        assert [client.get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
        assert [client.delete("/v1/users/a", headers=h).status_code for h in (app, ADMIN)] == [
            403,
            200,
        ]


def test_malformed_requests_name_the_field_and_store_nothing(serve, store):
    good = {"user": "a", "item": 1, "value": 5}
    cases = [
        ("recommend", {"k": 3}, "user"),
        ("recommend", {"user": "a", "k": 101}, "k"),
        ("recommend", {"user": "a", "where": {"colour": 1}}, "colour"),
        ("recommend", {"user": "a\0"}, "user"),
        ("recommend", {"user": "\ud800"}, "body"),
        ("feedback", {**good, "value": float("nan")}, "value"),
        ("feedback", {**good, "value": 99}, "scale"),
        ("feedback", {**good, "skipped": True}, "skipped"),
        ("feedback", {**good, "rating": 5}, "rating"),
        ("feedback/batch", {"events": [good, {**good, "item": "nope"}]}, "events.1"),
    ]
    with serve() as client:
        for route, body, field in cases:
            reply = client.post(
                f"/v1/{route}",
                content=json.dumps(body),
                headers={"content-type": "application/json"},
            )
            assert reply.status_code in (400, 422) and field in reply.json()["error"]
        assert (
            client.post(
                "/v1/recommend", content="[" * 100_000, headers={"content-type": "application/json"}
            ).status_code
            == 400
        )
    assert not list(Store(store).events())


def test_export_and_retention(serve, store, run):
    with serve() as client:
        post(client, "feedback", user=AWKWARD, item=1, value=5)
        post(client, "recommend", user="ana")
    for name in ("events.parquet", "events.csv"):
        run("export", store, "-o", name)
    assert pl.read_parquet("events.parquet")["user"].to_list() == [AWKWARD]
    assert pl.read_csv("events.csv")["user"].to_list() == ["'" + AWKWARD]
    assert "Wrote 1 rows" in run("export", store, "--decisions")
    Store(store).expire(time.time())
    assert "Wrote 0 rows" in run("export", store, "--decisions")


def test_start_up_errors_are_one_line(run, model, bandit_model):
    with TestClient(create_app(Settings(str(model), "palate.db"))):
        assert "another service" in run("serve", model, "--port", 0, fails=True)
    assert "not a bandit's store" in run("serve", bandit_model, "--port", 0, fails=True)
    with contextlib.closing(sqlite3.connect("palate.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer" in run("serve", model, "--port", 0, fails=True)
    for url in (
        "postgresql://me:hunter2@127.0.0.1:1/db",
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@127.0.0.1:x/db",
    ):
        error = run("serve", model, "--store", url, "--port", 0, fails=True)
        assert error.count("\n") == 1 and "hunter2" not in error


def test_a_locked_store_or_a_full_disk_gives_503_and_recovers(model, tmp_path):
    with Server(model, "--store", tmp_path / "db") as server:

        def status(item):
            return server.client.post(
                "/v1/feedback", json={"user": "ana", "item": item, "value": 5}
            ).status_code

        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as other:
            other.execute("BEGIN EXCLUSIVE")
            assert (status(1), server.client.get("/health").status_code) == (503, 503)
        assert status(2) == 200
        if hasattr(resource, "prlimit"):
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            assert status(3) == 503
            resource.prlimit(
                server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2
            )
        assert status(4) == 200
        server.restart()
        assert [
            answer["item"] for answer in server.client.get("/v1/users/ana").json()["feedback"]
        ] == [2, 4]


def test_kills_under_load_lose_and_double_nothing(model, store):
    audit = crash_repeatedly(model, store, kills=2)
    assert audit.acknowledged and (audit.lost, audit.doubled, audit.brought_back) == (0, 0, 0)


def test_replicas_share_rests(model, postgres):
    settings = Settings(str(model), postgres.database(), admin_key="admin-secret")
    with contextlib.ExitStack() as stack:
        replicas = [
            stack.enter_context(TestClient(create_app(settings), base_url="http://localhost"))
            for _ in range(2)
        ]
        pages = []
        for replica in replicas * 3:
            pages += items(post(replica, "recommend", user="ana"))
            post(replica, "retract", user="anyone", item=1)  # waits for a commit
        assert len(set(pages)) == 60
        replicas[0].delete("/v1/users/ana", headers=ADMIN).raise_for_status()
        assert set(items(post(replicas[1], "recommend", user="ana"))) & set(pages[:10])


def test_losing_a_replica_and_the_database_under_load(model, postgres):
    audit, while_down, _ = lose_a_replica_and_the_database(model, postgres, rounds=1)
    assert (audit.lost, audit.doubled, audit.brought_back, while_down) == (0, 0, 0, {503})


def test_a_refit_drops_no_request(model, store):
    with (
        Server(model, "--store", store, "--refit-every", "0.3s") as server,
        ThreadPoolExecutor(4) as pool,
    ):
        stop = threading.Event()

        def visit(thread):
            for turn in range(5000):
                slate = server.post("recommend", user=f"{thread}-{turn}")
                server.post("feedback", user=f"{thread}-{turn}", item=items(slate)[0], value=5)
                time.sleep(0.02)  # a refit gives way to requests
                if slate["version"] >= 3 or stop.is_set():
                    stop.set()
                    return turn
            return None

        for thread, last in enumerate(pool.map(visit, range(4))):
            assert all(
                server.client.get(f"/v1/users/{thread}-{turn}").json()["feedback"]
                for turn in range(last + 1)
            )


@pytest.mark.parametrize("which", ["model", "bandit_model"])
def test_schemathesis_finds_no_server_error(which, request, tmp_path):
    with Server(request.getfixturevalue(which), "--store", tmp_path / "db") as server:
        options = [
            "--checks",
            "not_a_server_error,response_schema_conformance",
            "--max-examples",
            "12",
            "--seed",
            "0",
            "--phases",
            "fuzzing",
        ]
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
            *options,
        ]
        done = subprocess.run(
            [*command, "-H", "Authorization: Bearer admin-secret"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-3000:]


def test_replicas_agree_and_outlive_their_database(model, postgres, run, tmp_path):
    with Server(model, "--store", tmp_path / "db") as alone:
        alone.post("feedback", user="ana", item=1, value=5)
    url = postgres.database()
    run("move-store", tmp_path / "db", url)
    assert "must be empty" in run("move-store", tmp_path / "db", url, fails=True)
    with (
        Server(model, "--store", url) as first,
        Server(model, "--store", url, "--workers", 2) as second,
    ):

        def agree():
            views = [
                server.post("recommend", user="ana", preview=True) for server in (first, second)
            ]
            return views[0]["version"] == views[1]["version"] and items(views[0]) == items(views[1])

        first.post("items", ADMIN, items=[{"item": "new"}])
        for turn, item in enumerate(["new", *range(2, 12)]):
            (first, second)[turn % 2].post("feedback", user="ana", item=item, value=4)
            assert agree()
        assert first.post("refit", ADMIN)["version"] == 2
        assert any(agree() or time.sleep(0.1) for _ in range(100))
        said = {"user": "ana", "item": 20, "value": 5, "event_id": "during"}
        with postgres.stopped():
            assert first.client.post("/v1/feedback", json=said).status_code == 503
        for server in (first, second):
            with contextlib.suppress(httpx.TransportError):
                assert any(
                    server.client.post("/v1/feedback", json=said).is_success or time.sleep(0.1)
                    for _ in range(100)
                )
        assert len(first.client.get("/v1/users/ana").json()["feedback"]) == 13
