"""What one fit found. It stays as it is until the next."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel
from palate.data.interactions import Interactions, merged
from palate.factor.model import (
    NO_OBSERVATIONS,
    NO_ROWS,
    FactorPosterior,
    Observations,
    Pool,
    Posterior,
)
from palate.factor.rates import Rates
from palate.recommender.decay import TimeDecay
from palate.recommender.targets import TargetEncoding
from palate.serialising import APART


@dataclass(frozen=True, eq=False)
class FittedModel:
    encoding: TargetEncoding
    posterior: Posterior = field(metadata=APART)
    warm: Array  # bool, for each of the posterior's items: whether the posterior scores it
    seen: Array  # bool, likewise: whether the fit had any interaction with it
    n_interactions: int = 0
    uses_item_features: bool = False
    rates: Rates | None = None  # for impressions
    has_no_log: bool = False  # then each user's answers also speak of attributes

    def merged(self, events: Interactions) -> Interactions:
        return merged(events, self.encoding.scale)

    def observations(
        self, pairs: Interactions, events: Interactions, decay: TimeDecay
    ) -> tuple[Observations, Array]:
        """What informs a user's belief, and where that stands among their merged `pairs`."""
        targets, informative = self.encoding.targets(pairs.values, pairs.outcomes)
        (rows,) = (informative & (pairs.items < len(self.warm))).nonzero()
        weights = self.encoding.weights(pairs, decay)
        if len(rows) == pairs.size:
            return Observations(pairs.items.copy(), targets, weights, events), rows
        return Observations(pairs.items[rows], targets[rows], weights[rows], events), rows

    def is_warm(self, items: Array) -> Array:
        return _among(self.warm, items)

    def are_warm(self, items: Array) -> bool:
        """Whether there are some, and all are."""
        return _all_among(self.warm, items)

    def is_seen(self, items: Array) -> Array:
        return _among(self.seen, items)

    @cached_property
    def factors(self) -> FactorPosterior | None:
        """The posterior, if it has them."""
        return (
            cast(FactorPosterior, self.posterior) if hasattr(self.posterior, "loadings") else None
        )

    def gaussian(self, belief: Any) -> Array:
        """A belief over the user's weights, of which a model without factors has none."""
        return self.factors.gaussian(belief) if self.factors else gaussian.NO_WEIGHTS

    def loadings(self) -> Array:
        """Each item's score for a new user, and then its slope in each of those weights."""
        if self.factors:
            return self.factors.loadings()
        stranger = self.posterior.belief(-1, NO_OBSERVATIONS, 1.0, None)
        return self.posterior.scores(stranger, Pool(np.ones_like(self.warm), NO_ROWS)).mean[:, None]


@kernel
def _all_among(mask: Array, items: Array) -> bool:
    for item in items:
        if not (0 <= item < len(mask) and mask[item]):
            return False
    return len(items) > 0


def _among(mask: Array, items: Array) -> Array:
    found = (items >= 0) & (items < len(mask))
    found[found] = mask[items[found]]
    return found
