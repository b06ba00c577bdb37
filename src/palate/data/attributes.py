"""Attributes of items or users, held by column, for filters and features."""

import functools
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.ids import Id, Vocabulary
from palate.errors import InputError, finite

TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), 0.0),
}
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
MAX_TAGS = 100
MAX_ATTRIBUTES = 5000
TITLES = ("title", "name", "productname", "producttitle", "itemname")


class Records(NamedTuple):
    """A table on its way in: ids, and for each attribute one cell an id."""

    ids: list[Id]
    cells: dict[str, Any]


class Spelled(float):
    """A number read from text, which is that text again if it goes into a column of labels."""

    text: str

    def __new__(cls, number: float, text: str) -> "Spelled":
        self = super().__new__(cls, number)
        self.text = text
        return self


class Column(NamedTuple):
    values: Array  # (rows, width): numbers with NaN for missing, or label rows with -1
    labels: Vocabulary | None


class Attributes:
    """Columns may be shorter than the table, or longer. Either way the rest is blank."""

    def __init__(self, columns: dict[str, Column] | None = None) -> None:
        self.columns = columns or {}

    def _own_name(self, name: str) -> str:
        """ "In Stock" is the attribute "in_stock"."""
        if name in self.columns:
            return name
        return next((own for own in self.columns if _bare(own) == _bare(name)), name)

    def setting(self, rows: Array, cells: Mapping[str, Any]) -> Callable[[], None]:
        """Check some cells, and return the function that sets them. A blank leaves the old cell."""
        cells = {self._own_name(name): given for name, given in cells.items() if len(rows)}
        if len(self.columns.keys() | cells.keys()) > MAX_ATTRIBUTES:
            raise InputError(f"there can be at most {MAX_ATTRIBUTES} attributes")
        olds = {name: _unless_blank(self.columns.get(name)) for name in cells}
        news = {name: _parse(name, given, olds[name]) for name, given in cells.items()}

        def set_cells() -> None:
            size = int(rows.max(initial=-1)) + 1
            for name, new in news.items():
                column = olds[name] or Column(new.values[:0], new.labels)
                if column.labels is not None and new.labels and new.labels is not column.labels:
                    codes = np.array([*map(column.labels.add, new.labels.ids), -1], np.int32)
                    new = Column(codes[new.values], column.labels)
                (room, old_width), width = column.values.shape, new.values.shape[1]
                if size > room or width > old_width:
                    # With room to spare, so that rows added one by one do not each copy the rest.
                    room = max(size, room + room // 8) if size > room else room
                    column = Column(_padded(column, room, max(width, old_width)), column.labels)
                chosen = _filled(new)
                column.values[rows[chosen]] = _padded(new, len(rows), column.values.shape[1])[
                    chosen
                ]
                self.columns[name] = column

        return set_cells

    def erase(self, row: int) -> None:
        """Make a row blank, and leave no trace of labels that no row has now."""
        for values, labels in self.columns.values():
            values[row : row + 1] = np.nan if labels is None else -1
            if labels:
                used = np.zeros(len(labels) + 1, bool)
                used[values] = True
                for code in np.flatnonzero(~used[:-1]).tolist():
                    labels.erase(str(labels.ids[code]))

    def copy(self) -> "Attributes":
        return self.restore(self.state())

    def take(self, name: str, rows: Array) -> Array:
        column = self.columns[name]
        inside = rows < len(column.values)
        values = _padded(Column(column.values[:0], column.labels), len(rows))
        values[inside] = column.values[rows[inside]]
        return values

    def row(self, row: int) -> dict[str, Any]:
        """One row's cells, without the blanks."""
        cells: dict[str, Any] = {}
        for name, (values, labels) in self.columns.items():
            found = values[row].tolist() if row < len(values) else []
            if labels is None:
                found = [value for value in found if value == value]
            else:
                found = [labels.ids[code] for code in found if code >= 0]
            if found:
                cells[name] = found if values.shape[1] > 1 else found[0]
        return cells

    def title(self, row: int) -> str | None:
        for name, (values, labels) in self.columns.items():
            if labels and is_title(name) and row < len(values) and values[row, 0] >= 0:
                return str(labels.ids[values[row, 0]])
        return None

    def matching(self, where: Mapping[str, Any], size: int) -> Array:
        """Which rows meet every condition. A blank meets none."""
        if not isinstance(where, Mapping):
            raise InputError("where must be a dict from attribute to a value, a list or a range")
        mask = np.ones(size, bool)
        for given, wanted in where.items():
            name = self._own_name(given)
            if name not in self.columns:
                known = ", ".join(self.columns) or "none; give some with items= or update_items"
                raise InputError(f"unknown attribute {name!r} in where; the items have {known}")
            met = _meets(name, self.columns[name], wanted)[:size]
            mask[: len(met)] &= met
            mask[len(met) :] = False
        return mask

    def state(self) -> dict[str, Any]:
        return {
            "columns": [
                {
                    "name": name,
                    "values": values.copy(),
                    "labels": None if labels is None else labels.ids[:],
                }
                for name, (values, labels) in self.columns.items()
            ]
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Attributes":
        columns = {}
        for column in state["columns"]:
            labels = None if column["labels"] is None else Vocabulary(column["labels"])
            columns[column["name"]] = Column(column["values"], labels)
        return cls(columns)


@functools.lru_cache(16_384)
def _bare(name: str) -> str:
    return re.sub(r"[\s_]", "", str(name).lower())


def is_title(name: str) -> bool:
    return _bare(name).replace("-", "") in TITLES


def _any_in_row(cells: Array) -> Array:
    return np.asarray(cells.any(axis=1))


def _filled(column: Column) -> Array:
    return _any_in_row(~np.isnan(column.values) if column.labels is None else column.values >= 0)


def _unless_blank(column: Column | None) -> Column | None:
    """A column with nothing in it may yet become either sort."""
    if column is None:
        return None
    head = Column(column.values[:100], column.labels)
    return column if _filled(head).any() or _filled(column).any() else None


def _padded(column: Column, size: int, width: int | None = None) -> Array:
    old = column.values
    blank = np.nan if column.labels is None else -1
    values = np.full((size, width or old.shape[1]), blank, old.dtype)
    values[: len(old), : old.shape[1]] = old
    return values


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | str) and (cell != cell or cell == ""))


