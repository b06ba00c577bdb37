"""Asking a policy for its picks. One that is not Palate's own is checked."""

import copy
from typing import Any

import numpy as np

from palate.compute import Array
from palate.errors import InputError
from palate.policies.scores import Scores
from palate.policies.turn import Policy, Turn


def is_builtin(thing: object) -> bool:
    return type(thing).__module__.startswith("palate.")


def name_of(thing: Any) -> str:
    """What to call a policy or a model."""
    if isinstance(thing, str):
        return thing
    name = getattr(thing, "name", None) or getattr(thing, "__name__", None)
    # A subclass of one of Palate's is not that one.
    if (
        name
        and not is_builtin(thing)
        and any(
            base.__module__.startswith("palate.") and vars(base).get("name") == name
            for base in type(thing).__mro__
        )
    ):
        name = None
    return str(name or (repr(thing) if is_builtin(thing) else type(thing).__name__))


def is_deterministic(policy: Policy) -> bool:
    return getattr(policy, "deterministic", False)


def snapshot_of(policy: Policy) -> Policy:
    """Chances are worked out later, by when a policy with state may have moved on."""
    return policy if is_builtin(policy) else copy.copy(policy)


class _Guarded:
    """Scores whose arrays cannot be changed, since means and propensities are read from them later."""

    def __init__(self, scores: Scores) -> None:
        self._scores = scores

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._scores, name)
        return np.broadcast_to(found, found.shape) if isinstance(found, np.ndarray) else found

    def top(self, values: Any, k: int) -> Array:
        values = np.asarray(values, float)
        if values.shape != self.items.shape or np.isnan(values).any():
            raise InputError("scores.top takes one number for each of scores.items, and no NaN")
        return self._scores.top(values, k)


def pick(policy: Policy, scores: Scores, k: int, turn: Turn) -> Array:
    if is_builtin(policy):
        return policy(scores, k, turn)
    if not len(scores.items):
        return scores.items
    given = policy(_Guarded(scores), k, turn)  # type: ignore[arg-type]
    picks = np.asarray(given)
    if picks.ndim != 1 or picks.dtype.kind not in "iu" or not 0 < len(picks) <= k:
        fault = f"must return a list of 1 to {k} of scores.items"
    elif len(set(picks.tolist())) < len(picks):
        fault = "picked an item twice"
    elif (scores.items.take(scores.places(picks), mode="clip") != picks).any():
        fault = "picked what is not in scores.items (for places in it, return scores.items[places])"
    else:
        return picks.astype(np.int32)
    raise InputError(f"the policy {name_of(policy)} {fault}; it returned {given!r:.80}")
