"""The store under retries, locks, poolers and old databases."""

import contextlib
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from postgres import PGBOUNCER
from serving import ADMIN, answers, in_process, post, user_url

import palate
from palate.store import backends, sqlite
from palate.store.database import Store, backend_for

SAID = {"user": "ana", "item": 1, "value": 5}


def eventually(is_so):
    return any(is_so() or time.sleep(0.1) for _ in range(300))


def test_the_lines_of_an_order_may_share_an_id(serve):
    lines = [{**SAID, "item": item, "event_id": "order-81"} for item in (1, 2, 3)]
    others = [{**lines[0], "user": "bo"}, {**lines[0], "value": 4}]
    with serve() as client:
        assert post(client, "feedback/batch", events=lines * 2) == {"accepted": 3, "duplicates": 3}
        assert [post(client, "feedback", **one)["accepted"] for one in others + lines] == [
            1,
            1,
            0,
            0,
            0,
        ]
        assert (answers(client, "ana"), answers(client, "bo")) == ({1: 4, 2: 5, 3: 5}, {1: 5})
        bodies = ({"items": [{"item": id}], "event_id": "order-81"} for id in "aab")
        assert [post(client, "items", ADMIN, **body)["accepted"] for body in bodies] == [1, 0, 1]


def test_a_store_moves_whole_and_only_when_its_service_has_stopped(
    serve, store, model, run, tmp_path
):
    said = {**SAID, "event_id": "e1"}
    with serve() as client:
        post(client, "feedback", **said)
        assert "service is using it" in run("move-store", store, "moved.db", fails=True)
        assert not os.path.lexists("moved.db")
        client.delete("/v1/users/ana", headers=ADMIN).raise_for_status()
        post(client, "feedback", **{**said, "user": "bo"})
    run("move-store", store, "moved.db")
    with in_process(model, tmp_path / "moved.db") as client:
        assert (post(client, "feedback", **said)["accepted"], answers(client, "bo")) == (0, {1: 5})


def test_an_event_that_loses_a_race_is_not_kept(serve, store):
    def put(pair):
        name, value = pair
        return client.put(f"/v1/users/u{value}", json={"attributes": {name: value}}).status_code

    with serve() as client, ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(put, [(f"a{n}", value) for n in range(40) for value in (1, "x")]))
    assert set(statuses) == {200, 422}
    assert sum(event.kind == "add_users" for event in Store(store).events()) == statuses.count(200)


def test_an_id_too_long_for_an_index_is_refused(serve, rng):
    longest = "".join(map(chr, rng.integers(0x20000, 0x2A000, 500)))
    with serve() as client:
        for id in (longest + "x", int("7" * 501), int("7" * 4000)):
            for route, body in (
                ("recommend", {"user": id}),
                ("feedback", {**SAID, "user": id}),
                ("merge", {"visitor": id, "user": "a"}),
            ):
                assert client.post(f"/v1/{route}", json=body).status_code == 422
        assert client.put(user_url(longest * 2), json={"attributes": {}}).status_code == 422
        post(client, "recommend", user=longest)
        post(client, "feedback", **{**SAID, "user": longest, "event_id": longest})


def test_sqlite_with_999_variables(model, tmp_path, monkeypatch):
    configure = sqlite._configure_sqlite

    def as_of_old(connection, record):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        configure(connection, record)

    monkeypatch.setattr(sqlite, "_configure_sqlite", as_of_old)
    events = [{**SAID, "user": f"u{n}", "event_id": str(n)} for n in range(1200)]
    with in_process(model, tmp_path / "db") as client:
        assert [post(client, "feedback/batch", events=events)["accepted"] for _ in range(2)] == [
            1200,
            0,
        ]
    store = Store(str(tmp_path / "db"))
    assert store.copy_to(Store(str(tmp_path / "copy"))) == 1200
    store.append([], erase=[event["user"] for event in events])
    assert list(store.events()) == []


