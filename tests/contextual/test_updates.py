"""The contextual updates against dense formulas."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from palate.contextual import MODELS, Linear, curvature
from palate.contextual.model import Batch


def test_linear_heads_are_bayesian_regression(rng):
    inputs, targets = rng.normal(size=(60, 2, 4)), rng.normal(size=60)
    learner = Linear().start(0)
    batch = Batch(
        inputs, np.arange(60, dtype=np.int32) % 2, targets, rng.random(60) + 0.5, 2, False
    )
    learner.fit(batch)
    prior, noise = learner.leader.prior.copy(), learner.leader.sums[0]
    learner.fit(batch)
    x, weights = inputs[::2, 0], batch.weights[::2] / noise
    covariance = np.linalg.inv(np.diag(1 / prior) + (x.T * weights) @ x)
    mean = covariance @ (x.T * weights) @ targets[::2]
    found = learner.moments(inputs[:1], np.zeros(1, np.int32))[:, 0]
    assert_allclose(found, [x[0] @ mean, x[0] @ covariance @ x[0]])


def test_a_click_update_matches_quadrature(rng):
    inputs, head = rng.normal(size=(9, 2, 3)), np.zeros(1, np.int32)
    learner = Linear().start(0)
    learner.fit(Batch(inputs, np.zeros(9, np.int32), np.arange(9) % 2 * 1.0, np.ones(9), 1, True))
    mean, variance = learner.moments(inputs[:1], head)[:, 0]
    learner.update(inputs[:1], 0, 1.0)
    score = scipy.stats.norm(mean, variance**0.5)
    mass, first, second = (
        score.expect(lambda z, n=n: z**n * scipy.stats.norm.cdf(z)) for n in range(3)
    )
    assert_allclose(
        learner.moments(inputs[:1], head)[:, 0],
        [first / mass, second / mass - (first / mass) ** 2],
        rtol=1e-6,
    )


def test_curvatures_match_dense_algebra(rng):
    gradients, probes, shapes = rng.normal(size=(30, 6)), rng.normal(size=(4, 6)), [(2, 3)]
    precision = 2 * np.eye(6) + gradients.T @ gradients
    for form, dense in (
        (curvature.Full, precision),
        (curvature.Diagonal, np.diag(precision.diagonal())),
    ):
        built = form.of([gradients[:29]], shapes, 2)
        built.absorb(gradients[29], 0.0, 1.0)
        assert_allclose(
            built.root(probes) @ built.root(probes).T,
            probes @ np.linalg.solve(dense, probes.T),
            atol=1e-6,
        )
    # Every input with every output slope: then the Gauss-Newton matrix is a Kronecker product.
    products = np.kron(rng.normal(size=(5, 2)), rng.normal(size=(4, 3)))
    exact = curvature.Full.of([products], shapes, 2).variances(probes)
    assert_allclose(curvature.Kronecker.of([products], shapes, 2).variances(probes), exact)


@pytest.mark.parametrize("binary", [True, False])
def test_a_million_updates_keep_every_covariance_valid(binary, rng):
    inputs = rng.normal(size=(1, 2, 4)) + 1e-4 * rng.normal(size=(1_000_000, 2, 4))
    targets = rng.random(len(inputs)).round(0 if binary else 9)
    learner = MODELS["filter"](hidden=8).start(0)
    learner.fit(
        Batch(inputs, np.zeros(len(inputs), np.int32), targets, np.ones(len(inputs)), 1, binary)
    )
    for expert in learner.experts:
        for covariance in (expert.covariances[0], expert.input_covariance):
            assert (covariance == covariance.T).all()
            assert np.linalg.eigvalsh(covariance).min() > 0
