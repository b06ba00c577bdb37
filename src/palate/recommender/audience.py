"""The users who are likeliest to like an item."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.compute import Array, steps
from palate.data.ids import Id
from palate.data.log import is_guest
from palate.data.scale import SKIPPED, TAKEN
from palate.policies.scores import top_places
from palate.recommender.histories import HistoryTable
from palate.recommender.similarity import as_reasons, ties
from palate.recommender.state import ModelState

_FEWEST_SCORED, _SCORED_A_PLACE = 5000, 5


@dataclass(frozen=True)
class Audience:
    users: list[Id]
    mean: Array  # as `predict` gives it, like the next
    std: Array

    def __iter__(self) -> Iterator[Id]:
        return iter(self.users)

    def __len__(self) -> int:
        return len(self.users)


def audience(
    state: ModelState,
    lock: contextlib.AbstractContextManager[Any],
    item: int,
    k: int,
    repeats: bool | str,
) -> Audience:
    """Of many users, only those whose histories are tied most to the item are scored. Others may work meanwhile."""
    with lock:
        scan, asked = state.users.histories.scan(), np.array([item], np.int32)
        everything = np.arange(len(state.catalogue.ids), dtype=np.int32)
        closeness = as_reasons(ties(state, item, everything, True)).sum(axis=0)
    users, affinities = list[Id](), np.empty(0)
    for table in scan:
        if len(rows := _eligible(state, table, item, repeats)):
            affinities = np.append(affinities, _affinity(state, table, closeness)[rows])
            users += map(table.users.ids.__getitem__, rows.tolist())
            kept = np.sort(top_places(affinities, max(_FEWEST_SCORED, _SCORED_A_PLACE * k)))
            users, affinities = [users[at] for at in kept.tolist()], affinities[kept]
    state.users.histories.fetch(map(str, users))
    found = np.empty((2, len(users)))
    for at in steps("Scoring users", len(users)):
        with lock:
            found[:, at : at + 1] = state.reported(state.beliefs.glance(str(users[at])), asked)
    best = top_places(found[0], k)
    return Audience([users[at] for at in best.tolist()], *found[:, best])


def _eligible(state: ModelState, table: HistoryTable, item: int, repeats: bool | str) -> Array:
    """Those to whom `recommend` could offer it."""
    own = table.select(table.rows.items == item).merged(state.fitted.encoding.scale, item + 1)
    outcomes, liked = np.zeros(len(table.counts), np.uint8), np.zeros(len(table.counts), bool)
    outcomes[own.owners] = own.rows.outcomes
    liked[own.owners] = state.fitted.encoding.scale.liked(own.rows.values, own.rows.outcomes)
    allowed = outcomes != SKIPPED if repeats else outcomes < SKIPPED
    allowed = liked & (outcomes == TAKEN) if repeats == "only" else allowed
    rows = np.flatnonzero(allowed & (table.counts > 0))
    return rows[[not is_guest(table.users.ids[row]) for row in rows.tolist()]]


def _affinity(state: ModelState, table: HistoryTable, closeness: Array) -> Array:
    """The ties of each user's likes. Older ones count for less, and so do those of a long history."""
    events = table.rows
    weights = (
        state.fitted.encoding.scale.liking(events.values, events.outcomes) * closeness[events.items]
    )
    first, last = np.quantile(events.times[:: 1 + events.size // 100_000], [0.01, 0.99])
    weights *= np.exp2(4 * ((events.times - last) / (last - first + 1)).clip(-1, 0))
    return np.bincount(table.owners, weights, len(table.counts)) / np.sqrt(table.counts + 1)
