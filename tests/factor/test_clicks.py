"""Fits to impressions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import palate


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
    assert rec.predict("ana", [0, 2]).mean == pytest.approx([0.08, 0.02], abs=0.015)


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


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_max_rank_holds_on_every_kind_of_log(rank, world, rng):
    odds = np.exp(rng.normal(size=(400, 6)) @ rng.normal(size=(6, 60)) - 1)
    users, shown = np.nonzero(np.ones(odds.shape))
    clicks = {
        "user": users,
        "item": shown,
        "clicked": rng.random(odds.size) < (odds / (1 + odds)).ravel(),
    }
    for model, log in itertools.product(
        (palate.factor.Likes, palate.factor.PMF), (clicks, world.log)
    ):
        assert (
            len(palate.Recommender(model=model(max_rank=rank)).fit(log).belief("ana").mean) <= rank
        )
