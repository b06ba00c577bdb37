import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import palate
from palate.evaluate.launch import Launch

DAY = 86_400


def means(rec, user, items=None):
    return rec.predict(user, rec.items if items is None else items).mean


def fans(world, genre):
    return np.argsort(
        -world.appeal[:, world.genres == genre].mean(axis=1) + world.appeal.mean(axis=1)
    )


def test_a_new_item_finds_its_audience_with_no_refit(rec, world):
    rec.add_items(["new"])
    order, before = fans(world, "Horror"), rec.predict(0, "new").std
    for fan, other in zip(order[:25], order[-25:], strict=True):
        rec.observe(fan, "new", 5)
        rec.observe(other, "new", 1)
    assert (
        rec.predict(order[25:35], "new").mean.mean()
        > rec.predict(order[-35:-25], "new").mean.mean() + 0.15
    )
    assert rec.predict(0, "new").std < before


def test_a_young_belief_is_the_same_rebuilt_or_taken_back(likes):
    likes.add_items(["new"])
    prior, young = likes.predict(99, "new").mean, likes._state.cold
    for user in range(10):
        likes.observe(user, "new", 1 + user % 5)
    stepped = young.means.copy(), young.covariances[1].copy()
    young.rebuild_all()
    assert_allclose(young.means, stepped[0], atol=1e-10)
    assert_allclose(young.covariances[1], stepped[1], atol=1e-10)
    for user in range(10):
        likes.retract(user, "new") if user % 2 else likes.forget(user)
    assert_allclose(likes.predict(99, "new").mean, prior)


@pytest.mark.parametrize(("share", "k"), [(0.0, 10), (0.3, 10), (0.25, 1)])
def test_new_items_keep_to_their_share(likes, share, k):
    likes.policy = palate.policies.Balanced(new=5, new_share=share)
    likes.add_items([f"new-{n}" for n in range(50)])
    shown = [item for _ in range(40) for item in likes.recommend("ana", k, variety=0.5 * (k > 1))]
    assert sum(isinstance(item, str) for item in shown) <= share * len(shown)
    assert sum(isinstance(item, str) for item in likes.recommend("ana", 20)) == 20 * share


def test_exploring_beats_beta_thompson_in_a_launch(world):
    launch = Launch(world.log, seed=0, rounds=10)
    rec = palate.Recommender().fit(launch.train)
    rec.add_items(launch.new_ids)
    assert (
        launch.by_recommender(rec, candidates=launch.new_ids).mean()
        > 1.15 * launch.tuned_beta_thompson().mean()
    )


def test_with_no_log_it_refits_itself(world, tmp_path):
    launch, rec = Launch(world.log, seed=0, rounds=15, new_share=1), palate.Recommender()
    assert rec.recommend("ana").items == []
    rec.add_items(launch.new_ids)
    rec.save(tmp_path / "model")
    rec = palate.load(tmp_path / "model")
    liked = {
        (truth.user, item)
        for truth, items in zip(launch.truths, launch.likes, strict=True)
        for item in items
    }
    hits = []
    for user in launch.visits.ravel().tolist():
        user = launch.truths[user].user
        (item,) = rec.recommend(user, 1).items
        hits.append((user, item) in liked)
        rec.observe(user, item, hits[-1])
    assert rec.version > 5
    assert np.mean(hits) > launch.tuned_beta_thompson().mean()


def test_with_no_log_a_fair_early_item_does_not_end_the_search(tmp_path):
    late = []
    for rng in map(np.random.default_rng, range(4)):
        rec, rates = palate.Recommender(like_at=4), np.append(0.15, rng.beta(0.4, 10, 299))
        rates[200::20] = 0.5
        rec.add_items(range(300))
        for visit in range(4000):
            (item,) = rec.recommend(visit % 1500, 1).items
            rec.observe(visit % 1500, item, 5 if rng.random() < rates[item] else 1)
            late += [rates[item]] * (visit >= 3000)
    assert np.mean(late) > 0.35
    assert "a like is 4 or more" in rec.summary
    rec.save(tmp_path / "model")
    loaded = palate.load(tmp_path / "model")
    assert_allclose(loaded.predict("ana", "unknown").mean, rec.predict("ana", "unknown").mean)


