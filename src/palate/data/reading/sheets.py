"""Cells as they were saved, and the table among their titles, notes and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from palate.data.reading import cells
from palate.data.reading.table import Table, distinct_names, numbered

HEAD_ROWS = 200
_FOOTER = re.compile(r"(?i)(grand )?totals?:?|sum:?|```")
_COMMENTS = ("#", "%")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")

type Row = tuple[int, Sequence[Any]]  # a line's number and its cells
type IsName = Callable[[str], bool]  # whether a cell can only be part of a header


class Sheet(NamedTuple):
    head: Table  # the first rows that hold anything
    from_row: Callable[[int], Table]  # all rows from one of those on
    rows: Callable[
        [int | None], Iterable[Row]
    ]  # up to so many, in no more memory than their cells need
    is_raw: bool  # whether a header may be among the rows

    @classmethod
    def of(cls, table: Table, is_raw: bool = False) -> Sheet:
        table = without_empty_rows(table) if is_raw else table
        return cls(
            table[:HEAD_ROWS],
            lambda start: table[start:],
            lambda most: zip(table.lines[:most], table.frame[:most].iter_rows(), strict=True),
            is_raw,
        )


def without_empty_rows(table: Table) -> Table:
    if not table.frame.width:
        return table[:0]
    return table.where(table.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series())


def width_of(row: Sequence[Any]) -> int:
    """Up to its last cell."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1] is not None), 0)


def is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER.fullmatch(cell))


def is_numbering(row: Sequence[str | None]) -> bool:
    """Whether it is what pandas writes above columns that have no names."""
    labels = row[row[0] is None :]
    return len(row) > 3 and list(labels) == list(map(str, range(len(labels))))


def headed(sheet: Sheet, is_name: IsName) -> Table:
    return table_at(sheet, *find_header(sheet, is_name))


def find_header(sheet: Sheet, is_name: IsName) -> tuple[int, bool]:
    """The first row of the table, and whether that is a header."""
    if not sheet.is_raw:
        return 0, False
    if not (head := sheet.head.frame.rows()):
        sheet.head.fail("there are no rows")
    # 0,1,2 may be a rating, but then by a user who has others.
    is_short = head[0] == ("0", "1", "2") and all(row[0] != "0" for row in head[1:])
    if (is_numbering(head[0]) and len(head) > 1) or (is_short and len(head) > 3):
        return 1, False
    named = [sum(bool(cell and is_name(cell)) for cell in row[:100]) for row in head[:20]]
    if max(named) >= 2:
        return next(row for row, count in enumerate(named) if count >= 2), True
    counts = [len(row) - row.count(None) for row in head]
    usual = min(Counter(counts).most_common(1)[0][0], 2)
    starts = (at for at, row in enumerate(head) if counts[at] >= usual and row[0] not in _COMMENTS)
    first = next(starts, 0)
    top, body = head[first], head[first + 1 :]
    if any(map(is_number, top)):
        return first, bool(
            top[0] and is_name(top[0]) and body and _mostly_numbers([x[0] for x in body])
        )
    return first, any(named[first : first + 1]) or any(
        cell and _mostly_numbers([row[at] for row in body]) for at, cell in enumerate(top)
    )


def _mostly_numbers(column: list[str | None]) -> bool:
    return sum(map(is_number, column)) > 0.9 * (len(column) - column.count(None))


def table_at(sheet: Sheet, first: int, has_header: bool) -> Table:
    if not sheet.is_raw:
        return sheet.from_row(0)
    head, table = sheet.head.frame[first:].rows(), sheet.from_row(first + has_header)
    widths = list(map(width_of, head))
    width = widths[0] if has_header else max(widths[0], Counter(widths).most_common(1)[0][0])
    if has_header and set(widths[1:]) == {width + 1} and _counts_up(head[1:]):
        head[0], width = (None, *head[0]), width + 1  # R gives its row numbers no header
    elif has_header and max(widths) > width:
        # A header that ends in separators has columns with no name.
        line = sheet.head.lines[first]
        width = min(len(dict(sheet.rows(line))[line]), max(widths))
    for extra in table.frame[:, width:]:
        problem = f"is past the last of {width} columns; quote a cell that holds the separator"
        table.refuse(extra.is_not_null(), extra, problem)
    top, frame = head[0][:width], table.frame[:, :width]
    frame.columns = distinct_names(cell or "" for cell in top) if has_header else numbered(width)
    table = replace(table, frame=frame, has_header=has_header)
    if has_header and width > 1 and set(frame.dtypes) == {pl.String}:
        # Files joined end to end repeat their header.
        same = [pl.nth(at).eq_missing(cell) for at, cell in enumerate(top)]
        table = table.where(~frame.select(pl.all_horizontal(same)).to_series())
    return table[:-1] if _ends_in_totals(table) else table


def _counts_up(rows: list[tuple[Any, ...]]) -> bool:
    return [row[0] for row in rows] == numbered(len(rows))


def _ends_in_totals(table: Table) -> bool:
    """Someone may be called Sum, so the row must also have a gap or add a column up."""
    if table.frame.is_empty() or not _FOOTER.fullmatch(str((last := table.frame.row(-1))[0])):
        return False
    numbers = (cells.try_numbers(column, table.point) for column in table.frame[:, 1:])
    return None in last or any(
        len(own) > 2 and own[-1] and abs(own[:-1].sum() - own[-1]) < 0.01 for own in numbers
    )
