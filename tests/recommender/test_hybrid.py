"""The default model, on a shop whose patterns are known."""

import re

import numpy as np
import pytest
import shop_logs
from numpy.testing import assert_allclose
from serving import ADMIN, in_process, post
from shop_logs import DAY, DAYS, FAD, MILK, START

import palate
from palate.evaluate import evaluate_log


@pytest.fixture(scope="module")
def fitted_shop():
    return palate.Recommender().fit(shop_logs.orders(), items=shop_logs.titles())


@pytest.fixture
def shop(fitted_shop):
    return fitted_shop.copy()


def means(rec, users=(1, 2, "ana", "stranger")):
    return np.array([rec.predict(user, range(400)).mean for user in users])


def test_each_signal_follows_a_live_event_at_once(shop):
    shop.observe("ana", 34, 1)
    assert 35 in shop.recommend("ana", 3).items
    rising, before = 250, shop.predict(3, 250).mean
    for user in range(150):
        shop.observe(f"buyer {user}", rising, 1)
    assert shop.predict(3, rising).mean > 1.2 * before
    assert rising in shop.recommend("stranger").items


def test_habits_are_offered_again_and_explained(shop):
    assert MILK not in shop.recommend(2).items
    shop.repeats = True
    assert shop.recommend(2).items[0] == MILK
    assert MILK not in shop.recommend(3, 3).items
    assert shop.explain(2, MILK)[0].text == "you buy this every two weeks"
    assert "own repeats" in shop.summary
    assert any(reason.text.startswith("rising") for reason in shop.explain("stranger", FAD))
    alike = shop.similar(34, 1)
    assert (alike.items, alike.reasons[0][:6]) == ([35], "bought")


def test_a_reasons_effect_is_what_retracting_it_does(shop):
    for item in (72, 34):
        shop.observe("ana", item, 1)
    reason, before = (
        max(shop.explain("ana", 35), key=lambda one: one.effect),
        shop.predict("ana", 35).mean,
    )
    shop.retract("ana", reason.item)
    assert reason.item == 34
    assert before - shop.predict("ana", 35).mean == pytest.approx(reason.effect, abs=1e-5)


def test_the_next_item_follows_from_times_and_not_from_rows(rng):
    users, steps = np.repeat(np.arange(500), 8), np.tile(np.arange(8), 500)
    items = (rng.integers(300, size=500)[users] + 7 * steps) % 300
    rows = {"user": users, "item": items, "time": START + DAY * steps}
    order = rng.permutation(len(users))
    rec = palate.Recommender().fit({name: column[order] for name, column in rows.items()})
    firsts = [slate.items[0] for slate in rec.recommend(range(500), 1)]
    assert np.mean(firsts == (items[7::8] + 7) % 300) > 0.9
    assert "comes next" not in palate.Recommender().fit({"user": users, "item": items}).summary


def test_chances_hold_for_the_stated_period():
    log = palate.read(shop_logs.orders()).events
    rec = palate.Recommender(repeats=True).fit(log[log.times < (cut := START + 140 * DAY)].merged())
    days = int(re.search(r"next (\d+) days", rec.summary)[1])
    later = log[(log.times >= cut) & (log.times < cut + days * DAY)]
    bought, slates = set(zip(later.users, later.items, strict=True)), rec.recommend(range(400))
    seen = np.mean([(user, item) in bought for user, slate in enumerate(slates) for item in slate])
    assert np.mean([slate.mean for slate in slates]) == pytest.approx(seen, rel=0.25)


def test_a_slate_agrees_with_predict_under_any_filter(shop):
    for options in ({}, {"candidates": range(200, 400)}, {"exclude": shop.recommend(3, 60).items}):
        slate = shop.recommend(3, 40, policy="greedy", **options)
        guess = shop.predict(3, slate.items)
        assert len(slate) == 40 and (np.diff(slate.mean) <= 1e-7).all()
        assert_allclose([slate.mean, slate.std], [guess.mean, guess.std], rtol=1e-3, atol=1e-7)
    assert len(shop.recommend("ana", 10**9)) == 400


def test_idle_time_and_a_row_from_the_future_change_no_list(fitted_shop):
    soon, late = fitted_shop.copy(), fitted_shop.copy()
    soon.observe("ana", 34, 1, time=START + (DAYS + 1) * DAY)
    late.observe("ana", 34, 1)
    assert_allclose(means(soon), means(late))
    rows = shop_logs.orders()
    rows["time"][-1] = 4.1e9
    rec = palate.Recommender().fit(rows, items=shop_logs.titles())
    assert re.findall(r"next \d+ days", rec.summary) == re.findall(
        r"next \d+ days", fitted_shop.summary
    )
    assert rec.recommend("stranger", 3).items[0] == fitted_shop.recommend("stranger", 3).items[0]


def test_live_counts_are_saved_and_taken_back(shop, tmp_path):
    shop.add_items({"item": ["new"], "title": ["oak thing"]})
    before = means(shop)
    for item in (34, 34, 250, "new", 72):
        shop.observe("ana", item, 1)
    shop.skip("ana", 12)
    shop.merge_users("ana", "bo")
    shop.observe("bo", 250, 1)
    (
        shop.recommend("bo"),
        shop.observe("bo", "new", 1),
        shop.recommend("bo"),
        shop.observe("bo", 9, 1),
    )
    shop.save(tmp_path / "model")
    assert_allclose(means(palate.load(tmp_path / "model")), means(shop), atol=1e-6)
    shop.forget("bo")
    assert_allclose(means(shop), before, atol=1e-6)


