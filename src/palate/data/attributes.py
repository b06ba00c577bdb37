"""Attributes of items or users, held by column, for filters and features."""

import datetime
import functools
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.column import Column
from palate.data.ids import Id, Vocabulary
from palate.data.names import is_description, is_title
from palate.errors import InputError

TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), 0.0),
}
MAX_TAGS, MAX_VECTOR, MAX_ATTRIBUTES = 100, 8192, 5000
_LONGEST_NAME = 80


class Records(NamedTuple):
    """A table on its way in: ids, and for each attribute one cell an id."""

    ids: list[Id]
    cells: dict[str, Any]


class Spelled(float):
    """A number read from text, which is that text again if it goes into a column of labels."""

    text: str

    def __new__(cls, number: float, text: str) -> Spelled:
        self = super().__new__(cls, number)
        self.text = text
        return self


class Parsed(NamedTuple):
    """Checked cells, in a `Column`'s form, for those places among the given that are not blank."""

    places: Array
    values: Array
    labels: Vocabulary | None


@dataclass(eq=False)
class Attributes:
    """Columns may be shorter than the table, or longer. Either way the rest is blank."""

    columns: dict[str, Column] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._names = {bare(name): name for name in reversed(self.columns)}

    def own_name(self, name: str) -> str:
        """ "In Stock" is the attribute "in_stock"."""
        return name if name in self.columns else self._names.get(bare(name), name)

    def setting(self, rows: Array, cells: Mapping[str, Any]) -> Callable[[], None]:
        """Check some cells, and return the function that sets them. A blank leaves the old cell."""
        cells = {self.own_name(name): given for name, given in cells.items() if len(rows)}
        check_count(len(self.columns) + sum(name not in self.columns for name in cells))
        # A column with nothing in it may yet become either sort.
        olds = {n: old for n in cells if (old := self.columns.get(n)) and not old.is_blank}
        news = {name: _parse(name, given, olds.get(name)) for name, given in cells.items()}

        def set_cells() -> None:
            for name, (places, values, labels) in news.items():
                column = olds.get(name) or _empty_like(values, labels)
                if column.labels is not None and labels and labels is not column.labels:
                    values = np.array([*map(column.labels.add, labels.ids), -1], np.int32)[values]
                column.put(rows[places], values)
                self.columns[name] = column
                self._names.setdefault(bare(name), name)

        return set_cells

    def erase(self, row: int) -> None:
        """Make a row blank, and leave no trace of labels that no row has now."""
        for column in self.columns.values():
            column.erase(row)

    def drop_blank(self, names: Iterable[str]) -> None:
        """Drop those of some attributes that no row has."""
        for name in self.columns.keys() & {*map(self.own_name, names)}:
            if self.columns[name].is_blank:
                del self.columns[name]
                self._names.pop(bare(name), None)

    def copy(self) -> Attributes:
        return Attributes({name: column.copy() for name, column in self.columns.items()})

    def row(self, row: int) -> dict[str, Any]:
        """One row's cells, without the blanks."""
        return {
            name: found if column.width > 1 else found[0]
            for name, column in self.columns.items()
            if (found := column.cell(row))
        }

    def title(self, row: int) -> str | None:
        for name, column in self.columns.items():
            if column.labels and is_title(name) and (found := column.cell(row)):
                return str(found[0])
        for name, column in self.columns.items():
            # An order export's description is often the product's name.
            if column.labels and is_description(name) and len(found := column.cell(row)) == 1:
                return text if len(text := str(found[0])) <= _LONGEST_NAME else None
        return None

    def named(self, given: Any, what: str) -> tuple[str, Column]:
        """An attribute that a request names."""
        if (name := self.own_name(given)) not in self.columns:
            known = ", ".join(self.columns) or "none; give some with items= or update_items"
            raise InputError(f"unknown attribute {name!r:.80} in {what}; the items have {known}")
        return name, self.columns[name]


def check_count(attributes: int) -> None:
    if attributes > MAX_ATTRIBUTES:
        raise InputError(f"there can be at most {MAX_ATTRIBUTES} attributes")


