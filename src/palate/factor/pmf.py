"""Closed-form variational matrix factorisation. See docs/models/pmf.md."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from palate.compute import steps
from palate.errors import InputError, choose, whole
from palate.factor.coordinate_ascent import CoordinateAscent
from palate.factor.factors import Factors
from palate.factor.model import Evidence
from palate.factor.variants import Variant, variants_for
from palate.factor.whitening import to_factors


@dataclass(frozen=True)
class PMF:
    """The default for `objective="rating"`. The learned prior switches off unneeded factors.

    `likelihood` is "ordinal", "gaussian", or "auto" for ordinal where ratings are stars.
    `max_rank` counts the user's bias as one.
    """

    name = "pmf"
    max_rank: int | None = None
    sweeps: int = 24
    likelihood: str = "auto"

    # The rest are in units of standardised targets.
    # The penalty of the regression that gives each side's prior mean.
    ridge: ClassVar[float] = 10.0
    # Added to each side's scatter, so that no factor dies before the data have spoken.
    prior_scatter: ClassVar[float] = 1.0
    # Items' factors start at this multiple of the singular vectors of who rated what.
    spectral_start: ClassVar[float] = 0.3
    # More pairs make more of those vectors real, and so worth having as covariates.
    pairs_a_vector_squared: ClassVar[int] = 196
    most_vectors: ClassVar[int] = 72
    # With fewer rows, covariates are scaled down, or they would explain each row by itself.
    rows_a_covariate: ClassVar[int] = 20
    # In a regularised fit, so that it cannot explain rare large errors away.
    least_noise: ClassVar[float] = 0.75
    # Ordinary ratings that each user is credited with, before items judge how far to trust them.
    trust_prior: ClassVar[int] = 20
    # The kurtosis from which other variants are tried. A Gaussian's is 3.
    heavy_tails: ClassVar[float] = 4.0
    # Ordinary ratings that each item is credited with, where it has its own centre and unit.
    item_prior: ClassVar[int] = 10

    def __post_init__(self) -> None:
        choose(dict.fromkeys(("auto", "ordinal", "gaussian")), self.likelihood, "likelihood")
        whole(self.sweeps, "sweeps")
        whole(1 if self.max_rank is None else self.max_rank, "max_rank")

    def fit(self, evidence: Evidence, previous: Any = None) -> Factors:
        fit = self.start(evidence)
        for _ in steps("Fitting ratings", self.sweeps - fit.sweeps):
            fit.sweep()
        moments = fit.moments()
        return to_factors(evidence, moments, fit.output(fit.usual_variance(moments)))

    def start(self, evidence: Evidence) -> CoordinateAscent:
        if self.likelihood == "ordinal" and not evidence.levels:
            raise InputError("the ordinal likelihood needs ratings with 3 to 21 distinct levels")
        supported = _supported_rank(evidence)
        ordinal = bool(evidence.levels) and self.likelihood != "gaussian"

        def variants(on_trial: bool) -> list[Variant]:
            return variants_for(evidence, ordinal, on_trial, self.heavy_tails, self.item_prior)

        def begin(variant: Variant) -> CoordinateAscent:
            factors = min(
                supported, self.max_rank - 1 if self.max_rank else supported, variant.max_factors
            )
            return CoordinateAscent(evidence, factors, ordinal, variant, self)

        if len(final := variants(on_trial=False)) == 1:
            return begin(final[0])
        fits = zip(map(begin, variants(on_trial=True)), final, strict=True)
        best, variant = min(fits, key=lambda pair: pair[0].trial(3 * self.sweeps // 4))
        best.standard = variant.standard
        return best

    def restore(self, state: dict[str, Any]) -> Factors:
        return Factors.restore(state)


def _supported_rank(evidence: Evidence) -> int:
    """More ratings can support more factors, if users and items each have enough of them."""
    each = evidence.n_interactions / (evidence.n_users + evidence.n_items)
    return int(np.clip(round(min(evidence.n_interactions**0.25, max(2 * each, 10))), 2, 30))
