"""Many users

A generated shop of 20,000 items, whose users have ten dated purchases each, an attribute, and an id
of 16 characters. It is served from SQLite at default settings. A process's own memory is its anonymous memory,
after 100,000 slates and 50,000 feedback events for users drawn at random. The restart follows
`kill -9` under that feedback, and ends at the first slate. Then 200 users are erased, one after
another, and the store's files are searched for their ids and their events' times.
The 12.5 million are one cell of the plan in [Production](guides/production.md).
They repeat the histories of the 200,000, since their fit would not go into this machine.
"""

import contextlib
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from serving import ADMIN, Server

import palate
from benchmarks.common import Row
from benchmarks.scaling_out import own_memory
from benchmarks.service import load
from palate.recommender.stored.served import parted
from palate.service import stored_model
from palate.store import files
from palate.store.database import Store
from palate.store.generations import Head
from palate.store.schema import user_key

PACKAGES = ("fastapi", "sqlalchemy")
ITEMS, EACH = 20_000, 10


def name(user):
    return f"customer{user:08d}"


def shop(users):
    """Each user buys within one of 200 departments, or else by popularity alone."""
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(users), EACH)
    within = owners % 200 * 100 + (100 * rng.random(len(owners)) ** 2).astype(int)
    items = np.where(rng.random(len(owners)) < 0.7, within, ITEMS * rng.random(len(owners)) ** 3)
    names = pl.Series(list(map(name, range(users))))
    times = 1.7e9 + 3e7 * rng.random(len(owners))
    log = pl.DataFrame({"user": names.gather(owners), "item": items.astype(int), "time": times})
    return log, pl.DataFrame({"user": names, "age": rng.integers(18, 80, users)})


def residue(store, traces):
    """How many of some strings of 8 or 16 bytes are in a store's files."""
    firsts, found = np.frombuffer(b"".join(trace[-8:] for trace in traces), np.uint64), set()
    for path in store.parent.glob(f"{store.name}*"):
        data = np.memmap(path, np.uint8, "r") if path.stat().st_size else []
        for start in range(0, len(data), 1 << 26):
            for shift in range(8):
                block = data[start + shift : start + shift + (1 << 26)]
                words = pl.Series(np.frombuffer(block[: len(block) // 8 * 8], np.uint64))
                found.update(words.filter(words.is_in(firsts.tolist())))
    return len(found)


def cloned(model, store, users):
    """A store of more users than a fit could hold here, who repeat the histories of a file's."""
    rec = stored_model.restored(files.read(model))
    parts, head = parted(rec), Head(1, files.checksum_of(model), None, 0)
    records = {record.id: record for page in parts.pages for record in page}
    order = np.array([user_key(name(user)) for user in range(users)], "S16").argsort()

    def row(user):
        return (
            records[name(user % len(records))]._replace(id=name(user), number=user - users).to_row()
        )

    pages = (map(row, some.tolist()) for some in np.array_split(order, users // 1000))
    with contextlib.closing(Store(str(store))) as opened:
        opened.generations.publish(None, head, *map(files.to_bytes, parts[:2]), pages)


def measure(folder, users, like=None):
    """With `like`, the users are clones of so many, and there is no refit."""
    model, store = folder / f"{like or users}.palate", folder / f"{users}.db"
    if like:
        cloned(model, store, users)
    else:
        log, people = shop(users)
        palate.Recommender().fit(log, users=people).save(model)
    who = f"string.format('customer%08d', math.random({users}) - 1)"
    ask = f"""string.format('{{"user":"%s","k":10}}', {who})"""
    tell = f"""string.format('{{"user":"%s","item":%d,"value":1}}', {who}, math.random(100))"""
    found, start = {}, time.perf_counter()
    with Server(model, "--store", store, "--refit-every", 0) as server:
        found["first start"] = time.perf_counter() - start
        found["bytes a user"] = store.stat().st_size / users
        for route, body, count in (("recommend", ask, 100_000), ("feedback", tell, 50_000)):
            while count > 0:
                found[route], _, sent = load(server, f"/v1/{route}", body, seconds=4)
                count -= sent
        found["memory"] = 1e3 * own_memory(str(store).encode())
        server.kill()
        start = time.perf_counter()
        server.start()
        server.post("recommend", user=name(7))
        found["restart"] = time.perf_counter() - start
        erased, times = np.random.default_rng(1).choice(users, 200, replace=False).tolist(), []
        traces = [name(user).encode() for user in erased]
        if not like:
            traces += [struct.pack("<d", log["time"][EACH * user]) for user in erased]
            assert residue(store, traces) == len(traces)
        for user in erased:
            start = time.perf_counter()
            server.client.delete(f"/v1/users/{name(user)}", headers=ADMIN).raise_for_status()
            times.append(time.perf_counter() - start)
        found |= {"erasure": np.median(times), "slowest": max(times)}
        if like:
            return found
        found["left"] = residue(store, traces)
        start, found["refit memory"] = time.perf_counter(), 0
        with ThreadPoolExecutor() as pool:
            asked = {"json": {"force": True}, "headers": ADMIN, "timeout": None}
            refit = pool.submit(server.client.post, "/v1/refit", **asked)
            while not refit.done():
                found["refit memory"] = max(found["refit memory"], own_memory(b"service.jobs"))
                time.sleep(0.25)
        assert refit.result().json()["swapped"]
        found["refit"] = time.perf_counter() - start
    return found


def run():
    with tempfile.TemporaryDirectory() as folder:
        few, many = (measure(Path(folder), users) for users in (200_000, 2_000_000))
        cell = measure(Path(folder), 12_500_000, like=200_000)

    def both(measure, key, form):
        figures = f"{form.format(few[key])}; {form.format(many[key])}"
        return Row(f"{measure}: 200,000 users; 2 million", "", figures)

    growth = many["memory"] / few["memory"]
    figures = f"{growth:.2f}×: {few['memory']:.0f} MB to {many['memory']:.0f}"
    yield Row("Own memory, from 200,000 to 2 million users", "≤ 1.3×", figures, growth <= 1.3)
    figures = (
        f"median {many['erasure']:.3f} s, slowest {many['slowest']:.3f}; {many['left']} traces left"
    )
    is_met = many["slowest"] < 0.2 and not many["left"]
    yield Row("Erasing a user, at 2 million", "< 0.2 s, and nothing left", figures, is_met)
    yield Row("Restart, at 2 million", "< 3 s", f"{many['restart']:.1f} s", many["restart"] < 3)
    yield both("Slates a second, for users at random", "recommend", "{:,.0f}")
    yield both("Feedback a second, likewise", "feedback", "{:,.0f}")
    yield both("The first start, which stores the users", "first start", "{:.0f} s")
    yield both("The store's size, a user", "bytes a user", "{:.0f} bytes")
    yield both("A refit", "refit", "{:.0f} s")
    yield both("… its process's memory", "refit memory", "{:.1f} GB")
    figures = (
        "{memory:.0f} MB; restart {restart:.1f} s; erasure {erasure:.3f} s, slowest {slowest:.3f}; "
        "{recommend:,.0f} slates or {feedback:,.0f} feedback events a second"
    )
    yield Row("12.5 million users", "", figures.format(**cell))
