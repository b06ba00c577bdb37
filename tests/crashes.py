"""Failures under load, with refits, checkpoints and erasures going on all the while."""

import contextlib
import itertools
import random
import re
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
from serving import ADMIN, Server, served

from palate.store.database import Store
from palate.store.generations import Outdated

BUSY = ("--refit-every", "0.2s", "--snapshot-every", 50)
EACH = 50  # events a user


class Audit(NamedTuple):
    acknowledged: int
    erased: int  # users
    refits: int
    lost: int
    doubled: int
    brought_back: int


def said(number):
    user, item = divmod(number, EACH)
    return {"user": name(user), "item": 1 + item, "value": 5, "event_id": str(number)}


def name(user):
    return f"user-{user:07}"


class Traffic:
    """Clients that send feedback to any of some servers, and retry until it is acknowledged.

    One more erases every third user once they are done, and then sends an event of theirs again.
    """

    def __init__(self, *servers):
        self.servers, self.acknowledged, self.statuses = servers, set(), Counter()
        self.erased, self._doomed = set(), set()
        self.pause = 0.0  # seconds after each event
        self._numbers, self._stop = itertools.count(), threading.Event()

    def _insist(self, client, method, route, **request):
        while not self._stop.is_set():
            with contextlib.suppress(httpx.TransportError):
                reply = client.request(method, random.choice(self.servers).url + route, **request)
                self.statuses[reply.status_code] += 1
                if reply.is_success:
                    return True
            time.sleep(0.02)
        return False

    def _send(self, client):
        for number in self._numbers:
            if not self._insist(client, "POST", "/v1/feedback", json=said(number)):
                return
            self.acknowledged.add(number)
            time.sleep(self.pause)

    def _erase(self, client):
        for user in itertools.count(0, 3):
            while not self.acknowledged.issuperset(range(EACH * user, EACH * (user + 1))):
                if self._stop.wait(0.02):
                    return
            self._doomed.add(user)
            if self._insist(client, "DELETE", f"/v1/users/{name(user)}", headers=ADMIN):
                self.erased.add(user)
                self._insist(client, "POST", "/v1/feedback", json=said(EACH * user))

    @contextlib.contextmanager
    def flowing(self, clients=4):
        def run(work):
            with httpx.Client(trust_env=False, timeout=30) as client:
                work(client)

        with ThreadPoolExecutor(clients + 1) as pool:
            running = [pool.submit(run, work) for work in [self._erase, *[self._send] * clients]]
            try:
                yield
            finally:
                self._stop.set()
            for future in running:
                future.result()

    def wait_for(self, more):
        """Until so many more are acknowledged. Returns the seconds that it took."""
        goal, start = len(self.acknowledged) + more, time.perf_counter()
        while len(self.acknowledged) < goal:
            assert time.perf_counter() - start < 120, self.statuses
            time.sleep(0.01)
        return time.perf_counter() - start

    def audit(self, store):
        """Of the store's events, its users' rows, every server's answers, and SQLite's bytes."""
        kept = {number for number in self.acknowledged if number // EACH not in self._doomed}
        erased, users = set(map(name, self.erased)), {name(n // EACH) for n in self.acknowledged}
        views = [
            [(user, one["item"]) for user in users for one in answers_of(server, user)]
            for server in self.servers
        ]
        version = self.servers[0].client.get("/health").json()["version"]
        for server in self.servers:
            server.kill()
        with contextlib.closing(Store(str(store))) as opened:
            views.append([(row.user, int(row.item)) for row in opened.events() if row.event_id])
        state = served(store)._state
        ids, histories = state.catalogue.ids.ids, state.users.histories
        views.append([(user, ids[row]) for user in users for row in histories.get(user).items])
        wanted = {(one["user"], one["item"]) for one in map(said, kept)}
        lost = set().union(*(wanted - set(view) for view in views))
        doubled = sum(len(view) - len(set(view)) for view in views)
        found = {user for view in views for user, _ in view} | names_in_files(store)
        counts = len(self.acknowledged), len(erased), version - 1
        return Audit(*counts, len(lost), doubled, len(found & erased))


def answers_of(server, user):
    return server.client.get(f"/v1/users/{user}").json()["feedback"]


def names_in_files(store):
    if "://" in str(store):
        return set()
    data = b"".join(path.read_bytes() for path in Path(store).parent.glob(f"{Path(store).name}*"))
    with contextlib.closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return set(map(bytes.decode, re.findall(rb"user-\d{7}", data)))


def wait_for_a_refit_to_write(store):
    """Until a generation that is newer than any so far has rows."""
    with contextlib.closing(Store(str(store), create=False)) as opened:
        generations, start = opened.generations, time.perf_counter()
        newest = max(generations.others(None))
        while True:
            with contextlib.suppress(Outdated):
                if (id := max(generations.others(None))) > newest and next(generations[id].pages()):
                    return
            assert time.perf_counter() - start < 300
            time.sleep(0.02)


def crash_repeatedly(model, store, kills):
    """Every fourth kill comes as a refit writes its users, or just after."""
    rng = random.Random(0)
    with Server(model, "--store", store, *BUSY) as server:
        traffic = Traffic(server)
        with traffic.flowing():
            for kill in range(1, kills + 1):
                traffic.wait_for(1)
                if kill % 4:
                    time.sleep(rng.uniform(0.1, 1.2))
                else:
                    # Or the refit, which yields to requests, would take minutes.
                    traffic.pause = 0.2
                    wait_for_a_refit_to_write(store)
                    traffic.pause = 0.0
                    time.sleep(rng.uniform(0, 0.5) ** 2)
                server.restart()
        return traffic.audit(store)


def lose_a_replica_and_the_database(model, postgres, rounds):
    """The audit; the statuses seen while the database was down; and the longest recovery."""
    store, while_down, recoveries = postgres.database(), set(), []
    with (
        Server(model, "--store", store, *BUSY) as first,
        Server(model, "--store", store, *BUSY) as second,
    ):
        traffic = Traffic(first, second)
        with traffic.flowing():
            for turn in range(rounds):
                victim, survivor = (first, second)[:: 1 if turn % 2 else -1]
                traffic.wait_for(300)
                victim.kill()
                traffic.wait_for(300)
                with postgres.stopped():
                    for route in ("/health", "/v1/users/u0") * 5:
                        time.sleep(0.1)
                        while_down.add(survivor.client.get(route).status_code)
                recoveries.append(traffic.wait_for(10))
                victim.start()
        assert set(traffic.statuses) == {200, 503}, traffic.statuses
        return traffic.audit(store), while_down, max(recoveries)
