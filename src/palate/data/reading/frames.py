"""Frames, arrays and plain Python as tables."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from palate.data.ids import plain
from palate.data.names import is_header
from palate.data.reading.table import Table, check_width, distinct_names, from_one, tidy
from palate.errors import InputError


def from_frame(source: Any, name: str = "the table") -> Table:
    originals: dict[str, dict[str, Any]] = {}
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, list) and source and all(isinstance(row, dict) for row in source):
        names = dict.fromkeys(itertools.chain.from_iterable(source))
        source = {column: [row.get(column) for row in source] for column in names}
    if isinstance(source, np.ndarray | list | tuple | Iterator):
        return _from_rows(source, name)
    index = None
    if getattr(getattr(source, "columns", None), "nlevels", 1) > 1:
        source = source.set_axis(source.columns.get_level_values(-1), axis=1)  # as a pivot has them
    if hasattr(source, "iloc") and any(source.index.names):
        source = source.reset_index(allow_duplicates=True)
    elif hasattr(source, "iloc"):
        index = source.index
    if isinstance(source, pl.DataFrame):
        columns: list[tuple[Any, Any]] = [(column.name, column) for column in source]
    elif hasattr(source, "items"):
        columns = list(source.items())
    elif hasattr(source, "__arrow_c_stream__"):
        return from_frame(pl.DataFrame(source), name)
    else:
        raise InputError(
            f"cannot read a {type(source).__name__}; pass a path, a frame, an array or a list of rows"
        )
    labels = distinct_names([str(label) for label, _ in columns])
    series = [_series(at, cells, originals) for at, (_, cells) in zip(labels, columns, strict=True)]
    if len({len(column) for column in series}) > 1:
        raise InputError(f"{name}: the columns differ in length")
    frame = tidy(pl.DataFrame(series))
    has_header = not all(isinstance(label, int) for label, _ in columns)
    return Table(
        frame, name, from_one(frame.height), has_header=has_header, originals=originals, index=index
    )


def is_counter(index: Any) -> bool:
    """Whether a pandas index only numbers its rows."""
    return list(index) == list(range(len(index)))


def _from_rows(rows: Any, name: str) -> Table:
    """An array, or tuples. Columns that have no names are numbered from 1, like a file's."""
    if isinstance(rows, np.ndarray):
        if rows.dtype.names:
            return from_frame({label: rows[label] for label in rows.dtype.names}, name)
        if rows.ndim != 2:
            raise InputError(f"an array must have rows and columns, not the shape {rows.shape}")
        columns = list(np.asarray(rows).T)
    else:
        rows = list(rows)
        if odd := [row for row in rows if not isinstance(row, tuple | list | set | np.ndarray)]:
            raise InputError(f"each row must be a tuple or a dict, not {odd[0]!r:.60}")
        labels = getattr(rows and rows[0], "_fields", None)
        if rows and sum(isinstance(cell, str) and is_header(cell) for cell in rows[0]) > 1:
            labels, *rows = rows
        rows = [sorted(row, key=str) if isinstance(row, set) else row for row in rows]
        columns = list(map(list, itertools.zip_longest(*rows)))
        if labels:
            return from_frame(dict(zip(labels, columns, strict=False)), name)
    check_width(name, len(columns))
    return from_frame(dict(enumerate(columns, 1)), name)


def _series(name: str, cells: Any, originals: dict[str, dict[str, Any]]) -> pl.Series:
    """A column in Polars. Objects that it has no type for travel as text."""
    if isinstance(cells, pl.Series) and cells.dtype != pl.Object:
        return cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells
    if hasattr(cells, "iloc") and cells.dtype.kind == "M":
        return pl.Series(name, cells.to_numpy("datetime64[us]"))
    if hasattr(cells, "iloc") and cells.dtype.kind in "iufb" and cells.to_numpy().dtype != object:
        return pl.Series(name, cells.to_numpy())
    if hasattr(cells, "iloc"):
        cells = cells.to_numpy(object, na_value=None).tolist()
    if isinstance(cells, str) or not hasattr(cells, "__len__"):
        raise InputError(f"column {name!r} must be a list of cells, not {cells!r}")
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        cells = cells.tolist()
    if isinstance(cells, list) and _holds_records(cells):
        # Polars would keep only the fields of the first few.
        texts = [json.dumps(x, default=str) if isinstance(x, dict | list) else None for x in cells]
        return pl.Series(name, texts, pl.String)
    try:
        series = pl.Series(name, cells)
        if series.dtype != pl.Object:
            return series
    except TypeError, OverflowError, pl.exceptions.PolarsError:
        pass
    if all(cell is None or (isinstance(cell, int | float) and abs(cell) < 2**53) for cell in cells):
        return pl.Series(name, cells, pl.Float64)
    texts = [_text(cell) for cell in cells]
    pairs = reversed(list(zip(texts, cells, strict=True)))
    originals[name] = {text: _native(cell) for text, cell in pairs if text}
    return pl.Series(name, texts, pl.String)


def _holds_records(cells: list[Any]) -> bool:
    first = next((cell for cell in cells[:10_000] if isinstance(cell, dict | list) and cell), None)
    return isinstance(first[0] if isinstance(first, list) else first, dict)


def _native(cell: Any) -> Any:
    """An id in Python's own type, a number or a list as it is, and anything else as text."""
    try:
        return plain(cell)
    except InputError:
        return (
            cell
            if isinstance(cell, float | bool | list | tuple | set) or hasattr(cell, "tolist")
            else str(cell)
        )


def _text(cell: Any) -> str | None:
    return (
        None
        if cell is None or (isinstance(cell, float) and cell != cell)
        else str(_native(cell)).strip()
    )
