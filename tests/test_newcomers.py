"""What a shop and a news desk do first."""

import polars as pl
import pytest
from numpy.testing import assert_allclose
from serving import ADMIN, in_process, post

import palate


def test_an_id_as_a_spreadsheet_spells_it_is_not_taken_for_a_stranger(likes, model, tmp_path):
    for call in (likes.recommend, likes.forget, lambda user: likes.observe(user, 1, 5)):
        with pytest.raises(palate.InputError, match="leave off"):
            call("7.0")
    assert likes.observe("1234.0", 1, 5) and likes.observe(1234, 2, 5)
    assert [len(likes.history(user)) for user in ("1234.0", 1234)] == [1, 1]
    with in_process(model, tmp_path / "db") as client:
        assert client.post("/v1/recommend", json={"user": "7.0"}).status_code == 422
        assert client.delete("/v1/users/7.0", headers=ADMIN).status_code == 422
        post(client, "recommend", user="only looked")
        erased = [
            client.delete(f"/v1/users/{user}", headers=ADMIN).json()["erased"]
            for user in (7, 7, "only looked", "a typo")
        ]
    assert erased == [1, 0, 1, 0]


def test_a_purchase_adds_to_a_count():
    rec = palate.Recommender().fit({"user": [1, 1, 2], "item": [*"aab"], "quantity": [300, 52, 1]})
    for item in "aab":
        rec.observe(1, item, event="purchase")
    assert {one.item: one.value for one in rec.history(1)} == {"a": 354, "b": 1}


def test_a_stores_model_is_exported_as_it_is_now(world, store, run, tmp_path):
    people = {user: {"club": "abc"[user % 3], "age": user % 40} for user in range(300)}
    rec = palate.Recommender().fit(world.log, users=people)
    rec.save(tmp_path / "model")
    with in_process(tmp_path / "model", store) as client:
        client.put("/v1/users/ana", json={"attributes": {"club": "c", "age": 9}})
        post(client, "feedback", user="bo", item=1, value=5)
        client.delete("/v1/users/3", headers=ADMIN)
        run("export", store, "-o", "now.palate")
    rec.add_users({"ana": {"club": "c", "age": 9}})
    now = palate.load("now.palate")
    assert set(now.users) == {*rec.users, "bo"} - {3}
    assert_allclose(now.belief("ana").mean, rec.belief("ana").mean, atol=1e-6)
    assert now.belief("ana").mean.any()
    if "://" not in store:
        assert "palate export" in run("recommend", store, "ana", fails=True)


def test_two_articles_in_one_bandit(rng):
    desk, rates = palate.Bandit(), {"a0": 0.09, "a1": 0.04, "b0": 0.005, "b1": 0.03}
    for reader in range(50):
        first, _, again = (desk.choose(arms=[f"{x}0", f"{x}1"], user=reader) for x in "aba")
        assert again.id == first.id
    clicks = dict.fromkeys(rates, 0)
    for article in "ab":
        views = desk.choose([{}] * 4000, arms=[f"{article}0", f"{article}1"])
        for view in views:
            if rng.random() < rates[view.arm]:
                clicks[view.arm] += desk.observe(view, 1)
    report = desk.report(["b0", "b1"])
    assert (desk.report(["a0", "a1"]).winner, report.winner, report.decisions) == ("a0", "b1", 4050)
    assert {one.arm: one.earned for one in report.arms} == {
        arm: clicks[arm] for arm in ("b0", "b1")
    }
    assert "separate experiments" in desk.report().about
    with pytest.raises(palate.InputError, match="never been on offer"):
        desk.report(["c0"])


def test_a_column_of_headlines_is_one_column(run):
    pl.DataFrame({"arm": ["Mayor quits", "City hall in shock"]}).write_csv("arms.csv")
    run("init", "arms.csv", "--bandit", "-o", "desk.palate")
    assert palate.load("desk.palate").arms == ["Mayor quits", "City hall in shock"]
