"""With no log: what a user's own answers say of items with like attributes. See docs/models/likes.md."""

from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.catalogue import Catalogue
from palate.recommender.cold_items import ColdItems
from palate.recommender.signals.content import Content

MOST_ANSWERS = 100  # of one user's, the latest
# The variance of a taste for attributes, over that of an answer. Each user's evidence weighs these.
_STRENGTHS = np.array([0, 1 / 64, 1 / 16, 1 / 4])
_PRIOR_ANSWERS = 2  # that the usual score is worth, in a user's own mean

type Answers = tuple[tuple[int, float], ...]  # items and their targets


def shifts(catalogue: Catalogue, answers: Answers, cold: ColdItems, items: Array) -> Array | float:
    """The mean of a Gaussian process on the answers, whose kernel is the cosine of items' content."""
    if not answers or not catalogue.attributes.columns:
        return 0.0
    vectors = catalogue.remembered("content", lambda: _content(catalogue))
    rows, targets = map(np.array, zip(*answers, strict=True))
    own = vectors[rows]
    centre = (targets.sum() + _PRIOR_ANSWERS * cold.prior.mean[0]) / (len(rows) + _PRIOR_ANSWERS)
    weights = regression_weights((own @ own.T).toarray(), targets - centre, cold.noise)
    return (vectors @ (weights @ own))[items]


def regression_weights(kernel: Array, residuals: Array, noise: float) -> Array:
    """The mean of s (sK + I)⁻¹ r over strengths s, by the likelihood of r ~ N(0, noise (sK + I))."""
    spectrum, directions = np.linalg.eigh(kernel.astype(float))
    along, spreads = residuals @ directions, 1 + np.outer(_STRENGTHS, spectrum)
    evidence = -0.5 * (np.log(spreads) + along**2 / (noise * spreads)).sum(axis=1)
    shares = np.exp(evidence - np.logaddexp.reduce(evidence))
    return directions @ ((shares * _STRENGTHS) @ (along / spreads))


def _content(catalogue: Catalogue) -> Any:
    import scipy.sparse  # slow to load, and needed only here

    found = Content.fit(catalogue.attributes, len(catalogue.ids)).vectors
    shape = len(catalogue.ids), found.n_terms
    terms = scipy.sparse.csr_array((found.weights, found.terms, found.starts), shape)
    dense = scipy.sparse.csr_array(found.dense * found.scales[:, None])
    return scipy.sparse.hstack([terms, dense], format="csr")