def test_the_order_of_launched_items_gives_no_hint(world):
    launch = Launch(world.log, seed=0, new_share=1)
    assert abs(np.corrcoef(launch.new, np.arange(len(launch.new)))[0, 1]) < 0.2


def test_attributes_set_a_new_items_prior(rec, world):
    rec.add_items(["h", "w", "odd", "blank"], {"genre": ["Horror", "Western", "Opera", None]})
    horror, western, odd, blank = (
        rec.predict(fans(world, "Horror")[:20], item).mean.mean()
        for item in ("h", "w", "odd", "blank")
    )
    assert horror > odd == blank > western


@pytest.mark.parametrize("objective", ["like", "rating"])
def test_feature_tables(objective, world, rng, tmp_path):
    favourite = world.genres[(world.appeal - world.appeal.mean(axis=0)).argmax(axis=1)]
    users = pd.DataFrame(
        {"user_id": [*range(300), "waiting"], "favourite": [*favourite, "Horror"], "age": np.nan}
    )
    vectors = (world.genres[:, None] == np.unique(world.genres)) + 0.1 * rng.normal(size=(120, 6))
    items = {"sku": [*range(5, 120), "unseen"], "vector": np.vstack([vectors[5:], vectors[1]])}
    palate.Recommender(objective).fit(world.log, items=items, users=users).save(tmp_path / "model")
    rec = palate.load(tmp_path / "model")
    assert "5 of the log's items are not in the item table" in rec.summary
    assert sorted(rec.items, key=str) == sorted(items["sku"], key=str)
    rec.add_users({"signed up": {"favourite": "Horror"}})
    horror = [*np.flatnonzero(world.genres == "Horror")[1:], "unseen"]
    for user in ("waiting", "signed up"):
        assert (means(rec, user, horror) > means(rec, "stranger", horror)).all()
    with pytest.raises(palate.InputError, match="no id in the item table"):
        rec.fit(world.log, items={"item": ["x"]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rec: rec.add_items(["a", 3]), "3 is already"),
        (lambda rec: rec.add_items(["a", "a"]), "'a' is listed twice"),
        (lambda rec: rec.add_items(["a", "b"], {"price": [1]}), "'price'"),
        (lambda rec: rec.add_items(["a"], {"vector": [[1.5, 2, 3]]}), "'vector' takes 2"),
        (lambda rec: rec.add_items(["a"], {"price": ["cheap"]}), "'price' holds numbers"),
        (lambda rec: rec.update_items({"item": [1, "nope"], "price": [0, 0]}), "'nope'"),
        (lambda rec: rec.remove_items([1, "nope"]), "'nope'"),
        (lambda rec: rec.recommend("ana", where={"colour": "red"}), "'colour'"),
        (lambda rec: rec.recommend("ana", where={"genre": {"min": 1}}), "'genre'"),
        (lambda rec: rec.recommend("ana", variety=2), "variety"),
    ],
)
def test_bad_changes_are_refused_whole(likes, call, message):
    likes.update_items({1: {"price": 5, "vector": [0.5, 1]}})
    with pytest.raises(palate.InputError, match=message):
        call(likes)
    assert (len(likes.items), likes.attributes(1)["price"]) == (120, 5)


