"""Nested records, such as analytics events, as a row for each item that they name."""

import ast
import contextlib
import itertools
import json
import re
from dataclasses import replace

import polars as pl

from palate.data import names
from palate.data.reading import cells
from palate.data.reading.json_records import fields, sample_of
from palate.data.reading.table import Table, check_width, tidy

_MAX_DEPTH = 8
_VAGUE = ("id", "name", "title", "type")  # fields that need their record's name before them
_BAD_TEXT = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
_PATH = re.compile(r"\w+(\.[A-Za-z]\w*)+")
_FIELD = re.compile(r"""["'](\w+)["']:""")


def flattened(table: Table) -> Table:
    """Each field is a column under its own name, wherever it stood. The outermost cell wins."""
    # pandas has the habit of naming a field by its path.
    for name in [name for name in table.frame.columns if _PATH.fullmatch(name)]:
        owner, field = name.split(".")[-2:]
        table = _with_fields(table, name, owner, [table.frame[name].alias(field)])
    closed = set[str]()
    for _ in range(_MAX_DEPTH):
        for name in [name for name in table.frame.columns if name not in closed]:
            if opened := _opened(table, name):
                table = opened
            else:
                closed.add(name)
    return table


def _opened(table: Table, name: str) -> Table | None:
    column, owner = table.frame[name], name
    if column.dtype == pl.String:
        column = _decoded(column)
    elif column.dtype == pl.List and not _lists_items(column, column.dtype):
        return None
    if isinstance(column.dtype, pl.List) and column.dtype.inner == pl.Struct:
        table, owner = table.exploded(column), name.removesuffix("s")
        column = table.frame[name]
    if column.dtype != pl.Struct:
        return None
    return _with_fields(table, name, owner, tidy(column.struct.unnest()).get_columns())


def _with_fields(table: Table, name: str, owner: str, columns: list[pl.Series]) -> Table:
    """In place of one column."""
    frame = table.frame.drop(name)
    for field in columns:
        label = f"{owner}_{field.name}" if field.name in _VAGUE else field.name
        if label in frame.columns and not (
            field.dtype.is_nested() or frame[label].dtype.is_nested()
        ):
            field = cells.as_text(frame[label]).fill_null(cells.as_text(field))
        elif label in frame.columns:
            label = f"{owner}_{label}"
        frame = frame.with_columns(field.alias(label))
    check_width(table.source, frame.width)
    return replace(table, frame=frame)


def _lists_items(column: pl.Series, kind: pl.DataType) -> bool:
    text = f"{kind}{column.drop_nulls()[:9].to_list()}"
    return names.names(column.name, "items") or any(
        names.names(field, "item", "items") for field in set(_FIELD.findall(text))
    )


def _decoded(column: pl.Series) -> pl.Series:
    """JSON objects, or lists of them that name items, with each field as text. Other text stays as it is."""
    for start in "{[":
        texts = column.set(~column.str.starts_with(start).fill_null(False), None)
        if not texts.count() or texts.count() < column.count() / 2:
            continue
        with contextlib.suppress(pl.exceptions.PolarsError, *_BAD_TEXT):
            if texts.str.contains(r"^\[?\{'").any():  # as pandas saves them
                spelled = [text and json.dumps(ast.literal_eval(text)) for text in texts]
                texts = pl.Series(texts.name, spelled, pl.String)
            some = (filled := texts.drop_nulls())[sample_of(len(filled))].to_list()
            records = map(json.loads, some)
            if found := fields(records if start == "{" else itertools.chain.from_iterable(records)):
                record = pl.Struct(dict.fromkeys(found, pl.String))
                if start == "{":
                    return _parsed(texts, record)
                return _parsed(texts, pl.List(record)) if _lists_items(column, record) else column
    return column


def _parsed(texts: pl.Series, kind: pl.DataType) -> pl.Series:
    """Unlike `json_decode`, the reader of lines keeps whatever is nested further as text."""
    lines = '{"x":' + texts.fill_null("null").str.replace_all("\n", " ", literal=True) + "}"
    data = lines.str.join("\n").cast(pl.Binary).item()
    return pl.read_ndjson(data, schema={"x": kind}).to_series().alias(texts.name)
