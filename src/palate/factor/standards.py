"""Bringing targets to one scale, on which Gaussian noise is a fair description of them.

Where large errors are rare or belong to a few items, one scale for all lets a fit explain them away,
by giving each such item a factor of its own. Then each item gets its own centre and unit.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from palate.compute import Array, kernel, span
from palate.factor.model import Evidence
from palate.factor.rows import Rows

Standard: TypeAlias = tuple[Any, Any]  # centre and unit: of all items, or of each
_HEAVY_TAILS = 4.0  # kurtosis. A Gaussian's is 3
_CENTRE_PRIOR, _UNIT_PRIOR = 10, 5  # ordinary answers that each item is credited with


class Shape(NamedTuple):
    standard: Standard
    has_tails: bool
    is_clicks: bool  # chances, or two values of which one is rare


def shape_of(evidence: Evidence, ordinal: bool) -> Shape:
    """Under an ordinal likelihood, the cuts between levels take the place of items' own standards."""
    if evidence.is_chance:
        rates, own = evidence.rates
        return Shape(_single(own, np.sqrt(own * (1 - own) + rates.noise / 20)), True, True)
    centre, unit = evidence.standard
    powers = np.concatenate(evidence.by_item.map(_powers, centre, unit)).T
    weights, sums, squares = powers[:3]
    skewness, kurtosis = powers[3:].sum(axis=1) / weights.sum()
    if ordinal or kurtosis <= _HEAVY_TAILS:
        return Shape((centre, unit), kurtosis > _HEAVY_TAILS, False)
    means = sums / (weights + _CENTRE_PRIOR)
    misfits = squares - 2 * means * sums + means**2 * weights
    variances = (misfits + _UNIT_PRIOR * misfits.sum() / weights.sum()) / (weights + _UNIT_PRIOR)
    # Kurtosis is at least skewness² + 1, and equals that only where there are two values.
    two_valued = kurtosis < skewness**2 + 1.1
    return Shape(_single(centre + unit * means, unit * np.sqrt(variances)), True, two_valued)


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
    return _power_sums(block.starts, (block.targets - centre) / unit, block.weights)


@kernel
def _power_sums(starts: Array, gaps: Array, weights: Array) -> Array:
    """Each row's Σ weight·gap ** power, for the powers 0 to 4."""
    sums = np.zeros((len(starts) - 1, 5))
    for row in range(len(sums)):
        for entry in span(starts[row], starts[row + 1]):
            term = np.float64(weights[entry])
            for power in range(5):
                sums[row, power] += term
                term *= gaps[entry]
    return sums