@pytest.mark.parametrize("lock", ["events IN SHARE", "snapshots IN ACCESS EXCLUSIVE"])
def test_a_locked_table_gives_503_and_recovers(lock, model, postgres):
    with in_process(model, url := postgres.database()) as client:
        with psycopg.connect(url) as other, ThreadPoolExecutor(4) as pool:
            other.execute(f"LOCK TABLE {lock} MODE")
            assert eventually(lambda: client.get("/health").status_code == 503)
            requests = ("feedback", SAID), ("recommend", {"user": "a"}), ("refit", None)
            replies = pool.map(
                lambda one: client.post(f"/v1/{one[0]}", json=one[1], headers=ADMIN), requests
            )
            assert (
                {reply.status_code for reply in replies}
                == {client.get("/health").status_code}
                == {503}
            )
        assert eventually(lambda: client.post("/v1/feedback", json=SAID).is_success)
        assert client.get("/health").is_success


def test_a_replica_frozen_in_a_commit_loses_its_lock(model, postgres, monkeypatch):
    with in_process(model, url := postgres.database()) as client:
        frozen = backend_for(url, create=False)
        monkeypatch.setattr(frozen, "_SILENCE_IN_COMMIT", "4s")
        with pytest.raises(backends.Unavailable), frozen.transaction():
            assert client.post("/v1/feedback", json=SAID).status_code == 503
            assert client.get("/health").status_code == 503
            assert eventually(lambda: client.post("/v1/feedback", json=SAID).is_success)


def test_a_database_that_does_not_answer_gives_503(model, postgres):
    url = postgres.database()
    with in_process(model, url) as client, psycopg.connect(url, autocommit=True) as other:
        post(client, "feedback", **SAID)
        theirs = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        pids = [pid for (pid,) in other.execute(theirs)]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            # A fresh connection may serve a request or two before a stopped one has its turn.
            assert eventually(lambda: client.post("/v1/feedback", json=SAID).status_code == 503)
            assert client.get("/health").status_code == 503
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)
        assert eventually(lambda: client.post("/v1/feedback", json=SAID).is_success)


def two_replicas_agree(model, url, monkeypatch, refit_seconds=0):
    # Whether a cautious refit keeps the new model would depend on the order of the threads.
    refit = palate.Recommender.refit
    monkeypatch.setattr(
        palate.Recommender, "refit", lambda rec, cautious: time.sleep(refit_seconds) or refit(rec)
    )
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        replicas = [stack.enter_context(in_process(model, url)) for _ in range(2)]

        def visit(turn):
            post(replicas[turn % 2], "recommend", user="ana")
            post(replicas[turn % 2], "feedback", **{**SAID, "item": turn, "event_id": "e"})

        list(pool.map(visit, range(100)))
        assert post(replicas[0], "refit", ADMIN)["swapped"]
        assert eventually(lambda: replicas[1].get("/health").json()["version"] == 2)
        assert [len(answers(replica, "ana")) for replica in replicas] == [100, 100]


def test_a_databases_own_defaults_do_no_harm(model, postgres, monkeypatch):
    url = postgres.database()
    with psycopg.connect(url, autocommit=True) as other:
        for setting in (
            "default_transaction_isolation = 'repeatable read'",
            "idle_in_transaction_session_timeout = '200ms'",
        ):
            other.execute(f"ALTER DATABASE {other.info.dbname} SET {setting}")
    two_replicas_agree(model, url, monkeypatch, refit_seconds=1.5)


def test_the_urls_own_options_are_kept(model, postgres):
    url = postgres.database()
    with psycopg.connect(url, autocommit=True) as other:
        other.execute("CREATE SCHEMA shop")
        url += "?options=-csearch_path%3Dshop%20-clock_timeout%3D700&connect_timeout=17"
        with in_process(model, url) as client:
            post(client, "feedback", **SAID)
        assert other.execute("SELECT count(*) FROM shop.events").fetchone() == (1,)
    with backend_for(url, create=False).transaction() as connection:
        assert connection.scalar(sa.text("SHOW lock_timeout")) == "700ms"
        assert (
            connection.connection.dbapi_connection.info.get_parameters()["connect_timeout"] == "17"
        )


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_behind_pgbouncer_in_transaction_mode(model, postgres, monkeypatch):
    changed = (
        "SELECT name FROM pg_settings WHERE source = 'session' "
        "AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')"
    )
    with postgres.pooled(postgres.database()) as url:
        two_replicas_agree(model, url, monkeypatch)
        with contextlib.ExitStack() as stack:
            # Open transactions, so that each has another of the pool's connections.
            for other in (stack.enter_context(psycopg.connect(url)) for _ in range(3)):
                assert other.execute(changed).fetchall() == []
                assert other.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
