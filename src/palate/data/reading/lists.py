"""Lists of items, a user's or a basket's to a line or in one cell, as a row for each item."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from palate.data import names
from palate.data.attributes import label_of
from palate.data.reading import times
from palate.data.reading.options import Options
from palate.data.reading.sheets import Sheet, is_number, is_numbering, width_of
from palate.data.reading.table import Table, tidy

_BRACKETS = r"^[\[({]|[\])}]$"
_SPELLED_LIST = r"""^\[(\d+|['"].*['"])([, ]+(\d+|['"].*['"]))*\]$"""
_SEPARATED = r"^[^{]*[,;|][^{]*$"
_CODES = r"^\w*\d([ ,;|]+\w*\d){2,}$"


def _has_header(sheet: Sheet, options: Options) -> bool:
    """Such as user, item 1, item 2."""
    top = [cell for cell in sheet.head.frame.row(0) if cell] if sheet.is_raw else []
    if sheet.is_raw and is_numbering(sheet.head.frame.row(0)):
        return True
    named = sum(options.is_header(names.stem(cell)) for cell in top)
    return any(map(options.is_header, top[:2])) and 2 * named >= len(top)


def _filled(row: Sequence[Any]) -> list[str]:
    texts = (label_of(cell) for cell in row if cell is not None and cell == cell)
    return list(filter(None, texts))


def _starts_with_count(rows: list[list[str]]) -> bool:
    return all(row[0] == str(len(row) - 1) for row in rows)


def _are_stars(rows: list[list[str]]) -> bool:
    return all(re.fullmatch(r"[0-5](\.[05])?", cell) for row in rows for cell in row[1:])


def ragged_layout(sheet: Sheet, options: Options) -> str | None:
    """Lists or baskets, if the lines are of many lengths and hold one kind of cell."""
    head = sheet.head.frame
    if head.height < 3 or head.width < 3 or sheet.head.has_header:
        return None
    has_header = _has_header(sheet, options)
    if has_header and sum(map(options.is_header, filter(None, head.row(0)[1:]))):
        return None
    head = head[int(has_header) :]
    rows = list(map(_filled, head.rows()))
    lengths = list(map(len, rows))
    numeric = [is_number(cell) for row in rows for cell in row[1:]]
    if (
        len(set(lengths)) < 3
        or max(map(lengths.count, set(lengths))) > 0.7 * len(rows)
        or lengths != list(map(width_of, head.rows()))
        or 0.1 < sum(numeric) / len(numeric) < 0.9
        or any(times.holds_dates(column) for column in head[:, :5])
        or any(times.holds_stamps(column.drop_nulls()) for column in head[:, 2:5] if head.width < 7)
        or sum(map(options.is_header, rows[0])) > 1
        or (_are_stars(rows) and any(len(set(row[1:])) < len(row) - 1 for row in rows))
    ):
        return None
    firsts, rest = [row[0] for row in rows], {cell for row in rows for cell in row[1:]}
    are_distinct, shared = len(set(firsts)) == len(firsts), len(rest.intersection(firsts))
    in_order = all(map(str.isdecimal, firsts)) and sorted(firsts, key=int) == firsts
    if _starts_with_count(rows) or (are_distinct and (in_order or not shared)):
        return "lists"
    if shared <= len(set(firsts)) / 4:
        sheet.head.fail(
            "holds a list on each line; give layout='lists' if each starts with its user, "
            "or layout='baskets' if not"
        )
    return "baskets"


def from_lines(sheet: Sheet, options: Options, layout: str, first_number: int) -> Table:
    """A list that starts with its own length has no user, and is numbered like a basket."""
    table = sheet.head
    if table.frame.is_empty():
        table.fail("there are no rows")
    after = table.lines[0] if _has_header(sheet, options) else 0
    filled = [
        (line, own) for line, row in sheet.rows(None) if line > after and (own := _filled(row))
    ]
    rows = [row for _, row in filled]
    is_counted = _starts_with_count(rows)
    if layout == "lists" and not is_counted:
        owners = pl.Series([row[0].removesuffix(":") for row in rows], dtype=pl.String)
    else:
        owners = pl.int_range(first_number, first_number + len(rows), eager=True)
    start = int(layout == "lists" or is_counted)
    items = pl.Series("item", [row[start:] for row in rows], pl.List(pl.String))
    frame = owners.to_frame("user" if layout == "lists" else "basket")
    lines = pl.Series([line for line, _ in filled], dtype=pl.UInt32)
    table = replace(table, frame=frame, lines=lines, has_header=True, from_text=True, originals={})
    table = replace(table, layout=layout).exploded(items)
    table = table.where(table.frame["item"].is_not_null())
    return table if table.frame.height > len(rows) else from_cells(table, "item", layout)


def column_of_lists(table: Table, options: Options) -> str | None:
    """The column of items, if each of its cells is plainly a list of them."""
    headers = table.frame.columns
    if options.item is not None:
        found = [table.named(options.item, "item")]
    elif table.has_header:
        found = names.surest(headers, "item")[:1] + names.surest(headers, "items")
    else:
        found = headers[1:] if len(headers) == 2 else []
    for name in found:
        column = table.frame[name].head(1000).drop_nulls()
        if column.dtype == pl.List or (options.layout and column.dtype == pl.String):
            return name
        if column.dtype == pl.String and not options.layout:
            forms = [_SPELLED_LIST, _CODES, *([_SEPARATED] if names.names(name, "items") else [])]
            if column.str.contains("|".join(forms)).sum() > len(column) / 2:
                return name
        if names.names(name, "item") and not options.layout:
            break
    return None


def from_cells(table: Table, name: str, layout: str) -> Table:
    column = table.frame[name]
    if column.dtype == pl.String:
        column = column.str.replace_all(_BRACKETS, "")
        # Spaces part codes, but not the words of a name.
        marks = "|;, " if column.str.contains(r"^(\S*\d\S* *)*$").all() else "|;,"
        mark = next((x for x in marks if column.str.contains(x, literal=True).any()), ",")
        column = column.str.split(mark).list.eval(pl.element().str.strip_chars(" '\""))
        table = replace(table, from_text=True)
    table = replace(table, layout=layout, originals={}).exploded(column)
    return table.with_columns(*tidy(table.frame[name].to_frame()))
