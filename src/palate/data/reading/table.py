"""A table whose rows know where they came from."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import polars as pl

from palate.data.names import listing, squeeze
from palate.errors import InputError

MAX_COLUMNS = 20_000


@dataclass
class Table:
    frame: pl.DataFrame
    source: str
    lines: pl.Series  # where each row stands in the source, from 1
    unit: str = "row"
    has_header: bool = True
    from_text: bool = False  # then types are ours to infer
    point: str | None = "."  # the decimal mark, for a column whose own cells leave it open
    layout: str = "events"  # that the source had
    originals: dict[str, dict[str, Any]] = field(default_factory=dict)  # Python objects, by text
    index: Any = None  # a pandas frame's, if it has no name
    offset: int = 0  # the rows before it, if it is a part
    files: tuple[tuple[int, str], ...] = ()  # of a folder, each after so many lines

    def refuse(self, bad: pl.Series, column: pl.Series, problem: str) -> None:
        """Raise on the first row that `bad` marks, if any."""
        if bad.any():
            row = bad.arg_true()[0]
            line, source = self.lines[row], self.source
            if self.files:
                before, source = self.files[bisect.bisect_left(self.files, (line, "")) - 1]
                line -= before
            cell = "a blank" if column[row] is None else repr(str(column[row])[:80])
            raise InputError(
                f"{source}: {self.unit} {line}, column {column.name!r}: {cell} {problem}"
            )

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.source}: {problem}")

    def named(self, name: str | int, option: str) -> str:
        """The column that an option names, by header or by number from 1."""
        headers, text = self.frame.columns, str(name)
        # A nested field is named by the end of its path.
        words = squeeze(text), squeeze(text.rpartition(".")[2])
        matches = [h for h in headers if h == name] or [
            header for word in words for header in headers if squeeze(header) == word
        ]
        if not matches and text.isdecimal() and 1 <= int(text) <= len(headers):
            matches = [headers[int(text) - 1]]
        if not matches:
            self.fail(f"{option}={name!r} names no column; there are {listing(headers)}")
        return matches[0]

    @property
    def places(self) -> pl.Series:
        """Its rows' numbers in the whole table, until any are left out."""
        return pl.int_range(self.offset, self.offset + self.frame.height, eager=True)

    def where(self, rows: pl.Series) -> Table:
        if rows.all(ignore_nulls=False):
            return self
        return replace(self, frame=self.frame.filter(rows), lines=self.lines.filter(rows))

    def __getitem__(self, rows: slice) -> Table:
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def with_columns(self, *columns: pl.Series) -> Table:
        return replace(self, frame=self.frame.with_columns(columns))

    def exploded(self, lists: pl.Series) -> Table:
        """A row for each entry of a column of lists. An empty list gives a blank."""
        frame = self.frame.with_columns(lists, self.lines.alias("\0"))
        frame = frame.explode(lists.name, empty_as_null=True, keep_nulls=True)
        return replace(self, frame=frame.drop("\0"), lines=frame["\0"])


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{source}: has over {MAX_COLUMNS} columns")


def numbered(columns: int) -> list[str]:
    return [str(at + 1) for at in range(columns)]


def from_one(rows: int) -> pl.Series:
    return pl.int_range(1, rows + 1, dtype=pl.UInt32, eager=True)


def distinct_names(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if name and seen[name] == 1 else f"{name or 'Unnamed'} ({seen[name]})")
    return distinct


def tidy(frame: pl.DataFrame) -> pl.DataFrame:
    """Without spaces around text, and with null for what is then empty."""
    places = [at for at, own in enumerate(frame) if own.dtype == pl.String and own.count()]
    return frame.with_columns(pl.nth(places).str.strip_chars().replace("", None))


type Scan = Callable[[list[str]], Iterable[Table]]  # some columns of a whole log, a part at a time
