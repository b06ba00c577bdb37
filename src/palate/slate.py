"""What `recommend` and `choose` return."""

import functools
from collections.abc import Iterator
from typing import TypeAlias

from palate import policies
from palate.compute import Array
from palate.data.ids import Id
from palate.scores import Scores

Making: TypeAlias = tuple[policies.Policy, Scores, Array, policies.Turn]


class Decision:
    """Keeps what the policy saw, so that propensities cost nothing until they are read."""

    id: str
    making: Making

    @functools.cached_property
    def _propensity(self) -> policies.Propensity:
        return policies.propensity(*self.making)

    @property
    def estimated(self) -> bool:
        """Whether `propensity` comes from sampling, for want of a closed form."""
        return self._propensity.estimated


class Slate(Decision):
    """Items, best first, with the expected answer to each and the doubt about that."""

    def __init__(self, id: str, items: list[Id], mean: Array, std: Array, making: Making) -> None:
        self.id, self.items, self.mean, self.std, self.making = id, items, mean, std, making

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
    """An arm, with its expected reward and the doubt about that."""

    def __init__(self, id: str, arm: Id, mean: float, std: float, making: Making) -> None:
        self.id, self.arm, self.mean, self.std, self.making = id, arm, mean, std, making

    @property
    def propensity(self) -> float:
        """The chance that this arm had of being chosen."""
        return float(self._propensity.chances[0])

    def __repr__(self) -> str:
        return f"<Choice {self.id}: {self.arm!r} {self.mean:.3g}±{self.std:.2g}>"
