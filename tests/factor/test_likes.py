"""The default model's shrinkage, calibration and impression update, each derived another way."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

from palate.factor import Likes, calibration
from palate.factor.factors import Factors, item_table
from palate.factor.impression_update import PRIOR_LIKES, with_impressions
from palate.factor.likes import Components
from palate.factor.model import Evidence, Feedback
from palate.factor.output import Output
from palate.factor.rows import Rows
from palate.factor.search import NOISE, OFFSET, VARIANCE


def evidence_of(targets, present=None, **options):
    users, items = np.nonzero(targets if present is None else present)
    starts = scipy.sparse.csr_array((np.ones(len(users)), (users, items)), targets.shape).indptr
    own = targets[users, items].astype(np.float32)
    rows = Rows(starts.astype(np.int64), items.astype(np.int32), own, np.ones_like(own), own >= 1)
    return Evidence(rows, targets.shape[1], Feedback.IMPLICIT, **options)


def two_camps(rng, users, items=40, gap=0.15):
    """Likes, and each item's slope in a taste that is ±1. Given that, items are independent."""
    slopes = gap * np.resize([1, -1], items)
    return 1.0 * (
        rng.random((users, items)) < 0.3 + np.outer(rng.choice([-1, 1], users), slopes)
    ), slopes


def test_shrinkage_matches_dense_covariances(rng):
    (train, _), (held, _) = two_camps(rng, 300, 12), two_camps(rng, 200, 12)
    weights, held_weights = rng.random(300) + 0.5, rng.random(200) + 0.5
    found = Components(evidence_of(train), weights, rng.normal(size=(12, 12)), passes=3)

    covariance = np.cov(train.T, aweights=weights, bias=True)
    variance, mean = covariance.diagonal(), np.average(train, 0, weights)
    typical = np.average(variance, weights=mean)
    scale = np.sqrt(variance) + np.sqrt(typical)
    eigenvalues, vectors = (
        x[..., ::-1] for x in np.linalg.eigh(covariance / np.outer(scale, scale))
    )
    other = np.cov(held.T, aweights=held_weights, bias=True) / np.outer(scale, scale)
    shared = np.diag(vectors.T @ (other - 1.05 * np.diag(other.diagonal())) @ vectors) / eigenvalues
    assert_allclose(found.shared_variance(evidence_of(held), held_weights, 1.05), shared, atol=2e-3)

    factors, kept = found.factors(np.array([0.64, 0.25]), 0.5), vectors[:, :2] * scale[:, None]
    explained = kept * (eigenvalues[:2] * [0.8, 0.5]) @ kept.T
    assert_allclose(factors.vectors @ factors.vectors.T, explained, atol=1e-4)
    noise = factors.table[:, NOISE] - factors.table[:, VARIANCE]
    assert_allclose(noise, (variance - explained.diagonal() + typical) / 2, rtol=1e-3)


def test_a_planted_factors_shared_variance_is_its_covariance_between_items(rng):
    (train, slopes), (held, _) = two_camps(rng, 20_000), two_camps(rng, 20_000)
    found = Components(evidence_of(train), np.ones(20_000), rng.normal(size=(40, 10)), passes=3)
    shared = found.shared_variance(evidence_of(held), np.ones(20_000), margin=1)
    between = (len(slopes) - 1) * slopes[0] ** 2
    assert shared[0] == pytest.approx(between / (between + 0.3 * 0.7), abs=0.03)
    assert np.abs(shared[1:]).max() < 0.15
    assert Likes().fit(evidence_of(train[:3000])).vectors.shape[1] <= 2


def test_calibration_is_the_mode_of_its_posterior(rng):
    scores = rng.choice(
        np.linspace(0, 0.8, 41), 400
    )  # on the link's grid, so binning loses nothing
    liked = rng.random(400) < scores**2
    inputs, weights = calibration.design(scores), calibration.PRIOR_MEAN
    for _ in range(30):  # iteratively reweighted least squares, row by row
        chances = expit(inputs @ weights)
        curvature = (
            inputs.T * chances * (1 - chances)
        ) @ inputs + calibration.PRIOR_PRECISION * np.eye(3)
        slope = inputs.T @ (liked - chances) - calibration.PRIOR_PRECISION * (
            weights - calibration.PRIOR_MEAN
        )
        weights = weights + np.linalg.solve(curvature, slope)
    link = calibration.chance_output(scores, liked, 0.1).link
    assert_allclose(np.interp(scores, *link), expit(inputs @ weights), atol=1e-4)


@pytest.mark.parametrize("truth", [lambda s: s / 4, lambda s: s**2, lambda s: 0.5 - s / 2])
def test_calibration_finds_a_rising_truth_and_never_falls(truth, rng):
    scores = rng.uniform(0.05, 0.7, 200_000)
    grid, chances = calibration.chance_output(
        scores, rng.random(len(scores)) < truth(scores), 0.1
    ).link
    assert (np.diff(chances) >= 0).all()
    found, expected = np.interp(scores, grid, chances), truth(scores)
    assert found.mean() == pytest.approx(expected.mean(), abs=0.005)
    assert truth(1) < truth(0) or np.abs(found - expected).max() < 0.02


@pytest.mark.parametrize("uptake", [0.2, 1.0])
def test_the_impression_update_is_a_gaussian_conditional_for_each_item(uptake, rng):
    vectors, offsets = rng.normal(0, 0.1, (15, 2)).astype(np.float32), rng.uniform(0.2, 0.5, 15)
    table, output = item_table(vectors, offsets, 0.01, 0.2, 0.5), Output.clipped(0, 1, 0.2, 0.3)
    before = Factors(vectors, table, np.zeros(2), np.zeros(200, bool), np.zeros((200, 2)), output)
    shown = rng.random((200, 15)) < np.linspace(0, 0.6, 15)
    liked = shown & (rng.random(shown.shape) < uptake * offsets[::-1])
    evidence = evidence_of(1.0 * liked, shown)
    after = with_impressions(before, evidence, np.zeros(shown.sum(), bool), leading=2)

    def user(seen, likes):
        own = vectors[seen].astype(float)
        return [
            1,
            *own.T
            @ np.linalg.solve(own @ own.T + 0.21 * np.eye(len(own)), likes[seen] - offsets[seen]),
        ]

    users, prior = (
        np.array(list(map(user, shown, liked, strict=True))),
        np.column_stack([offsets, vectors]),
    )
    scores = users @ prior.T
    rate = (liked.sum() + PRIOR_LIKES) / (scores[shown].clip(0).sum() + PRIOR_LIKES)
    residuals = liked / rate - scores
    scatter, noise = np.cov(prior.T, bias=True) + 1e-4 * np.eye(3), np.mean(residuals[shown] ** 2)
    for item, seen in enumerate(shown.T):
        # In the space of observations, where the code works in that of weights.
        marginal = users[seen] @ scatter @ users[seen].T + noise * np.eye(seen.sum())
        move = scatter @ users[seen].T @ np.linalg.solve(marginal, residuals[seen, item])
        assert_allclose(after.loadings()[item], prior[item] + move, atol=2e-3)
    # Though few take up what is shown, shown items do not sink as a whole; the chance of all does.
    assert after.table[:, OFFSET].mean() == pytest.approx(offsets.mean(), abs=0.08)
    assert np.interp(0.35, *after.output.link) == pytest.approx(0.35 * min(rate, 1), abs=0.01)
