"""What `choose` returns."""

from palate.compute import Array, cached_property
from palate.data.ids import Id
from palate.policies import Policy, Turn
from palate.policies.propensities import Decision
from palate.policies.scores import Scores


class Choice(Decision):
    """An `arm`. Its `id` names the decision."""

    def __init__(self, id: str, arm: Id, inputs: tuple[Policy, Scores, Array, Turn]) -> None:
        self.id, self.arm, self.inputs = id, arm, inputs

    @cached_property
    def _reported(self) -> tuple[float, float]:
        _, scores, picks, _ = self.inputs
        return scores.reported(scores.places(picks))[0]  # type: ignore[attr-defined]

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
        """The chance that this arm had of being chosen."""
        return float(self._propensity.chances[0])

    def __repr__(self) -> str:
        return f"<Choice {self.id}: {self.arm!r} {self.mean:.3g}±{self.std:.2g}>"
