"""Fits to logs whose truth is known."""

import numpy as np
import pytest

import palate


def test_the_rank_is_learned(fitted):
    # The world has six genres.
    assert 5 <= fitted["like"]._state.fitted.posterior.vectors.shape[1] <= 12


@pytest.mark.parametrize("each", [3, 60])
def test_ratings_with_no_noise_at_all_are_recovered(each, rng):
    truth = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 100))
    counts = np.where(np.arange(3000) % 2, each, 60)
    users, items = np.nonzero(rng.permuted(np.arange(100) < counts[:, None], axis=1))
    rec = palate.Recommender("rating").fit(
        {"user": users, "item": items, "rating": truth[users, items]}
    )
    guess = rec.predict(0, range(100))
    assert np.isfinite(guess.std).all() and np.abs(guess.mean - truth[0]).max() < 0.1


def test_rounding_adds_no_factors_beyond_those_that_few_users_span(world):
    rec = palate.Recommender().fit(world.log[world.log.user_rows < 20])
    assert len(rec.belief("ana").mean) <= 15  # a quarter are held out to judge them


def test_a_sparse_log_with_no_taste_ranks_as_popularity_does(rng):
    fame = 1 / (np.arange(500) + 5)
    users = np.repeat(np.arange(3000), rng.geometric(1 / 3, 3000))
    items = rng.choice(500, len(users), p=fame / fame.sum())
    rec = palate.Recommender().fit({"user": users, "item": items})
    ranked = np.argsort(-np.bincount(items), kind="stable")
    mine = [fame[slate.items] for slate in rec.recommend(range(500), 5)]
    popular = [fame[ranked[~np.isin(ranked, items[users == user])][:5]] for user in range(500)]
    assert np.mean(mine) > 0.98 * np.mean(popular)


@pytest.mark.parametrize("values", ["binary", "ratings"])
def test_rare_large_values_are_not_mistaken_for_taste(values, rng):
    users, items = np.nonzero(rng.random((1500, 150)) < 0.1)
    truth = rng.beta(0.5, 10, 150) if values == "binary" else rng.lognormal(0, 0.5, 150)
    said = truth[items] * rng.lognormal(-0.5, 1, len(users))
    if values == "binary":
        said = 1.0 * (rng.random(len(users)) < truth[items])
    log = palate.read({"user": users, "item": items, "rating": said}, values=values)
    asked = rng.integers(1500, size=3000), rng.integers(150, size=3000)
    guess = palate.Recommender("rating").fit(log).predict(*asked)
    assert np.std(guess.mean - truth[asked[1]]) < 0.5 * truth.std()


def test_sparse_products_of_factors_are_found_for_all_their_heavy_tails(rng):
    truth = 50 + rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 300))
    users, items = np.nonzero(rng.random(truth.shape) < 0.03)
    said = rng.normal(truth[users, items], 0.3)
    log = palate.read({"user": users, "item": items, "rating": said}, values="ratings")
    asked = rng.integers(3000, size=3000), rng.integers(300, size=3000)
    assert np.std(palate.Recommender("rating").fit(log).predict(*asked).mean - truth[asked]) < 0.4


def test_stars_that_are_nearly_all_fives_are_predicted_without_bias(rng):
    users, items = np.nonzero(rng.random((1500, 150)) < 0.1)
    scores = rng.normal(rng.normal(0, 0.5, 150)[items])
    stars = 1 + np.quantile(scores, [0.01, 0.015, 0.02, 0.04]).searchsorted(scores)
    rec = palate.Recommender("rating").fit({"user": users, "item": items, "rating": stars})
    guess = rec.predict(rng.integers(1500, size=3000), rng.integers(150, size=3000))
    assert guess.mean.mean() == pytest.approx(stars.mean(), abs=0.03)


@pytest.mark.parametrize(("tails", "stray", "within"), [(3, 0, 0.2), (100, 1000, 1.0)])
def test_odd_users_and_stray_ratings_spoil_little(tails, stray, within, rng):
    truth = 10 + rng.standard_t(tails, (1000, 1)) + rng.normal(size=1000)
    users, items = np.nonzero(rng.random(truth.shape) < 0.01)
    said = rng.normal(truth[users, items], 0.3)
    said[0] += stray
    log = palate.read({"user": users, "item": items, "rating": said}, values="ratings")
    asked = users, rng.permutation(items)
    errors = palate.Recommender("rating").fit(log).predict(*asked).mean - truth[asked]
    assert np.quantile(np.abs(errors), 0.7) < within and abs(np.median(errors)) < within / 2
