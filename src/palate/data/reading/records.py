"""A table of items or users, from a file, a frame or plain Python."""

import ast
import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from palate.data import names
from palate.data.attributes import MAX_TAGS, Records, Spelled, check_count
from palate.data.ids import Id, Vocabulary, as_list, key, plain
from palate.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from palate.data.reading.table import Table

_VECTOR = 128  # numbers, to which a wide matrix of features is shortened


def read_records(source: Any, role: str) -> Records:
    """A table with a column of ids, or a dict from id to attributes. `role` is item or user."""
    if isinstance(source, Records):
        return source
    if is_matrix(source):
        return with_features(range(source.shape[0]), source, role)
    if isinstance(source, Mapping) and all(isinstance(row, Mapping) for row in source.values()):
        return with_features(list(source), list(source.values()), role)
    if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
        source = _by_column(source)
    if isinstance(source, Mapping):
        if not all(isinstance(name, str) for name in source):
            raise InputError(
                f"a dict must map each {role} to a dict of attributes, or hold columns"
            )
        name = _id_column(list(source), role)
        others = {column: cells for column, cells in source.items() if column != name}
        return with_features(source[name], others, role)
    from palate.data.reading.files import read_table
    from palate.data.reading.frames import is_counter

    if (
        hasattr(source, "iloc")
        and not any(_doubt(str(h), role) < 2 for h in (*source.columns, *source.index.names))
        and not is_counter(source.index)
    ):
        source = source.rename_axis(role)

    def is_name(cell: str) -> bool:
        return (
            names.is_header(cell)
            or names.names(cell, "title")
            or names.squeeze(cell) in ("id", "arm")
        )

    return from_table(read_table(source, is_name), role)


def table_for(source: Any, role: str, ids: Vocabulary) -> Records | None:
    """The table that goes with a log's ids. A matrix must have a row for each, or it may be out by one."""
    if source is None:
        return None
    table = read_records(source, role)
    if is_matrix(source) and (rows := Vocabulary(table.ids).find(ids.ids)).min() < 0:
        raise InputError(
            f"a matrix's rows are the {role}s 0 to {len(table.ids) - 1}, and the log has "
            f"{ids.ids[rows.argmin()]!r}; give a table with a column of ids"
        )
    return table


def is_matrix(source: Any) -> bool:
    """Of features, whose rows' numbers are the ids."""
    return hasattr(source, "tocsr") or (
        isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype.kind in "fiub"
    )


def looks_like_table(source: Any) -> bool:
    """And not like a list of ids."""
    first = source[0] if isinstance(source, list) and source else source
    is_path = isinstance(source, os.PathLike) or (
        isinstance(source, str) and Path(source).is_file()
    )
    return is_path or isinstance(first, Mapping | Records) or hasattr(source, "columns")


def with_features(ids: Any, features: Any, role: str) -> Records:
    """Ids and, in the same order, their features: columns, rows, a frame or a matrix."""
    ids = _distinct([plain(id) for id in as_list(ids, f"the {role}s")], role)
    cells: dict[str, Any]
    if features is None:
        cells = {}
    elif isinstance(features, Mapping) and all(isinstance(x, Mapping) for x in features.values()):
        rows = {key(id): row for id, row in features.items()}
        if strangers := rows.keys() - set(map(str, ids)):
            raise InputError(
                f"the features are by id, and {min(strangers)!r} is not among the {role}s"
            )
        cells = _by_column([rows.get(str(id), {}) for id in ids])
    elif isinstance(features, Mapping):
        cells = {str(name): column for name, column in features.items()}
    elif isinstance(features, list) and all(isinstance(row, Mapping) for row in features):
        if features and all(
            any(_doubt(str(name), role) <= 0.5 for name in row) for row in features
        ):
            return _in_order(ids, read_records(features, role), role)
        cells = _by_column(features)
    elif hasattr(features, "tocsr"):
        cells = _from_sparse(features)
    elif isinstance(features, np.ndarray | list):
        cells = {"embedding": features}
    else:
        return _aligned(ids, features, role)
    for name, column in cells.items():
        if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != len(ids):
            raise InputError(f"feature {name!r} must have one entry for each of {len(ids)} {role}s")
    return Records(ids, cells)


def _from_sparse(matrix: Any) -> dict[str, Any]:
    """Flags are tags, named by their columns' numbers. Weights are a vector, shortened if it is long."""
    rows = matrix.tocsr().astype(np.float32)
    rows.eliminate_zeros()
    if not np.isfinite(rows.data).all():
        raise InputError("the matrix of features holds a number that is not finite")
    if (rows.data == 1).all() and np.diff(rows.indptr).max(initial=0) <= MAX_TAGS:
        return {
            "tags": [own.tolist() for own in np.split(rows.indices.astype(str), rows.indptr[1:-1])]
        }
    if rows.shape[1] <= 2 * _VECTOR:
        return {"embedding": rows.toarray()}
    from scipy.sparse.linalg import svds

    left, sizes, _ = svds(rows, min(_VECTOR, rows.shape[0] - 1) or 1, rng=0)
    return {"embedding": left * sizes}