def test_filters_follow_updates_and_beliefs_stay(likes, world):
    before = means(likes, 3)
    likes.update_items(
        pd.DataFrame(
            {"item": range(120), "price": range(120), "in_stock": True, "tags": ["a|b", "b"] * 60}
        )
    )
    where = {"genre": ["Horror", "Sci-fi"], "price": {"min": 6, "max": 13}, "in_stock": True}
    assert sorted(likes.recommend("ana", where=where)) == [6, 7, 12, 13]
    assert sorted(likes.recommend("ana", where={**where, "tags": "a"})) == [6, 12]
    likes.update_items({6: {"in_stock": False}, 7: {"price": 1}})
    assert_allclose(means(likes, 3), before)
    likes.remove_items([12])
    likes.add_items(["new"], [{"genre": "Horror", "price": 9, "in_stock": True}])
    assert set(likes.recommend("ana", where=where)) == {13, "new"}
    likes.observe("ana", 12, 5)
    assert 12 not in likes.refit().items
    likes.add_items([12])
    assert 12 in likes.items


def test_variety_similar_and_explain(rec, world):
    for item in (1, 7, 13):
        rec.observe("ana", item, 5)
    for item in (0, 2, 3):
        rec.observe("ana", item, 2)
    plain, varied = (
        len(set(world.genres[rec.recommend("ana", 6, variety=v).items])) for v in (0, 0.7)
    )
    assert varied > plain
    assert (world.genres[rec.similar(1, 5).items] == world.genres[1]).sum() >= 4
    (reason,), before = rec.explain("ana", 19, k=1), means(rec, "ana", [19])
    assert reason.item in (1, 7, 13) and reason.value == 5
    rec.retract("ana", reason.item)
    assert_allclose(before - means(rec, "ana", [19]), reason.effect, atol=1e-6)
    assert rec.explain("stranger", 19) == []
    assert len(rec.explain(int(np.bincount(world.log.users).argmax()), 19)) == 3


def test_repeats(world):
    rec = palate.Recommender(repeats=True).fit(world.log)
    rec.observe("ana", 1, event="purchase")
    rec.skip("ana", 2)
    assert rec.recommend("ana", candidates=[1, 2]).items == [1]


def test_tastes_and_items_drift(world, tmp_path):
    log = dataclasses.replace(world.log, times=np.ones(len(world.log)))
    rec = palate.Recommender(half_life=DAY, item_half_life=DAY).fit(log)
    rec.add_items(["fad"])
    for user in range(20):
        rec.observe(user, "fad", 5, time=DAY)
    rec.observe("ana", 1, 5, time=DAY)
    fresh, hot = np.linalg.inv(rec.belief("ana").covariance), means(rec, "new", ["fad"])
    rec.observe("bo", 2, 5, time=2 * DAY)
    identity = np.eye(len(fresh))
    assert_allclose(
        np.linalg.inv(rec.belief("ana").covariance) - identity, (fresh - identity) / 2, atol=1e-6
    )
    rec.observe("bo", 3, 5, time=40 * DAY)
    rec.save(tmp_path / "model")
    for one in (rec, palate.load(tmp_path / "model")):
        assert_allclose([means(one, "ana"), means(one, 5)], [means(one, "new")] * 2, atol=1e-4)
        assert means(one, "new", ["fad"]) < hot / 2


def test_times_catch_a_users_mood(world, rng):
    log, session = world.log, rng.integers(0, 4, len(world.log))
    shift = rng.normal(0, 0.6, (300, 4))[log.user_rows, session]
    log = palate.read(
        {
            "user": log.users,
            "item": log.items,
            "rating": log.ratings + shift,
            "time": 1e9 + 30 * DAY * session,
        }
    )
    held = rng.random(len(log)) < 0.2
    rec, test = palate.Recommender("rating").fit(log[~held]), log[held]
    without, using = (
        np.mean((rec.predict(test.users, test.items, t).mean - test.ratings) ** 2)
        for t in (None, test.times)
    )
    assert using < 0.95 * without


