"""Skewed amounts, such as of money, are learned as logarithms, and turned back into means."""

import numpy as np
from scipy.special import softmax

from palate.compute import Array

_FEWEST = 10  # amounts from which a shape is judged
# How much arms' amounts may differ in shape, as the sd of a smear's logarithm, and the chances of that.
_SDS, _CHANCES = np.array([0, 0.3, 1.0]), np.array([0.9, 0.07, 0.03])


def are_log_normal(amounts: Array) -> bool:
    """Whether they are positive, widely spread, and likelier so than normal."""
    if len(amounts) < _FEWEST or amounts.min() <= 0:
        return False
    logarithms = np.log(amounts)
    return bool(
        logarithms.std() > 0.5
        and logarithms.std() * np.exp(logarithms.mean()) < 0.8 * amounts.std()
    )


def smears(residuals: Array, arms: Array, n_arms: int) -> Array:
    """Duan's factors from geometric means to means, for each arm and then for a new one.

    They are pooled, unless the residuals show that some arms have longer tails than others.
    """
    if not len(residuals):
        return np.ones(1)
    ratios = np.exp(residuals.clip(-30, 30))
    pooled = ratios.mean()
    # What the residuals' own mean explains is the regression's to learn.
    excess = ratios / pooled - 1 - (residuals - residuals.mean())
    counts, sums = np.bincount(arms, minlength=n_arms + 1), np.bincount(arms, excess, n_arms + 1)
    noise, priors = np.mean(excess**2) + 1e-9, _SDS[:, None] ** 2
    shrunk = priors * sums / (noise + priors * counts)
    evidence = (shrunk * sums / noise - np.log1p(priors * counts / noise)).sum(axis=1) / 2
    return pooled * (1 + softmax(evidence + np.log(_CHANCES)) @ shrunk).clip(0.02)
