"""A shop's surfaces and feeds over HTTP and the command line, beside the library's."""

import json

import polars as pl
import pytest
from serving import ADMIN, in_process, items, post

import palate
from palate.store.database import Store
from palate.store.export import export

RULES = {
    "where": {"brand": {"not": ["thrift"]}, "added": {"min": "2023-02-01"}},
    "boost": [{"where": {"brand": "Hillside"}, "by": 3}],
    "at_most": {"aisle": 3},
    "pin": ["P381"],
    "repeats": True,
}
TYPED = ["--where", "brand!=thrift", "--where", "added>=2023-02-01", "--boost", "brand=Hillside:3"]
TYPED += ["--at-most", "aisle=3", "--pin", "P381", "--repeats", "true"]


@pytest.fixture
def model(grocer, tmp_path):
    grocer.save(tmp_path / "model.palate")
    return tmp_path / "model.palate"


def test_the_three_interfaces_agree(grocer, model, run, tmp_path):
    def printed(command, *words):
        return json.loads(run(command, model, *words, "--json"))

    with in_process(model, tmp_path / "store") as client:
        for user, more in ((1000, {"offset": 5}), (None, {"given": ["P000"]})):
            words = ["1000", "--offset", 5] if user else ["--given", "P000"]
            slates = (
                post(client, "recommend", user=user, explain=True, **RULES, **more),
                printed("recommend", *words, *TYPED),
            )
            assert (
                items(slates[0])
                == items(slates[1])
                == grocer.recommend(user, **RULES, **more).items
            )
        assert (
            items(post(client, "trending"))
            == [row["item"] for row in printed("trending")]
            == grocer.trending().items
        )
        assert (
            items(post(client, "search", query="creme fr"))
            == [row["item"] for row in printed("search", "creme", "fr")]
            == grocer.search("creme fr").items
        )
        assert post(client, "audience", item="P000")["users"] == printed("audience", "P000")
        assert (
            client.get("/v1/users", headers=ADMIN).json()["users"]
            == printed("users")
            == grocer.users
        )
        assert client.get("/v1/users").status_code == 403
        batch = post(client, "recommend/batch", users=grocer.users, k=2)["slates"]
    assert "800 rows" in run("recommend", model, "--all", "-k", 2, "-o", "all.csv")
    assert pl.read_csv("all.csv")["item"].to_list() == [
        item for slate in batch for item in items(slate)
    ]
    assert "--all needs -o" in run("recommend", model, "--all", fails=True)
    assert "--boost takes" in run("recommend", model, "a", "--boost", "brand=Acme", fails=True)


def test_stable_pages_and_pins_have_no_cooldown_on_any_replica(serve, store):
    with serve(random_share=1.0) as client:
        page, cart = (
            post(client, "recommend", user=1000, **more)
            for more in ({"offset": 0}, {"given": ["P000"]})
        )
        assert [
            post(client, "recommend", user=1000, pin=["P381"])["items"][0]["item"] for _ in range(3)
        ] == ["P381"] * 3
        assert post(client, "recommend", user=1000, offset=0)["items"] == page["items"]
        assert post(client, "recommend", user=1000, given=["P000"])["items"] == cart["items"]
        first = post(client, "recommend", user=1001, offset=0)
    with serve(random_share=0.0) as client:
        assert items(post(client, "recommend", user=1001)) == items(first)
    assert not any("given" in row.context for row in Store(store).decisions())


def test_a_store_with_rules_can_be_replayed(model, tmp_path, run):
    with in_process(model, tmp_path / "store.db", random_share=0.0) as client:
        for user in range(1000, 1030):
            slate = post(
                client, "recommend", user=user, **RULES, **({"offset": 3} if user % 2 else {})
            )
            post(
                client,
                "feedback",
                user=user,
                item=items(slate)[user % 3],
                value=1,
                decision=slate["decision"],
            )
    assert "Logged decisions: 30." in run(
        "estimate", "store.db", "--model", model, "--policy", "greedy"
    )


def test_a_backfill_keeps_its_times_and_baskets(serve, store, tmp_path):
    line = {
        "user": "bo",
        "event": "purchase",
        "time": "2024-03-01T10:00:00Z",
        "basket": 77,
        "event_id": "77",
    }
    feed = [line | {"item": item} for item in ("P000", "nope", "P010")] + [
        line | {"item": "P000", "event": "Order Refunded"}
    ]
    with serve() as client:
        assert (
            "events.1" in client.post("/v1/feedback/batch", json={"events": feed}).json()["error"]
        )
        receipts = [
            post(client, "feedback/batch", events=feed, skip_unknown=True) for _ in range(2)
        ]
        assert receipts == [
            {"accepted": n, "duplicates": 2 - n, "ignored": 1, "unknown": ["nope"]} for n in (2, 0)
        ]
        assert post(client, "feedback", **feed[0] | {"time": 1709373600})["accepted"] == 1
        for time in ("soon", 1.7e12, "2999-01-01"):
            assert (
                "time" in client.post("/v1/feedback", json=feed[0] | {"time": time}).json()["error"]
            )
    with serve() as client:
        assert [x["time"] for x in client.get("/v1/users/bo").json()["feedback"]] == [
            1709287200,
            1709373600,
        ]
    export(Store(store), tmp_path / "events.parquet")
    assert pl.read_parquet(tmp_path / "events.parquet")["basket"].to_list() == ["77"] * 3


def test_events_that_a_log_was_told_to_ignore_are_ignored_live(run):
    log = {"user": [1, 1, 2], "item": [1, 2, 1], "event": ["purchase", "scroll", "view"]}
    palate.Recommender().fit(palate.read(log, strengths={"scroll": None})).save("model")
    assert "Ignored" in run("observe", "model", 2, 1, "--event", "scroll")
    assert "Skipped" in run("observe", "model", 2, 9, "--event", "view", "--skip-unknown")
    run("observe", "model", 3, 1, "--event", "view", "--time", "2024-03-01T10:00", "--basket", "b")
    assert palate.load("model").history(3)[0].time == 1709287200
