"""Correcting a fit to what people chose by what they did with items that they were shown."""

from dataclasses import replace

import numpy as np

from palate import gaussian
from palate.compute import Array, spread
from palate.factor.factors import Factors, item_table
from palate.factor.model import Evidence, Observations
from palate.factor.search import NOISE, OFFSET, UNOBSERVED_WEIGHT, VARIANCE
from palate.factor.solver import Side, solve_side
from palate.factor.spectral import pair_products

PRIOR_LIKES = 50  # at the rate that the log predicts, so that a few impressions move no rate far


def with_impressions(
    factors: Factors, evidence: Evidence, self_selected: Array, leading: int
) -> Factors:
    """Regress each item on the users who were shown it, with the log's estimate as its prior mean."""
    shown, table = evidence.select(~self_selected), factors.table
    in_log, loadings = table[:, UNOBSERVED_WEIGHT] > 0, factors.loadings()
    size = min(leading + 1, loadings.shape[1])
    scatter = np.atleast_2d(np.cov(loadings[in_log, :size].T, bias=True)) + 1e-4 * np.eye(size)
    loadings[~in_log] = loadings[in_log].mean(axis=0)

    items, targets, weights = shown.by_item.owners, shown.by_item.targets, shown.by_item.weights
    by_item, users = (
        shown.by_item,
        _user_weights(factors, evidence, np.flatnonzero(shown.by_user.counts)),
    )
    scores = pair_products(by_item, loadings, users)

    # Taking up what is shown happens at a rate of its own. Without allowing for that, every item
    # that had been shown would sink or rise against those that had not.
    old = weights * in_log[items]
    rate = float((old @ targets + PRIOR_LIKES) / (old @ scores.clip(0) + PRIOR_LIKES))
    residuals = (targets / rate - scores).astype(np.float32)
    noise = float(np.average(residuals**2, weights=weights)) + 1e-6
    slopes, moves = (
        Side.at(users[:, :size] * (np.arange(size) > 0)),
        Side.at(np.zeros((len(loadings), size))),
    )
    solve_side(
        replace(by_item, targets=residuals),
        slopes,
        noise,
        np.linalg.inv(scatter),
        moves.theta,
        moves,
    )
    loadings[:, :size] += moves.theta

    vectors, variance = np.ascontiguousarray(loadings[:, 1:]), table[:, VARIANCE]
    own_noise = np.where(in_log, table[:, NOISE] - variance, factors.output.noise)
    table = item_table(vectors, loadings[:, 0], variance, own_noise, table[:, UNOBSERVED_WEIGHT])
    # A logged user's unobserved items were priced at the old loadings.
    weighted = vectors * (table[:, UNOBSERVED_WEIGHT] / table[:, NOISE])[:, None]
    information = (-table[:, OFFSET] @ weighted)[None]
    known_precision = (weighted * vectors).sum(axis=0, dtype=float)
    link = factors.output.link.copy()
    predicted, seen = weights @ np.interp(scores, *link), shown.weights[shown.by_user.liked].sum()
    link[1] *= min(1.0, (seen + PRIOR_LIKES) / (predicted + PRIOR_LIKES))
    return Factors(
        vectors,
        table,
        known_precision,
        factors.known,
        information,
        replace(factors.output, link=link),
    )


def _user_weights(factors: Factors, evidence: Evidence, wanted: Array) -> Array:
    """For each user, a 1 and then their weights, which are found only for those `wanted`."""
    users = np.zeros((evidence.n_users, 1 + factors.vectors.shape[1]), np.float32)
    users[:, 0], starts = 1, evidence.by_user.starts
    everyone = Observations(evidence.items, evidence.targets, evidence.weights)

    def fill(some: Array) -> None:
        for user in some.tolist():
            own = everyone.select(np.arange(starts[user], starts[user + 1]))
            users[user, 1:] = gaussian.mean(factors.belief(user, own))

    spread(fill, np.array_split(wanted, 8))
    return users
