"""Plans for a fit: chiefly the scale on which the targets' noise is taken to be Gaussian.

Where large errors are rare or belong to a few items, one scale for all lets a fit explain them away,
by giving each such item a factor of its own. Then there are other plans, in which each item has its
own centre and unit, and held-out answers choose among them.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from palate.compute import Array, kernel, span
from palate.factor.model import Evidence
from palate.factor.rows import Rows

Standard: TypeAlias = tuple[Any, Any]  # centre and unit: of all items, or of each
HELD_SHARE = 0.1
_CLICK_RANK = 16  # a click says far less than a rating does
_HEAVY_TAILS = 4.0  # kurtosis. A Gaussian's is 3
_CENTRE_PRIOR, _UNIT_PRIOR = 10, 5  # ordinary answers that each item is credited with


class Plan(NamedTuple):
    """One way to fit."""

    standard: Standard
    has_tails: bool
    # For a wary fit, the size at which factors start. It has a floor on its noise too, and does
    # without the covariates and the head start that who answered what would give.
    wary_start: float | None = None
    max_rank: int | None = None


def plans_for(evidence: Evidence, ordinal: bool) -> list[Plan]:
    """Those worth trying, plainest first. Ordinal cuts do the work of items' own standards."""
    if evidence.is_chance and evidence.is_early:
        # Young items weigh users' factors for themselves, and gain more from bold ones.
        return [Plan(evidence.standard, True)]
    if evidence.is_chance:
        rates, means = evidence.rates
        own = _single(means, np.sqrt(means * (1 - means) + rates.noise / 20))
        return [
            Plan(own, True, 0, 1),
            Plan(own, True, 0.6, _CLICK_RANK),
            Plan(evidence.standard, True, 0.3, _CLICK_RANK),
        ]
    centre, unit = evidence.standard
    powers = np.concatenate(evidence.by_item.map(_powers, centre, unit))
    weights, sums, squares, _, fourths = powers.T
    plain = Plan((centre, unit), has_tails=fourths.sum() > _HEAVY_TAILS * weights.sum())
    if ordinal or not plain.has_tails:
        return [plain]
    means = sums / (weights + _CENTRE_PRIOR)
    misfits = squares - 2 * means * sums + means**2 * weights
    variances = (misfits + _UNIT_PRIOR * misfits.sum() / weights.sum()) / (weights + _UNIT_PRIOR)
    own = _single(centre + unit * means, unit * np.sqrt(variances))
    return [plain, Plan(own, True), Plan(own, True, 0.03)]


def at_entries(block: Rows, standard: Standard, side: int) -> Standard:
    """For each answer of a block by user (side 0) or by item."""
    if not np.ndim(standard[0]):
        return standard
    items = block.owners + block.first if side else block.columns
    return standard[0][items], standard[1][items]


def standardised(block: Rows, standard: Standard, side: int) -> Array:
    centre, unit = at_entries(block, standard, side)
    return (block.targets - centre) / unit


def held_out(block: Rows, side: int) -> Array:
    """A tenth of the answers, the same from either side, on which plans are judged."""
    pair = (block.owners + block.first).astype(np.uint32), block.columns.astype(np.uint32)
    mixed = pair[side] * np.uint32(0x9E3779B1) ^ pair[1 - side] * np.uint32(0x85EBCA77)
    return (mixed ^ mixed >> 15) * np.uint32(0xC2B2AE3D) < HELD_SHARE * 2**32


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