def test_new_items_are_ranked_by_their_words_and_teach_at_once(shop):
    shop.add_items({"item": ["a", "b"], "title": ["Small OAK box", "small wool box"]})
    assert [shop.recommend(user, 1, candidates=["a", "b"]).items for user in (5, 4)] == [
        ["a"],
        ["b"],
    ]
    shop.observe("ana", "a", 1)
    assert (
        np.mean(
            [
                item % 100 // 10 == 5
                for item in shop.recommend("ana", 5, candidates=range(200), policy="greedy")
            ]
        )
        > 0.7
    )


def test_a_copy_agrees_about_items_added_after_a_request(rng):
    users = np.repeat(np.arange(600), 4)
    log = {"user": users, "item": users % 10 + 10 * rng.integers(150, size=len(users))}
    table = {"item": list(range(1500)), "kind": [f"k{item % 10}" for item in range(1500)]}
    rec = palate.Recommender().fit(log, items=table)
    assert "descriptions" in rec.summary
    rec.recommend(1)
    rec.add_items(["new"], {"kind": ["k2"]})
    rec.observe(1, "new", 1)
    assert_allclose(means(rec.copy(), [1]), means(rec, [1]), atol=1e-6)


def test_added_items_get_showings_and_a_back_catalogue_does_not():
    table = {"item": list(range(3000)), "kind": [f"k{item % 10}" for item in range(3000)]}
    rec = palate.Recommender().fit(shop_logs.orders(), items=table)
    rec.add_items(["x", "y", "z"])
    shown = [item for slate in rec.recommend(range(100)) for item in slate]
    assert all(shown.count(item) > 5 for item in "xyz")
    assert not [item for item in shown if item in range(400, 3000)]
    assert len(rec.recommend(1, candidates=[500, 501])) == 2


def test_purchases_alone_do_not_make_a_new_item_everyones_first(shop, rng):
    shop.add_items(["new"])
    for user in range(400):
        for item in rng.integers(200, 399, 30).tolist() + ["new"] * (user % 40 == 0):
            shop.observe(user, item, 1)
    assert shop.predict("stranger", "new").mean < 0.1
    assert "new" not in shop.refit().new_items


def test_the_service_refits_a_growing_shop_and_can_be_forced(shop, tmp_path, monkeypatch):
    shop.save(tmp_path / "model")
    later = shop_logs.orders(30, seed=1)
    events = [
        {"user": f"n{u}", "item": i, "value": 1}
        for u, i in zip(later["user"], later["item"], strict=True)
    ]
    with in_process(tmp_path / "model", str(tmp_path / "store.db"), refit_every=0) as client:
        post(client, "feedback/batch", events=events[:1000])
        assert post(client, "refit", ADMIN)["swapped"]
        monkeypatch.setattr("palate.recommender.recommender.would_be_worse", lambda *_: True)
        assert not post(client, "refit", ADMIN)["swapped"]
        assert post(client, "refit", ADMIN, force=True)["swapped"]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"time": [5e8] * 300},
        {"order": ["one"] * 300},
        {"time": [5e8] * 299 + [6e8]},
        {"item": [1] * 300},
        {"user": [1] * 300, "time": 1e9 + np.arange(300)},
        {"item": [1, 2] * 150, "time": 1e9 + np.arange(300)},
    ],
)
def test_a_degenerate_log_fits_without_fuss(more, rng):
    rec = palate.Recommender(repeats=True).fit(
        {"user": rng.integers(60, size=300), "item": rng.integers(9, size=300), **more}
    )
    rec.observe("ana", 1, 1)
    for slate in (*rec.recommend([1, "ana", "bo"]), rec.recommend(1, policy="thompson")):
        assert len(slate) and ((slate.mean > 0) & (slate.mean < 1) & (slate.std < 1)).all()


def test_guests_orders_are_kept(tmp_path):
    (path := tmp_path / "orders.csv").write_text(
        "InvoiceNo,StockCode,CustomerID\n7,a,\n7,b,\n8,a,12.0\n,c,\n"
    )
    log = palate.read(path)
    assert log.users.tolist() == ["(guest) 7", "(guest) 7", 12]
    assert (log.dropped, len(palate.read(path, basket="none"))) == ({"with no user": 1}, 1)


def test_evaluation_splits_events_by_time_and_counts_no_repeat_as_a_discovery():
    report = evaluate_log(shop_logs.orders(), protocols=["next-item", "next-period", "cart"])
    ndcg = {
        s.key: {name: row["NDCG@10"].mean for name, row in s.rows.items()} for s in report.sections
    }
    assert "by time" in report.about
    assert (
        ndcg["again"]["balanced"]
        > ndcg["again"]["own frequency"]
        > ndcg["discovery"]["recent popularity"]
    )
    for key in ("next_item", "discovery", "cart"):
        assert ndcg[key]["balanced"] > ndcg[key]["recent popularity"]
