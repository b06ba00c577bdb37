"""Kernels against dense formulas."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from palate.factor import spectral
from palate.factor.factors import Factors, item_table
from palate.factor.model import Evidence, Observations, Pool
from palate.factor.ordinal import Stars
from palate.factor.output import Output
from palate.factor.rates import Rates, likes_and_misses
from palate.factor.rows import Rows
from palate.factor.solver import Side, solve_side
from palate.policies.scores import Bonus, Scores

seeds = st.integers(0, 2**32)


def evidence_of(dense, **options):
    matrix = scipy.sparse.csr_array(dense)
    values = matrix.data.astype(np.float32)
    rows = Rows(matrix.indptr.astype(np.int64), matrix.indices, values, np.ones_like(values))
    return Evidence(rows, dense.shape[1], **options)


def random_factors(rng, items, rank, tail=1.0):
    vectors = (rng.normal(size=(items, rank)) * rng.lognormal(0, tail, (items, 1)) / 4).astype(
        np.float32
    )
    table = item_table(vectors, rng.random(items), rng.random(items) / 10, 0.5, 0.4)
    weighted = vectors.T * (0.4 / table[:, 3])
    information = -(weighted @ table[:, 0])[None]
    return Factors(
        vectors,
        table,
        np.diag(weighted @ vectors),
        np.ones(1, bool),
        information,
        Output.clipped(0, 1, 0.5),
    )


def test_a_known_users_belief_is_weighted_regression_on_every_item(rng):
    factors = random_factors(rng, 40, 1)
    items, targets = np.array([3, 9, 20, 21, 30], np.int32), np.array([1, 0, 1, 0.5, 1], np.float32)
    weights, dense = np.full(40, 0.4), np.zeros(40)
    weights[items], dense[items] = 1, targets
    weighted = factors.vectors.T * weights / factors.table[:, 3]
    expected = np.linalg.solve(
        1 + weighted @ factors.vectors, weighted @ (dense - factors.table[:, 0])
    )
    assert_allclose(
        factors.belief(0, Observations(items, targets, np.ones(5, np.float32)))[-1],
        expected,
        rtol=1e-5,
    )


@given(seeds, st.sampled_from([0.0, 1.5]), st.integers(1, 30), st.booleans(), st.booleans())
def test_bounded_search_equals_a_full_scan(seed, tail, k, among_candidates, sketched):
    rng = np.random.default_rng(seed)
    factors = random_factors(rng, 400, 6, tail)
    with mock.patch("palate.factor.search._CACHE", 0 if sketched else 1e9):
        assert bool(len(factors.index[0])) == sketched
    answers = Observations(
        np.arange(5, dtype=np.int32), rng.random(5, np.float32), np.ones(5, np.float32)
    )
    candidates = (
        np.flatnonzero(rng.random(400) < 0.1).astype(np.int32) if among_candidates else None
    )
    scores = factors.scores(
        factors.belief(-1, answers), Pool(rng.random(400) < 0.7, answers.items, candidates)
    )
    for bonus in (Bonus(), Bonus(0.5, 0.5), Bonus(0.0, 2.0), Bonus(log=0.5)):
        assert scores.best(k, bonus).tolist() == Scores.best(scores, k, bonus).tolist()
    draws = (
        search(scores, k, np.random.default_rng(seed)).tolist()
        for search in (type(scores).best_draw, Scores.best_draw)
    )
    assert next(draws) == next(draws)


def test_the_row_solver_matches_dense_algebra(rng):
    dense = rng.normal(size=(45, 12)) * (rng.random((45, 12)) < 0.6)
    evidence, noise = evidence_of(dense), 0.7
    weights = (rng.random(len(evidence.targets)) + 0.5).astype(np.float32)
    other = Side.at(rng.normal(size=(12, 3)))
    lower, doubt = np.tril_indices(4), np.diag([0, 0.1, 0.2, 0.3])
    other.second[:] = np.rint(other.second + doubt[lower] / other.unit[:, None]) // 2
    other.unit[:] *= 2
    precision, prior_mean, out = (
        np.eye(3) + 0.3,
        rng.normal(size=(45, 3)),
        Side.at(np.zeros((45, 3))),
    )
    rows = dataclasses.replace(evidence.by_user, weights=weights)
    solved = solve_side(rows, other, noise, precision, prior_mean, out)
    misfit, summed = 0, 0
    for row in range(45):
        own = evidence.users == row
        e, w, y = other.mean[evidence.items[own]], weights[own], evidence.targets[own]
        gram = (e.T * w) @ e + w.sum() * doubt
        covariance = np.linalg.inv(precision + gram[:3, :3] / noise)
        mean = covariance @ (
            precision @ prior_mean[row] + (e[:, :3].T @ (w * y) - gram[:3, 3]) / noise
        )
        assert_allclose(out.theta[row], mean, atol=2e-3)
        meets, order = np.append(mean, 1), [3, 1, 2, 0]
        second = np.outer(meets, meets) + np.pad(covariance, (0, 1))
        stored = out.unit[row] * out.second[row]
        assert_allclose(stored, second[np.ix_(order, order)][lower], atol=3e-3)
        misfit += w @ y**2 - 2 * (w * y) @ e @ meets + (gram * second).sum()
        summed += covariance
    assert_allclose(solved.misfit, misfit, rtol=1e-3)
    assert_allclose(solved.covariance, summed, atol=2e-3)


def test_the_sparse_svd_matches_a_dense_one(rng):
    dense = (rng.random((60, 25)) < 0.3) * 1.0
    evidence, scales = evidence_of(dense), (rng.random(60) + 0.5, rng.random(25) + 0.5)
    found = spectral.leading(evidence, 1, scales, dense.mean(axis=0), rng.normal(size=(25, 12)), 30)
    _, singular, right = np.linalg.svd(
        scales[0][:, None] * (dense - dense.mean(axis=0)) * scales[1]
    )
    assert_allclose(found.eigenvalues[:4], singular[:4] ** 2, rtol=1e-3)
    assert_allclose(np.abs(found.right[:, 0] @ right[0]), 1, atol=1e-3)


def test_ordinal_targets_are_truncated_normal_means(rng):
    evidence = evidence_of(rng.integers(1, 6, (10, 10)) * 1.0, levels=(1, 2, 3, 4, 5))
    stars, scores = Stars(evidence), rng.normal(size=100).astype(np.float32)
    low, high = (
        (stars.edges[evidence.targets.astype(int) - 1 + side] - scores) / 0.8 for side in (0, 1)
    )
    expected = scipy.stats.truncnorm(low, high, scores, 0.8)
    table = stars.expectation(0.64)
    targets, tally = table.of(evidence.by_user, scores)
    assert_allclose(targets, expected.mean(), atol=1e-4)
    assert_allclose(stars.update(table, tally), expected.var().sum(), rtol=1e-4)


def test_items_rates_are_recovered_though_a_policy_chose_what_to_show():
    rng = np.random.default_rng(0)
    truth = rng.beta(0.8, 7.2, 4000)
    # Each item is shown until its third miss, so the average rate is far too low.
    likes = rng.negative_binomial(3, 1 - truth)
    shown = (likes + 3).astype(np.float32)
    by_item = Rows(np.arange(4001), np.zeros(4000, np.int32), likes / shown, shown)
    found = Rates.of(likes_and_misses(by_item))
    assert np.mean(likes / shown) < 0.085
    assert found.mean == pytest.approx(0.1, abs=0.01)
    assert found.strength == pytest.approx(8, rel=0.3)
    assert found.noise == pytest.approx(np.average(truth * (1 - truth), weights=shown), rel=0.1)