@functools.lru_cache(16_384)
def bare(name: str) -> str:
    return re.sub(r"[\s_]", "", str(name).lower())


def _empty_like(values: Array, labels: Vocabulary | None) -> Column:
    return Column(values[:0] if labels is None else values[:0, :1], labels)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | str) and (cell != cell or cell == ""))


def is_number(cell: Any) -> bool:
    return isinstance(cell, float | int | numbers.Real | np.bool_)


def label_of(cell: Any) -> str:
    if isinstance(cell, Spelled):
        return cell.text
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _parse(name: str, cells: Any, old: Column | None) -> Parsed:
    """Cells in the same sort as the column that they go into."""
    labelled = old is not None and old.labels is not None
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub" and not labelled:
        _check_length(name, cells.size // len(cells))
        return _numbers(name, np.arange(len(cells)), cells.reshape(len(cells), -1), old)
    if len(cells) > 1000 and set(map(type, cells)) <= {str, Spelled, type(None)}:
        # Long columns repeat themselves, so each distinct cell is parsed once.
        firsts: dict[Any, int] = {}
        rows = [firsts.setdefault(getattr(cell, "text", cell), len(firsts)) for cell in cells]
        if len(firsts) < len(cells):
            once = _parse(name, list(dict(zip(rows, cells, strict=True)).values()), old)
            places = np.flatnonzero(np.isin(rows, once.places))
            found = once.values[once.places.searchsorted(np.take(rows, places))]
            return Parsed(places, found, once.labels)
    every = [_parts(name, cell) for cell in cells]
    places = np.array([place for place, parts in enumerate(every) if len(parts)], int)
    lists = list(filter(len, every))
    widths = set(map(len, lists))
    _check_length(name, max(widths, default=0))
    words = [x for cell in lists for x in cell if not is_number(x) and x is not None]
    if nested := [word for word in words if not isinstance(word, str | datetime.date)]:
        raise InputError(f"{name!r} holds {nested[0]!r:.60}; use numbers, text or lists of them")
    if old and not labelled and words:
        raise InputError(f"{name!r} holds numbers, so {words[0]!r:.60} does not belong in it")
    fractions = not words and any(x is not None and x % 1 for cell in lists for x in cell)
    if not labelled and not words and (old or fractions or len(widths) <= 1):
        if len(widths) > 1:
            raise InputError(f"{name!r} holds vectors of different lengths: {sorted(widths)}")
        return _numbers(name, places, lists or np.empty((0, old.width if old else 1)), old)
    if max(widths, default=0) > MAX_TAGS:
        raise InputError(f"{name!r} has a cell with over {MAX_TAGS} tags")
    labels = Vocabulary()
    codes = np.full((len(lists), max(widths, default=1)), -1, np.int32)
    for row, cell in enumerate(lists):
        for place, label in enumerate(cell):
            codes[row, place] = -1 if label is None else labels.add(label_of(label))
    return Parsed(places, codes, labels)


def _parts(name: str, cell: Any) -> Any:
    if isinstance(cell, str) and cell and not is_title(name):
        return cell.split("|", MAX_TAGS)
    if isinstance(cell, list | tuple | set | np.ndarray):
        return sorted(cell, key=str) if isinstance(cell, set) else cell
    return () if _is_blank(cell) else (cell,)


def _check_length(name: str, length: int) -> None:
    if length > MAX_VECTOR:
        raise InputError(
            f"{name!r} has a cell of {length:,} values; the most is {MAX_VECTOR:,} numbers or "
            f"{MAX_TAGS} tags"
        )


def _numbers(name: str, places: Array, rows: Any, old: Column | None) -> Parsed:
    try:
        values = np.array(rows, np.float64, ndmin=2)
    except OverflowError:
        raise InputError(f"{name!r} holds an infinite number") from None
    if old and values.shape[1] != old.width:
        raise InputError(f"{name!r} takes {old.width} numbers each, not {values.shape[1]}")
    if (np.abs(values) > 1e30).any():
        raise InputError(f"{name!r} holds an infinite number")
    return Parsed(places, values.astype(np.float32) if values.shape[1] > 1 else values, None)
