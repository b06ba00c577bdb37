"""Past one machine

PostgreSQL, Ray and the load all share this machine's cores. Throughput is measured as for
[the service](#the-service), with PostgreSQL at its default settings. Fits are whole `palate fit`
commands on a generated log in eight Parquet files, with a thousandth of its rows held out; like
fits are the best of three. The cluster has two nodes of one core each. A process's own memory is
its peak anonymous memory, which leaves out Ray's shared store and mapped files.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import postgres
from crashes import lose_a_replica_and_the_database
from serving import Server
from two_nodes import two_nodes

import palate
from benchmarks.catalogue import generated
from benchmarks.common import Row, log, rmse
from benchmarks.service import ASK, BATCH, FEEDBACK, load

PACKAGES = ("psycopg", "ray", "polars")
LOADS = {
    "recommend": (ASK, 16, 1),
    "feedback": (FEEDBACK, 16, 1),
    "feedback/batch": (BATCH, 4, 500),
}


def rates(model, store):
    with Server(model, "--store", store) as server:
        load(server, "/v1/recommend", ASK, seconds=3)
        return [
            each * load(server, f"/v1/{route}", body, connections=connections)[0]
            for route, (body, connections, each) in LOADS.items()
        ]


def replicas(folder):
    model, small = folder / "model.palate", folder / "small.palate"
    palate.Recommender().fit(log("ml-1m")).save(model)
    palate.Recommender().fit(palate.synthetic.world().log).save(small)
    with postgres.running() as database:
        both = rates(model, database.database()), rates(model, folder / "db")
        for route, shared, alone in zip(LOADS, *both, strict=True):
            figures = f"{shared / alone:.2f}: {shared:,.0f} a second against {alone:,.0f}"
            measure = f"One replica on PostgreSQL, `{route}`"
            yield Row(measure, "≥ half of SQLite's", figures, shared >= alone / 2)
        audit, statuses, recovery = lose_a_replica_and_the_database(small, database, 10)
    yield Row(
        "One of two replicas killed and PostgreSQL crashed, ten times under load",
        "none lost or doubled; 503 while down; recovers unaided",
        f"of {audit.acknowledged:,} acknowledged, {audit.lost} lost and {audit.doubled} doubled; "
        + f"status {', '.join(map(str, statuses))}; serving again within {recovery:.1f} s",
        not any(audit[3:]) and statuses == {503},
    )


def own_memory(name):
    """The most GB that any one process with this in its command line holds now."""
    found = [0]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if name in (process / "cmdline").read_bytes():
                found.append(int((process / "status").read_text().split("RssAnon:")[1].split()[0]))
    return max(found) / 1e6


def fit(folder, objective, *options, log="log", after=(np.inf, None)):
    """Seconds, and the own memory of the command and of a worker. `after` is a time and an act."""
    arguments = ["fit", folder / log, "-o", folder / "fit", "--objective", objective, *options]
    start, peaks, (when, act) = time.perf_counter(), np.zeros(2), after
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "palate", *arguments], **quiet) as command:
        while command.poll() is None:
            peaks = np.maximum(peaks, [own_memory(b"palate\0fit"), own_memory(b"ray::")])
            if time.perf_counter() - start > when:
                when, _ = np.inf, act()
            with contextlib.suppress(subprocess.TimeoutExpired):
                command.wait(0.25)
    assert command.returncode == 0
    return time.perf_counter() - start, *peaks


def on_ray(folder):
    whole = generated(25_000_000)
    held = np.random.default_rng(0).random(len(whole)) < 0.001
    test, train = whole[held], whole[~held]
    (folder / "log").mkdir()
    frame = pl.DataFrame({"user": train.users, "item": train.items, "rating": train.ratings})
    for number, part in enumerate(frame.iter_slices(len(frame) // 8 + 1)):
        part.write_parquet(folder / "log" / f"{number}.parquet")
    frame.head(10_000).write_parquet(folder / "small.parquet")
    del whole, train, frame, part

    def error():
        return rmse(palate.load(folder / "fit").predict(test.users, test.items).mean, test)

    def best(objective, *options, log="log"):
        tries = range(3 if objective == "like" else 1)
        return min(fit(folder, objective, *options, log=log) for _ in tries)

    def beside(objective, how, spread):
        ratio, measure = spread[0] / local[objective][0], f"{objective.capitalize()} fit"
        figures = f"{ratio:.2f}×: {spread[0]:.1f} s against {local[objective][0]:.1f}"
        return Row(f"{measure}, 25 million rows, {how}", "≤ 1.5× local", figures, ratio <= 1.5)

    local = {objective: best(objective) for objective in ("like", "rating")}
    errors = [error()]
    yield beside("like", "starting and stopping `--ray local`", best("like", "--ray", "local"))
    with two_nodes(memory=4 << 30) as nodes:
        for objective in local:
            spread = best(objective, "--ray", nodes.address)
            yield beside(objective, "on a running cluster", spread)
            figures = "command {:.1f} GB, a worker {:.1f}; ".format(*spread[1:])
            yield Row("… own memory", "", f"{figures}local {local[objective][1]:.1f}")
        errors.append(error())
        small = [
            best("like", *more, log="small.parquet")[0] for more in (("--ray", nodes.address), ())
        ]
        figures = "{:.1f} s against {:.1f}".format(*small)
        yield Row("The cost of starting workers: a like fit of 10,000 rows", "", figures)
        fit(folder, "rating", "--ray", nodes.address, after=(spread[0] / 2, nodes.lose_a_node))
        errors.append(error())
    figures = "local {:.5f}, Ray {:.5f}, with a node killed halfway {:.5f}".format(*errors)
    yield Row("RMSE of the rating fit", "the same to 0.001", figures, np.ptp(errors) <= 0.001)


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from replicas(Path(folder))
        yield from on_ray(Path(folder))
