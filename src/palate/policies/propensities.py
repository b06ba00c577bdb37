"""The chance that each pick had of being shown in its slot."""

import itertools
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.errors import InputError
from palate.policies.picks import is_builtin, is_deterministic, name_of, pick, snapshot_of
from palate.policies.scores import Scores
from palate.policies.turn import Policy, Turn

PROPENSITY_DRAWS = 400


class Propensity(NamedTuple):
    chances: Array
    estimated: bool


def propensity(policy: Policy, scores: Scores, picks: Array, turn: Turn) -> Propensity:
    """The chance that each pick had of being shown in its slot."""
    if not len(picks) or (is_deterministic(policy) and not turn.thresholds):
        return Propensity(np.ones(len(picks)), False)
    exact = _exact_chances(policy, scores, picks, turn)
    if exact is not None:
        return Propensity(exact, False)
    again, hits = turn.at_phase(0), None
    vars(again)["rng"] = rng = np.random.default_rng([turn.seed, turn.number, 1])
    if is_builtin(policy) and hasattr(policy, "hits"):
        hits = policy.hits(scores, picks, again, PROPENSITY_DRAWS)
    if hits is None:
        hits = np.zeros(len(picks))
        for draw in range(PROPENSITY_DRAWS):
            again = turn.at_phase(draw / PROPENSITY_DRAWS)
            vars(again)["rng"] = rng
            hits += _matches(policy, scores, picks, again)
    # Counting the real decision as a draw keeps the chance above 0, and its inverse unbiased.
    return Propensity((hits + 1) / (PROPENSITY_DRAWS + 1), True)


def _matches(policy: Policy, scores: Scores, picks: Array, turn: Turn) -> Array:
    drawn, same = pick(snapshot_of(policy), scores, len(picks), turn), np.zeros(len(picks))
    same[: len(drawn)] = drawn == picks[: len(drawn)]
    return same


def _exact_chances(policy: Policy, scores: Scores, picks: Array, turn: Turn) -> Array | None:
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
        elif not is_builtin(policy) and np.atleast_1d(chances).shape != picks.shape:
            raise _bad_chances(policy, chances)
        total += (high - low) * np.asarray(chances)
    if not is_builtin(policy) and not ((total > 0) & (total <= 1 + 1e-9)).all():
        raise _bad_chances(policy, total)
    return total.round(12) if turn.thresholds else total


def _bad_chances(policy: Policy, chances: Any) -> InputError:
    return InputError(
        f"the chances of the policy {name_of(policy)} must be one for each pick, above 0 "
        f"and at most 1; they were {chances!r:.80}"
    )


class Decision:
    """Keeps what the policy saw, so that means and propensities cost nothing until they are read."""

    id: str
    inputs: tuple[Policy, Scores, Array, Turn]  # the third is the picks

    @cached_property
    def _propensity(self) -> Propensity:
        return propensity(*self.inputs)

    @property
    def estimated(self) -> bool:
        """Whether `propensity` comes from sampling, for want of a closed form."""
        return self._propensity.estimated
