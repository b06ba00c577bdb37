"""One use of each dependency. `make oldest` runs this on the lowest versions that are declared."""

import subprocess
import sys

import polars as pl
import pytest
from serving import ADMIN, Server, answers, items

import palate


def test_commands(run, ratings_csv):
    pl.read_csv(ratings_csv).write_parquet("ratings.parquet")
    run("fit", "ratings.parquet", "-o", "shop", "--objective", "rating")
    run("observe", "shop", "ana", 1, 5)
    assert "mean" in run("recommend", "shop", "ana")
    assert "No such option" in run("recommend", "shop", "--nonsense", fails=True)
    assert "Usage" in run("serve", "--help")
    assert "report.html" in run(
        "evaluate", ratings_csv, "--protocol", "open-catalogue", "--policy", "greedy"
    )


def test_tables_from_other_programs(tmp_path):
    (tmp_path / "log.csv").write_bytes("user;item;rating\nZoë;1;4,5\nbo;2;1\n".encode("cp1252"))
    pl.DataFrame({"user": ["Zoë", "bo"], "item": [1, 2], "rating": [4.5, 1]}).write_excel(
        tmp_path / "log.xlsx"
    )
    for name in ("log.csv", "log.xlsx"):
        log = palate.read(tmp_path / name)
        assert (log.users[0], log.ratings[0]) == ("Zoë", 4.5)


def test_the_service(model, store):
    with Server(model, "--store", store, "--workers", 2 if "://" in store else 1) as server:
        item = items(server.post("recommend", user="ana"))[0]
        server.post("feedback", user="ana", item=item, value=5, event_id="e1")
        assert answers(server.client, "ana") == {item: 5}
        for path in ("/metrics", "/openapi.json", "/try"):
            server.client.get(path).raise_for_status()
        server.client.delete("/v1/users/ana", headers=ADMIN).raise_for_status()


@pytest.mark.parametrize("name", ["laplace-last-layer", "mcmc"])
def test_neural_bandits(name):
    bandit = palate.Bandit(model=name).fit([[1.0], [-1.0]] * 3, ["a"] * 6, [1, 0] * 3)
    assert bandit.predict([1.0])["a"][0] > bandit.predict([-1.0])["a"][0]


def test_local_clusters_one_after_another():
    code = (
        "import sys, palate\n"
        "for _ in range(2):\n"
        "    with palate.connect('local'):\n"
        "        print(palate.compute.cluster.each('Adding', sum, [[1, 2], [3, 4]]))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, timeout=200)
        == "[3, 7]\n" * 2
    )
