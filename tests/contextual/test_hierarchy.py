"""The hierarchical model against dense formulas."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

from palate.bandit.delays import silence_weights
from palate.contextual.hierarchy import posterior
from palate.contextual.hierarchy.regression import Regression, Rows
from palate.contextual.hierarchy.statistics import Statistics, add_rows

SDS = np.array([0.4, 0.7, 0.3, 0.5, 0.2, 1.3, 0.6])
BLOCKS = np.array([1, -1, 0])  # the second arm has no slopes


def with_ones(rng, *shape):
    return np.column_stack([np.ones(shape[0]), rng.normal(size=shape)])


def dense(contexts, features, arms):
    """Every weight's regressor, and its prior sd."""
    shared = np.einsum("rf,rx->rfx", features, contexts).reshape(len(arms), -1)
    own = [contexts[:, : 3 if BLOCKS[arm] >= 0 else 1] * (arms == arm)[:, None] for arm in range(3)]
    slopes = [0.4, 0.3 * 1.3, 0.3 * 0.6]
    return np.hstack([shared, *own]), np.array([3, 0.7, 0.7, 0.5, 0.2, 0.2, *slopes, 0.4, *slopes])


@pytest.fixture
def rows(rng):
    return with_ones(rng, 200, 2), with_ones(rng, 200, 1), rng.integers(3, size=200, dtype=np.int32)


def solved(rows, targets, sds):
    sums = Statistics.empty(3, 2).grown(3, 2, 3, 2)
    add_rows(sums, BLOCKS, *rows, np.column_stack([np.ones(200), targets]), 0.0)
    return posterior.solve(sums, BLOCKS, np.zeros(2, bool), sds, 0.5)


def test_the_posterior_and_its_draws_are_a_dense_regressions(rows, rng):
    targets, (design, sds) = rng.normal(size=200), dense(*rows)
    covariance = np.linalg.inv(np.diag(sds**-2.0) + design.T @ design / 0.5)
    mean, found = covariance @ design.T @ targets / 0.5, solved(rows, targets, SDS)
    assert_allclose(posterior.means(found, *rows), design @ mean)

    x, features, arms = with_ones(rng, 1, 2), with_ones(rng, 2, 1), np.array([0, 2], np.int32)
    probes, _ = dense(x.repeat(2, axis=0), features, arms)
    table = posterior.contrasts(found, x, features, arms)
    posterior.widen(found, x, features, arms, table)
    assert_allclose(table[0], [probes @ mean, np.diag(probes @ covariance @ probes.T)])
    draws = posterior.Draws(found, 40_000, rng)
    scores = np.hstack([draws.scores(x, own, arm) for own, arm in zip(features, arms, strict=True)])
    assert_allclose(np.cov(scores.T), probes @ covariance @ probes.T, atol=0.03 * table[0, 1].max())


def test_the_evidence_is_the_marginal_likelihood(rows, rng):
    targets, (design, sds) = rng.normal(size=200), dense(*rows)
    wider = sds.copy()
    wider[[6, 9, 10]] = 2.0
    exact = [
        scipy.stats.multivariate_normal(cov=design * own**2 @ design.T + np.eye(200) / 2).logpdf(
            targets
        )
        for own in (sds, wider)
    ]
    found = [solved(rows, targets, own).evidence for own in (SDS, np.append(2.0, SDS[1:]))]
    assert np.diff(found) == pytest.approx(np.diff(exact))


def test_clicks_that_are_revised_end_at_the_logistic_mode(rows, rng):
    (design, sds), clicks = dense(*rows), 1.0 * (rng.random(200) < 0.2)
    sums = Statistics.empty(3, 2).grown(3, 2, 3, 2)
    regression = Regression(
        True, sums, blocks=BLOCKS.copy(), sites=np.zeros((200, 6)), sds=SDS.copy()
    )
    for targets in (np.zeros(200), np.where(clicks, 1, np.nan), clicks, clicks):
        given = Rows(np.arange(200), *rows, np.ones(200), np.ones(200, bool), targets)
        regression.learn(given)

    def loss(weights):
        scores = design @ weights
        return np.logaddexp(0, scores).sum() - clicks @ scores + np.sum((weights / sds) ** 2) / 2

    mode = scipy.optimize.minimize(loss, np.zeros(len(sds))).x
    assert_allclose(expit(regression.scores(given)), expit(design @ mode), atol=0.002)


@pytest.mark.parametrize("misses_told", [0, 0.4, 1])
def test_weighted_silences_make_misses_as_complete_as_clicks(misses_told, rng):
    ages, delays = rng.uniform(0, 6, 200_000), rng.exponential(size=200_000)
    clicks = rng.random(200_000) < 0.3
    told = (delays < ages) & (clicks | (rng.random(200_000) < misses_told))
    weights, young = silence_weights(ages[~told], delays[told], clicks[told]), ages < 1
    counted = (told & young).sum() + weights[young[~told]].sum()
    assert (told & young & clicks).sum() / counted == pytest.approx(0.3, abs=0.015)
