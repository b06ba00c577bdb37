"""Features on any scale, brought to one."""

import math

import numpy as np

from palate.compute import Array, kernel, span

# The rows of a scaling. A gain of 0 marks a feature that has not varied yet.
CENTRE, GAIN, MEDIAN, SQUASH, SQUASHED_CENTRE, SQUASHED_GAIN, SHARE = range(7)
LIMIT = 6.0  # standard deviations
_SAMPLE = 1000


def fit_scaling(rows: Array) -> Array:
    """A blank counts as its column's mean."""
    if (is_blank := np.isnan(rows)).any():
        rows = np.where(is_blank, np.nansum(rows, axis=0) / (~is_blank).sum(axis=0).clip(1), rows)
    low, high, centre, sd = _summary(rows)
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    varies = high - low > 1e-12 * np.abs(high)
    # A rare flag is no outlier, so it is not blown up to unit variance.
    is_flag = ((sample == low) | (sample == high)).all(axis=0)
    sd = np.where(varies, np.where(is_flag, high - low, sd), np.inf)
    numeric = varies & ~is_flag
    linear_sd = sd.copy()
    if numeric.sum() > 2 and np.log(sd[numeric]).std() < 0.6:
        # Spreads this alike mean a common unit, in which the wider features matter more.
        linear_sd[numeric] = np.sqrt(np.mean(sd[numeric] ** 2))
    quartiles = [round(share * (len(sample) - 1)) for share in (0.25, 0.5, 0.75)]
    lower, median, upper = np.sort(sample, axis=0)[quartiles]
    squash = 1 / np.where(numeric & (upper - lower > 1e-6 * sd), (upper - lower) / 1.35, sd)
    _, _, squashed_centre, squashed_sd = _summary(np.arcsinh((sample - median) * squash))
    squashed_gain = np.where(numeric, 1 / (squashed_sd + 1e-3), 1.13)
    standard = ((sample - centre) / linear_sd).clip(-LIMIT, LIMIT)
    length = math.sqrt(max(np.vdot(standard, standard) / len(sample), 0.25))
    share = np.full(len(sd), 1 / length)
    return np.array([centre, 1 / linear_sd, median, squash, squashed_centre, squashed_gain, share])


@kernel
def _summary(rows: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's least, greatest, mean and sd. NumPy is slow down narrow rows."""
    low, high, centre, squares = rows[0].copy(), rows[0].copy(), rows[0].copy(), 0 * rows[0]
    for row in range(1, len(rows)):
        for at in span(0, rows.shape[1]):
            value = rows[row, at]
            gap = value - centre[at]
            low[at], high[at] = min(low[at], value), max(high[at], value)
            centre[at] += gap / (row + 1)
            squares[at] += gap * (value - centre[at])
    return low, high, centre, np.sqrt(squares / len(rows))


@kernel
def scaled(scaling: Array, rows: Array, learning: bool) -> Array:
    """Rows as a batch's `inputs`. While `learning`, a feature's first change sets its scale."""
    inputs = np.empty((len(rows), 2, rows.shape[1] + 1))
    for row in range(len(rows)):
        inputs[row, 0, 0] = inputs[row, 1, 0] = 1
        for at in range(rows.shape[1]):
            value = scaling[CENTRE, at] if math.isnan(rows[row, at]) else rows[row, at]
            gap = value - scaling[CENTRE, at]
            if (
                learning
                and scaling[GAIN, at] == 0
                and abs(gap) > 1e-12 * abs(scaling[CENTRE, at]) + 1e-100
            ):
                scaling[GAIN, at] = scaling[SQUASH, at] = 1 / abs(gap)
            far = (value - scaling[MEDIAN, at]) * scaling[SQUASH, at]
            squashed = math.copysign(math.log(abs(far) + math.sqrt(1 + min(far * far, 1e300))), far)
            squashed = (squashed - scaling[SQUASHED_CENTRE, at]) * scaling[SQUASHED_GAIN, at]
            inputs[row, 0, at + 1] = (
                min(max(gap * scaling[GAIN, at], -LIMIT), LIMIT) * scaling[SHARE, at]
            )
            inputs[row, 1, at + 1] = min(max(squashed, -LIMIT), LIMIT) * scaling[SHARE, at]
    return inputs
