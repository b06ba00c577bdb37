import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from two_nodes import two_nodes

import palate
from palate.data import tasks
from palate.evaluate.simulation import compare

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as nodes:
        yield nodes


def shard(frame, folder, files=3):
    folder.mkdir()
    for number, part in enumerate(frame.iter_slices(len(frame) // files + 1)):
        part.write_parquet(folder / f"part-{number}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture
def split(tmp_path, rng):
    # Large enough that Ray keeps the blocks on its nodes, and not inline with this process.
    log = palate.synthetic.world(users=3000, items=300).log
    frame = pl.DataFrame({"user": log.users, "item": log.items, "rating": log.ratings})
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    return shard(frame[2000:], tmp_path / "log"), frame[:2000]


def rmse(rec, test):
    return np.sqrt(
        np.mean((rec.predict(test["user"], test["item"]).mean - test["rating"].to_numpy()) ** 2)
    )


def test_a_fit_equals_the_local_one_though_a_node_is_lost(nodes, split, tmp_path):
    folder, test = split

    def lose_a_node(task, done, total):
        if (task, done) == ("Fitting ratings", 5):
            nodes.lose_a_node()
            ray.kill(squatter)

    with palate.connect(nodes.address), palate.watch(lose_a_node):
        # With the head's core taken, every block lands on the node that is to be lost.
        on_head = {"num_cpus": 1, "resources": {"node:__internal_head__": 0.1}}
        squatter = ray.remote(**on_head)(type("Squatter", (), {})).remote()
        ray.get(squatter.__ray_ready__.remote())
        shards = palate.read_shards(folder)
        places = ray.experimental.get_object_locations(shards.blocks).values()
        assert all(nodes.second.node_id in place["node_ids"] for place in places)
        palate.Recommender("rating").fit(shards).save(tmp_path / "model")
        assert sum(not node["Alive"] for node in ray.nodes()) == 1
    spread, local = palate.load(tmp_path / "model"), palate.Recommender("rating").fit(folder)
    assert rmse(spread, test) == pytest.approx(rmse(local, test), abs=1e-4)
    assert spread.history(7) == local.history(7)


def messy(kind, rng, size=4000):
    """Pairs repeat across files, some ids are blank, and the last file alone shows the scale."""
    users = [None if user == 0 else f"u{user}" for user in rng.integers(0, 150, size)]
    times = pl.Series(rng.integers(1.6e9, 1.7e9, size)).scatter(range(size // 2), None)
    values = {
        "ratings": {"stars": np.append(rng.integers(1, 5, size - 1), 10), "time": times},
        "counts": {"plays": rng.integers(1, 50, size)},
        "clicks": {"clicked": rng.random(size) < 0.2},
        "events": {
            "event": [None] * (size // 2)
            + [*rng.choice(["view", "shown", "buy", "refund"], size // 2)]
        },
        "rates": {"impressions": rng.integers(1, 9, size), "clicks": rng.integers(0, 2, size)},
    }
    return pl.DataFrame({"user": users, "item": rng.integers(0, 60, size), **values[kind]})


def test_shards_are_read_as_one_log(nodes, tmp_path, rng):
    outcomes = ("ratings", "counts", "clicks", "events", "rates")
    frames = {kind: messy(kind, rng) for kind in outcomes}
    items = {"item": range(70), "price": range(70)}
    with palate.connect(nodes.address):
        folders = [shard(frames[kind], tmp_path / kind) for kind in outcomes]
        fits = [palate.Recommender().fit(folder, items=items) for folder in folders]
    for kind, spread in zip(outcomes, fits, strict=True):
        local = palate.Recommender().fit(frames[kind], items=items)
        assert (spread.summary, spread.history("u3")) == (local.summary, local.history("u3"))
        guesses = (rec.predict("u3", range(70)).mean for rec in (spread, local))
        assert_allclose(*guesses, atol=2e-3)
        spread.observe("u3", 65, event="purchase")
        spread.forget("u4")
        assert spread.refit().history("u3")[-1].item == 65


def test_commands_on_a_cluster(nodes, run, ratings_csv, tmp_path):
    on_ray = ("--ray", nodes.address)
    assert run("fit", ratings_csv, *on_ray) == run("fit", ratings_csv)
    study = (
        "evaluate",
        ratings_csv,
        "--policy",
        "greedy,thompson",
        "--protocol",
        "open-catalogue",
        "--json",
    )
    assert json.loads(run(*study, *on_ray)) == json.loads(run(*study))
    assert "whole log" in run("fit", ratings_csv, "--model", "gibbs", *on_ray, fails=True)
    bad = pl.DataFrame({"user": range(90), "item": 1, "rating": ["4"] * 89 + ["good"]})
    error = run("fit", shard(bad, tmp_path / "bad"), *on_ray, fails=True)
    assert "row 90, column 'rating': 'good' is not a number" in error
    mixed = bad.with_columns(rating=4, time=pl.Series(["25/03/2024"] * 45 + ["03/25/2024"] * 45))
    assert "day first" in run("fit", shard(mixed, tmp_path / "mixed"), *on_ray, fails=True)


def test_seeds_are_spread_over_a_cluster(nodes):
    study = tasks.nonlinear(200), {"linear": {"model": "linear"}}, range(3)
    with palate.connect(nodes.address):
        spread = compare(*study)["linear"]
    assert_allclose([r.regrets for r in spread], [r.regrets for r in compare(*study)["linear"]])


def test_a_local_cluster_comes_and_goes(ratings_csv, tmp_path):
    command = [sys.executable, "-m", "palate", "fit", ratings_csv, "--ray", "local"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    assert len(palate.load(Path(tmp_path, "model.palate")).recommend("ana")) == 10


def test_a_wrong_address_is_one_line(run, ratings_csv):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "nowhere", "ray://127.0.0.1:1"):
            error = run("fit", ratings_csv, "--ray", address, fails=True)
            assert error.count("\n") == 1 and address in error