def is_number(cell: Any) -> bool:
    return isinstance(cell, float | int | numbers.Real | np.bool_)


def _label(cell: Any) -> str:
    if isinstance(cell, Spelled):
        return cell.text
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _parse(name: str, cells: Any, old: Column | None) -> Column:
    """Cells as a column of the same sort as the one that they go into."""
    labelled = old is not None and old.labels is not None
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub" and not labelled:
        return _numbers(name, cells.reshape(len(cells), -1), old)
    if len(cells) > 1000 and set(map(type, cells)) <= {str, Spelled, type(None)}:
        # Long columns repeat themselves, so each distinct cell is parsed once.
        places: dict[Any, int] = {}
        rows = [places.setdefault(getattr(cell, "text", cell), len(places)) for cell in cells]
        if len(places) < len(cells):
            once = _parse(name, list(dict(zip(rows, cells, strict=True)).values()), old)
            return once._replace(values=once.values[rows])
    lists: list[Any] = []
    for cell in cells:
        if isinstance(cell, str) and cell and not is_title(name):
            lists.append(cell.split("|"))
        elif isinstance(cell, list | tuple | set | np.ndarray):
            lists.append(sorted(cell, key=str) if isinstance(cell, set) else cell)
        else:
            lists.append(() if _is_blank(cell) else (cell,))
    widths = set(map(len, lists)) - {0}
    words = [x for cell in lists for x in cell if not is_number(x) and x is not None]
    if nested := [word for word in words if not isinstance(word, str)]:
        raise InputError(f"{name!r} holds {nested[0]!r:.60}; use numbers, text or lists of them")
    if old and not labelled and words:
        raise InputError(f"{name!r} holds numbers, so {words[0]!r} does not belong in it")
    fractions = not words and any(x is not None and x % 1 for cell in lists for x in cell)
    if not labelled and not words and (old or fractions or len(widths) <= 1):
        if len(widths) > 1:
            raise InputError(f"{name!r} holds vectors of different lengths: {sorted(widths)}")
        blank = [np.nan] * max(widths, default=old.values.shape[1] if old else 1)
        return _numbers(name, [cell if len(cell) else blank for cell in lists], old)
    if max(widths, default=0) > MAX_TAGS:
        raise InputError(f"{name!r} has a cell with over {MAX_TAGS} tags")
    labels = Vocabulary()
    codes = np.full((len(lists), max(widths, default=1)), -1, np.int32)
    for row, cell in enumerate(lists):
        for place, label in enumerate(cell):
            codes[row, place] = -1 if label is None else labels.add(_label(label))
    return Column(codes, labels)


def _numbers(name: str, rows: Any, old: Column | None) -> Column:
    try:
        values = np.array(rows, np.float64, ndmin=2)
    except OverflowError:
        values = np.array([[np.inf]])
    if old and values.shape[1] != old.values.shape[1]:
        raise InputError(
            f"{name!r} takes {old.values.shape[1]} numbers each, not {values.shape[1]}"
        )
    if (np.abs(values) > 1e30).any():
        raise InputError(f"{name!r} holds an infinite number")
    return Column(values.astype(np.float32) if values.shape[1] > 1 else values, None)


def _meets(name: str, column: Column, wanted: Any) -> Array:
    values, labels = column
    if isinstance(wanted, Mapping):
        if labels is not None:
            # A word such as POA makes a column of prices labels. The rest are numbers still.
            amounts = [float(x) if _DECIMAL.fullmatch(x) else np.nan for x in map(str, labels.ids)]
            values = np.append(amounts, np.nan)[values]
        if (labels and np.isnan(values).all()) or not wanted or wanted.keys() - {"min", "max"}:
            raise InputError(f"a range on {name!r} needs a numeric attribute and min, max or both")
        low = finite(wanted["min"], f"min of {name!r}") if "min" in wanted else -np.inf
        high = finite(wanted["max"], f"max of {name!r}") if "max" in wanted else np.inf
        return _any_in_row((values >= low) & (values <= high))
    options = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
    if labels is None:
        options = [TRUTH.get(x.lower(), x) if isinstance(x, str) else x for x in options]
        return _any_in_row(np.isin(values, [finite(option, f"{name!r}") for option in options]))
    truths = [option for option in options if isinstance(option, bool)]
    options += (
        [label for label in labels.rows if TRUTH.get(label.lower()) in truths] if truths else []
    )
    hit = np.zeros(len(labels) + 1, bool)
    hit[[labels.rows[text] for text in map(_label, options) if text in labels.rows]] = True
    return _any_in_row(hit[values])
