import json
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import palate
from palate.recommender import beliefs


def everything(rec, user):
    guess = rec.predict(user, rec.items)
    return np.array([guess.mean, guess.std])


def test_a_list_sharpens_towards_a_taste(rec, world):
    before = rec.predict("ana", rec.items).std.mean()
    for item in range(24):
        rec.observe("ana", item, 5 if world.genres[item] == "Horror" else 1)
    assert (world.genres[rec.recommend("ana", 10).items] == "Horror").sum() >= 8
    assert rec.predict("ana", rec.items).std.mean() < before


def test_slates_agree_with_predictions(rec):
    slate = rec.recommend(3, 8)
    guess = rec.predict(3, slate.items)
    assert_allclose([slate.mean, slate.std], [guess.mean, guess.std])
    assert (np.diff(slate.mean) <= 0).all()
    assert slate.propensity.tolist() == [1] * 8
    assert not set(slate.items) & {answer.item for answer in rec.history(3)}


@pytest.mark.parametrize("policy", palate.policies.POLICIES)
def test_short_and_empty_slates(rec, policy):
    rec.policy = policy
    assert sorted(rec.recommend("ana", 10, candidates=[1, 2, "3", 3, 4], exclude=[4, "gone"])) == [
        1,
        2,
        3,
    ]
    assert rec.recommend("ana", candidates=[]).items == []
    for item in rec.items:
        rec.skip("ana", item)
    slate = rec.recommend("ana", 10**9)
    assert (slate.items, len(slate.mean), len(slate.propensity)) == ([], 0, 0)


def test_many_users_in_one_call(rec):
    assert [slate.items for slate in rec.recommend(np.array([1, 2]), 4)] == [
        rec.recommend(u, 4).items for u in (1, 2)
    ]


@pytest.mark.parametrize("user", ["ana", 5])
def test_a_second_rating_replaces_the_first(rec, user):
    other = rec.copy()
    for item, value in ((1, 1), (2, 3), (1, 5)):
        rec.observe(user, item, value)
    rec.skip(user, 1)
    other.observe(user, 1, 5)
    other.observe(user, 2, 3)
    assert_allclose(everything(rec, user), everything(other, user), atol=1e-6)


def test_views_do_not_exclude_and_purchases_do(rec):
    rec.observe("ana", 1, event="view")
    rec.observe("ana", 2, event="purchase")
    rec.observe("ana", 2, event="view")
    assert rec.recommend("ana", candidates=[1, 2]).items == [1]


def test_cached_and_rebuilt_beliefs_agree(rec, monkeypatch):
    monkeypatch.setattr(beliefs, "CACHE_BYTES", 0)
    forgetful, users = rec.copy(), [*range(20), *"abcdefghij"]
    for item in range(100, 112):
        for user in users:
            for one in (rec, forgetful):
                one.recommend(user, 1)
                one.observe(user, item, item % 5 + 1)
    assert len(forgetful._state.beliefs) == 16
    for user in users:
        assert_allclose(everything(rec, user), everything(forgetful, user), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rec: rec.observe("ana", 1, float("nan")), "finite"),
        (lambda rec: rec.observe("ana", 1, float("inf")), "finite"),
        (lambda rec: rec.observe("ana", 1, "5"), "finite"),
        (lambda rec: rec.observe("ana", 1), "finite"),
        (lambda rec: rec.observe("ana", 1, 50), "off the scale"),
        (lambda rec: rec.observe("ana", 1, 5, time=1e13), "seconds"),
        (lambda rec: rec.observe("ana", "nope", 5), "'nope'"),
        (lambda rec: rec.observe(" ", 1, 5), "user"),
        (lambda rec: rec.observe("ana", 1, event="sniff"), "'sniff'"),
        (lambda rec: rec.recommend("ana", 0), "k must"),
        (lambda rec: rec.recommend(None), "user"),
        (lambda rec: rec.recommend("ana", candidates=[1, "nope"]), "'nope'"),
        (lambda rec: rec.recommend("ana", exclude="12"), "list"),
        (lambda rec: rec.predict([1, 2], [1, 2, 3]), "pairs"),
        (lambda rec: rec.fit({"user": [1], "item": [1], "rating": ["x"]}), "number"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(rec, call, message, tmp_path):
    rec.save(tmp_path / "before")
    with pytest.raises(palate.InputError, match=message):
        call(rec)
    rec.save(tmp_path / "after")
    trees = (safetensors.numpy.load_file(tmp_path / name) for name in ("before", "after"))
    np.testing.assert_equal(*trees)


def test_unknown_items_get_the_prior(rec):
    guess = rec.predict(["ana", "ana"], ["nope", 1])
    low, high = guess.interval(0.9)
    assert (guess.std > 0).all()
    assert ((low <= guess.mean) & (guess.mean <= high)).all()
    assert guess.mean[0] == pytest.approx(rec.predict("ana", rec.items).mean.mean(), rel=0.2)


@pytest.mark.parametrize("objective", ["like", "rating"])
@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1, 5)],
        [(1, item, item) for item in range(1, 6)],
        [(user, 1, user) for user in range(1, 6)],
        [(user, item, 3) for user in range(9) for item in range(user)],
        [(user, item, 5) for user in range(9) for item in range(9)],
        [(1, 1, 5), (1, 1, 5), (2, 2, 1), (2, 2, 4)],
    ],
)
def test_degenerate_logs_fit(objective, rows):
    rec = palate.Recommender(objective).fit(pd.DataFrame(rows, columns=["user", "item", "rating"]))
    slate = rec.recommend("new")
    assert len(slate) == len({row[1] for row in rows})
    rec.observe("new", slate.items[0], 4)
    assert np.isfinite(everything(rec.refit(), "new")).all()


