"""Failures under load, with refits and snapshots going on all the while."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from serving import Server

from palate.store.database import Store

BUSY = ("--refit-every", "0.2s", "--snapshot-every", 50)


class Traffic:
    """Clients that send feedback to any of some servers, and retry until it is acknowledged."""

    def __init__(self, *servers):
        self.servers, self.acknowledged, self.statuses = servers, [], Counter()
        self._numbers, self._stop = itertools.count(), threading.Event()

    def _send(self, seed):
        rng = random.Random(seed)
        with httpx.Client(trust_env=False, timeout=30) as client:
            while not self._stop.is_set():
                number = next(self._numbers)
                said = {"user": f"u{number // 50}", "item": 1 + number % 50, "value": 5}
                while not self._stop.is_set():
                    with contextlib.suppress(httpx.TransportError):
                        url = f"{rng.choice(self.servers).url}/v1/feedback"
                        reply = client.post(url, json={**said, "event_id": str(number)})
                        self.statuses[reply.status_code] += 1
                        if reply.is_success:
                            self.acknowledged.append(number)
                            break
                    time.sleep(0.02)

    @contextlib.contextmanager
    def flowing(self, clients=4):
        with ThreadPoolExecutor(clients) as pool:
            sending = [pool.submit(self._send, seed) for seed in range(clients)]
            try:
                yield
            finally:
                self._stop.set()
            for future in sending:
                future.result()

    def wait_for(self, more):
        """Until so many more are acknowledged. Returns the seconds that it took."""
        goal, start = len(self.acknowledged) + more, time.perf_counter()
        while len(self.acknowledged) < goal:
            assert time.perf_counter() - start < 120, self.statuses
            time.sleep(0.01)
        return time.perf_counter() - start

    def audit(self, store):
        """How many were acknowledged; lost by the store or any server; and doubled."""
        stored = Counter(event.event_id for event in Store(str(store)).events())
        lost = {number for number in self.acknowledged if not stored[str(number)]}
        for server in self.servers:
            known = {
                50 * user + answer["item"] - 1
                for user in {number // 50 for number in self.acknowledged}
                for answer in server.client.get(f"/v1/users/u{user}").json()["feedback"]
            }
            lost |= set(self.acknowledged) - known
        return len(self.acknowledged), len(lost), sum(count > 1 for count in stored.values())


def crash_repeatedly(model, store, kills):
    rng = random.Random(0)
    with Server(model, "--store", store, *BUSY) as server:
        traffic = Traffic(server)
        with traffic.flowing():
            for _ in range(kills):
                traffic.wait_for(1)
                time.sleep(rng.uniform(0.3, 1.2))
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
