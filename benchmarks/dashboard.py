"""The dashboard's report

A store of 10 million decisions, spread evenly over 30 days, of which one in ten has a reward. The recommender is fitted
on Gowalla, and its slates are ten items drawn by popularity from all 40,981. The bandit has 100 arms. The decisions
are written with no tallies, as in a store that has just been migrated. A service then counts them, and is asked for
each window 20 times, with 20 new decisions and two rewards before each request. The figures are the median and the
slowest, over HTTP.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import postgres
from serving import Server

import palate
from benchmarks.common import DATA, Row
from palate.store import schema
from palate.store.database import Store, backend_for
from palate.store.windows import WINDOWS

PACKAGES = ("fastapi", "sqlalchemy", "psycopg")
DECISIONS, PART, DAYS = 10_000_000, 100_000, 29.9


def fill(location, pool, k):
    """`pool` has each item as often as it is to be shown."""
    Store(location).close()
    backend, rng, now = backend_for(location, False), np.random.default_rng(0), time.time()
    for start in range(0, DECISIONS, PART):
        rows = []
        for at, slate in enumerate(rng.choice(pool, (PART, k)).tolist(), start):
            when = now - DAYS * 86_400 * (1 - at / DECISIONS)
            earned = json.dumps({slate[0]: 1}) if at % 10 == 0 else None
            shown, at_random = str(slate) if k == 1 else str(list(set(slate))), int(at % 21 == 0)
            asked = f"{at:012x}", when, f"u{at // 50}", shown, "[1]", False, "{}", 1
            rows.append((*asked, at_random, at_random, earned))
        with backend.transaction(quick=False) as connection:
            if backend.shared:  # many times quicker
                with connection.connection.cursor().copy("COPY decisions FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            else:
                backend.insert(connection, schema.decisions, rows)
    backend.close()


def measure(name, model, location, ask):
    with Server(model, "--store", location, "--refit-every", 0) as server:
        start = time.perf_counter()
        while server.client.get("/v1/report").json()["stale_since"]:
            time.sleep(2)
        counting, figures, slowest = time.perf_counter() - start, [], 0
        for window in WINDOWS:
            times = []
            for _ in range(20):
                for visit in range(20):
                    ask(server, visit)
                start = time.perf_counter()
                report = server.client.get(f"/v1/report?window={window}").json()
                times.append(1000 * (time.perf_counter() - start))
            figures.append(f"{np.median(times):.0f} and {max(times):.0f} ms")
            slowest = max(slowest, *times)
        assert report["decisions"] > 0.96 * DECISIONS
    yield Row(f"{name}: an hour; a day; a month", "< 200 ms", "; ".join(figures), slowest < 200)
    yield Row("… counting them all, once, while serving", "", f"{counting:.0f} s")


def recommend(server, visit):
    slate = server.post("recommend", user=f"u{visit}")
    if visit % 10 == 0:
        server.post("feedback", user=f"u{visit}", item=slate["items"][0]["item"], value=1)


def choose(server, visit):
    choice = server.post("choose")
    if visit % 10 == 0:
        server.post("reward", decision=choice["decision"], reward=1)


def run():
    log = palate.read(DATA / "gowalla" / "train.csv.gz")
    kinds = {
        "recommender": (palate.Recommender().fit(log), (log.items, 10), recommend),
        "bandit": (palate.Bandit(range(100)), (np.arange(100), 1), choose),
    }
    for kind, (model, shown, ask) in kinds.items():
        with tempfile.TemporaryDirectory() as folder, postgres.running() as database:
            model.save(path := Path(folder, "model"))
            for name, location in ("SQLite", f"{folder}/db"), ("PostgreSQL", database.database()):
                fill(location, *shown)
                yield from measure(f"A {kind} on {name}", path, location, ask)
