"""Variants of a PMF fit: chiefly the scale on which the targets' noise is taken to be Gaussian.

Where large errors are rare or belong to a few items, one scale for all lets a fit explain them away,
by giving each such item a factor of its own. Then there are other variants, in which each item has its
own centre and unit, and held-out interactions choose among them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.factor.model import Evidence
from palate.factor.rates import likes_and_misses
from palate.factor.rows import Rows

type Standard = tuple[Any, Any]  # centre and unit: of all items, or of each
HELD_SHARE = 0.1
SMALL_START = 0.03  # the standard deviation of factors that are to grow only if the data insist
# A click says far less than a rating does: it supports fewer factors, and cannot grow small ones.
_CLICK_FACTORS, _CLICK_START = 16, 0.5


class Variant(NamedTuple):
    """One way to fit."""

    standard: Standard
    has_tails: bool
    # For a regularised fit, the standard deviation at which factors start. Such a fit also has a
    # floor on its noise, and does without the singular vectors of who rated what.
    random_start: float | None = None
    max_factors: int = 30


def variants_for(
    evidence: Evidence, ordinal: bool, on_trial: bool, heavy_tails: float, item_prior: int
) -> list[Variant]:
    """Those worth trying, plainest first. If `on_trial`, items' own standards omit the held-out pairs."""
    if evidence.is_chance:
        means = evidence.rates.expected(np.concatenate(evidence.by_item.map(_clicks, on_trial)))
        own = _single(means, np.sqrt(means * (1 - means)))
        return [
            Variant(own, True, SMALL_START, 0),
            Variant(own, True, _CLICK_START, _CLICK_FACTORS),
            Variant(evidence.standard, True, _CLICK_START, _CLICK_FACTORS),
        ]
    centre, unit = evidence.standard
    weights, sums, squares, _, fourths = np.concatenate(
        evidence.by_item.map(_powers, centre, unit, on_trial)
    ).T
    plain = Variant((centre, unit), on_trial or fourths.sum() > heavy_tails * weights.sum())
    # Ordinal cuts do the work of items' own standards.
    if ordinal or not plain.has_tails:
        return [plain]
    means = sums / (weights + item_prior)
    misfits = squares - 2 * means * sums + means**2 * weights
    variances = (misfits + item_prior * (misfits.sum() + 1e-9) / (weights.sum() + 1e-9)) / (
        weights + item_prior
    )
    own = _single(centre + unit * means, unit * np.sqrt(variances))
    return [plain, Variant(own, True, SMALL_START)]


def at_entries(block: Rows, standard: Standard, side: int) -> Standard:
    """For each interaction of a block by user (side 0) or by item."""
    if not np.ndim(standard[0]):
        return standard
    items = block.owners + block.first if side else block.columns
    return standard[0][items], standard[1][items]


def standardised(block: Rows, standard: Standard, side: int) -> Array:
    centre, unit = at_entries(block, standard, side)
    return (block.targets - centre) / unit


def held_out(block: Rows, side: int) -> Array:
    """A tenth of the interactions, the same from either side, on which variants are judged."""
    pair = (block.owners + block.first).astype(np.uint32), block.columns.astype(np.uint32)
    mixed = pair[side] * np.uint32(0x9E3779B1) ^ pair[1 - side] * np.uint32(0x85EBCA77)
    return (mixed ^ mixed >> 15) * np.uint32(0xC2B2AE3D) < HELD_SHARE * 2**32


def _single(centre: Array, unit: Array) -> Standard:
    return centre.astype(np.float32), unit.astype(np.float32)


def _for_fitting(block: Rows, on_trial: bool) -> Rows:
    return replace(block, weights=block.weights * ~held_out(block, 1)) if on_trial else block


def _clicks(block: Rows, on_trial: bool) -> Array:
    return likes_and_misses(_for_fitting(block, on_trial))


def _powers(block: Rows, centre: float, unit: float, on_trial: bool) -> Array:
    return _power_sums(
        block.starts, (block.targets - centre) / unit, _for_fitting(block, on_trial).weights
    )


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
