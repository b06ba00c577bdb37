"""kill -9 under load, with refits and snapshots going on all the while."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from serving import Server

from palate.store.database import Store


def crash_repeatedly(model, store, kills, clients=4):
    """Returns how many events were acknowledged, and how many of them were lost or doubled."""
    numbers, acknowledged, unsure, rng = itertools.count(), [], [], random.Random(0)

    def send(url):
        with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
            for _ in range(20_000):
                # What was in flight at the last kill is sent again.
                try:
                    number = unsure.pop()
                except IndexError:
                    number = next(numbers)
                said = {
                    "user": f"u{number // 50}",
                    "item": 1 + number % 50,
                    "value": 5,
                    "event_id": str(number),
                }
                try:
                    client.post("/v1/feedback", json=said).raise_for_status()
                except httpx.TransportError:
                    return unsure.append(number)
                acknowledged.append(number)
        return None

    with Server(model, "--store", store, "--refit-every", "0.2s", "--snapshot-every", 50) as server:
        for _ in range(kills):
            with ThreadPoolExecutor(clients) as pool:
                sending = [pool.submit(send, server.url) for _ in range(clients)]
                time.sleep(rng.uniform(0.3, 1.2))
                server.kill()
                for future in sending:
                    future.result()
            server.start()
        users = {number // 50 for number in acknowledged}
        known = {
            (user, a["item"])
            for user in users
            for a in server.client.get(f"/v1/users/u{user}").json()["feedback"]
        }
    stored = Counter(event.event_id for event in Store(str(store)).events())
    lost = sum(not stored[str(n)] or (n // 50, 1 + n % 50) not in known for n in acknowledged)
    return len(acknowledged), lost, sum(count > 1 for count in stored.values())
