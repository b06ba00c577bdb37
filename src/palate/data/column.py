"""One attribute's cells, in memory that grows with how many are filled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.ids import Vocabulary

# A row kept apart costs about as much as this many cells of an array.
_CELLS_AN_OUTLIER = 32


class Column:
    """Numbers with NaN for a blank, or codes of `labels` with -1. A row has up to `width` of them.

    A row that would leave the array nearly empty, by lying far past its end or by having far more
    tags than the others, is kept apart as an outlier.
    """

    def __init__(self, values: Array, labels: Vocabulary | None) -> None:
        self.values, self.labels, self.width = values, labels, values.shape[1]
        self._outliers: dict[int, Array] = {}
        self._blank = np.nan if labels is None else -1

    def _filled(self, values: Array) -> Array:
        return ~np.isnan(values) if self.labels is None else values >= 0

    def _padded(self, values: Array, size: int, width: int) -> Array:
        padded = np.full((size, width), self._blank, self.values.dtype)
        padded[: len(values), : values.shape[1]] = values[:, :width]
        return padded

    @property
    def is_blank(self) -> bool:
        return not (
            self._outliers
            or np.count_nonzero(self._filled(self.values[:100]))
            or self._filled(self.values).any()
        )

    def passing(self, test: Callable[[Array], Array], size: int) -> Array:
        """Which of so many rows have a value that passes a test."""
        found = np.zeros(size, bool)
        found[: len(self.values)] = test(self.values[:size]).any(axis=1)
        if self._outliers:
            apart, cells = self.outliers()
            found[apart] = test(cells).any(axis=1)
        return found

    def put(self, rows: Array, values: Array) -> None:
        """A blank row of `values` leaves the old one."""
        filled = self._filled(values)
        self.width = max(self.width, values.shape[1])
        if not (cells := int(np.count_nonzero(filled))):
            return
        if cells < values.size:
            given = filled.any(axis=1)
            rows, values = rows[given], values[given]
        size = int(rows.max()) + 1
        if (
            size <= len(self.values)
            and values.shape[1] == self.values.shape[1]
            and not self._outliers
        ):
            self.values[rows] = values
        else:
            self._make_room(size, cells)
            self._place(rows, values)

    def _make_room(self, size: int, cells: int) -> None:
        """Grow the array only as far as the cells that are waiting for a place pay for."""
        room, width = self.values.shape
        # With room to spare, so that rows added one by one do not each copy the rest.
        size = max(size, room + room // 8) if size > room else room
        waiting = cells + width * len(self._outliers) + 100
        affordable = min(self.width, (room * width + _CELLS_AN_OUTLIER * waiting) // size)
        if affordable >= width and (size, affordable) != (room, width):
            outliers = self.outliers()
            self.values = self._padded(self.values, size, affordable)
            self._place(*outliers)

    def _place(self, rows: Array, values: Array) -> None:
        room, width = self.values.shape
        fits = (rows < room) & ~self._filled(values[:, width:]).any(axis=1)
        self.values[rows[rows < room]] = self._blank
        self.values[rows[fits], : values.shape[1]] = values[fits, :width]
        for row in rows[fits].tolist() if self._outliers else ():
            self._outliers.pop(row, None)
        self._outliers.update(zip(rows[~fits].tolist(), map(np.array, values[~fits]), strict=True))

    def erase(self, row: int) -> None:
        """Make a row blank, and leave no trace of labels that no row has now."""
        self.values[row : row + 1] = self._blank
        self._outliers.pop(row, None)
        if self.labels:
            used = np.zeros(len(self.labels) + 1, bool)
            used[self.values] = used[self.outliers()[1]] = True
            for code in np.flatnonzero(~used[:-1]).tolist():
                self.labels.erase(str(self.labels.ids[code]))

    def outliers(self) -> tuple[Array, Array]:
        """The rows that are not in `values`, and their cells."""
        return np.array(list(self._outliers), np.int64), self._stacked(list(self._outliers))

    def _stacked(self, outliers: list[int]) -> Array:
        cells = self._padded(self.values[:0], len(outliers), self.width)
        for place, own in enumerate(map(self._outliers.__getitem__, outliers)):
            cells[place, : len(own)] = own
        return cells

    def cell(self, row: int) -> list[Any]:
        """One row's numbers or labels."""
        own = self._outliers.get(row)
        found = (self.values[row : row + 1].ravel() if own is None else own).tolist()
        if self.labels is None:
            numbers = [number if number == number else None for number in found]
            return numbers if numbers.count(None) < len(numbers) else []
        return [self.labels.ids[code] for code in found if code >= 0]

    def entries(self, rows: Array) -> tuple[Array, Array]:
        """For each label or each vector that some rows have: its place among them, and itself."""
        inside = np.flatnonzero(rows < len(self.values))
        blocks = [(inside, self.values[rows[inside]])]
        if apart := self._outliers.keys():
            some = apart if len(apart) < len(rows) else apart & rows.tolist()
            outside = np.flatnonzero(np.isin(rows, list(some)))
            blocks.append((outside, self._stacked(rows[outside].tolist())))
        places, found = [], []
        for at, values in blocks:
            filled = self._filled(values)
            chosen = np.nonzero(filled.any(axis=1) if self.labels is None else filled)
            places.append(at[chosen[0]])
            found.append(values[chosen])
        return np.concatenate(places), np.concatenate(found)

    def copy(self) -> Column:
        return self.restore(self.state())

    def state(self) -> dict[str, Any]:
        labels = None if self.labels is None else self.labels.ids[:]
        return {"values": self.values.copy(), "labels": labels, "outliers": self.outliers()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Column:
        labels = None if state["labels"] is None else Vocabulary(state["labels"])
        column, (rows, cells) = cls(state["values"], labels), state["outliers"]
        column.width = cells.shape[1]
        column._place(rows, cells)
        return column
