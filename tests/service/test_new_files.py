"""Starting a store's service with another model file."""

import signal

import numpy as np
import polars as pl
import pytest
from click_logs import click_log, held
from serving import ADMIN, Server, answers, in_process, items, post, served

import palate
from palate.store.database import Store


def patch(client, item, **attributes):
    body = {"items": [{"item": item, "attributes": attributes}]}
    client.patch("/v1/items", json=body, headers=ADMIN).raise_for_status()


def test_the_demo_touches_no_store_and_leaves_nothing(model, run, tmp_path):
    with in_process(model, tmp_path / "db"):
        before = Store(str(tmp_path / "db")).generations.head()
    (scratch := tmp_path / "scratch").mkdir()
    with Server("--demo", PALATE_STORE=str(tmp_path / "db"), TMPDIR=str(scratch)) as demo:
        assert any(scratch.iterdir())
        demo.process.terminate()
        assert demo.process.wait(60) == -signal.SIGTERM
    assert (Store(str(tmp_path / "db")).generations.head(), list(scratch.iterdir())) == (before, [])
    assert "no --store" in run("serve", "--demo", "--store", tmp_path / "db", fails=True)


def test_an_old_or_unrelated_file_is_refused_unless_forced(serve, model, likes, store, tmp_path):
    likes.copy().refit().save(tmp_path / "newer")
    palate.Recommender().fit({"user": [1, 2], "item": ["a", "b"]}).save(tmp_path / "other ids")
    likes.update_items({item: {"title": f"Shoe {item}"} for item in likes.items})
    likes.save(tmp_path / "other titles")
    for file in (model, tmp_path / "newer"):
        with serve(file) as client:
            post(client, "feedback", user="ana", item=1, value=5)
    before = Store(store).generations.head()
    for file, fault in (
        (model, "moved on"),
        (tmp_path / "other ids", "other items"),
        (tmp_path / "other titles", "other items"),
    ):
        with pytest.raises(palate.InputError, match=f"{fault}.*--force"):
            serve(file)
    assert Store(store).generations.head() == before
    for force in (True, False):
        with serve(model, force=force) as client:
            assert (answers(client, "ana"), client.get("/health").json()["version"]) == ({1: 5}, 3)


def test_a_bandit_with_other_arms_is_refused(serve, bandit_model):
    with serve(bandit_model):
        palate.Bandit(["x", "y"]).save(bandit_model)
    with pytest.raises(palate.InputError, match="other arms"):
        serve(bandit_model)


def test_the_later_of_the_file_and_an_event_stands(serve, likes, store, tmp_path):
    with serve() as client:
        added = [
            {"item": id, "attributes": {"price": 1, "size": "XL"}} for id in (5001, 5002, 5003)
        ]
        post(client, "items", ADMIN, items=added)
        post(client, "feedback", user="ana", item=5002, value=5)
        for price in (2, 3):
            for item in (5001, 1, 2):
                patch(client, item, price=price, colour=f"shade {price}")
        client.delete("/v1/items/4", headers=ADMIN).raise_for_status()
        likes.add_items([5001, 5003], {"price": [10, 10], "size": [42, 44]})
        likes.update_items({1: {"price": 10}, 3: {"price": 10}})
        likes.remove_items([5003])
        likes.save(tmp_path / "newer")
        patch(client, 3, price=4)
    with serve(tmp_path / "newer") as client:
        assert answers(client, "ana") == {5002: 5}
    rec = served(store)
    found = {item: rec.attributes(item) for item in (5001, 5002, 1, 2, 3)}
    assert {item: own["price"] for item, own in found.items()} == {
        5001: 10,
        5002: 1,
        1: 10,
        2: 3,
        3: 4,
    }
    assert [found[item]["colour"] for item in (5001, 1, 2)] == ["shade 3"] * 3
    assert {5001, 5002, 5003, 4} & set(rec.items) == {5001, 5002}


