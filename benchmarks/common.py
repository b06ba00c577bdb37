import functools
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import palate

DATA = Path(os.environ.get("PALATE_DATA", Path(__file__).parents[2] / "shared" / "data"))
SEEDS = (0, 1, 2)


class Row(NamedTuple):
    measure: str
    target: str
    measured: str
    met: bool | None = None


def machine(packages):
    cpus = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    versions = ", ".join(
        f"{p} {importlib.metadata.version(p)}" for p in ("numpy", "numba", *packages)
    )
    return (
        f"{os.cpu_count()} cores ({name[1] if name else platform.machine()}), Python "
        f"{platform.python_version()}, {versions}"
    )


@functools.cache
def log(name):
    if name == "jester":
        return palate.datasets.jester(DATA)
    return palate.read(DATA / {"lastfm-2k": "lastfm-2k/user_artists.dat"}.get(name, name))


def seconds(work, repeats=3):
    """The quickest of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def als(likes, **settings):
    import implicit

    with threadpool_limits(1, "blas"):
        model = implicit.als.AlternatingLeastSquares(**settings)
        model.fit(scipy.sparse.csr_matrix(likes), show_progress=False)
    return model


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "palate", *map(str, arguments)], check=True, capture_output=True
    )


def alone(code):
    """Run code in a new process. Returns the numbers that it prints, then its peak memory in GB."""
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run(
        [sys.executable, "-c", code + peak], check=True, stdout=subprocess.PIPE, text=True
    )
    *numbers, kilobytes = map(float, done.stdout.split())
    return *numbers, kilobytes / 1e6


def rating_split(name):
    """u1, or a random 20% of ml-100k or 10% of ml-1m."""
    if name == "u1":
        return tuple(palate.read(DATA / "ml-100k" / part) for part in ("u1.base", "u1.test"))
    held = np.random.default_rng(0).random(len(log(name))) < (0.1 if name == "ml-1m" else 0.2)
    return log(name)[~held], log(name)[held]


def rmse(predicted, test):
    return float(np.sqrt(np.mean((predicted - test.ratings) ** 2)))


def accuracy(name, seeds=SEEDS, **settings):
    """Mean RMSE over seeds, and the share of ratings inside the 90% interval."""
    train, test = rating_split(name)
    results = []
    for seed in seeds:
        guess = (
            palate.Recommender("rating", seed=seed, **settings)
            .fit(train)
            .predict(test.users, test.items)
        )
        low, high = guess.interval(0.9)
        results.append(
            (rmse(guess.mean, test), np.mean((low <= test.ratings) & (test.ratings <= high)))
        )
    return np.mean(results, axis=0)
