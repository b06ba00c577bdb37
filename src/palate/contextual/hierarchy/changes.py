"""Finding the row since which rewards have been other than the model expects."""

import math

import numpy as np

from palate.compute import Array, inline, kernel
from palate.contextual.trials import DELAY, VALUE

_SURE = 8.0  # the log of the odds at which a change is believed
_FEWEST = 20  # rows since it
_SAMPLED = 128  # rows, past which only some are looked at


@inline
def _log_odds(slope: float, curvature: float, squares: float) -> float:
    """Of a shift ~ N(0, 1) in the score, against none. Residuals wider than expected count for less."""
    precision = max(curvature, squares) + 1
    return (slope * slope / precision - math.log(precision)) / 2


@kernel
def settled_rows(facts: Array, size: int) -> int:
    """How many come before the longest run of latest rows of which half still count as nothing.

    There clicks can be counted a little ahead of their misses, which would look like a change.
    """
    length = unknown = longest = 0
    while length < min(size, 2 * unknown + _SAMPLED):
        row, step = size - 1 - length, 1 + length // _SAMPLED
        length += step
        unknown += step * (math.isnan(facts[row, VALUE]) and math.isnan(facts[row, DELAY]))
        longest = length if 2 * unknown >= length else longest
    return max(size - longest, 0)


@kernel
def latest_change(residuals: Array, arms: Array, times: Array, n_arms: int) -> int:
    """The likeliest first row of a shift in all arms or in one, or -1 if none is sure.

    `residuals` has each row's slope and curvature of the log-likelihood, at its fitted score.
    The order of rows that have one time means nothing, so no change falls among them.
    """
    sums = np.zeros((n_arms + 1, 3))  # the last is for all arms together
    best, highest, counted, check_at = -1, _SURE, 0, _FEWEST
    for row in range(len(arms) - 1, 0, -1):
        slope, curvature = residuals[row, 0], residuals[row, 1]
        for arm in (int(arms[row]), n_arms):
            if curvature:
                sums[arm, 0] += slope
                sums[arm, 1] += curvature
                sums[arm, 2] += slope * slope
        counted += curvature > 0
        if counted >= check_at and times[row] != times[row - 1]:
            check_at = counted + 1 + counted // 20
            for arm in range(n_arms + 1):
                if sums[arm, 1]:
                    odds = _log_odds(sums[arm, 0], sums[arm, 1], sums[arm, 2])
                    odds -= math.log(n_arms) * (arm < n_arms)
                    if odds > highest:
                        best, highest = row, odds
    return best
