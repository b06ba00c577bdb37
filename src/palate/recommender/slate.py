"""What `recommend` returns."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from palate.compute import Array
from palate.data.ids import Id
from palate.factor.output import report
from palate.policies import Policy, Turn
from palate.policies.picks import is_deterministic
from palate.policies.propensities import Decision, Propensity
from palate.policies.scores import Scores
from palate.recommender.rules import Rules

_CERTAIN = Propensity(np.empty(0), False)


class Slate(Decision):
    """`items`, best first. Its `id` names the decision."""

    is_batched = False  # whether it was worked out on all cores, with others

    def __init__(
        self,
        id: str,
        items: list[Id],
        rows: Array,
        rules: Rules,
        scores: Scores,
        link: Array,
        inputs: tuple[Policy, Scores, Array, Turn],
    ) -> None:
        """The picks in `inputs` are the last of the `rows`. Those before them were certain."""
        self.id, self.items, self.rows, self.inputs = id, items, rows, inputs
        self._rules, self._scores, self._link = rules, scores, link

    @classmethod
    def certain(cls, id: str, items: list[Id], rules: Rules, rows: Array, reported: Array) -> Slate:
        """One that could have been no other, and is worked out already."""
        slate = cls.__new__(cls)
        slate.id, slate.items, slate.rows, slate._rules = id, items, rows, rules
        slate._reported, slate._propensity, slate.is_batched = reported, _CERTAIN, True  # type: ignore[assignment]
        return slate

    def settled(self) -> Slate:
        """Without the scores, which take far more memory, unless propensities would have to be sampled."""
        if is_deterministic(self.inputs[0]):
            self._reported, self._propensity  # noqa: B018
            del self.inputs, self._scores
        return self

    @cached_property
    def _reported(self) -> tuple[Array, Array]:
        moments, link = self._scores.moments(self.rows), self._scores.link
        return report(self._link if link is None else link, moments)

    @property
    def unknown(self) -> list[Id]:
        """The request's items that `skip_unknown` left out."""
        return list(self._rules.unknown)

    @property
    def notes(self) -> list[str]:
        """On values in the request's conditions that no item has."""
        return list(self._rules.notes)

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
        chances = self._propensity.chances
        certain = len(self.items) - len(chances)
        return np.append(np.ones(certain), chances) if certain else chances

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __repr__(self) -> str:
        rows = zip(self.items, self.mean, self.std, strict=True)
        return f"<Slate {self.id}: {', '.join(f'{i!r} {m:.2f}±{s:.2f}' for i, m, s in rows)}>"
