"""The Gaussian kernels against dense formulas."""

import numpy as np
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from palate import gaussian

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 20))
def test_steps_equal_batch_regression(seed, size):
    rng = np.random.default_rng(seed)
    inputs, targets, weights = (
        rng.normal(size=(30, size)),
        rng.normal(size=30),
        rng.random(30) + 0.1,
    )
    belief, mean, covariance = (
        gaussian.from_precision(np.eye(size), np.zeros(size)),
        np.zeros(size),
        np.eye(size),
    )
    for x, y, w in zip(inputs, targets, weights, strict=True):
        belief = gaussian.condition(belief, x, y, w)
        gaussian.kalman(mean, covariance, x, y, 1 / w)
    expected = np.linalg.inv(np.eye(size) + (inputs.T * weights) @ inputs)
    assert_allclose([belief[-1], mean], [expected @ (inputs.T * weights) @ targets] * 2, atol=1e-9)
    assert_allclose(covariance, expected, atol=1e-9)
    assert_allclose(
        gaussian.variance(belief, inputs[0], np.empty(size)), inputs[0] @ expected @ inputs[0]
    )
    assert_allclose(
        gaussian.entropy(belief), scipy.stats.multivariate_normal(cov=expected).entropy()
    )


def test_a_million_nearly_collinear_updates_match_a_batch_solve(rng):
    inputs = rng.normal(size=6) + 1e-5 * rng.normal(size=(1_000_000, 6))
    targets = inputs @ rng.normal(size=6) + rng.normal(size=len(inputs))
    belief = gaussian.from_precision(np.eye(6), np.zeros(6))
    for x, y in zip(inputs, targets.tolist(), strict=True):
        gaussian.absorb(belief, x, y, 1.0)
    batch = np.linalg.lstsq(np.vstack([inputs, np.eye(6)]), np.append(targets, np.zeros(6)))[0]
    assert_allclose(belief[-1], batch, atol=1e-7)
