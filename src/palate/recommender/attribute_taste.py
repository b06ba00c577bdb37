"""With no log: what a user's own answers say of items with like attributes. See docs/models/likes.md."""

import numpy as np

from palate.compute import Array, kernel
from palate.data.catalogue import Catalogue
from palate.recommender.cold_items import ColdItems
from palate.recommender.signals.content import Content, Vectors, cosines, weighted_sum

MOST_ANSWERS = 100  # of one user's, the latest
# The variance of a taste for attributes, over that of an answer. Each user's evidence weighs these.
_STRENGTHS = np.array([0, 1 / 64, 1 / 16, 1 / 4])
_PRIOR_ANSWERS = 2  # that the usual score is worth, in a user's own mean

type Answers = tuple[tuple[int, float], ...]  # items and their targets


def shifts(catalogue: Catalogue, answers: Answers, cold: ColdItems, items: Array) -> Array:
    """The mean of a Gaussian process on the answers, whose kernel is the cosine of items' content."""
    content = catalogue.remembered(
        "content", lambda: Content.fit(catalogue.attributes, len(catalogue.ids))
    )
    rows, targets = map(np.array, zip(*answers, strict=True))
    centre = (targets.sum() + _PRIOR_ANSWERS * cold.prior.mean[0]) / (len(rows) + _PRIOR_ANSWERS)
    weights = regression_weights(_gram(content.vectors, rows), targets - centre, cold.noise)
    return cosines(content.vectors, weighted_sum(content.vectors, rows, weights), items)


@kernel
def _gram(vectors: Vectors, rows: Array) -> Array:
    found, one = np.empty((len(rows), len(rows))), np.ones(1)
    for at in range(len(rows)):
        found[at] = cosines(vectors, weighted_sum(vectors, rows[at : at + 1], one), rows)
    return found


def regression_weights(gram: Array, residuals: Array, noise: float) -> Array:
    """The mean of s (sK + I)⁻¹ r over strengths s, by the likelihood of r ~ N(0, noise (sK + I))."""
    spectrum, directions = np.linalg.eigh(gram)
    along, spreads = residuals @ directions, 1 + np.outer(_STRENGTHS, spectrum)
    evidence = -0.5 * (np.log(spreads) + along**2 / (noise * spreads)).sum(axis=1)
    shares = np.exp(evidence - np.logaddexp.reduce(evidence))
    return directions @ ((shares * _STRENGTHS) @ (along / spreads))
