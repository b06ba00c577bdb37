"""What `recommend` returns."""

from collections.abc import Iterator

from palate.compute import Array, cached_property
from palate.data.ids import Id
from palate.factor.output import report
from palate.policies import Policy, Turn
from palate.policies.propensities import Decision
from palate.policies.scores import Scores


class Slate(Decision):
    """`items`, best first. Its `id` names the decision."""

    def __init__(
        self, id: str, items: list[Id], inputs: tuple[Policy, Scores, Array, Turn], link: Array
    ) -> None:
        self.id, self.items, self.inputs, self._link = id, items, inputs, link

    @cached_property
    def _reported(self) -> tuple[Array, Array]:
        _, scores, picks, _ = self.inputs
        moments = scores.moments(picks)
        return report(self._link if scores.link is None else scores.link, moments)

    @property
    def mean(self) -> Array:
        """Each item's chance of a like, or expected rating."""
        return self._reported[0]

    @property
    def std(self) -> Array:
        """The standard deviation of each mean."""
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
