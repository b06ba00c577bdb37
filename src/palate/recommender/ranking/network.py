"""The ranker itself: a linear score and a few ReLU units, trained on a softmax over candidates."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, span
from palate.recommender.ranking.examples import Rows
from palate.recommender.signals.candidates import ELIGIBLE, REFERENCE
from palate.recommender.signals.features import ABSENCE, ONE, TASTE, WIDTH

_STEPS, _BATCH, _RATE = 300, 64, 0.02
_ACTIVITY_POWER = 0.25
# The shares of three lists in the loss: all candidates, above a few items at random; those new to the
# user, which repeats would drown out; and the rest of the catalogue, which a filter can bring up.
_LISTS = (0.5, 0.5, 0.1)
_PRIOR_PRECISION = 4.0  # of each weight on a standardised feature, beside a likelihood a query


class Network(NamedTuple):
    """score = output·units, where units = features·weights, and all but the first are cut at 0."""

    weights: Array  # (features, units) float32
    output: Array

    @classmethod
    def of_taste(cls) -> "Network":
        weights = np.zeros((WIDTH, 1), np.float32)
        weights[TASTE] = 1
        return cls(weights, np.ones(1, np.float32))

    @classmethod
    def mean(cls, networks: list["Network"]) -> "Network":
        linear = np.mean([one.weights[:, :1] for one in networks], axis=0)
        weights = np.hstack([linear, *(one.weights[:, 1:] for one in networks)])
        output = np.concatenate([one.output[1:] for one in networks]) / len(networks)
        return cls(weights, np.append(np.float32(1), output))

    def without(self, columns: slice, means: Array) -> "Network":
        """As if some features were always at their means."""
        weights = self.weights.copy()
        weights[ONE] += means[columns] @ weights[columns]
        weights[columns] = 0
        return self._replace(weights=weights)


@kernel
def forward(network: Network, features: Array) -> tuple[Array, Array]:
    """Each row's units before their cut, and its score."""
    units, scores = np.dot(features, network.weights), np.empty(len(features), np.float32)
    for row in span(0, len(units)):
        total = units[row, 0]
        for unit in span(1, units.shape[1]):
            total += max(units[row, unit], np.float32(0)) * network.output[unit]
        scores[row] = total
    return units, scores


@inline
def _is_listed(part: int, kind: int, gain: float) -> bool:
    if part == 0:
        return bool(kind & ELIGIBLE) or not gain
    return bool(kind & REFERENCE) if part == 1 else not kind & ELIGIBLE


@kernel
def surprise(scores: Array, gains: Array, kinds: Array, starts: Array) -> tuple[Array, Array]:
    """Each query's cross-entropy, and its gradient in the scores. It sums a softmax for each of `_LISTS`."""
    losses, slopes = np.zeros(len(starts) - 1), np.zeros(len(scores), np.float32)
    odds = np.empty(len(scores), np.float32)
    for query in range(len(losses)):
        own, top = range(starts[query], starts[query + 1]), np.float32(-np.inf)
        for row in own:
            top = max(top, scores[row])
        for row in own:
            odds[row] = np.exp(max(scores[row] - top, np.float32(-60)))
        for part, share in enumerate(_LISTS):
            total, gained, logs = 1e-30, 0.0, 0.0
            for row in own:
                if _is_listed(part, kinds[row], gains[row]):
                    total, gained = total + odds[row], gained + gains[row]
                    logs += gains[row] * max(scores[row] - top, np.float32(-60))
            if gained:
                # A user with more likes counts for more, but far from in proportion.
                weight = share * gained ** (_ACTIVITY_POWER - 1)
                losses[query] += weight * (gained * np.log(total) - logs)
                for row in own:
                    if _is_listed(part, kinds[row], gains[row]):
                        slopes[row] += weight * (odds[row] * gained / total - gains[row])
    return losses, slopes


@kernel
def _pulls(network: Network, units: Array, slopes: Array) -> Array:
    """Turn units into the loss's gradient in them, and return its gradient in the output."""
    total = np.zeros(units.shape[1], np.float32)
    for row in span(0, len(units)):
        units[row, 0] = slope = slopes[row]
        for unit in span(1, units.shape[1]):
            total[unit] += slope * max(units[row, unit], np.float32(0))
            units[row, unit] = slope * network.output[unit] * (units[row, unit] > 0)
    return total


def train(rows: Rows, units: int, seed: int) -> Network:
    """By Adam, on queries that come in no order. It overwrites their features."""
    rng, n_queries = np.random.default_rng(seed), len(rows.starts) - 1
    features, sample = rows.features, rows.features[:: 1 + len(rows.features) // 20_000]
    centre, spread = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
    # The floor keeps a feature that hardly varies from being magnified.
    scale = (spread > 1e-5) / (spread + 0.3)
    # How long a user has been away bears on their chances, but idle time must change no order.
    centre[ONE], scale[ONE], scale[ABSENCE] = 0, 1, 0
    features -= centre.astype(np.float32)
    features *= scale.astype(np.float32)

    # One array, so that a step is a few calls: the weights, and then the output.
    flat = np.zeros((WIDTH + 1, 1 + units), np.float32)
    flat[:-1, 1:] = (
        rng.normal(size=(WIDTH, units)) * (scale > 0)[:, None] / np.sqrt(np.count_nonzero(scale))
    )
    network, gradient, first, second = (
        Network(flat[:-1], flat[-1]),
        *np.zeros((3, *flat.shape), np.float32),
    )
    steps, batch = min(_STEPS, 50 + n_queries // 2), min(_BATCH, n_queries)
    for step, query in enumerate(rng.integers(n_queries - batch + 1, size=steps).tolist(), 1):
        starts = rows.starts[query : query + batch + 1]
        own = slice(starts[0], starts[-1])
        hidden, scores = forward(network, features[own])
        slopes = surprise(scores, rows.gains[own], rows.kinds[own], starts - starts[0])[1]
        gradient[-1] = _pulls(network, hidden, slopes / batch)
        gradient[:-1] = features[own].T @ hidden
        gradient += _PRIOR_PRECISION / n_queries * flat
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        rate = _RATE * min(1, 2 * (1 - step / (steps + 1))) / (1 - 0.9**step)
        flat -= rate * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)

    weights = flat[:-1] * scale[:, None]
    weights[ONE] -= centre @ weights
    return Network(weights.astype(np.float32), np.append(np.float32(1), flat[-1, 1:]))


def laplace_root(network: Network, rows: Rows, share: float) -> Array:
    """L, with L Lᵀ the covariance of the output's weights. `rows` are this share of the evidence."""
    units, scores = forward(network, rows.features)
    units[:, 1:] = units[:, 1:].clip(0)
    sizes, firsts = np.diff(rows.starts), rows.starts[:-1]
    odds = np.exp(scores - np.repeat(np.maximum.reduceat(scores, firsts), sizes))
    chances = (odds / np.repeat(np.add.reduceat(odds, firsts), sizes))[:, None]
    units -= np.repeat(np.add.reduceat(units * chances, firsts), sizes, axis=0)
    units = units.astype(float)
    precision = (units * chances).T @ units / share + _PRIOR_PRECISION * np.eye(units.shape[1])
    return np.linalg.inv(np.linalg.cholesky(precision)).T.copy()
