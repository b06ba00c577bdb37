"""Expected feedback for pairs of user and item."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from palate.compute.sorting import group
from palate.data.ids import as_list, key
from palate.errors import InputError
from palate.events import stamp
from palate.factor.model import Feedback
from palate.factor.output import Prediction
from palate.recommender.state import ModelState
from palate.recommender.temporal_bias import temporal_bias


def predict(state: ModelState, users: Any, items: Any, times: Any) -> Prediction:
    users, items = (
        [x] if isinstance(x, str) or not isinstance(x, Iterable) else as_list(x, "ids")
        for x in (users, items)
    )
    if len(users) != len(items) and 1 not in (len(users), len(items)):
        raise InputError(f"predict takes pairs, but got {len(users)} users and {len(items)} items")
    numbers: dict[Any, int] = {}
    try:
        owners = np.array([numbers.setdefault(user, len(numbers)) for user in users], np.int32)
    except TypeError:
        raise InputError("each user must be text, a whole number or a UUID") from None
    names = [state.users.owner(key(user, "each user")) for user in numbers]
    owners, rows = np.broadcast_arrays(owners, state.catalogue.ids.find(items, "the items"))
    if times is not None:
        times = np.array([stamp(time, np.inf) for time in as_list(times, "times")])
        if times.shape != rows.shape:
            raise InputError(f"times must be {len(rows)} finite numbers of seconds, one a pair")
    starts, order = group(owners.copy(), len(names))
    moments = np.empty((2, len(rows)))
    for name, start, stop in zip(names, starts, starts[1:], strict=False):
        own, user = order[start:stop], state.beliefs[name]
        if state.ranking:
            moments[:, own] = state.reported(user, rows[own])
            continue
        moments[:, own] = state.scoring.unranked(user, state.cold, rows[own])
        if times is not None and state.fitted.encoding.feedback is Feedback.RATINGS:
            moments[0, own] += temporal_bias(state, name, times[own])
    if state.ranking:
        return Prediction.of_chances(*moments)
    return state.fitted.posterior.output.predict(moments)
