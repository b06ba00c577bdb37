"""CSV and its kin. Polars reads regular files, and the csv module the rest."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from palate.compute import Array, kernel, span
from palate.data import names
from palate.data.reading import cells
from palate.data.reading.sheets import HEAD_ROWS, Row, Sheet, without_empty_rows
from palate.data.reading.table import Table, check_width, from_one, numbered, tidy
from palate.errors import InputError

_UNIT = "\x1f"  # stands in for "::", since libraries take one character
_SEPARATORS = (_UNIT, "\t", ";", ",", "|", " ")
_LONE_HEADERS = ("arm", "item", "id", "variant", "headline", "title")
_HEAD_BYTES = 1_000_000
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


def open_delimited(data: bytes, name: str) -> Sheet:
    """`data` is UTF-8."""
    start = data[:_HEAD_BYTES].decode(errors="ignore")
    separator = _find_separator(start.replace("::", _UNIT))
    file = _File(
        data.replace(b"::", _UNIT.encode()) if separator == _UNIT else data, name, separator
    )
    return Sheet(file.head, file.from_row, file.rows, is_raw=True)


def _find_separator(start: str) -> str:
    """The one that splits most lines alike. Spaces count only where nothing else does."""
    lines = [line.strip(" \r") for line in start.split("\n")[:HEAD_ROWS] if line.strip()]
    best, found = -1.0, ","
    if lines and names.squeeze(lines[0]) in _LONE_HEADERS and lines[0].isalpha():
        return found  # one column, whose cells may hold spaces
    for separator in _SEPARATORS:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(width for width in map(len, rows) if width > 1)
        agreement = max(widths.values(), default=0) / max(len(rows), 1)
        if widths.total() > len(rows) / 4 and agreement > best + 0.15:
            if separator == " " and best >= 0:
                break
            best, found = agreement, separator
    return found


class _File:
    def __init__(self, data: bytes, name: str, separator: str) -> None:
        self.data, self.name, self.separator = data, name, separator
        self.point: str | None = "."
        filled = (row for row in self.rows(HEAD_ROWS * 2) if any(map(str.strip, row[1])))
        self.head = self._table(itertools.islice(filled, HEAD_ROWS))
        if separator != "," and self.head.frame.width:
            # Semicolons are how spreadsheets make room for decimal commas.
            usual = None if separator == ";" else "."
            self.point = cells.decimal_mark(pl.concat(self.head.frame)) or usual
            self.head.point = self.point

    def rows(self, most: int | None) -> list[Row]:
        faults = []
        for dialect in self._dialects():
            try:
                return list(itertools.islice(self._parsed(dialect), most))
            except InputError as error:
                faults.append(error)
        raise faults[0]

    def _dialects(self) -> Iterator[dict[str, Any]]:
        """Standard quoting; or else with backslashes; or none, where quotes are just text."""
        if self.separator != _UNIT:
            yield from ({}, {"escapechar": "\\"})
        mark = re.escape(self.separator).encode()
        quoted_cell = rb'(?m)(^|%b) *"[^"]*"(%b|\r?$)' % (mark, mark)
        if self.separator in (_UNIT, "\t") or not re.search(quoted_cell, self.data[:_HEAD_BYTES]):
            yield {"quoting": csv.QUOTE_NONE}

    def _parsed(self, dialect: dict[str, Any]) -> Iterator[Row]:
        text, line = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline=""), 1
        reader = csv.reader(
            text, delimiter=self.separator, skipinitialspace=True, strict=True, **dialect
        )
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.name}: line {line}: {error}; close each quote, and double those inside a cell"
            ) from None

    def _table(self, rows: Iterable[Row], width: int = 0) -> Table:
        lines, lists = list(zip(*rows, strict=True)) or ((), ())
        width = width or max(map(len, lists), default=0)
        check_width(self.name, width)
        columns = itertools.zip_longest(*lists, [None] * width)
        texts = {name: own[:-1] for name, own in zip(numbered(width), columns, strict=False)}
        frame = pl.DataFrame(texts, dict.fromkeys(texts, pl.String))
        return self._tidied(frame, pl.Series(lines, dtype=pl.UInt32))

    def _tidied(self, frame: pl.DataFrame, lines: pl.Series) -> Table:
        table = Table(tidy(frame), self.name, lines, "line", False, True, self.point)
        return without_empty_rows(table)

    def from_row(self, start: int) -> Table:
        if start >= self.head.frame.height:
            return self.head[:0]
        # One spare column catches a row that is too long.
        first, width = self.head.lines[start], self.head.frame.width + 1
        table = self._from_line(first, width, start)
        if self.separator != " " and b'"' in self.data:
            self._refuse_swallowed_rows(table)
        return table

    def _refuse_swallowed_rows(self, table: Table) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        gaps, fewest = self.head.frame.width - 1, 2 if self.separator == "\t" else 5
        if table.frame.is_empty() or table.lines[-1] - table.lines[0] < table.frame.height:
            return
        for column in table.frame.select(pl.col(pl.String)):
            breaks, marks = (
                column.str.count_matches(x, literal=True) for x in ("\n", self.separator)
            )
            problem = "opens a quote that takes in whole rows; close it, or double it inside quotes"
            table.refuse(
                (breaks >= fewest) & (marks == gaps * breaks) & (marks > 0), column, problem
            )

    def _from_line(self, first: int, width: int, start: int) -> Table:
        if self._suits_polars():
            integers = self._integers(start)
            for typed in [integers, set[str]()] if integers else [integers]:
                with contextlib.suppress(pl.exceptions.PolarsError):
                    return self._through_polars(first, width, typed)
        return self._table((row for row in self.rows(None) if row[0] >= first), width)

    def _suits_polars(self) -> bool:
        """It can neither pass over spaces between columns, nor tell a quote after a backslash."""
        if self.separator == " " and re.search(rb"  |\n |\A ", self.data):
            return False
        return not (b"\\" in self.data and b'\\"' in self.data)

    def _integers(self, start: int) -> set[str]:
        """Columns that are quicker to read as integers, if no spelling such as 007 is lost by it."""
        head = self.head.frame[start:].select(
            pl.all().str.contains(_PLAIN_INTEGER).all() & pl.all().is_not_null().any()
        )
        found = {column.name for column in head if column[0]}
        is_safe = found and not _count_padded(
            np.frombuffer(self.data, np.uint8), ord(self.separator)
        )
        return found if is_safe else set()

    def _through_polars(self, first: int, width: int, integers: set[str]) -> Table:
        has_quotes = self.separator != _UNIT and b'"' in self.data
        frame = pl.read_csv(
            self.data,
            separator=self.separator,
            has_header=False,
            skip_lines=first - 1,
            schema={name: pl.Int64 if name in integers else pl.String for name in numbered(width)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            quote_char='"' if has_quotes else None,
        )
        lines = from_one(frame.height) + (first - 1)
        if has_quotes:
            if frame.select(pl.any_horizontal(pl.col(pl.String).str.contains('^ +"').any())).item():
                raise pl.exceptions.ComputeError("a space stands before a quote")
            inside = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True))
            breaks = frame.select(inside).to_series()
            lines += breaks.cum_sum() - breaks
        return self._tidied(frame, lines)


@kernel
def _count_padded(data: Array, separator: int) -> int:
    """Cells that start like 007 or +7."""
    count, mark = np.uint32(0), np.uint8(separator)
    before, here, after = data[:-2], data[1:-1], data[2:]
    for at in span(0, len(here)):
        starts = (before[at] == mark) | (before[at] == 10) | (before[at] == 34)
        pads = (here[at] == 48) | (here[at] == 43)
        count = np.uint32(count + (starts & pads & (after[at] >= 48) & (after[at] <= 57)))
    return int(count)
