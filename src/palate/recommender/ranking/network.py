"""The ranker itself: a linear score and a few ReLU units, trained on a softmax over candidates."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from palate.compute import Array, inline, kernel, span
from palate.compute.sorting import runs
from palate.recommender.ranking.examples import Rows
from palate.recommender.signals.candidates import ELIGIBLE, REFERENCE
from palate.recommender.signals.features import ABSENCE, LATELY, ONE, TASTE, WIDTH

_STEPS, _BATCH, _RATE = 300, 8000, 0.02  # a batch has about so many rows
_LEAST_SPREAD = 0.3  # so that a feature that hardly varies is not magnified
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
    def of_taste(cls) -> Network:
        weights = np.zeros((WIDTH, 1), np.float32)
        weights[TASTE] = 1
        return cls(weights, np.ones(1, np.float32))

    @classmethod
    def mean(cls, networks: list[Network]) -> Network:
        linear = np.mean([one.weights[:, :1] for one in networks], axis=0)
        weights = np.hstack([linear, *(one.weights[:, 1:] for one in networks)])
        output = np.concatenate([one.output[1:] for one in networks]) / len(networks)
        return cls(weights, np.append(np.float32(1), output))

    def without(self, columns: slice, means: Array) -> Network:
        """As if some features were always at their means."""
        weights = self.weights.copy()
        weights[ONE] += means[columns] @ weights[columns]
        weights[columns] = 0
        return self._replace(weights=weights)


@register_jitable
def forward(network: Network, features: Array) -> tuple[Array, Array]:
    """The units before their cut, (units, rows), and each row's score. In a kernel or out of one."""
    units = np.dot(network.weights.T, features.T)
    return units, _summed(units, network.output)


@kernel
def _summed(units: Array, output: Array) -> Array:
    scores = np.empty(units.shape[1], np.float32)
    for row in span(0, len(scores)):
        scores[row] = units[0, row]
    for unit in range(1, len(units)):
        weight = output[unit]
        for row in span(0, len(scores)):
            scores[row] += weight * max(units[unit, row], np.float32(0))
    return scores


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
    totals = np.zeros(len(units), np.float32)
    for unit in range(len(units)):
        weight, total = network.output[unit], np.float32(0)
        for row in span(0, len(slopes)):
            total += slopes[row] * max(units[unit, row], np.float32(0))
            units[unit, row] = slopes[row] * (
                weight * np.float32(units[unit, row] > 0) if unit else np.float32(1)
            )
        totals[unit] = total if unit else 0
    return totals


class Standardised(NamedTuple):
    """Rows with only the features that vary, centred and scaled."""

    rows: Rows
    columns: Array
    centre: Array
    scale: Array

    @classmethod
    def of(cls, rows: Rows, queries: Array) -> Standardised:
        sample = rows.features[:: 1 + len(rows.features) // 10_000]
        centre, spread = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
        # How long a user has been away bears on their chances, but idle time must change no order.
        centre[ONE], spread[ONE], spread[[ABSENCE, LATELY]] = 0, 1 - _LEAST_SPREAD, 0
        columns = np.flatnonzero(spread > 1e-5)
        centre, scale = centre[columns], 1 / (spread[columns] + _LEAST_SPREAD)
        starts, places = runs(rows.starts, queries)
        features = _gathered(rows.features, places, columns, centre, scale)
        return cls(
            Rows(starts, features, *(column[places] for column in rows[2:])), columns, centre, scale
        )


@kernel
def _gathered(features: Array, rows: Array, columns: Array, centre: Array, scale: Array) -> Array:
    found = np.empty((len(rows), len(columns)), np.float32)
    for at in span(0, len(rows)):
        for place in span(0, len(columns)):
            found[at, place] = (
                features[np.uint64(rows[at]), np.uint64(columns[place])] - centre[place]
            ) * scale[place]
    return found


def train(data: Standardised, units: int, seed: int) -> Network:
    """By Adam, on queries that come in no order."""
    rng, rows, n_queries, size = (
        np.random.default_rng(seed),
        data.rows,
        len(data.rows.starts) - 1,
        len(data.columns),
    )
    # One array, so that a step is a few calls: the weights, and then the output.
    flat, gradient, first, second = np.zeros((4, size + 1, 1 + units), np.float32)
    flat[:-1, 1:] = rng.normal(size=(size, units)) / np.sqrt(size)
    network = Network(flat[:-1], flat[-1])
    steps, batch = (
        min(_STEPS // (1 if units else 2), 50 + n_queries // 2),
        min(1 + _BATCH * n_queries // len(rows.gains), n_queries),
    )
    for step, query in enumerate(rng.integers(n_queries - batch + 1, size=steps).tolist(), 1):
        starts = rows.starts[query : query + batch + 1]
        own = slice(starts[0], starts[-1])
        hidden, scores = forward(network, rows.features[own])
        slopes = surprise(scores, rows.gains[own], rows.kinds[own], starts - starts[0])[1]
        gradient[-1] = _pulls(network, hidden, slopes / batch)
        gradient[:-1] = (hidden @ rows.features[own]).T
        gradient += _PRIOR_PRECISION / n_queries * flat
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        rate = _RATE * min(1, 2 * (1 - step / (steps + 1))) / (1 - 0.9**step)
        flat -= rate * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)

    weights = np.zeros((WIDTH, 1 + units), np.float32)
    weights[data.columns] = flat[:-1] * data.scale[:, None]
    weights[ONE] -= data.centre @ weights[data.columns]
    return Network(weights, np.append(np.float32(1), flat[-1, 1:]))


def laplace_root(network: Network, rows: Rows, share: float) -> Array:
    """L, with L Lᵀ the covariance of the output's weights. `rows` are this share of the evidence."""
    units, scores = forward(network, rows.features)
    units = np.vstack([units[:1], units[1:].clip(0)]).T
    sizes, firsts = np.diff(rows.starts), rows.starts[:-1]
    odds = np.exp(scores - np.repeat(np.maximum.reduceat(scores, firsts), sizes))
    chances = (odds / np.repeat(np.add.reduceat(odds, firsts), sizes))[:, None]
    units -= np.repeat(np.add.reduceat(units * chances, firsts), sizes, axis=0)
    units = units.astype(float)
    precision = (units * chances).T @ units / share + _PRIOR_PRECISION * np.eye(units.shape[1])
    return np.linalg.inv(np.linalg.cholesky(precision)).T.copy()