def test_init_and_filters_at_the_command_line(run):
    Path("items.csv").write_text(
        "SKU;Name;Price;Tags;In stock\n007;Tea;3,50;hot|leaf;yes\n8;Ice;1;cold;yes\n9;Pot;20;hot;no\n"
    )
    run("init", "items.csv", "-o", "shop.palate")
    where = ["--where", "Tags=hot", "--where", "In stock=true", "--where", 'Price={"max":4}']
    assert [
        (row["item"], row["title"])
        for row in json.loads(run("recommend", "shop.palate", "ana", "--json", *where))["items"]
    ] == [("007", "Tea")]
    run("observe", "shop.palate", "ana", "007", "--event", "purchase")
    run("refit", "shop.palate")
    run("init", "items.csv", "--bandit", "-o", "arms.palate")
    assert palate.load("arms.palate").arms == ["007", "8", "9"]


def test_product_tables_as_people_save_them(likes, tmp_path):
    frame = pd.DataFrame(
        {
            "stock": [5, 7],
            "price": ["$1,299", "$19.50"],
            "tags": [["a", "b"], ["c"]],
            "sale": ["Y", "N"],
            "ships": ["yes", "soon"],
        },
        index=[1, 2],
    )
    frame.to_csv(tmp_path / "items.csv")
    likes.update_items(tmp_path / "items.csv")
    for where in (
        {"price": {"min": 1000}},
        {"tags": "b"},
        {"sale": True},
        {"sale": "Y"},
        {"ships": True},
    ):
        assert likes.recommend("ana", where=where).items == [1]
    (tmp_path / "later.csv").write_text("item,ships\n1,no\n2,yes\n")
    likes.update_items(tmp_path / "later.csv")
    likes.update_items(
        pd.DataFrame(
            {"stock": [9, 8], "size": [1.5, "XL"], "lead": pd.Timedelta(days=2)}, index=[2, 1]
        )
    )
    assert [likes.attributes(2)[name] for name in ("ships", "stock", "size")] == ["yes", 9, "1.5"]


def test_features_go_to_the_ids_that_they_name(likes):
    likes.add_items(["a", "b"], [{"item": "b", "price": 1}, {"item": "a", "price": 2}])
    likes.add_items(["c", "d"], pd.DataFrame({"price": [3, 4]}, index=["d", "c"]))
    assert [likes.attributes(item)["price"] for item in "abcd"] == [2, 1, 4, 3]
    with pytest.raises(palate.InputError, match="'price'"):
        likes.add_items(["e"], {"price": {0: 1}})


def test_a_product_feed(run, likes):
    likes.save("m")
    Path("feed.csv").write_text(
        'Handle,Variant SKU,price,in_stock,Tags\nh,1,POA,WAHR,"a, b"\ni,new,5,WAHR,b\nj,2,7,WAHR,c\n'
    )
    assert "121" in run("add-items", "m", "feed.csv", "--update")
    Path("feed.csv").write_text("sku,In Stock\n2,FALSE\n")
    run("update-items", "m", "feed.csv")

    def matching(*conditions):
        where = [word for condition in conditions for word in ("--where", condition)]
        slate = json.loads(run("recommend", "m", "ana", "--json", *where))
        return {str(entry["item"]) for entry in slate["items"]}

    assert matching("price>=1", "price<=9") == {"new", "2"}
    assert matching("in_stock=true") == matching("tags=b") == {"1", "new"}
    assert matching("tags=a", "tags=c") == {"1", "2"}
    assert "nothing was erased" in run("forget", "m", "nobody")


def test_add_items_takes_a_table(likes):
    likes.add_items(pl.DataFrame({"sku": ["a"], "price": [1]}))
    likes.add_items({"b": {"price": 2}})
    assert set(likes.similar(1, where={"price": {"min": 0}})) == {"a", "b"}


def test_likes_of_new_products_teach_about_the_buyer(world):
    rec = palate.Recommender().fit(world.log, items={"item": range(120), "genre": world.genres})
    rec.add_items(["n0", "n1", "n2"], {"genre": ["Horror"] * 3})
    assert "n0" not in rec.similar(list(world.genres).index("Horror"), 3).items
    for item in ("n0", "n1", "n2"):
        rec.observe("ana", item, 5)
    assert {world.genres[item] for item in rec.refit().recommend("ana", 5)} == {"Horror"}
