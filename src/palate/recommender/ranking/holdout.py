"""Which events the ranker learns from."""

from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.recommender.histories import HistoryTable

_LATEST_SHARE, _RANDOM_SHARE = 0.1, 0.2
# Of an undated log: the users who give up some items, and those who give up all to play newcomers.
MOST_USERS, _MOST_WHOLE = 8000, 600


class Holdout(NamedTuple):
    """The latest tenth of a dated log. Of another, some users whole and a fifth of others' items."""

    held: Array  # for each event
    cut: float | None  # the first time that is held
    users: Array  # who may have any

    @classmethod
    def of(cls, events: HistoryTable, knots: Array, rng: np.random.Generator) -> Holdout:
        owners, items = events.owners, events.rows.items
        if len(knots):
            cut = max(knots[int((1 - _LATEST_SHARE) * len(knots))], knots[knots > knots[0]][0])
            held = events.rows.times >= cut
            return cls(held, float(cut), np.flatnonzero(np.bincount(owners[held])))
        users, shares = rng.permutation(np.flatnonzero(events.counts)), np.zeros(len(events.counts))
        n_whole = min(len(users) // 6, _MOST_WHOLE)
        users = users[: n_whole + MOST_USERS]
        shares[users], shares[users[:n_whole]] = _RANDOM_SHARE, 1
        # One draw a pair, so that no event gives away another.
        draws = rng.random(len(shares))[owners] * rng.random(items.max() + 1)[items] * 1e9 % 1
        return cls(draws < shares[owners], None, users)