def _aligned(ids: list[Id], source: Any, role: str) -> Records:
    """A table's rows for some ids: by its id column if it has one, or else in order."""
    from palate.data.reading.files import read_table

    if hasattr(source, "iloc") and set(map(str, source.index)) == set(map(str, ids)):
        return _in_order(
            ids,
            read_records(source.rename_axis(role) if role not in source else source, role),
            role,
        )
    table = read_table(source, names.is_header)
    if not any(_doubt(header, role) < 2 for header in table.frame.columns):
        return with_features(ids, {h: _cells(table, h) for h in table.frame.columns}, role)
    return _in_order(ids, from_table(table, role), role)


def _in_order(ids: list[Id], found: Records, role: str) -> Records:
    rows = {str(id): row for row, id in enumerate(found.ids)}
    if missing := [id for id in ids if str(id) not in rows]:
        raise InputError(f"the features have no row for {role} {missing[0]!r}")
    order = [rows[str(id)] for id in ids]
    return Records(ids, {name: [cells[at] for at in order] for name, cells in found.cells.items()})


def from_table(table: Table, role: str) -> Records:
    from palate.data.reading import cells

    if table.frame.is_empty():
        table.fail("there are no rows")
    headers = [header for header in table.frame.columns if not header.startswith("Unnamed")]
    name = _table_ids(table, headers, role)
    table = table.where(cells.present(table.frame[name]))
    if table.frame.is_empty():
        table.fail(f"there are no rows: column {name!r} is blank")
    column = table.frame[name]
    table.refuse(
        ~column.is_first_distinct(), column, f"is listed twice; keep one row for each {role}"
    )
    ids = cells.ids(table, name)[0].ids
    return Records(
        ids, {names.untyped(header): _cells(table, header) for header in headers if header != name}
    )


def _table_ids(table: Table, headers: list[str], role: str) -> str:
    """Where no header names the ids, they are the first column, even if that is a frame's bare index."""
    named = sorted((h for h in headers if _doubt(h, role) < 2), key=lambda h: _doubt(h, role))
    if not named:
        return table.frame.columns[0]
    # Beside id, an artist_id that repeats is another table's.
    if _doubt(named[0], role) >= 0 and not table.frame[named[0]].is_unique().all():
        for header in named[1:2]:
            if header.lower() == "id" and table.frame[header].is_unique().all():
                return header
    return named[0]


def _doubt(header: str, role: str) -> float:
    """About a header's naming the ids. Below 2, it plainly does."""
    if names.squeeze(header) in (role, f"{role}id"):
        return -1
    if header.lower() == "id":
        return 0.5
    level, ending = names.tier(header, "item" if role == "arm" else role) or (0, 3)
    return min(ending, 1.5) if level == 0 and ending < 3 else 3 + level


def _id_column(headers: list[str], role: str) -> str:
    if not headers:
        raise InputError(f"the {role} table is empty")
    return min(headers, key=lambda header: _doubt(header, role))


def _cells(table: Table, header: str) -> Any:
    """A column as Python values. Text may spell numbers, prices, tags (a|b) or lists ([1, 2])."""
    from palate.data.reading import cells

    column = table.frame[header]
    if column.dtype.is_numeric() and names.is_title(header):
        column = cells.as_text(column)
    if column.dtype.is_numeric():
        return column.cast(float).to_numpy()
    if column.dtype.is_temporal():
        return [None if cell is None else str(cell) for cell in column.to_list()]
    if not table.from_text:
        own = table.originals.get(header, {})
        return [_listed(own.get(cell, cell) if own else cell) for cell in column.to_list()]
    if names.is_title(header):
        return cells.as_typed(
            column.set(column.is_in(cells.BLANKS).fill_null(False), None)
        ).to_list()
    if (numbers := cells.feature(table, header)).dtype.is_float():
        spelled = zip(numbers.to_list(), column.to_list(), strict=True)
        return [None if number is None else Spelled(number, cell) for number, cell in spelled]
    column = numbers
    if header.endswith(":float_seq"):
        column = "[" + column + "]"
    elif mark := _tag_separator(column, header):
        column = column.str.replace_all(rf"\s*{mark}\s*", "|")
    return [_listed(cell) for cell in column.to_list()]


def _tag_separator(column: pl.Series, header: str) -> str | None:
    """Commas part tags if the header says so, or if the parts are often whole cells too."""
    if names.is_description(header) or column.str.contains(r"^\[|\|").any():
        return None
    if header.endswith(":token_seq"):
        return " "
    for mark in ",;":
        if len(several := column.filter(column.str.contains(mark)).head(2000)):
            parts = several.str.split(mark).explode().str.strip_chars()
            is_whole = parts.is_in(column.drop_nulls().unique().implode())
            if names.names(header, "tags") or is_whole.sum() > len(parts) / 2:
                return mark
    return None


def _listed(cell: Any) -> Any:
    """A list as JSON, Python or NumPy writes one."""
    if (
        isinstance(cell, str)
        and cell.startswith("[")
        and cell.endswith("]")
        and len(cell) < 100_000
    ):
        for parse in (
            json.loads,
            ast.literal_eval,
            lambda text: list(map(float, text[1:-1].split())),
        ):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return parse(cell)
    return cell


def _by_column(rows: list[Any]) -> dict[str, Any]:
    fields = dict.fromkeys(name for row in rows for name in row)
    check_count(len(fields) - 1)  # one may be the ids
    return {str(name): [row.get(name) for row in rows] for name in fields}


def _distinct(ids: list[Id], role: str) -> list[Id]:
    seen = set()
    for id in ids:
        if str(id) in seen:
            raise InputError(f"{role} {id!r} is listed twice")
        seen.add(str(id))
    return ids
