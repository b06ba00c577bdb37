"""The promises that every model over ids keeps. A new model joins by entering `MODELS`."""

import dataclasses
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.stats
from item_neighbours import ItemNeighbours
from numpy.testing import assert_allclose

import palate
from palate.factor import MODELS, gibbs
from palate.factor.model import Evidence
from palate.factor.pmf import PMF
from palate.factor.rows import Rows
from palate.factor.svi import SVINNMF, SVIPMF

QUICK = {"iterations": 400, "samples": 40, "burn_in": 5, "finetune_iterations": 100}


def quick(name, **more):
    make = MODELS[name]
    fields = {field.name for field in dataclasses.fields(make)}
    return make(**{key: value for key, value in QUICK.items() if key in fields}, **more)


@pytest.fixture(scope="module", params=[*MODELS, ItemNeighbours.name])
def original(request, world):
    with mock.patch.dict(MODELS, {ItemNeighbours.name: ItemNeighbours}):
        yield palate.Recommender(model=quick(request.param)).fit(world.log)


def has_factors(rec):
    return rec._state.fitted.factors is not None


@pytest.fixture
def rec(original):
    return original.copy()


def summary(rec, user):
    guess = rec.predict(user, rec.items)
    return np.array([guess.mean, guess.std])


def test_a_new_user_is_uncertain_and_then_learns(rec, world):
    stranger = summary(rec, "ana")
    assert (stranger[1] > 0).all()
    horror = world.genres == "Horror"
    for item in range(36):
        rec.observe("ana", item, 5 if horror[item] else 2)
    gain = (summary(rec, "ana")[0] - stranger[0])[36:]
    assert gain[horror[36:]].mean() > gain[~horror[36:]].mean()
    assert_allclose(summary(rec, "someone else"), stranger)


def test_a_gaussian_belief_starts_standard_and_narrows(rec):
    if not has_factors(rec):
        with pytest.raises(palate.InputError, match="no Gaussian belief"):
            rec.belief("ana")
        return
    before = rec.belief("ana")
    assert_allclose(before.covariance, np.eye(len(before.mean)), atol=1e-9)
    for item in range(12):
        rec.observe("ana", item, 5)
    assert rec.belief("ana").entropy < before.entropy


def test_similar_explain_and_variety(rec, world):
    for item in (1, 7, 13, 19, 25, 31, 37, 43, 0, 2, 3, 4):
        rec.observe("ana", item, 5 if item % 6 == 1 else 2)
    found = rec.similar(1, 5)
    assert 1 not in found.items and (np.diff([1, *found.similarity, -1]) <= 0).all()
    # So briefly trained, the networks have learned little but biases.
    assert (
        getattr(rec.model, "hidden", ())
        or (world.genres[found.items] == world.genres[1]).sum() >= 3
    )
    assert rec.recommend("ana", 6, variety=0.9).items != rec.recommend("ana", 6).items
    (reason,), before = rec.explain("ana", 49, k=1), rec.predict("ana", 49).mean
    rec.retract("ana", reason.item)
    assert_allclose(before - rec.predict("ana", 49).mean, reason.effect, atol=1e-5)


def test_cold_items_learn_and_a_refit_keeps_everything(rec):
    rec.add_items(["hit", "flop"])
    for user in range(20):
        rec.observe(user, "hit", 5)
        rec.observe(user, "flop", 1)
    history = rec.history(3)
    for one in (rec.copy(), rec.refit(cautious=True)):
        assert one.recommend("ana", candidates=["flop", "hit"], policy="greedy").items == [
            "hit",
            "flop",
        ]
        assert one.history(3) == history


@pytest.mark.parametrize("name", ["likes", "gibbs", "svi-nnmf"])
def test_one_that_is_not_yet_fitted_reloads(name):
    rec = palate.Recommender(model=name)
    rec.add_items(["a"])
    assert rec.copy().recommend("ana").items == ["a"]


def test_the_order_of_answers_does_not_matter(rec):
    for item in range(8):
        rec.observe("ana", item, item % 5 + 1)
        rec.recommend("ana")
        rec.observe("bo", 7 - item, (7 - item) % 5 + 1)
    assert_allclose(summary(rec, "ana"), summary(rec, "bo"), atol=1e-5)


def test_draws_agree_with_the_moments_and_are_joint(rec, rng):
    seen = []
    rec.policy = lambda scores, k, turn: seen.append(scores) or scores.items[:k]
    rec.observe("ana", 20, 5)
    rec.add_items(["young"])
    rec.recommend("ana", candidates=[*range(12), "young"])
    draws = np.array([seen[0].draw(rng) for _ in range(600)])
    assert (np.abs(draws.mean(axis=0) - seen[0].mean) < 0.3 * seen[0].std).all()
    assert_allclose(draws.std(axis=0), seen[0].std, rtol=0.3)
    assert not has_factors(rec) or np.corrcoef(draws[:, 0], draws[:, 6])[0, 1] > 0.2  # one genre


