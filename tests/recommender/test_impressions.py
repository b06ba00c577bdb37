"""An answer counts the same however it arrives, and no user counts for too much."""

import itertools

import numpy as np
import pytest
from click_logs import click_log, held
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from serving import items, post, served

import palate
from palate.store.database import Store


def test_clicks_down_one_slate_are_whole_clicks(serve, store, rng, tmp_path):
    palate.Recommender().fit(click_log(rng)).save(tmp_path / "clicks")
    orders = list(itertools.permutations([0, 2, 3]))
    with serve(tmp_path / "clicks") as client:
        slates = [post(client, "recommend", user=f"u{user}", k=5) for user in range(len(orders))]
    for turn in (0, 1, 2, 2):
        with serve(tmp_path / "clicks", snapshot_every=1) as client:
            for user, (slate, order) in enumerate(zip(slates, orders, strict=True)):
                clicked = items(slate)[order[turn]]
                post(
                    client,
                    "feedback",
                    user=f"u{user}",
                    item=clicked,
                    value=1,
                    decision=slate["decision"],
                )
            post(client, "refit", {"x-api-key": "admin-secret"})
    rec = served(store)
    for user, slate in enumerate(slates):
        found = {item: answer[:2] for item, answer in held(rec, f"u{user}").items()}
        assert found == dict(zip(items(slate), [(1, 1), (0, 1), (1, 1), (1, 1)], strict=False))


@pytest.mark.parametrize(("value", "place"), [(1, 0), (0, -1)])
@pytest.mark.parametrize(
    ("users", "n_items", "rate"), [(300, 50, 0.05), (2000, 200, 0.02), (1000, 200, 0.01)]
)
def test_one_bot_neither_lifts_nor_sinks_an_item(users, n_items, rate, value, place, rng):
    rates = np.sort(rng.beta(2, 2 / rate, n_items))
    rates[-1] *= 2
    log = click_log(rng, users, rates, each=20)
    rec, item = palate.Recommender().fit(log), range(n_items)[place]
    for _ in range(3000):
        rec.observe("bot", item, value)
    bot = {"user": [-1] * 3000, "item": [item] * 3000, "clicked": [value] * 3000}
    fitted = palate.Recommender().fit({name: np.append(log[name], bot[name]) for name in log})
    for one in (rec, rec.copy().refit(), fitted):
        shown = np.mean([item in slate.items for slate in one.recommend(range(1000, 1100), 5)])
        assert shown < 0.03 if value else shown > 0.8


SCALES = {
    "clicks": ("clicked", [0, 1], {}),
    "events": ("event", ["impression", "view", "cart", "purchase"], {"impressions": True}),
    "events without impressions": ("event", ["view", "cart", "purchase"], {}),
    "stars": ("rating", [1, 3, 5], {}),
    "thumbs": ("liked", [0, 1], {}),
}


@pytest.mark.parametrize("scale", SCALES)
@given(picks=st.lists(st.integers(0, 11), min_size=1, max_size=12))
def test_a_pairs_rows_merge_alike_through_fit_and_observe(scale, picks):
    column, values, options = SCALES[scale]
    said = [values[pick % len(values)] for pick in picks]

    def fit(own):
        users = ["other"] * len(values) + ["ana"] * len(own)
        rows = {"user": users, "item": [*range(len(values)), *[0] * len(own)], column: values + own}
        times = 1e9 + np.arange(len(users)) - len(values)
        return palate.Recommender().fit(palate.read({**rows, "time": times}, **options))

    live = fit([])
    for second, one in enumerate(said):
        live.observe(
            "ana", 0, **{"event" if column == "event" else "value": one}, time=1e9 + second
        )
    assert_allclose(held(live, "ana")[0][:4], held(fit(said), "ana")[0][:4], rtol=0, atol=1e-6)


def test_a_purchase_after_a_view_counts_on_a_star_model(likes):
    for event in ("view", "purchase"):
        likes.observe("ana", 1, event=event)
    assert likes.history("ana")[0].kind == "taken"


def test_true_is_no_star(likes, serve, store):
    for rec, truth in ((likes, True), (likes, np.False_), (palate.Recommender(like_at=4), True)):
        rec.add_items(["new"], update=True)
        with pytest.raises(palate.InputError, match="must be a number.*4 or more"):
            rec.observe("ana", "new", truth)
    with serve() as client:
        reply = client.post("/v1/feedback", json={"user": "ana", "item": 1, "value": True})
    assert (reply.status_code, list(Store(store).events())) == (422, [])
