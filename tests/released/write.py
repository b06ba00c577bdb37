"""Write what a release stores, from generated data, and what that release says of each file.

Run it on the release's own source, once, and never again for that release:

    PYTHONPATH=RELEASE/src:tests python tests/released/write.py tests/released/VERSION
"""

import gzip
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
from postgres import running
from starlette.testclient import TestClient

import palate
from palate import contextual, factor
from palate.service.app import create_app
from palate.service.settings import Settings

sys.path.append(str(Path(__file__).parent))
from views import ADMIN, CONTEXTS, of_bandit, of_recommender, of_service

START, CENTURY = 1.7e9, 100 * 365 * 86_400.0
WORLD = palate.synthetic.world(users=60, items=24)
ITEMS = {
    "item": range(24),
    "title": [f"Film {item}" for item in range(24)],
    "genre": WORLD.genres.tolist(),
    "price": np.arange(24) + 0.5,
    "vector": np.arange(72).reshape(24, 3) % 7 / 7,
}
USERS = {"user": range(60), "age": [20 + user % 40 for user in range(60)]}
NETWORK = {"iterations": 100, "rank": 3, "product_rank": 2, "hidden": (4,), "samples": 20}


def lived_in(rec, like, dislike):
    """With every kind of change since the fit."""
    rec.add_items(["new", uuid.UUID(int=9)], {"genre": ["Horror", None], "price": [9, 12]})
    rec.update_items({1: {"price": 2, "tags": ["a", "b"]}})
    rec.remove_items([2])
    rec.add_users({"ana": {"age": 31, "town": "Århus"}, "gone": {"age": 50}})
    answers = [("ana", 1, like), ("ana", "new", like), ("visitor", 3, dislike), (5, 4, like)]
    for second, (user, item, value) in enumerate([*answers, ("gone", 1, like), ("ana", 6, like)]):
        rec.observe(user, item, value, time=START + second)
    rec.observe("ana", 7, event="view", time=START + 10)
    rec.skip("ana", 8, time=START + 11)
    rec.retract("ana", 6)
    rec.merge_users("visitor", "ana")
    rec.forget("gone")
    rec.forget(4)
    return rec


def recommenders():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random(WORLD.appeal.shape) < WORLD.appeal**2 / 20)
    pairs = {"user": users, "item": items, "time": START - rng.random(len(users)) * 1e7}
    stars = {**pairs, "rating": np.round(2 * WORLD.appeal[users, items] - 3).clip(1, 5)}
    models = {
        "likes": "likes",
        "pmf": "pmf",
        "gibbs": factor.Gibbs(samples=3, burn_in=2),
        "svi-pmf": factor.SVIPMF(iterations=100, rank=3, samples=20),
        "svi-pmf-finetune": factor.SVIPMF(
            iterations=100, rank=3, samples=20, feedback="finetune", finetune_iterations=10
        ),
        "svi-nnmf": factor.SVINNMF(**NETWORK),
        "nnmf": factor.NNMF(**NETWORK),
    }
    for name, model in models.items():
        yield (
            name,
            lived_in(palate.Recommender(model=model).fit(stars, items=ITEMS, users=USERS), 5, 1),
        )
    drifting = palate.Recommender(half_life=5e6, item_half_life=5e6, repeats=True, policy="ucb:0.8")
    yield "likes-drifting", lived_in(drifting.fit(stars), 5, 1)
    yield "likes-refitted", lived_in(palate.Recommender().fit(stars), 5, 1).refit()
    events = {**pairs, "event": rng.choice(["view", "cart", "purchase"], len(users))}
    yield "likes-events", lived_in(palate.Recommender().fit(events), 4, 0)
    shown = {"user": rng.integers(0, 60, 3000), "item": rng.integers(0, 24, 3000)}
    shown["clicked"] = rng.random(3000) < 0.05 + shown["item"] / 100
    yield "likes-impressions", lived_in(palate.Recommender().fit(shown), 1, 0)
    for name, answers in (("no-log", 0), ("no-log-refitted", 300)):
        rec = palate.Recommender()
        rec.add_items(ITEMS)
        for turn in range(answers):
            rec.observe(turn % 60, turn % 23, int(rng.random() < 0.3), time=START - 1000 + turn)
        yield name, lived_in(rec, 1, 0)


def bandits():
    def played(bandit, form, only_clicks=False, arms=None):
        rng = np.random.default_rng(0)
        for turn in range(120):
            x = rng.normal()
            context = [x, 1.0] if form == "vector" else {"x": x, "device": "ab"[turn % 2]}
            choice = bandit.choose(context, arms=arms, id=f"d{turn}", time=START + turn)
            reward = (x > 0) == (choice.arm == "a")
            if turn < 115 and (reward or not only_clicks):
                bandit.observe(choice, reward, time=START + turn)
        bandit.choose(CONTEXTS[form][0], arms=arms, id="open", time=START + 120)
        return bandit

    for name, make in contextual.MODELS.items():
        fields = {"hidden": (3,), "epochs": 10, "dimensions": 5, "samples": 20}
        small = {
            key: value
            for key, value in fields.items()
            if hasattr(make, "curvature") and hasattr(make, key)
        }
        yield (
            f"bandit-{name}",
            "vector",
            played(palate.Bandit(["a", "b", 3], model=make(**small)), "vector"),
        )
    yield "bandit-clicks", "dict", played(palate.Bandit(["a", "b"], wait=60), "dict", True)
    stories = {"a": {"section": "sport", "age": 2}, "b": {"section": "arts", "age": 30}}
    yield "bandit-features", "dict", played(palate.Bandit(stories, forgetting=0.001), "dict")
    fresh = palate.Bandit(["a", "b"], policy="thompson", default_reward=None)
    fresh.choose(CONTEXTS["dict"][0], id="open", time=START + 120)
    yield "bandit-fresh", "dict", fresh


