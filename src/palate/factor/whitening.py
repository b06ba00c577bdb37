"""From a bilinear fit on standardised targets to `Factors`, where a new user is N(0, I)."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.factor import spectral
from palate.factor.factors import Factors, item_table
from palate.factor.model import Evidence
from palate.factor.output import Output
from palate.factor.rows import Rows
from palate.factor.search import NOISE, OFFSET
from palate.factor.variants import Standard

_NEGLIGIBLE = 2e-5  # of the targets' variance


class Moments(NamedTuple):
    """score = centre + unit·(users[u]·items[i, :-1] + items[i, -1])."""

    users: Array
    items: Array
    item_variance: Array  # each item's own
    population: Array  # the covariance of all users
    given_covariates: Array  # and of a fitted user, about their own prior mean
    noise: float
    standard: Standard


def to_factors(
    evidence: Evidence, fit: Moments, output: Output, like: Array | None = None
) -> Factors:
    """Factors are turned strongest first and idle ones dropped; or turned to match vectors `like`."""
    (centre, unit), active = fit.standard, evidence.by_user.counts > 0
    average = fit.users[active].mean(axis=0)
    root = np.linalg.cholesky(fit.population + 1e-7 * np.eye(len(fit.population)))
    plain = fit.items[:, :-1] @ root
    usage = evidence.by_item.counts[:, None] / evidence.n_interactions
    if like is None:
        strength, rotation = np.linalg.eigh((plain * usage).T @ plain)
        rotation = rotation[:, ::-1][:, : max(1, int((strength > _NEGLIGIBLE).sum()))]
    else:
        left, _, right = np.linalg.svd((plain * usage).T @ like, full_matrices=False)
        rotation = left @ right
    basis = root @ rotation
    user_weights = (fit.users - average) @ np.linalg.inv(root).T @ rotation
    known_precision = ((basis * np.linalg.solve(fit.given_covariates, basis)).sum(axis=0) - 1).clip(
        0
    )
    vectors = (np.reshape(unit, (-1, 1)) * plain @ rotation).astype(np.float32)
    offsets = centre + unit * (fit.items[:, -1] + fit.items[:, :-1] @ average)
    table = item_table(
        vectors, offsets, unit**2 * fit.item_variance.clip(1e-6), unit**2 * fit.noise
    )

    # Choose each user's prior so that the belief built from their interactions has the fitted mean.
    pull = np.empty(user_weights.shape, np.float32)
    evidence.by_user.map(_pull, user_weights, vectors, table, output, into=[pull])
    information = user_weights * (1 + known_precision) + pull
    return Factors(
        vectors,
        table,
        known_precision,
        active,
        (information * active[:, None]).astype(np.float32),
        output,
    )


def _pull(
    block: Rows, user_weights: Array, vectors: Array, table: Array, output: Output
) -> tuple[Array]:
    surprise = spectral.pair_products(block, user_weights[block.own], vectors)
    surprise += table[block.columns, OFFSET] - output.scores_of(block.targets)
    surprise *= block.weights / table[block.columns, NOISE]
    return (spectral.times(block.starts, block.columns, surprise, vectors),)
