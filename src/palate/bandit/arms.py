"""A bandit's arms: all that it has met, and those on offer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, cached_property
from palate.contextual.contexts import OF_ARM, Features, flatten
from palate.data.ids import Id, Vocabulary, as_list, plain
from palate.errors import InputError, finite

Given = Iterable[Id] | Mapping[Id, Any]


class Offer(NamedTuple):
    """Arms in the order of their rows. The last rows are those that `fresh` ids would get."""

    rows: Array
    ids: list[Id]
    features: list[Features] | None
    fresh: list[Id]


@dataclass(eq=False)
class Arms:
    ids: Vocabulary = field(default_factory=Vocabulary)
    tries: list[int] = field(default_factory=list)
    # On offer unless a request brings its own.
    standing: dict[int, Features] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fewest_tries = 0  # when last counted

    def offer(self, arms: Given | None) -> Offer:
        if arms is None:
            return self.usual
        given: dict[int, tuple[Id, Features]] = {}
        fresh: dict[str, int] = {}
        for arm, features in pairs(arms):
            row = self.ids.rows.get(name := str(arm))
            if row is None:
                row = fresh.setdefault(name, len(self.tries) + len(fresh))
            else:
                arm = self.ids.ids[row]
            if row in given:
                raise InputError(f"arm {arm!r} is listed twice")
            given[row] = arm, features_of(arm, features) or self.standing.get(row, {})
        rows = sorted(given)
        ids, features = ([given[row][part] for row in rows] for part in (0, 1))
        return Offer(
            np.array(rows, np.int32),
            ids,  # type: ignore[arg-type]
            features if any(features) else None,  # type: ignore[arg-type]
            [given[row][0] for row in fresh.values()],
        )

    @cached_property
    def usual(self) -> Offer:
        return self.offer([self.ids.ids[row] for row in self.standing])

    def warming(self, rows: Array, warmup: int) -> Array:
        """Those of some rows that have had too few tries; or all of them, if none has."""
        if self._fewest_tries < warmup or (warmup and rows[-1] >= len(self.tries)):
            self._fewest_tries = min(self.tries, default=0)
            untried = rows[
                [row >= len(self.tries) or self.tries[row] < warmup for row in rows.tolist()]
            ]
            return untried if len(untried) else rows
        return rows

    def meet(self, fresh: list[Id]) -> None:
        self._fewest_tries = 0
        for arm in fresh:
            self.ids.add(arm)
            self.tries.append(0)

    def toggle(self, offer: Offer) -> None:
        """Put one arm on standing offer, or take it off."""
        if self.standing.pop(offer.rows.item(), None) is None:
            self.standing[offer.rows.item()] = offer.features[0] if offer.features else {}
        vars(self).pop("usual", None)


def pairs(arms: Given) -> list[tuple[Id, Any]]:
    if isinstance(arms, Mapping):
        return [(plain(arm), features) for arm, features in arms.items()]
    return [(plain(arm), None) for arm in as_list(arms, "arms")]


def features_of(arm: Id, features: Any) -> dict[str, float]:
    if features is None:
        return {}
    if isinstance(features, dict) and all(str(name).startswith(OF_ARM) for name in features):
        # Already flat, as an offer has them.
        what = f"a feature of arm {arm!r}"
        return {name: finite(value, what) for name, value in features.items()}
    return flatten(features, OF_ARM, f"arm {arm!r}")
