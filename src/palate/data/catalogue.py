"""The items or users that are known by id, with their attributes."""

import functools
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.attributes import Attributes, Records
from palate.data.filters import Matches, matching
from palate.data.ids import Id, Vocabulary, as_list, key
from palate.errors import InputError

_REMEMBERED = 64
_IS_ABRIDGED = re.compile(r"\.\.\.|…| at 0x").search  # a repr, which then names no one value


@dataclass(eq=False)
class Catalogue:
    """Rows are never reused. `available` is replaced, not changed, so a reader may keep the old one.

    A change is checked first and returns the function that makes it, which cannot fail.
    """

    ids: Vocabulary
    attributes: Attributes
    available: Array
    updated: Array  # when each row was last described or withdrawn. It may have room to spare

    def __post_init__(self) -> None:
        self._remembered: dict[Any, Any] = {}
        self.label = functools.lru_cache(50_000)(self._label)

    def _label(self, row: int) -> dict[str, Any]:
        """Its id, and its title if it has one. It is shared, so copy it."""
        id, title = self.ids.ids[row], self.attributes.title(row)
        return {"item": id, "title": title} if title and title != str(id) else {"item": id}

    def title(self, item: Any) -> str:
        return self.label(self.row(item)).get("title") or str(item)

    def _changed(self, rows: Array, time: float) -> None:
        self.updated[rows] = time
        self._remembered.clear()
        self.label.cache_clear()

    def is_newer(self, row: int, time: float) -> bool:
        """Whether what is known of a row dates from after that time."""
        return bool(self.updated[row] > time)

    @classmethod
    def of(
        cls, ids: list[Id], table: Records | None = None, complete: bool = False, time: float = 0.0
    ) -> Catalogue:
        """If the table is `complete`, its ids are added, and only they are available."""
        vocabulary, attributes = Vocabulary(ids), Attributes()
        if table is None:
            return cls(vocabulary, attributes, np.ones(len(ids), bool), np.zeros(len(ids)))
        rows = vocabulary.find(table.ids)
        if complete:
            rows = np.array([vocabulary.add(id) for id in table.ids], np.int32)
        inside = np.flatnonzero(rows >= 0)
        cells = table.cells
        if len(inside) < len(rows):
            cells = {name: [column[at] for at in inside] for name, column in cells.items()}
        available = np.full(len(vocabulary), not complete)
        available[rows[inside]] = True
        attributes.setting(rows[inside], cells)()
        return cls(vocabulary, attributes, available, np.full(len(available), time))

    def row(self, item: Any) -> int:
        row = self.ids.rows.get(item if type(item) is str else key(item, "the item"))
        return int(self.rows([item])[0]) if row is None else row

    def rows(self, items: Any, what: str = "the items") -> Array:
        items = as_list(items, what)
        rows = self.ids.find(items, what)
        if len(rows) and rows.min() < 0:
            unknown, place = items[int(rows.argmin())], "" if what == "the items" else f"{what}: "
            raise InputError(
                f"{place}item {unknown!r} is not in the catalogue; check the id, or add the item first"
            )
        return rows

    def remembered[T](self, name: Any, work_out: Callable[[], T]) -> T:
        """What follows from the attributes, kept until they change."""
        if isinstance(name, str) and _IS_ABRIDGED(name):
            return work_out()
        found = self._remembered.pop(name, None)
        self._remembered[name] = found = work_out() if found is None else found
        if len(self._remembered) > _REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return found

    def matching(self, where: Mapping[str, Any], what: str = "where") -> Matches:
        def work_out() -> Matches:
            found = matching(self.attributes, where, len(self.ids), what)
            for note in found.notes:
                logging.getLogger("palate").warning("%s: %s", what, note)
            return found

        return self.remembered(f"where {where!r}", work_out)

    def adding(self, records: Records, time: float, again: bool = False) -> Callable[[], Array]:
        """Adding a removed id brings it back. With `again`, a present one is updated."""
        rows = self.ids.find(records.ids)
        present = [
            id
            for id, row in zip(records.ids, rows, strict=True)
            if row >= 0 and self.available[row]
        ]
        if present and not again:
            raise InputError(
                f"item {present[0]!r} is already in the catalogue; update it, or add with update"
            )
        fresh = np.flatnonzero(rows < 0)
        rows[fresh] = len(self.ids) + np.arange(len(fresh))
        set_cells = self.attributes.setting(rows, records.cells)

        def add() -> Array:
            for place in fresh.tolist():
                self.ids.add(records.ids[place])
            self.available = np.append(self.available, np.ones(len(fresh), bool))
            self.available[rows] = True
            if len(self.updated) < len(self.ids):
                self.updated = np.pad(self.updated, (0, len(fresh) + len(self.ids) // 8))
            set_cells()
            self._changed(rows, time)
            return rows[fresh]

        return add

    def updating(self, records: Records, time: float) -> Callable[[], None]:
        set_cells = self.attributes.setting(rows := self.rows(records.ids), records.cells)

        def update() -> None:
            set_cells()
            self._changed(rows, time)

        return update

    def removing(self, items: list[Id], time: float) -> Callable[[], None]:
        rows = self.rows(items)

        def remove() -> None:
            self.available = self.available.copy()
            self.available[rows] = False
            self.updated[rows] = time

        return remove

    def erase(self, id: str) -> None:
        if (row := self.ids.erase(id)) >= 0:
            self.attributes.erase(row)
            self.updated[row] = 0

    def copy(self) -> Catalogue:
        return Catalogue(
            self.ids.copy(), self.attributes.copy(), self.available, self.updated.copy()
        )