def test_every_policy_works(rec):
    for policy in palate.policies.POLICIES:
        rec.policy = policy
        slate = rec.recommend(3, 5, exclude=[0])
        assert len(set(slate.items) - {0} - {answer.item for answer in rec.history(3)}) == 5
        assert np.isfinite([slate.mean, slate.std]).all()


def test_it_reloads_intact_and_forgets(rec, tmp_path):
    rec.observe("ana", 1, 5)
    rec.forget(4)
    rec.save(tmp_path / "model")
    loaded = palate.load(tmp_path / "model")
    assert loaded.model == rec.model
    for user in ("ana", 3):
        assert_allclose(summary(loaded, user), summary(rec, user), atol=1e-6)
    assert_allclose(summary(loaded, 4), summary(rec, "stranger"))


def test_it_recovers_the_planted_tastes(original, world):
    users, items = np.divmod(np.arange(0, world.appeal.size, 37), world.appeal.shape[1])
    assert np.corrcoef(original.predict(users, items).mean, world.appeal[users, items])[0, 1] > 0.4


def test_star_probabilities_are_consistent_and_calibrated(world):
    held = np.arange(len(world.log)) % 5 == 0
    test = world.log[held]
    guess = palate.Recommender("rating").fit(world.log[~held]).predict(test.users, test.items)
    assert_allclose(guess.probabilities.sum(axis=1), 1)
    assert_allclose(guess.probabilities @ guess.levels, guess.mean, atol=5e-3)
    assert_allclose(
        guess.probabilities.mean(axis=0),
        (test.ratings[:, None] == guess.levels).mean(axis=0),
        atol=0.04,
    )


@pytest.mark.parametrize("name", ["svi-pmf", "svi-nnmf"])
def test_fine_tuning_learns_and_reloads(name, world, tmp_path):
    rec = palate.Recommender(model=quick(name, feedback="finetune")).fit(world.log)
    before = rec.predict("ana", range(20)).mean.mean()
    for item in range(20):
        rec.observe("ana", item, 1)
    rec.save(tmp_path / "model")
    assert rec.predict("ana", range(20)).mean.mean() < before
    assert_allclose(summary(palate.load(tmp_path / "model"), "ana"), summary(rec, "ana"), atol=1e-5)


def test_a_gibbs_draw_has_the_exact_conditional(rng):
    targets = rng.normal(size=6).astype(np.float32)
    copies = 4000  # of one user, so that one half sweep gives many draws
    items, ones = np.tile(np.arange(6, dtype=np.int32), copies), np.ones(6 * copies, np.float32)
    rows = Rows(6 * np.arange(copies + 1), items, np.tile(targets, copies), ones)
    fit = PMF(max_rank=2).start(Evidence(rows, 6))
    gibbs.draw_side(fit, 0, rows)
    design, offsets = fit.sides[1].mean[:, :-1], fit.sides[1].mean[:, -1]
    covariance = np.linalg.inv(
        np.linalg.inv(fit.priors[0].covariance) + design.T @ design / fit.noise
    )
    mean = covariance @ design.T @ (targets - offsets) / fit.noise
    assert_allclose(
        fit.sides[0].theta.mean(axis=0), mean, atol=4 * np.sqrt(covariance.max() / copies)
    )
    assert_allclose(
        np.cov(fit.sides[0].theta.T), covariance, atol=6 * covariance.max() / np.sqrt(copies)
    )


def test_the_divergence_matches_quadrature():
    from palate.factor.svi_trainer import divergence

    q, prior = scipy.stats.norm(0.7, 0.4), scipy.stats.norm(0, 1.5)
    expected = q.expect(lambda x: q.logpdf(x) - prior.logpdf(x))
    assert_allclose(
        divergence({"mean": np.array([[0.7]]), "log_sd": np.log([[0.4]])}, 1.5**2),
        expected,
        rtol=1e-5,
    )


def test_a_diverging_fit_leaves_the_previous_model(world):
    rec = palate.Recommender(model=SVIPMF(iterations=400)).fit(world.log)
    before, rec.model = summary(rec, 3), SVIPMF(learning_rate=1e4)
    with pytest.raises(palate.InputError, match="diverged.*learning_rate"):
        rec.fit(world.log)
    assert_allclose(summary(rec, 3), before)


def test_without_jax_the_error_says_what_to_install(ratings_csv):
    code = "import sys; sys.modules['jax'] = None; from palate.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "fit", ratings_csv, "--model", SVINNMF.name],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "[neural]" in done.stderr
