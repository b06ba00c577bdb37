"""A ranker for one stage of user, and how held-out users choose it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from palate.compute import Array, kernel, spread
from palate.recommender.ranking.chances import Curve, calibrate
from palate.recommender.ranking.examples import Query, Rows
from palate.recommender.ranking.network import (
    Network,
    Standardised,
    forward,
    laplace_root,
    surprise,
    train,
)
from palate.recommender.ranking.stages import KNOWN, RESPONDER
from palate.recommender.signals.candidates import ELIGIBLE
from palate.recommender.signals.features import COLUMNS
from palate.recommender.signals.signals import SIGNALS

FEWEST_USERS = 20  # with a like among their candidates
_UNITS = 12  # of each half
_PLENTY = 1000  # queries. With fewer, a network with no units may do better
_LEAST_WORTH = 0.002  # nats a query
# Imagined sessions use up taste's best picks and not the ranker's, which flatters the ranker.
_SESSION_HANDICAP = 1.1
_JUDGED = 600  # queries of each half
_ALWAYS = ("taste", "recency", "popularity")  # these cost next to nothing


@dataclass(frozen=True, eq=False)
class Ranker:
    network: Network
    curve: Curve
    root: Array  # of the covariance of the network's output weights
    # The signals in use, and by how many nats a held-out like is more surprising without each.
    worth: dict[str, float]


def learn(
    stage: str, queries: Sequence[Query], rows: Rows, rng: np.random.Generator
) -> Ranker | None:
    """Each half of the users trains a network, which the other half judges. The ranker is their mean.

    It must be clearly better than taste. But taste's own chances are a newcomer's, so known users
    always get one, which orders by taste if the network is clearly worse.
    """
    seed, owners = int(rng.integers(2**31)), rows.owners
    totals = np.bincount(owners, rows.gains * (rows.kinds & ELIGIBLE))
    usable = rng.permutation(np.flatnonzero(totals > 0))
    names, users = np.unique(
        np.array([query.user for query in queries])[usable], return_inverse=True
    )
    if len(names) < FEWEST_USERS:
        return None
    sides = rng.permutation(len(names))[users] % 2
    halves = [usable[sides == side] for side in (0, 1)]

    means = rows.features[:: 1 + len(owners) // 10_000].mean(axis=0)
    seen = spread(lambda half: Standardised.of(rows, half), halves)
    unseen = [rows.of_queries(half[:_JUDGED]) for half in halves[::-1]]

    def trained(units: int) -> list[Network]:
        return spread(lambda at: train(seen[at], units, seed + at), [0, 1])

    def judged(measure: Callable[[Network, Rows], Array], networks: list[Network]) -> Array:
        return np.concatenate(list(map(measure, networks, unseen, strict=True)))

    options = map(trained, (_UNITS, 0) if len(usable) < _PLENTY else (_UNITS,))
    networks = min(options, key=lambda networks: judged(_surprise, networks).sum())
    ours, tastes = judged(_ndcg, networks), judged(_ndcg, [Network.of_taste()] * 2)
    judges = np.concatenate([users[sides == 1 - side][:_JUDGED] for side in (0, 1)])
    network, worth = Network.mean(networks), {}
    handicap = _SESSION_HANDICAP if stage == RESPONDER else 1
    if _is_positive(ours - handicap * tastes, judges, -1 if stage == KNOWN else 1):
        usual = judged(_surprise, networks).mean()
        for name in (name for name in SIGNALS if network.weights[COLUMNS[name]].any()):
            lacking = [one.without(COLUMNS[name], means) for one in networks]
            rise = float(judged(_surprise, lacking).mean() - usual)
            if name in _ALWAYS or rise > _LEAST_WORTH:
                worth[name] = rise
            else:
                network = network.without(COLUMNS[name], means)
    elif stage == KNOWN:
        network, worth = Network.of_taste(), {"taste": 1.0}
    else:
        return None
    curve = calibrate(network, rows, np.array([query.weight for query in queries]))
    some = rows.of_queries(usable[:200])
    root = laplace_root(network, some, (len(some.starts) - 1) / len(usable))
    return Ranker(network, curve, root, worth)


def _is_positive(values: Array, users: Array, margin: float) -> bool:
    """Whether their mean is, by so many standard errors. One user's values are not independent."""
    return bool(values.sum() > margin * np.linalg.norm(np.bincount(users, values - values.mean())))


def _surprise(network: Network, rows: Rows) -> Array:
    return surprise(forward(network, rows.features)[1], rows.gains, rows.kinds, rows.starts)[0]


def _ndcg(network: Network, rows: Rows) -> Array:
    scores, gains = forward(network, rows.features)[1], rows.gains * (rows.kinds & ELIGIBLE > 0)
    scores[rows.kinds & ELIGIBLE == 0] = -np.inf
    return _dcg(scores, gains, rows.starts) / _dcg(gains, gains, rows.starts)


@kernel
def _dcg(scores: Array, gains: Array, starts: Array) -> Array:
    found = np.zeros(len(starts) - 1)
    for query in range(len(found)):
        for row in range(starts[query], starts[query + 1]):
            if gains[row]:
                rank = 0
                for other in range(starts[query], starts[query + 1]):
                    rank += (scores[other], -other) > (scores[row], -row)
                found[query] += (rank < 10) * gains[row] / np.log2(rank + 2)
    return found
