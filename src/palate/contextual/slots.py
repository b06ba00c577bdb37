"""Which column of a row holds each feature."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from palate.compute import Array
from palate.contextual.batches import Contexts
from palate.contextual.contexts import OF_ARM, OF_SLOT, Features, Flat
from palate.errors import InputError

MAX_SLOTS = 256  # for the context, and again for arms' features


@dataclass(eq=False)
class Slots:
    """A name gets a column at the first decision that has it."""

    length: int | None = None  # of a context that is a vector
    start: int = 0  # that vector's first column
    is_dict: bool = False
    width: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    full: str = ""  # the first characters of names that get no more columns

    def __post_init__(self) -> None:
        # The columns of the context, of the arm and of slots, by that first character.
        self._kinds: dict[str, list[int]] = defaultdict(list)
        for name, column in self.columns.items():
            self._kinds[name[0]].append(column)

    def check(self, context: Features) -> None:
        """An empty context suits either form."""
        if isinstance(context, dict):
            if context and self.length is not None:
                raise InputError(
                    f"the context must be a vector of {self.length} numbers, like earlier ones"
                )
        elif self.is_dict:
            raise InputError("the context must be a dict, like earlier ones")
        elif self.length not in (None, len(context)):
            raise InputError(
                f"the context has length {len(context)}, and earlier ones had {self.length}"
            )

    def settle(self, context: Features) -> None:
        """The first context that holds anything decides the form of the rest."""
        if isinstance(context, dict):
            self.is_dict = self.is_dict or bool(context)
        elif self.length is None:
            self.length, self.start = len(context), len(self.columns)
            self.width += self.length

    def lacks(self, features: Features | None) -> bool:
        """Whether `admit` has anything to do."""
        if not isinstance(features, dict) or features.keys() <= self.columns.keys():
            return False
        return next(iter(features))[0] not in self.full

    def admit(self, names: Iterable[str], fits: Callable[[int], bool]) -> None:
        """Width grows in steps, since each growth costs a fit. When full, new names share columns."""
        for name in names:
            if name not in self.columns and name[0] not in self.full:
                column, room = self.used, MAX_SLOTS - len(self._kinds[name[0]])
                wider = column + min(room, len(self.columns) // 4 + 4)
                if not room or (column >= self.width and not fits(wider)):
                    self.full += name[0]
                    continue
                self.columns[name] = column
                self._kinds[name[0]].append(column)
                self.width = self.width if column < self.width else wider

    @property
    def layout(self) -> object:
        """It changes whenever the same features could give another row."""
        return self.width, self.used, self.full

    @property
    def used(self) -> int:
        return (self.length or 0) + len(self.columns)

    def blank(self, columns: Array) -> None:
        """Forget which text these columns stood for."""
        self.columns = {
            f".{OF_SLOT}={at}" if at in columns and name[0] == "." and "=" in name else name: at
            for name, at in self.columns.items()
        }

    def of_slots(self) -> list[int]:
        """The columns that mark the lower slots of a ranking."""
        return self._kinds[OF_SLOT][:]

    def of_arms(self) -> list[int]:
        """The columns that describe the arm, and not the context."""
        return self._kinds[OF_ARM][:]

    def _shared(self, name: str, value: float) -> int:
        """For a name with no column: one of the last to come, which are the rare ones. Or else -1."""
        if name[0] not in self.full or not (own := self._kinds[name[0]]) or value != value:
            return -1
        return own[-1 - zlib.crc32(name.encode(errors="replace")) % (1 + len(own) // 2)]

    def row(self, context: Features, *more: dict[str, float] | None) -> Array:
        if isinstance(context, dict):
            row, more = np.zeros(self.width), (context, *more)
        elif self.width == self.length:
            return context
        else:
            row = np.zeros(self.width)
        if self.length:
            vector = np.nan if isinstance(context, dict) else context
            row[self.start : self.start + self.length] = vector
        for part in more:
            for name, value in (part or {}).items():
                if (column := self.columns.get(name)) is not None:
                    row[column] = value
                elif (column := self._shared(name, value)) >= 0:
                    row[column] += value
        return row

    def of_each_arm(self, features: list[Flat]) -> Array:
        """Rows to add to a context's. Each is kept with its features, until the columns change."""
        blank: Features = np.zeros(self.length) if self.length else {}
        layout = self.layout
        for own in features:
            if own.layout != layout:
                own.layout, own.row = layout, self.row(blank, own)
        return np.array([own.row for own in features])

    def rows(self, contexts: Contexts) -> Array:
        rows, named = np.zeros((contexts.size, self.width)), contexts.named.tocoo()
        if self.length:
            vectors = contexts.vectors if contexts.vectors.size else np.nan
            rows[:, self.start : self.start + self.length] = vectors
        own = np.array([self.columns.get(name, -1) for name in contexts.names], int)[named.col]
        rows[named.row[own >= 0], own[own >= 0]] = named.data[own >= 0]
        if "." in self.full and self._kinds["."]:
            rest = (own < 0) & ~np.isnan(named.data)
            shared = np.array([self._shared(name, 0.0) for name in contexts.names], int)
            np.add.at(rows, (named.row[rest], shared[named.col[rest]]), named.data[rest])
        return rows