def test_a_fit_says_when_it_learns_no_taste(rng, fitted):
    noise = {
        "user": rng.integers(0, 15, 60),
        "item": rng.integers(0, 12, 60),
        "rating": rng.integers(1, 6, 60),
    }
    assert "no personal taste" in palate.Recommender("rating").fit(noise).summary
    assert all("no personal taste" not in rec.summary for rec in fitted.values())


def test_ids_survive_a_round_trip(tmp_path):
    ids = ["007", 7, uuid.UUID(int=9), 2**63, "=1+1"]
    rec = palate.Recommender().fit(pd.DataFrame({"user": ids, "item": ids[1:] + ids[:1]}))
    rec.save(tmp_path / "model")
    rec = palate.load(tmp_path / "model")
    assert set(rec.recommend("new")) == set(ids)
    assert [rec.history(str(user))[0].item for user in ids] == ids[1:] + ids[:1]


def test_equal_seeds_give_equal_results_and_predicting_uses_no_randomness(world):
    def slates(seed, predicts):
        rec = palate.Recommender(policy="thompson", seed=seed).fit(world.log)
        return [
            (predicts and rec.predict("ana", 1), rec.recommend("ana").items)[1] for _ in range(3)
        ]

    assert slates(1, True) == slates(1, False) != slates(2, False)


def test_sixteen_threads_lose_no_update(rec):
    serial = rec.copy()

    def work(one, thread):
        for item in range(thread, 112, 16):
            one.observe("ana", item, item % 5 + 1)
            one.recommend("ana", 3)

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, [rec] * 16, range(16)))
    sys.setswitchinterval(0.005)
    for thread in range(16):
        work(serial, thread)
    assert len(rec.history("ana")) == rec.sequence == 112
    assert_allclose(everything(rec, "ana"), everything(serial, "ana"), atol=1e-6)


@pytest.mark.parametrize("policy", ["balanced", "thompson"])
def test_saving_halfway_changes_nothing(rec, policy, tmp_path):
    def play(one, steps):
        shown = []
        for step in steps:
            user = [f"new-{step % 15}", step % 15][step % 2]
            slate = one.recommend(user, 2)
            one.observe(user, slate.items[0], step % 5 + 1)
            shown.append((slate.id, slate.items))
        return shown

    rec.policy = policy
    rec.add_items(["a", "b", "c"])
    straight = play(rec.copy(), range(1000))
    first = play(rec, range(500))
    rec.save(tmp_path / "model")
    assert first + play(palate.load(tmp_path / "model"), range(500, 1000)) == straight


def test_serving_a_model_imports_no_extra(likes, tmp_path):
    likes.save(tmp_path / "model")
    code = "import sys, json, palate; palate.load(sys.argv[1]).recommend('a'); print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"]))
    assert not {"jax", "fastapi", "polars", "matplotlib", "ray"} & set(loaded)