def test_changing_a_files_users_does_not_renew_its_prices(serve, likes, store, tmp_path):
    likes.update_items({1: {"price": 10}})
    likes.save(tmp_path / "priced")
    with serve(tmp_path / "priced") as client:
        patch(client, 1, price=5)
    likes.forget(3)
    likes.refit().save(tmp_path / "priced")
    with serve(tmp_path / "priced"):
        assert served(store).attributes(1)["price"] == 5


def test_an_old_retraction_leaves_a_later_answer(serve, likes, tmp_path):
    with serve() as client:
        for item in (1, 2):
            post(client, "feedback", user="ana", item=item, value=1)
            likes.observe("ana", item, 1)
            post(client, "retract", user="ana", item=item)
    likes.observe("ana", 1, 5)
    likes.save(tmp_path / "newer")
    with serve(tmp_path / "newer") as client:
        assert answers(client, "ana") == {1: 5}


@pytest.mark.parametrize(("suffix", "step"), [("parquet", 0), ("csv", 0), ("parquet", 1)])
def test_a_fit_on_the_stores_export_counts_nothing_twice(
    serve, store, run, rng, tmp_path, suffix, step
):
    palate.Recommender().fit(click_log(rng)).save(tmp_path / "clicks")
    users = [f"u{n}" for n in range(4)]

    def visit(client):
        user, choice = str(rng.choice(users)), rng.random()
        slate = post(client, "recommend", user=user, k=4)
        for item in rng.permutation(items(slate))[:2].tolist():
            if choice < 0.1:
                post(client, "retract", user=user, item=item)
            else:
                said = {"value": int(rng.random() < 0.2)} if choice < 0.9 else {"event": "click"}
                post(client, "feedback", user=user, item=item, decision=slate["decision"], **said)

    with serve(tmp_path / "clicks", rest=0) as client:
        for _ in range(30):
            visit(client)
        run("export", store, "-o", f"events.{suffix}")
        for _ in range(5):
            visit(client)
        post(client, "refit", ADMIN)
    events = getattr(pl, f"read_{suffix}")(f"events.{suffix}")
    events = events.with_columns(pl.col("time").floor()) if step else events
    log = palate.read(events, rating="value", values="binary", impressions=True)
    palate.Recommender().fit(log, items={"item": range(12)}).save(tmp_path / "newer")
    palate.load(tmp_path / "clicks").refit().save(tmp_path / "without")
    totals = []
    for file in ("without", "newer"):
        with serve(tmp_path / file):
            rec = served(store)
        found = {
            (user, str(item)): own[:2] for user in users for item, own in held(rec, user).items()
        }
        totals.append(dict(sorted(found.items())))
    assert list(totals[0]) == list(totals[1])
    np.testing.assert_allclose(*(list(found.values()) for found in totals), atol=1e-6)


def test_a_file_that_has_seen_the_stores_events_counts_them_once(serve, store, rng, tmp_path):
    palate.Recommender().fit(click_log(rng)).save(tmp_path / "clicks")
    with serve(tmp_path / "clicks") as client:
        for value, decision in ((0, "a"), (0, "b"), (1, "c"), (1, None), (0, None)):
            post(
                client, "feedback", user="ana", item=3, value=value, decision=decision, event_id="e"
            )
        post(client, "refit", ADMIN)
    served(store).refit().save(tmp_path / "newer")
    with serve(tmp_path / "newer"):
        assert held(served(store), "ana")[3][:2] == (0.4, 5)


def test_a_file_with_no_items_takes_them_from_the_store(serve, tmp_path):
    for repeats in (False, True):
        palate.Recommender(repeats=repeats).save(tmp_path / "blank")
        with serve(tmp_path / "blank") as client:
            post(client, "items", ADMIN, items=[{"item": "a"}], event_id="once")
            assert items(post(client, "recommend", user="ana")) == ["a"]
