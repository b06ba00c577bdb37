"""One request or one client must not harm the rest."""

import json
import tracemalloc

import pytest
from serving import ADMIN, in_process

import palate
from palate.store.database import Store

JSON = {"content-type": "application/json; charset=utf-8", **ADMIN}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("which", "method", "route", "make", "cause"),
    [
        ("model", "PUT", "users/x", lambda: {"attributes": {"v": [1] * 100_000}}, "8,192"),
        ("model", "PUT", "users/x", lambda: {"attributes": {"v": "a|" * 500_000}}, "100 tags"),
        (
            "model",
            "PUT",
            "users/x",
            lambda: {"attributes": dict.fromkeys(range(101), 1)},
            "100 in all",
        ),
        (
            "model",
            "PUT",
            "users/x",
            lambda: {"attributes": dict.fromkeys(range(100_000), 1)},
            "5000",
        ),
        (
            "model",
            "POST",
            "items",
            lambda: {"items": [{"item": f"n{n}", "attributes": {n: 1}} for n in range(4000)]},
            "cells",
        ),
        (
            "model",
            "POST",
            "recommend",
            lambda: {"user": "a", "exclude": [0.5] * 500_000},
            "exclude",
        ),
        ("model", "POST", "recommend", lambda: dict.fromkeys(range(100_000), 1), "unknown"),
        ("model", "POST", "feedback/batch", lambda: {"events": [1] * 500_000}, "events"),
        ("bandit_model", "POST", "choose", lambda: {"context": ["a"] * 500_000}, "context"),
        ("bandit_model", "POST", "choose", lambda: {"context": {"a": ["a"] * 500_000}}, "features"),
        (
            "bandit_model",
            "POST",
            "arms",
            lambda: {"arm": "c", "features": ["a"] * 500_000},
            "features",
        ),
    ],
)
def test_huge_input_is_refused_cheaply_and_not_stored(
    which, method, route, make, cause, request, tmp_path
):
    body, replies = json.dumps(make()), []
    with in_process(request.getfixturevalue(which), tmp_path / "db") as client:
        peak = peak_bytes(
            lambda: replies.append(
                client.request(method, f"/v1/{route}", content=body, headers=JSON)
            )
        )
    assert replies[0].status_code == 422 and cause in replies[0].json()["error"]
    assert peak < 40 * len(body) + 1e6
    assert list(Store(str(tmp_path / "db")).events()) == []


def test_one_user_cannot_take_all_the_names(likes):
    with pytest.raises(palate.InputError, match="100 in all"):
        for name in range(101):
            likes.add_users({"greedy": {f"a{name}": 1}})
    for name in range(200):
        likes.add_users({"blank": {f"b{name}": None}})
    assert len(likes._state.users.profiles.attributes.columns) == 100
    likes.add_users({"greedy": {"a0": 2}})


def test_one_users_attributes_cost_only_their_own_size(world):
    people = {"user": range(50_000), "town": ["a", "b"] * 25_000}
    rec = palate.Recommender(model="likes").fit(world.log, users=people)
    widest = {"town": list(map(str, range(100))), **{f"v{n}": [0.5] * 8192 for n in range(20)}}
    assert peak_bytes(lambda: rec.add_users({"ana": widest})) < 10e6
    assert peak_bytes(lambda: rec.copy().refit().recommend("ana")) < 40e6


def test_neither_repeating_nor_merging_gets_round_the_limits(world):
    rec = palate.Recommender().fit(world.log, users={"user": range(20_000), "town": ["a"] * 20_000})
    widest = {"ana": {"town": list(map(str, range(100))), "v": [0.5] * 1000}}
    assert peak_bytes(lambda: [rec.add_users(widest) for _ in range(700)]) < 3e6
    for visitor in range(3):
        rec.add_users({f"v{visitor}": {f"{visitor}-{n}": [1.5, None] for n in range(100)}})
        rec.merge_users(f"v{visitor}", "ana")
    assert len(rec._state.users.profiles.attributes.columns) == 100
