"""What `recommend` and `choose` return."""

from collections.abc import Iterator
from typing import TypeAlias

from palate import picking, policies
from palate.compute import Array
from palate.data.ids import Id
from palate.factor.output import report
from palate.forking import cached_property
from palate.scores import Scores

Making: TypeAlias = tuple[policies.Policy, Scores, Array, policies.Turn]


class Decision:
    """Keeps what the policy saw, so that means and propensities cost nothing until they are read."""

    id: str
    making: Making

    @cached_property
    def _propensity(self) -> picking.Propensity:
        return picking.propensity(*self.making)

    @property
    def estimated(self) -> bool:
        """Whether `propensity` comes from sampling, for want of a closed form."""
        return self._propensity.estimated


class Slate(Decision):
    """`items`, best first. Its `id` names the decision."""

    def __init__(self, id: str, items: list[Id], making: Making, link: Array) -> None:
        self.id, self.items, self.making, self._link = id, items, making, link

    @cached_property
    def _reported(self) -> tuple[Array, Array]:
        _, scores, picks, _ = self.making
        return report(self._link, scores.moments(picks))

    @property
    def mean(self) -> Array:
        """Each item's chance of a like, or expected rating."""
        return self._reported[0]

    @property
    def std(self) -> Array:
        """The doubt about each mean."""
        return self._reported[1]

    @property
    def propensity(self) -> Array:
        """The chance that each item had of being shown in its slot."""
        return self._propensity.chances

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __repr__(self) -> str:
        rows = zip(self.items, self.mean, self.std, strict=True)
        return f"<Slate {self.id}: {', '.join(f'{i!r} {m:.2f}±{s:.2f}' for i, m, s in rows)}>"


class Choice(Decision):
    """An `arm`. Its `id` names the decision."""

    def __init__(self, id: str, arm: Id, making: Making) -> None:
        self.id, self.arm, self.making = id, arm, making

    @cached_property
    def _reported(self) -> tuple[float, float]:
        _, scores, picks, _ = self.making
        return scores.reported(scores.places(picks))[0]  # type: ignore[attr-defined]

    @property
    def mean(self) -> float:
        """The arm's expected reward."""
        return self._reported[0]

    @property
    def std(self) -> float:
        """The doubt about that."""
        return self._reported[1]

    @property
    def propensity(self) -> float:
        """The chance that this arm had of being chosen."""
        return float(self._propensity.chances[0])

    def __repr__(self) -> str:
        return f"<Choice {self.id}: {self.arm!r} {self.mean:.3g}±{self.std:.2g}>"
