"""The JAX models on a GPU

Nothing needs a GPU. Each model runs twice on one machine, in a new process: with JAX held to the
processor, and then on its default device. Times include compiling. A bandit plays 2,000 shuffled rows of
shuttle, where always guessing the commonest class earns about 1,570. A recommender fits u1 of ml-100k.
"""

import os
import subprocess
import sys

from benchmarks.common import Row

PACKAGES = ("jax", "flax", "blackjax")
_BANDIT = """
task = tasks.labelled(DATA / TABLES["shuttle"]).shuffled(0, 2000)
start = time.perf_counter()
figure = f"earns {simulate(task, model=MODEL).rewards.sum():,.0f}"
"""
_RECOMMENDER = """
train, test = rating_split("u1")
start = time.perf_counter()
guess = palate.Recommender("rating", model=MODEL).fit(train).predict(test.users, test.items)
figure = f"RMSE {rmse(guess.mean, test):.3f}"
"""
_PROGRAM = """import time, jax, palate
from benchmarks.common import DATA, rating_split, rmse
from palate.data import tasks
from palate.evaluate.simulation import simulate
from palate.evaluate.studies.deep_bandits import TABLES
MODEL = {model!r}
{work}
print(f"{{jax.devices()[0].device_kind}}: {{time.perf_counter() - start:.1f}} s, {{figure}}")
"""


def on(platform, model, work):
    command = [sys.executable, "-c", _PROGRAM.format(model=model, work=work)]
    environment = os.environ | {"JAX_PLATFORMS": platform}
    return subprocess.check_output(command, env=environment, text=True).strip()


def run():
    bandits = dict.fromkeys(("laplace-last-layer", "ekf-subspace", "mcmc"), _BANDIT)
    for model, work in (dict.fromkeys(("svi-pmf", "svi-nnmf"), _RECOMMENDER) | bandits).items():
        yield Row(
            f"`{model}`", "", "; ".join(on(platform, model, work) for platform in ("cpu", ""))
        )
