"""Expected feedback for pairs of user and item."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from palate.compute import Array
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
        [x] if isinstance(x, str | int) or not isinstance(x, Iterable) else as_list(x, "ids")
        for x in (users, items)
    )
    if len(users) != len(items) and 1 not in (len(users), len(items)):
        raise InputError(f"predict takes pairs, but got {len(users)} users and {len(items)} items")
    try:
        numbers = {user: number for number, user in enumerate(dict.fromkeys(users))}
    except TypeError:
        raise InputError("each user must be text, a whole number or a UUID") from None
    names = [state.users.owner(key(user, "each user")) for user in numbers]
    rows = state.catalogue.ids.find(items, "the items")
    rows = rows if len(items) != 1 or len(users) == 1 else rows.repeat(len(users))
    if times is not None:
        times = np.array([stamp(time, np.inf) for time in as_list(times, "times")])
        if times.shape != rows.shape:
            raise InputError(f"times must be {len(rows)} finite numbers of seconds, one a pair")
    if len(names) == 1:
        found = _of_user(state, names[0], rows, times)
    else:
        owners = np.fromiter(map(numbers.__getitem__, users), np.int32, len(users))
        (starts, order), found = group(owners, len(names)), np.empty((2, len(rows)))
        rows, times = rows[order], None if times is None else times[order]
        parts = [
            _of_user(state, name, rows[start:stop], None if times is None else times[start:stop])
            for name, (start, stop) in zip(names, itertools.pairwise(starts.tolist()), strict=True)
        ]
        found[:, order] = np.concatenate(parts, axis=1) if parts else 0
    if state.ranking:
        return Prediction.of_chances(*found)
    return state.fitted.posterior.output.predict(found)


def _of_user(state: ModelState, name: str, items: Array, times: Array | None) -> Array:
    """With a ranking, means and standard deviations as users see them. Otherwise, scores' moments."""
    if state.ranking:
        return np.array(state.reported(state.beliefs[name], items))
    moments = state.scoring.unranked(state.beliefs[name], state.cold, items)
    if times is not None and state.fitted.encoding.feedback is Feedback.RATINGS:
        moments[0] += temporal_bias(state, name, times)
    return moments
