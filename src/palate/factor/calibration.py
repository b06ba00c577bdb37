"""From a score to the chance of a like. See docs/models/likes.md."""

import numpy as np

from palate.compute import Array
from palate.factor.output import Output

_GRID = np.linspace(-1, 4, 2501)
_SOFTNESS = 0.01  # the score below which its logarithm is eased, so that negative ones have one too
# Near the identity for ordinary scores. It decides only where few users can be held out.
PRIOR_MEAN, PRIOR_PRECISION = np.array([-0.8, 0.9, 1.8]), 30.0
LEAST_SLOPE = 0.05  # keeps the curve increasing


def eased(scores: Array) -> Array:
    return (scores + np.sqrt(scores**2 + _SOFTNESS**2)) / 2


def design(scores: Array) -> Array:
    soft = eased(scores)
    return np.column_stack([np.ones_like(soft), np.log(soft), soft])


def chance_output(scores: Array, liked: Array, noise: float) -> Output:
    """Platt scaling, on the score and its logarithm. Scores are binned on the link's grid."""
    from scipy.optimize import minimize
    from scipy.special import expit

    bins = np.rint((scores - _GRID[0]) / (_GRID[1] - _GRID[0])).clip(0, len(_GRID) - 1).astype(int)
    trials, hits, inputs = (
        np.bincount(bins, None, len(_GRID)),
        np.bincount(bins, liked, len(_GRID)),
        design(_GRID),
    )

    def loss(weights: Array) -> tuple[float, Array]:
        logits, gap = inputs @ weights, weights - PRIOR_MEAN
        value = trials @ np.logaddexp(0, logits) - hits @ logits + PRIOR_PRECISION * gap @ gap / 2
        return value, inputs.T @ (trials * expit(logits) - hits) + PRIOR_PRECISION * gap

    bounds = [(None, None), (LEAST_SLOPE, None), (LEAST_SLOPE, None)]
    weights = minimize(loss, PRIOR_MEAN, jac=True, bounds=bounds, tol=1e-12).x
    return Output(np.array([_GRID, expit(inputs @ weights)]), noise, 0.0, 1.0, True)
