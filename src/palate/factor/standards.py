"""Bringing targets to one scale, on which Gaussian noise is a fair description of them.

Where large errors are rare or belong to a few items, one scale for all lets a fit explain them away,
by giving each such item a factor of its own. Then each item gets its own centre and unit.
"""

from typing import Any, TypeAlias

import numpy as np

from palate.compute import Array
from palate.factor.model import Evidence
from palate.factor.rows import Rows

Standard: TypeAlias = tuple[Any, Any]  # centre and unit: of all items, or of each
_HEAVY_TAILS = 4.0  # kurtosis. A Gaussian's is 3
_CENTRE_PRIOR, _UNIT_PRIOR = 10, 5  # ordinary answers that each item is credited with


def for_gaussian_noise(evidence: Evidence) -> tuple[Standard, bool]:
    """And whether the targets are like clicks: chances, or two values of which one is rare."""
    if evidence.is_chance:
        rates, own = evidence.rates
        return _single(own, np.sqrt(own * (1 - own) + rates.noise / 20)), True
    centre, unit = evidence.standard
    powers = np.concatenate(evidence.by_item.map(_powers, centre, unit)).T
    weights, sums, squares = powers[:3]
    skewness, kurtosis = powers[3:].sum(axis=1) / weights.sum()
    if kurtosis <= _HEAVY_TAILS:
        return (centre, unit), False
    means = sums / (weights + _CENTRE_PRIOR)
    misfits = squares - 2 * means * sums + means**2 * weights
    variances = (misfits + _UNIT_PRIOR * misfits.sum() / weights.sum()) / (weights + _UNIT_PRIOR)
    # Kurtosis is at least skewness² + 1, and equals that only where there are two values.
    return _single(centre + unit * means, unit * np.sqrt(variances)), kurtosis < skewness**2 + 1.1


def standardised(block: Rows, standard: Standard, side: int) -> Array:
    """The targets of a block by user (side 0) or by item."""
    centre, unit = standard
    if np.ndim(centre):
        items = block.owners + block.first if side else block.columns
        centre, unit = centre[items], unit[items]
    return (block.targets - centre) / unit


def _single(centre: Array, unit: Array) -> Standard:
    return centre.astype(np.float32), unit.astype(np.float32)


def _powers(block: Rows, centre: float, unit: float) -> Array:
    gaps = (block.targets.astype(float) - centre) / unit
    terms = (block.weights * gaps**power for power in range(5))
    return np.column_stack([np.bincount(block.owners, term, len(block.counts)) for term in terms])
