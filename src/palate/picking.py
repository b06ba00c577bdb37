"""Asking a policy for its picks and their chances. One that is not Palate's own is checked."""

import copy
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.errors import InputError
from palate.scores import Scores

if TYPE_CHECKING:
    from palate.policies import Policy, Turn

PROPENSITY_DRAWS = 400


class Propensity(NamedTuple):
    chances: Array
    estimated: bool


def _is_own(thing: object) -> bool:
    return type(thing).__module__[:7] == "palate."


def name_of(thing: Any) -> str:
    """What to call a policy or a model."""
    if isinstance(thing, str):
        return thing
    name = getattr(thing, "name", None) or getattr(thing, "__name__", None)
    return str(name or (repr(thing) if _is_own(thing) else type(thing).__name__))


def is_deterministic(policy: "Policy") -> bool:
    return getattr(policy, "deterministic", False)


def as_it_is(policy: "Policy") -> "Policy":
    """Chances are worked out later, by when a policy with state may have moved on."""
    return policy if _is_own(policy) else copy.copy(policy)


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


def pick(policy: "Policy", scores: Scores, k: int, turn: "Turn") -> Array:
    if _is_own(policy):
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


def propensity(policy: "Policy", scores: Scores, picks: Array, turn: "Turn") -> Propensity:
    """The chance that each pick had of being shown in its slot."""
    if not len(picks) or (is_deterministic(policy) and not turn.thresholds):
        return Propensity(np.ones(len(picks)), False)
    exact = _exact_chances(policy, scores, picks, turn)
    if exact is not None:
        return Propensity(exact, False)
    rng, hits = np.random.default_rng([turn.seed, turn.number, 1]), np.ones(len(picks))
    for draw in range(PROPENSITY_DRAWS):
        again = turn.at_phase(draw / PROPENSITY_DRAWS)
        vars(again)["rng"] = rng
        hits += _matches(policy, scores, picks, again)
    # Counting the real decision as a draw keeps the chance above 0, and its inverse unbiased.
    return Propensity(hits / (PROPENSITY_DRAWS + 1), True)


def _matches(policy: "Policy", scores: Scores, picks: Array, turn: "Turn") -> Array:
    drawn, same = pick(as_it_is(policy), scores, len(picks), turn), np.zeros(len(picks))
    same[: len(drawn)] = drawn == picks[: len(drawn)]
    return same


def _exact_chances(policy: "Policy", scores: Scores, picks: Array, turn: "Turn") -> Array | None:
    """Summed over the few intervals of the phase in which the policy picks differently."""
    total = np.zeros(len(picks))
    for low, high in itertools.pairwise(sorted({0.0, *turn.thresholds, 1.0})):
        at = turn if not turn.thresholds or low <= turn.phase < high else turn.at_phase(low)
        if is_deterministic(policy):
            chances: Any = 1.0 if at is turn else _matches(policy, scores, picks, at)
        elif (
            not hasattr(policy, "chances") or (chances := policy.chances(scores, picks, at)) is None
        ):
            return None
        elif not _is_own(policy) and np.atleast_1d(chances).shape != picks.shape:
            raise _bad_chances(policy, chances)
        total += (high - low) * np.asarray(chances)
    if not _is_own(policy) and not ((total > 0) & (total <= 1 + 1e-9)).all():
        raise _bad_chances(policy, total)
    return total.round(12) if turn.thresholds else total


def _bad_chances(policy: "Policy", chances: Any) -> InputError:
    return InputError(
        f"the chances of the policy {name_of(policy)} must be one for each pick, above 0 "
        f"and at most 1; they were {chances!r:.80}"
    )
