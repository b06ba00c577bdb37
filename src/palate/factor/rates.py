"""How items' rates of being liked vary, in a log of impressions."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.factor.rows import Rows

_MOST_ITEMS = 5000
# With few impressions, the mean's log-odds and ln(ab / (a + b)) lean to these, give or take. The second
# sets how much rates vary beside their mean, however rare likes are.
_USUAL, _LEEWAY = np.array([-2.2, -0.3]), np.array([3.0, 1.0])


class Rates(NamedTuple):
    """An item's rate is Beta(mean·strength, (1 − mean)·strength)."""

    mean: float
    strength: float
    noise: float  # the variance of a typical impression, given its item's rate

    @classmethod
    def of(cls, totals: Array) -> Rates:
        """By the beta-binomial likelihood, which holds however the items were picked for showing.

        Averages do not: a policy drops an item after a miss, and keeps showing it after a like.
        """
        from scipy.optimize import minimize
        from scipy.special import betaln, expit

        totals = totals[totals.sum(axis=1) > 0]
        likes, misses = totals[:: 1 + len(totals) // _MOST_ITEMS].T

        def shapes(point: Array) -> Array:
            return np.exp(point[1]) / expit([-point[0], point[0]])

        def surprise(point: Array) -> float:
            a, b = shapes(point)
            evidence = np.sum(betaln(a + likes, b + misses) - betaln(a, b))
            return np.sum(((point - _USUAL) / _LEEWAY) ** 2) / 2 - evidence

        a, b = shapes(minimize(surprise, _USUAL, method="Nelder-Mead").x)
        found, shown = cls(float(a / (a + b)), float(a + b), 0.0), likes + misses
        rates = found.expected(np.column_stack([likes, misses]))
        # With a hundred imagined impressions, at a rate of about a tenth.
        return found._replace(
            noise=float((shown @ (rates * (1 - rates)) + 10) / (shown.sum() + 100))
        )

    def expected(self, totals: Array) -> Array:
        """Each item's rate, given its own impressions too."""
        return (totals[:, 0] + self.mean * self.strength) / (totals.sum(axis=1) + self.strength)


def likes_and_misses(block: Rows) -> Array:
    """Each row's totals."""
    shares = block.targets.clip(0, 1)
    sums = (block.weights * shares, block.weights * (1 - shares))
    return np.column_stack([np.bincount(block.owners, each, len(block.counts)) for each in sums])
