"""A bandit's recent decisions as one table, which its models learn from."""

from typing import Any

import numpy as np

from palate.compute import Array, kernel

# A row's facts. REWARD is NaN until one is reported. VALUE is what the models count the row as,
# or NaN if they leave it out. DELAY is the reward's in seconds, or one of the marks below.
NUMBER, TIME, UNTIL, ARM, REWARD, VALUE, DELAY = range(7)
WAITING, LAPSED, LOGGED = np.nan, np.inf, -1.0  # a logged row came from `fit`, and has no time
MOST_KEPT, _FEWEST_KEPT, _KEPT_CELLS = 100_000, 2_000, 4_000_000


@kernel
def _write(
    facts: Array,
    features: Array,
    at: int,
    number: int,
    time: float,
    until: float,
    arm: int,
    row: Array,
) -> None:
    facts[at, NUMBER], facts[at, TIME], facts[at, UNTIL], facts[at, ARM] = number, time, until, arm
    facts[at, REWARD] = facts[at, VALUE] = facts[at, DELAY] = WAITING
    for column in range(len(row)):
        features[at, column] = row[column]


class Trials:
    """Oldest first. The arrays have room beyond `size`."""

    def __init__(self) -> None:
        self.facts, self.features = np.zeros((0, DELAY + 1)), np.zeros((0, 0))
        self.size = self.made = 0  # rows here, and ever
        self.is_whole = True  # until a row that a model has counted is dropped

    def __getitem__(self, fact: int) -> Array:
        return self.facts[: self.size, fact]

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def capacity(self) -> int:
        """How many rows are kept once their waits are over."""
        return self.capacity_at(self.width)

    @staticmethod
    def capacity_at(width: int) -> int:
        return min(max(_KEPT_CELLS // (width + 1), _FEWEST_KEPT), MOST_KEPT)

    def counted(self, start: int = 0) -> Array:
        return start + np.flatnonzero(~np.isnan(self[VALUE][start:]))

    def arms(self, rows: Array) -> Array:
        return self.facts[rows, ARM].astype(np.int32)

    def weights(self, rows: Array, forgetting: float) -> Array:
        return (1 - forgetting) ** (self.made - 1 - self.facts[rows, NUMBER])

    def _make_room(self, size: int, width: int) -> None:
        more = 0 if size <= len(self.facts) else size + size // 2 + 16 - len(self.facts)
        self.facts = np.pad(self.facts, ((0, more), (0, 0)))
        self.features = np.pad(self.features, ((0, more), (0, width - self.width)))

    def add(self, time: float, until: float, arm: int, row: Array) -> int:
        at, features = self.size, self.features
        if at == len(features) or len(row) != features.shape[1]:
            self._make_room(at + 1, len(row))
        _write(self.facts, self.features, at, self.made, time, until, arm, row)
        self.size, self.made = at + 1, self.made + 1
        return at

    def extend(self, time: float, until: float, arms: Array, rows: Array) -> range:
        start, stop = self.size, self.size + len(arms)
        if stop > len(self.facts) or rows.shape[1] != self.width:
            self._make_room(stop, rows.shape[1])
        self.facts[start:stop] = 0, time, until, 0, WAITING, WAITING, WAITING
        self.facts[start:stop, NUMBER] = self.made + np.arange(len(arms))
        self.facts[start:stop, ARM], self.features[start:stop] = arms, rows
        self.size, self.made = stop, self.made + len(arms)
        return range(start, stop)

    def keep(self, kept: Array) -> None:
        """Drop the rows that a mask leaves out."""
        self.is_whole = self.is_whole and bool(np.isnan(self[VALUE][~kept]).all())
        self.facts, self.features = self.facts[: self.size][kept], self.features[: self.size][kept]
        self.size = len(self.facts)

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name)[: self.size].copy() for name in ("facts", "features")}
        return vars(self) | own

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Trials:
        trials = cls()
        vars(trials).update(state)
        return trials
