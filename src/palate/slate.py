"""What `recommend` returns."""

import functools
from collections.abc import Iterator

from palate import policies
from palate.compute import Array
from palate.data.ids import Id
from palate.scores import Scores


class Slate:
    """Items, best first, with the expected answer to each and the doubt about that."""

    def __init__(
        self,
        id: str,
        items: list[Id],
        mean: Array,
        std: Array,
        choice: tuple[policies.Policy, Scores, Array, policies.Turn],
    ) -> None:
        self.id, self.items, self.mean, self.std, self._choice = id, items, mean, std, choice

    @functools.cached_property
    def _propensity(self) -> policies.Propensity:
        return policies.propensity(*self._choice)

    @property
    def propensity(self) -> Array:
        """The chance that each item had of being shown in its slot. Worked out when first read."""
        return self._propensity.chances

    @property
    def estimated(self) -> bool:
        """Whether `propensity` comes from sampling, for want of a closed form."""
        return self._propensity.estimated

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __repr__(self) -> str:
        rows = zip(self.items, self.mean, self.std, strict=True)
        return f"<Slate {self.id}: {', '.join(f'{i!r} {m:.2f}±{s:.2f}' for i, m, s in rows)}>"
