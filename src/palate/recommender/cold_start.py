"""What is assumed of a cold item, and when it turns warm. See docs/models/likes.md."""

from dataclasses import dataclass

import numpy as np

from palate.compute import Array
from palate.data.attributes import Attributes
from palate.data.features import Regression
from palate.factor.output import Output
from palate.recommender.fitted import FittedModel


@dataclass(frozen=True)
class ColdStart:
    # An intercept and the leading slopes: a few interactions can teach no more.
    coefficients: int = 13
    # Fitted items are shrunk estimates from a heavy-tailed population, so their scatter is too narrow.
    widening: float = 4.0
    # Slopes fitted to a few impressions a user are largely noise. Hoping on them starves untried items.
    slope_share: float = 0.25
    # Interactions after which a fit makes an item warm.
    warm_at: int = 200
    # Interactions below which an item's attributes say more about those who like it than its fit does.
    described_below: int = 20
    # With no log, an early favourite is merely the first fair item found. Warm, it would hold all
    # others to the share of slots that a policy risks on cold items. So every item stays cold until
    # there are so many interactions an item, or in all.
    trial_each: int = 30
    longest_trial: int = 50_000
    # Of the items that have interactions. Each is scored on every request.
    most_cold: int = 5000

    def prior(self, fitted: FittedModel, attributes: Attributes) -> Regression:
        """A cold item is like the fitted ones that share its attributes."""
        loadings, output = fitted.loadings()[:, : self.coefficients], fitted.posterior.output
        # Not the warm items alone: under exploration, those are the winners.
        rows, size = np.flatnonzero(fitted.seen), loadings.shape[1]
        if len(rows) < 10:
            prior = _vague_prior(loadings, output)
        else:
            rows = rows[:: 1 + len(rows) // 50_000]
            prior = Regression.fit(attributes, rows, loadings[rows])
            # The floor keeps it invertible where a fit finds all items alike.
            floor = output.noise * np.diag([5e-3] + [1e-5] * (size - 1))
            prior = prior._replace(covariance=self.widening * prior.covariance + floor)
        if not (rates := fitted.rates):
            return prior
        # An item's intercept then moves with its impressions as a Beta's mean would.
        scale = np.full(size, self.slope_share)
        scale[0] = np.sqrt(rates.noise / rates.strength / prior.covariance[0, 0])
        mean = np.append(rates.mean, prior.mean[1:])
        return prior._replace(mean=mean, covariance=prior.covariance * np.outer(scale, scale))

    def cold_after_fit(self, counts: Array, eligible: Array, has_log: bool) -> Array:
        """Items with no interactions, and the `eligible` that have few."""
        on_trial = not has_log and counts.sum() < min(
            self.trial_each * len(counts), self.longest_trial
        )
        few = np.flatnonzero(eligible & (counts > 0) & (on_trial | (counts < self.warm_at)))
        cold = counts == 0
        cold[few[np.argsort(counts[few], kind="stable")[: self.most_cold]]] = True
        return cold


def _vague_prior(loadings: Array, output: Output) -> Regression:
    """With too few items to learn one from. It is worth eight interactions, and expects little taste."""
    size = loadings.shape[1]
    mean = loadings.mean(axis=0, dtype=float) if len(loadings) else np.zeros(size)
    if not len(loadings):
        mean[0] = output.low + (0.1 if output.is_chance else 0.6) * (output.high - output.low)
    covariance = output.noise * np.diag([1 / 8] + [1 / 100] * (size - 1))
    return Regression([], np.empty(0), np.empty((0, size)), mean, covariance)


COLD_START = ColdStart()
