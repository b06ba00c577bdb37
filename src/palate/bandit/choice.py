"""What `choose` and `rank` return."""

from collections.abc import Callable
from functools import cached_property

from palate.compute import Array
from palate.contextual.forecasts import ArmScores
from palate.data.ids import Id
from palate.policies import Policy, Turn
from palate.policies.propensities import Decision

type Inputs = tuple[Policy, ArmScores, Array, Turn]


class Choice(Decision):
    """An `arm`. Its `id` names the decision."""

    inputs: Inputs
    slot = 0  # in a ranking
    is_repeat = False  # of a decision that a user got before, and that still waits

    def __init__(self, id: str, arm: Id, inputs: Inputs) -> None:
        self.id, self.arm, self.inputs = id, arm, inputs

    @cached_property
    def _reported(self) -> list[float]:
        _, scores, picks, _ = self.inputs
        at, place = scores.at + self.slot, scores.places(picks[self.slot : self.slot + 1])
        return scores.forecasts.reported(slice(at, at + 1), place).ravel().tolist()

    @property
    def mean(self) -> float:
        """The arm's expected reward."""
        return self._reported[0]

    @property
    def std(self) -> float:
        """The standard deviation of that."""
        return self._reported[1]

    @property
    def propensity(self) -> float:
        """The chance that this arm had of being chosen, for this slot."""
        return 1.0 if self.is_repeat else float(self._propensity.chances[self.slot])

    @property
    def estimated(self) -> bool:
        return not self.is_repeat and super().estimated

    def __repr__(self) -> str:
        return f"<Choice {self.id}: {self.arm!r} {self.mean:.3g}±{self.std:.2g}>"


class ChoiceInBatch(Choice):
    """What the policy saw is put together only if it is asked for."""

    def __init__(self, id: str, arm: Id, at: int, inputs_at: Callable[[int], Inputs]) -> None:
        self.id, self.arm, self._at, self._inputs_at = id, arm, at, inputs_at

    inputs = cached_property(lambda self: self._inputs_at(self._at))
