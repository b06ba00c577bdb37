"""Correcting a fit to what people chose by what they did with items that they were shown."""

from dataclasses import replace

import numpy as np

from palate.compute import Array, spread
from palate.factor.factors import Factors, item_table
from palate.factor.model import Answers, Evidence
from palate.factor.search import DOUBT, NOISE, OFFSET, SILENCE
from palate.factor.solver import Side, solve_side
from palate.factor.spectral import pair_products

_LEADING = 16  # factors that impressions may move
_BENEFIT_OF_DOUBT = 50  # likes, at the rate that the log predicts


def with_impressions(factors: Factors, evidence: Evidence, chosen: Array) -> Factors:
    """The log's estimate of each item is a prior, as tight as the impressions bear it out."""
    shown, table = evidence.select(~chosen), factors.table
    covered, lines = table[:, SILENCE] > 0, factors.lines()
    size = min(_LEADING + 1, lines.shape[1])
    scatter = np.atleast_2d(np.cov(lines[covered, :size].T, bias=True)) + 1e-4 * np.eye(size)
    lines[~covered] = lines[covered].mean(axis=0)

    # An answer must not explain itself, so each half of the items meets the user as the other
    # half and the log describe them.
    tastes = np.zeros((2 * evidence.n_users, lines.shape[1]), np.float32)
    tastes[:, 0] = 1

    def find_tastes(halves: Array) -> None:
        for user, half in zip(*np.divmod(halves, 2), strict=True):
            own = np.arange(*evidence.by_user.starts[user : user + 2])
            own = own[chosen[own] | (evidence.items[own] % 2 != half)]
            answers = Answers(evidence.items[own], evidence.targets[own], evidence.weights[own])
            tastes[2 * user + half, 1:] = factors.belief(user, answers)[-1]

    items, targets, weights = shown.by_item.owners, shown.by_item.targets, shown.by_item.weights
    by_item = replace(shown.by_item, columns=2 * shown.by_item.columns + items % 2)
    spread(find_tastes, np.array_split(np.unique(by_item.columns), 8))
    scores = pair_products(by_item, lines, tastes)

    # Taking up what is shown happens at a rate of its own. Without allowing for that, every item
    # that had been shown would sink or rise against those that had not.
    old = weights * covered[items]
    rate = float((old @ targets + 5) / (old @ scores.clip(0) + 5))
    residuals = (targets / rate - scores).astype(np.float32)
    noise = float(np.average(residuals**2, weights=weights)) + 0.01
    counts = np.bincount(items, old, len(lines))
    totals = np.bincount(items, old * residuals, len(lines))
    excess = (totals**2 / (counts + 1e-9) - noise * (counts > 0)).sum() / (counts.sum() + 100)
    # Scaling an item's weights is the same as scaling its prior covariance.
    looseness = np.where(covered, np.clip(excess / scatter[0, 0], 0.02, 10), 1).astype(np.float32)
    users, moves = (
        Side.at(tastes[:, :size] * (np.arange(size) > 0)),
        Side.at(np.zeros((len(lines), size))),
    )
    by_item = replace(by_item, targets=residuals, weights=weights * looseness[items])
    solve_side(by_item, users, noise, np.linalg.inv(scatter), moves.theta, moves)
    lines[:, :size] += moves.theta

    vectors, doubt = np.ascontiguousarray(lines[:, 1:]), table[:, DOUBT]
    own_noise = np.where(covered, table[:, NOISE] - doubt, factors.output.noise)
    # A known user's silence was priced at the old offsets and vectors; keep its pull in step.
    table = item_table(vectors, lines[:, 0], doubt, own_noise, table[:, SILENCE])
    weighted = vectors * (table[:, SILENCE] / table[:, NOISE])[:, None]
    shift = np.outer(factors.known, -table[:, OFFSET] @ weighted)
    link = factors.output.link.copy()
    said = weights @ np.interp(scores, *link)
    seen = shown.weights[shown.by_user.liked].sum()
    link[1] *= min(1.0, (seen + _BENEFIT_OF_DOUBT) / (said + _BENEFIT_OF_DOUBT))
    known_precision = (weighted * vectors).sum(axis=0, dtype=float)
    return Factors(
        vectors, table, known_precision, factors.known, shift, replace(factors.output, link=link)
    )
