"""From a score to the chance of a like."""

import numpy as np

from palate.compute import Array
from palate.factor.output import Output

_GRID = np.linspace(-1, 4, 2501)
# Near the identity for ordinary scores. Held-out rows outweigh it as soon as there are any.
_PRIOR, _PRIOR_WEIGHT = np.array([-0.8, 0.9, 1.8]), 30.0


def chance_output(scores: Array, liked: Array, weights: Array, noise: float) -> Output:
    """Logistic regression on the score and its soft logarithm, held increasing."""
    edge = 0.02 * max(float(np.quantile(scores, 0.9)), 0.05) if len(scores) else 0.01
    soft = (_GRID + np.sqrt(_GRID**2 + edge**2)) / 2
    design = np.column_stack([np.ones_like(soft), np.log(soft), soft])
    bins = np.rint((scores - _GRID[0]) / (_GRID[1] - _GRID[0])).clip(0, len(_GRID) - 1).astype(int)
    trials, hits = (np.bincount(bins, w, len(_GRID)) for w in (weights, weights * liked))
    fitted = _PRIOR.copy()
    for _ in range(12 if len(scores) else 0):
        chance = 1 / (1 + np.exp(-design @ fitted))
        gradient = design.T @ (hits - trials * chance) - _PRIOR_WEIGHT * (fitted - _PRIOR)
        curvature = (design.T * (trials * chance * (1 - chance))) @ design + _PRIOR_WEIGHT * np.eye(
            3
        )
        free = (fitted > 0.05) | (gradient > 0) | (np.arange(3) == 0)
        step = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
        fitted[free] += step / max(1, np.abs(step).max())
        fitted[1:] = fitted[1:].clip(0.05)
    return Output(np.array([_GRID, 1 / (1 + np.exp(-design @ fitted))]), noise, 0.0, 1.0, True)
