"""What users stored with a release opens whole. `released/write.py` made these files."""

import gzip
import json
import shutil
from pathlib import Path

import psycopg
import pytest
from numpy.testing import assert_allclose
from released.views import ADMIN, CONTEXTS, of_bandit, of_recommender, of_service
from starlette.testclient import TestClient

import palate
from palate.service.app import create_app
from palate.service.settings import Settings

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("released/*/said.json.gz"))
A_MOMENT_LATER = 1.7e9 + 121


def unpacked(path):
    return gzip.decompress(path.read_bytes())


def cases(kind):
    return [
        pytest.param(folder / name, said, id=f"{folder.name}-{name}")
        for folder in RELEASES
        for name, said in json.loads(unpacked(folder / "said.json.gz"))[kind].items()
    ]


def assert_same(now, then):
    assert now["facts"] == then["facts"]
    assert_allclose(now["numbers"], then["numbers"], atol=2e-3)


@pytest.mark.parametrize(("stem", "said"), cases("recommenders"))
def test_a_recommender_opens_whole_and_lives_on(stem, said, tmp_path):
    rec = palate.load(f"{stem}.palate")
    assert_same(of_recommender(rec), said)
    rec.save(tmp_path / "again")
    assert_same(of_recommender(rec := palate.load(tmp_path / "again")), said)
    before = rec.history("ana")
    rec.observe("visitor", 20, event="purchase")
    if rec.model.name in ("hybrid", "pmf"):
        rec.refit()
    assert len(set(rec.history("ana")) - set(before)) == 1


@pytest.mark.parametrize(("stem", "said"), cases("bandits"))
def test_a_bandit_opens_whole_and_takes_its_waiting_reward(stem, said, tmp_path):
    palate.load(f"{stem}.palate").save(tmp_path / "again")
    for path in (f"{stem}.palate", tmp_path / "again"):
        assert_same(of_bandit(bandit := palate.load(path), said["form"]), said)
    assert [bandit.observe("open", 1, time=A_MOMENT_LATER) for _ in range(2)] == [True, False]
    assert bandit.choose(CONTEXTS[said["form"]][0], time=A_MOMENT_LATER).arm in bandit.arms


@pytest.fixture
def serve(stem, request, tmp_path):
    """Serves a copy of a released store, with the file that it was started from."""
    if stem.suffix == ".sqlite":
        (store := tmp_path / "store.db").write_bytes(unpacked(Path(f"{stem}.gz")))
    else:
        store = request.getfixturevalue("postgres").database()
        with psycopg.connect(store) as connection:
            connection.execute(unpacked(Path(f"{stem}.gz")))
    model = shutil.copy(stem.with_suffix(".palate"), tmp_path / "model.palate")

    def serve(model=model):
        settings = Settings(str(model), str(store), admin_key="admin", refit_every=0)
        return TestClient(create_app(settings), base_url="http://localhost", headers=ADMIN)

    return serve


@pytest.mark.parametrize(("stem", "said"), cases("stores"))
def test_a_store_opens_whole_and_lives_on(stem, said, serve):
    for _ in range(2):
        with serve() as client:
            assert of_service(client) == said
            assert client.get("/v1/report").json()["stale_since"] is None
    if stem.stem == "shop":
        route, old = (
            "feedback",
            {"user": "after", "item": 10, "value": 4, "event_id": "order-after"},
        )
        new = {**old, "item": 14, "event_id": "order-later"}
    else:
        route, old, new = "reward", None, {"decision": "open", "reward": 1}
    with serve() as client:
        bodies = [new, new, old or new]
        assert [client.post(f"/v1/{route}", json=b).json()["accepted"] for b in bodies] == [1, 0, 0]


@pytest.mark.parametrize(("stem", "said"), [c for c in cases("stores") if "shop" in c.id])
def test_a_stores_events_replay_onto_a_new_file(stem, said, serve, tmp_path):
    palate.load(stem.with_suffix(".palate")).refit().save(tmp_path / "newer.palate")
    with serve(tmp_path / "newer.palate") as client:
        assert of_service(client) == {**said, "version": said["version"] + 1}
