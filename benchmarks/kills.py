"""Kills

`kill -9` at a random moment, on each store. Under load, four clients send feedback and retry it, and
a fifth erases every third user and then sends one of their events again. The service refits without
pause, and writes a checkpoint every 50 events. Every fourth kill is aimed at a refit as it writes,
and the clients slow down until that begins. At the end, what was acknowledged is compared with the
service's answers, the store's events and its users' rows; and SQLite's files are checked, and searched for erased ids.
A migration starts from a store of release 0.1.0, is killed up to five times, and is then left to finish.
"""

import gzip
import json
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import postgres
import psycopg
from crashes import crash_repeatedly
from released.views import of_service
from serving import in_process

import palate
from benchmarks.common import Row

PACKAGES = ("sqlalchemy", "psycopg", "alembic")
RELEASED = Path(__file__).parents[1] / "tests" / "released" / "0.1.0"
UNDER_LOAD, IN_MIGRATION = 200, 50  # on each store


def unpacked(name):
    return gzip.decompress((RELEASED / name).read_bytes())


def migrations(copy_of_released, name):
    """How many migrations ended with a service that says anything but what the release said."""
    model, rng, kills, wrong = RELEASED / "shop.palate", random.Random(0), 0, 0
    said = json.loads(unpacked("said.json.gz"))["stores"][name]

    def start(store, seconds=None):
        """In a fork, which has nothing to import, so that all its time goes to the migration."""
        fork = multiprocessing.get_context("fork").Process(target=in_process, args=(model, store))
        began = time.perf_counter()
        fork.start()
        fork.join(seconds)
        fork.kill()
        fork.join()
        return time.perf_counter() - began, fork.exitcode != 0

    with in_process(model, copy_of_released()):
        pass
    usual = start(copy_of_released())[0]
    while kills < IN_MIGRATION:
        store = copy_of_released()
        for _ in range(min(5, IN_MIGRATION - kills)):
            if not start(store, rng.uniform(0, usual))[1]:
                break
            kills += 1
        with in_process(model, store) as client:
            wrong += of_service(client) != said
    return wrong


def run():
    with tempfile.TemporaryDirectory() as folder, postgres.running() as database:

        def on_sqlite():
            path = Path(tempfile.mkdtemp(dir=folder), "store.db")
            path.write_bytes(unpacked("shop.sqlite.gz"))
            return path

        def on_postgresql():
            with psycopg.connect(url := database.database()) as connection:
                connection.execute(unpacked("shop.sql.gz"))
            return url

        wrong = migrations(on_sqlite, "shop.sqlite"), migrations(on_postgresql, "shop.sql")
        palate.Recommender().fit(palate.synthetic.world().log).save(model := Path(folder, "model"))
        stores = {"SQLite": Path(folder, "store.db"), "PostgreSQL": database.database()}
        with ThreadPoolExecutor() as pool:
            started = [
                pool.submit(crash_repeatedly, model, store, UNDER_LOAD) for store in stores.values()
            ]
    for name, audit, changed in zip(stores, (one.result() for one in started), wrong, strict=True):
        figures = (
            "of {:,} events acknowledged, amid {:,} erasures and {} finished refits: "
            "{} lost, {} doubled, {} users brought back"
        ).format(*audit)
        target = "none lost, doubled or brought back"
        yield Row(
            f"{name}, {UNDER_LOAD} kills under load",
            target,
            figures,
            audit.refits and not any(audit[3:]),
        )
        measure = f"{name}, {IN_MIGRATION} kills in migrations"
        yield Row(measure, "the store opens whole", f"{changed} stores differed", not changed)
