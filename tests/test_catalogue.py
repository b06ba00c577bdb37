import dataclasses
import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import palate
from palate.evaluate.launch import Launch
from palate.factor import Likes
from palate.recommender import training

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


def impressions(rng, rates, shown):
    items = np.repeat(np.arange(len(rates)), shown)
    return {
        "user": rng.integers(0, 400, len(items)),
        "item": items,
        "clicked": rng.random(len(items)) < np.array(rates)[items],
    }


@pytest.mark.parametrize("taste", [0, 0.9])
@pytest.mark.parametrize("each", [8, 40])
def test_rare_clicks_are_not_mistaken_for_taste(taste, each, rng):
    rates, sides = rng.beta(0.5, 8, 100), (rng.choice([-1, 1], size) for size in (2000, 100))
    truth = rates * (1 + taste * np.outer(*sides))
    users, items = np.nonzero(rng.random(truth.shape) < each / 100)
    clicked = rng.random(len(users)) < truth[users, items]
    rec = palate.Recommender().fit({"user": users, "item": items, "clicked": clicked})
    unseen = np.ones(truth.shape, bool)
    unseen[users, items] = False
    asked = [rows[::10] for rows in unseen.nonzero()]
    plain = np.bincount(items, clicked) / np.bincount(items)
    guesses = rec.predict(*asked).mean, plain[asked[1]]
    mine, rates_alone = (np.sqrt(np.mean((guess - truth[*asked]) ** 2)) for guess in guesses)
    assert mine < (0.7 * rates_alone if taste and each > 8 else rates_alone + 0.01)


def test_impression_logs_rank_by_rate(rng):
    rec = palate.Recommender().fit(
        impressions(rng, [0.08, 0.3, 0.02, *[0.04] * 20], [6000, 80, 3000, *[300] * 20])
    )
    assert [rec.recommend("ana", 2).items for _ in range(5)] == [[1, 0]] * 5
    assert means(rec, "ana", [0, 2]) == pytest.approx([0.08, 0.02], abs=0.015)


def test_a_refit_on_own_feedback_ranks_by_rate(likes, rng):
    often, seldom = likes.recommend("ana", 30).items[::29]
    for item, rate, shown in ((often, 0.15, 1500), (seldom, 0.5, 80)):
        for visitor in range(shown):
            likes.skip(f"v{visitor}", 0 if 0 not in (often, seldom) else 1)
            likes.observe(f"v{visitor}", item, 5) if rng.random() < rate else likes.skip(
                f"v{visitor}", item
            )
    assert likes.refit().recommend("ana", candidates=[often, seldom]).items == [seldom, often]


def test_a_refit_keeps_histories_and_a_live_users_scores(rec, world):
    for item in range(12):
        rec.observe("ana", item, 5) if world.genres[item] == "Horror" else rec.skip("ana", item)
    history, before = rec.history("ana") + rec.history(3), rec.recommend("ana").mean.mean()
    rec.refit()
    assert rec.history("ana") + rec.history(3) == history
    assert rec.recommend("ana").mean.mean() == pytest.approx(before, rel=0.2)
    assert rec.scale.like_at == 4


def test_feedback_during_a_refit_is_kept(likes, monkeypatch):
    learn = training.learn

    def slow(*arguments):
        other = threading.Thread(
            target=lambda: (
                likes.add_items(["late"]),
                likes.observe("ana", "late", 5),
                likes.forget(3),
            )
        )
        other.start()
        other.join()
        return learn(*arguments)

    monkeypatch.setattr(training, "learn", slow)
    likes.refit()
    assert ([answer.item for answer in likes.history("ana")], likes.history(3)) == (["late"], [])


def test_a_cautious_refit_refuses_a_worse_model(world):
    rec, rest = palate.Recommender().fit(world.log[world.log.user_rows < 200]), range(200, 300)
    liked = set(
        zip(world.log.users[world.log.liked], world.log.items[world.log.liked], strict=True)
    )
    for _ in range(25):
        for user in rest:
            (item,) = rec.recommend(user, 1).items
            rec.observe(user, item, 5) if (user, item) in liked else rec.skip(user, item)

    class Upended(Likes):
        def fit(self, evidence, previous=None):
            fit = super().fit(evidence)
            return dataclasses.replace(
                fit, output=dataclasses.replace(fit.output, link=fit.output.link ** [[1], [0.05]])
            )

    good, rec.model = rec.model, Upended()
    assert rec.refit(cautious=True).version == 1
    rec.model = good
    assert rec.refit(cautious=True).version == 2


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


def test_merge_and_forget(rec, tmp_path):
    for user, item, value in (
        ("visitor-17", 1, 1),
        ("login-ana", 1, 5),
        ("visitor-17", 2, 4),
        ("both", 1, 5),
        ("both", 2, 4),
    ):
        rec.observe(user, item, value)
    for _ in range(2):
        rec.merge_users("visitor-17", "login-ana")
    assert_allclose(
        [means(rec, "login-ana"), means(rec, "visitor-17")], [means(rec, "both")] * 2, atol=1e-6
    )
    rec.add_users({"login-ana": {"town": "Secretville"}})
    rec.refit().forget("visitor-17")
    rec.save(tmp_path / "model")
    assert_allclose(means(rec, "login-ana"), means(rec, "stranger"))
    assert not any(
        trace in (tmp_path / "model").read_bytes()
        for trace in (b"visitor-17", b"login-ana", b"Secretville")
    )


def test_tastes_and_items_drift(world, tmp_path):
    rec = palate.Recommender(half_life=DAY, item_half_life=DAY).fit(world.log)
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


def test_a_live_zero_on_an_impression_log_is_a_miss(rng):
    rec = palate.Recommender().fit(impressions(rng, [0.1, 0.2], [300, 300]))
    for item, value in ((0, 0), (1, 1), (1, 0)):
        rec.observe("ana", item, value)
    assert (rec.recommend("ana").items, rec.history("ana")[-1].value) == ([0], 0.5)


def test_taste_is_found_in_a_few_clicks_a_user(rng):
    odds = np.exp(rng.normal(-3, 0.5, 200) + rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 200)))
    truth = odds / (1 + odds)
    users, items = np.nonzero(rng.random(truth.shape) < 0.1)
    clicked = rng.random(len(users)) < truth[users, items]
    rec = palate.Recommender(policy="greedy").fit({"user": users, "item": items, "click": clicked})
    earned = [truth[user, rec.recommend(user, 5).items] for user in range(500)]
    assert np.mean(earned) > 1.3 * np.sort(truth.mean(axis=0))[-5:].mean()


def test_a_new_item_starts_at_the_usual_rate_however_low(rng):
    users, items = np.nonzero(np.ones((250, 5)))
    totals = {"impressions": np.full(1250, 1000), "clicks": rng.binomial(1000, 1e-4, 1250)}
    rec = palate.Recommender().fit({"user": users, "item": items, **totals})
    assert rec.predict("ana", "new").mean == pytest.approx(1e-4, rel=1)


def test_misses_count_where_the_rating_is_a_click(rng):
    rec = palate.Recommender("rating").fit(impressions(rng, [0.05, 0.2], [1000, 1000]))
    assert_allclose(rec.predict("ana", rec.items).mean, [0.05, 0.2], atol=0.03)
