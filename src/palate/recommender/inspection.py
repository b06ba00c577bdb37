"""What a recommender holds about one user, in the form that callers see."""

from typing import NamedTuple

import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.data.ids import Id
from palate.data.scale import Outcome, stated_value
from palate.recommender.state import ModelState

_OUTCOME_NAMES = [outcome.name.lower() for outcome in Outcome]


class HistoryEntry(NamedTuple):
    item: Id
    value: float | None  # None where the item was passed over, or taken up with no rating
    kind: str  # "taken", "browsed", "skipped" or "missed"
    time: float


class Belief(NamedTuple):
    mean: Array
    covariance: Array
    entropy: float


def history_of(state: ModelState, user: str) -> list[HistoryEntry]:
    pairs, ids = state.pairs(user), state.catalogue.ids.ids
    order = np.argsort(pairs.times, kind="stable")
    columns = (pairs.items, pairs.values, pairs.outcomes, pairs.times)
    return [
        HistoryEntry(ids[item], stated_value(value, outcome), _OUTCOME_NAMES[outcome], time)
        for item, value, outcome, time in zip(*(x[order].tolist() for x in columns), strict=True)
    ]


def belief_of(state: ModelState, user: str) -> Belief:
    root = gaussian.covariance_root(belief := state.gaussian(user))
    return Belief(gaussian.mean(belief).copy(), root @ root.T, gaussian.entropy(belief))