def shop_traffic(client):
    def send(method, route, **body):
        return client.request(method, f"/v1/{route}", json=body or None).raise_for_status().json()

    for half in ("before", "after"):
        items = [{"item": f"{half}-{n}", "attributes": {"price": n}} for n in (1, 2)]
        send("POST", "items", items=items, event_id=f"items-{half}")
        send("PATCH", "items", items=[{"item": 9 + len(half), "attributes": {"price": 99}}])
        send("PUT", "items", items=[{"item": f"{half}-3", "attributes": {"title": "=Put"}}])
        send("DELETE", f"items/{half}-2")
        send("PUT", f"users/{half}", attributes={"age": 30})
        slate = send("POST", "recommend", user=half, k=4, exclude=[10, 11, 12, 13])
        send(
            "POST",
            "feedback",
            user=half,
            item=slate["items"][2]["item"],
            value=5,
            decision=slate["decision"],
        )
        send("POST", "feedback", user=half, item=10, value=4, event_id=f"order-{half}")
        send("POST", "feedback", user=half, item=11, skipped=True)
        send("POST", "feedback", user=half, item=12, value=2)
        send("POST", "retract", user=half, item=12)
        send("POST", "feedback", user=f"{half}-visitor", item=13, event="purchase")
        send("POST", "merge", visitor=f"{half}-visitor", user=half)
        if half == "before":
            send("POST", "feedback", user="erased", item=1, value=5, event_id="order-erased")
            send("DELETE", "users/erased")
            send("DELETE", "users/7")
            send("POST", "refit")


def bandit_traffic(client):
    def send(route, **body):
        return client.post(f"/v1/{route}", json=body).raise_for_status().json()

    send("arms", arm="c")
    for turn, x in enumerate(np.random.default_rng(0).normal(size=40).tolist()):
        arms = ["a", "b", "met"] if turn == 30 else None
        choice = send("choose", context={"x": x, "device": "a"}, id=f"d{turn}", arms=arms)
        if turn % 10:
            send("reward", decision=choice["decision"], reward=(x > 0) == (choice["arm"] == "a"))
        if turn == 20:
            send("choose", context=CONTEXTS["dict"][0], id="open")
            yield


def fill(store, model, kind):
    def serve(**settings):
        settings = Settings(str(model), store, admin_key="admin", refit_every=0, **settings)
        return TestClient(create_app(settings), base_url="http://localhost", headers=ADMIN)

    if kind == "shop":
        with serve() as client:
            shop_traffic(client)
    else:
        with serve(snapshot_every=35) as client:
            for _ in bandit_traffic(client):
                time.sleep(1)  # for the snapshot
    with serve() as client:
        return of_service(client)


def main(folder):
    folder.mkdir(exist_ok=True)
    said = {"recommenders": {}, "bandits": {}, "stores": {}}
    for name, rec in recommenders():
        rec.save(folder / f"{name}.palate")
        said["recommenders"][name] = of_recommender(palate.load(folder / f"{name}.palate"))
    for name, form, bandit in bandits():
        bandit.save(folder / f"{name}.palate")
        said["bandits"][name] = of_bandit(palate.load(folder / f"{name}.palate"), form)
    palate.Recommender().fit(WORLD.log).save(folder / "shop.palate")
    palate.Bandit(["a", "b"], wait=CENTURY).save(folder / "offers.palate")
    with running() as server, tempfile.TemporaryDirectory() as scratch:
        for kind in ("shop", "offers"):
            path, url = Path(scratch, f"{kind}.db"), server.database()
            said["stores"][f"{kind}.sqlite"] = fill(str(path), folder / f"{kind}.palate", kind)
            with path.open("rb") as plain, gzip.open(folder / f"{kind}.sqlite.gz", "wb") as packed:
                shutil.copyfileobj(plain, packed)
            said["stores"][f"{kind}.sql"] = fill(url, folder / f"{kind}.palate", kind)
            dump = subprocess.check_output(
                [server.programs / "pg_dump", "-O", "--inserts", url], text=True
            )
            # Plain SQL, without comments or psql's own commands.
            (folder / f"{kind}.sql.gz").write_bytes(
                gzip.compress(re.sub(r"(?m)^(--|\\).*\n", "", dump).encode())
            )
    (folder / "said.json.gz").write_bytes(gzip.compress(json.dumps(said).encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
