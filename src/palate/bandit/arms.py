"""A bandit's arms: all that it has met, and those on offer."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.contextual.contexts import OF_ARM, Flat, as_mapping, flatten
from palate.contextual.trials import VALUE, Trials
from palate.data.ids import Id, Vocabulary, as_list, plain
from palate.errors import InputError

type Given = Iterable[Id] | Mapping[Id, Any]
_MOST_CACHED = 20_000


class Offer(NamedTuple):
    """Arms in the order of their rows. The last rows are those that `fresh` ids would get."""

    rows: Array
    ids: list[Id]
    features: list[Flat] | None
    fresh: list[Id]


@dataclass(eq=False)
class Arms:
    ids: Vocabulary = field(default_factory=Vocabulary)
    tries: list[int] = field(default_factory=list)
    # On offer unless a request brings its own.
    standing: dict[int, dict[str, float]] = field(default_factory=dict)
    withdrawn: list[int] = field(default_factory=list)  # the latest to be taken off it
    totals: Array = field(default_factory=lambda: np.zeros((2, 0)))  # see `outcomes`

    def __post_init__(self) -> None:
        self._fewest_tries = 0  # when last counted
        # Most arms come again with the same features, and need not be checked again.
        self._checked: dict[Any, tuple[int, Id, Flat]] = {}

    def _entry(self, arm: Any, features: Any, fresh: dict[str, int]) -> tuple[int, Id, Flat]:
        """An arm's row, its id as first given, and its features."""
        try:
            key = (arm, *features.items()) if type(features) is dict and features else None
            if known := self._checked.get(key):
                return known
        except TypeError:  # they nest
            key = None
        row = self.ids.rows.get(name := str(arm := plain(arm)))
        if row is None:
            return (
                fresh.setdefault(name, len(self.tries) + len(fresh)),
                arm,
                features_of(arm, features),
            )
        own = features_of(arm, features)
        entry = row, self.ids.ids[row], own or Flat(self.standing.get(row, ()))
        if len(self._checked) >= _MOST_CACHED:
            self._checked.clear()
        if key and own:
            self._checked[key] = entry
        return entry

    def offer(self, arms: Given | None) -> Offer:
        if arms is None:
            return self.usual
        fresh: dict[str, int] = {}
        entries = [self._entry(arm, features, fresh) for arm, features in pairs(arms)]
        entries.sort(key=operator.itemgetter(0))
        rows, ids, features = map(list, zip(*entries, strict=True)) if entries else ([], [], [])
        if len(set(rows)) < len(rows):
            twice = next(at for at in range(1, len(rows)) if rows[at] == rows[at - 1])
            raise InputError(f"arm {ids[twice]!r} is listed twice")
        unmet = ids[len(ids) - len(fresh) :]
        return Offer(np.array(rows, np.int32), ids, features if any(features) else None, unmet)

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

    def count(self, played: Array) -> None:
        for arm, plays in zip(*np.unique(played, return_counts=True), strict=True):
            self.tries[arm] += int(plays)

    def retire(self, trials: Trials, dropped: Array) -> None:
        """Keep the totals of rows that the trials drop."""
        self.totals = self.outcomes(trials, dropped)

    def outcomes(self, trials: Trials, some: Array) -> Array:
        """For each arm, how many outcomes are known and their sum: the retired, and those of some rows."""
        rows = np.flatnonzero(some & ~np.isnan(trials[VALUE]))
        arms, size = trials.arms(rows), len(self.tries)
        found = np.array(
            [np.bincount(arms, own, size) for own in (None, trials[VALUE][rows])], float
        )
        found[:, : self.totals.shape[1]] += self.totals
        return found

    def of_log(
        self, chosen: list[Any], offered: list[Any] | None
    ) -> tuple[Offer, Array, list[Flat] | None]:
        """A log's arms; and for each of its rows the arm's place among them, and any features."""
        is_plain = set(map(type, chosen)) <= {str, int}
        distinct = {arm: plain(arm) for arm in dict.fromkeys(chosen)} if is_plain else {}
        arms = list(map(distinct.__getitem__ if is_plain else plain, chosen))
        offer = self.offer({str(arm): arm for arm in dict.fromkeys(arms)}.values())
        place_of = {str(arm): place for place, arm in enumerate(offer.ids)}
        places = np.fromiter(map(place_of.__getitem__, map(str, arms)), int, len(arms))
        usual = offer.features or [Flat()] * len(offer.ids)
        features = [usual[place] for place in places.tolist()]
        for at, given in enumerate(offered or ()):
            if isinstance(given, Mapping):
                features[at] = self._entry(arms[at], given.get(str(arms[at])), {})[2]
        return offer, places, features if any(features) else None

    def toggle(self, offer: Offer) -> None:
        """Put one arm on standing offer, or take it off."""
        if self.standing.pop(offer.rows.item(), None) is None:
            self.standing[offer.rows.item()] = offer.features[0] if offer.features else {}
        else:
            self.withdrawn = [*self.withdrawn[-1000:], offer.rows.item()]
        vars(self).pop("usual", None)


def pairs(arms: Given) -> Iterable[tuple[Any, Any]]:
    return (
        arms.items()
        if isinstance(arms, Mapping)
        else ((arm, None) for arm in as_list(arms, "arms"))
    )


def features_of(arm: Id, features: Any) -> Flat:
    if features is None:
        return Flat()
    if isinstance(features, dict) and all(str(name).startswith(OF_ARM) for name in features):
        # Already flat, as an offer has them.
        parts = (flatten(value, name, f"arm {arm!r}") for name, value in features.items())
        return Flat(pair for part in parts for pair in part.items())
    return flatten(as_mapping(features) or features, OF_ARM, f"arm {arm!r}")
