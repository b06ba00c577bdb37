"""Any file or frame as a table whose rows know where they came from."""

import csv
import gzip
import io
import itertools
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NoReturn

import polars as pl
from bs4.dammit import UnicodeDammit

from palate.data.ids import plain
from palate.errors import InputError

MAX_BYTES = 8 << 30
MAX_EXPANSION = 200
MAX_COLUMNS = 20_000
_HEAD_ROWS = 200
_UNIT = "\x1f"
_FOOTER = re.compile(r"(?i)(grand )?totals?:?|sum:?|```")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")


@dataclass
class Table:
    frame: pl.DataFrame
    source: str
    lines: pl.Series  # where each row stands in the source, from 1
    unit: str = "row"
    has_header: bool = True
    from_text: bool = False  # then every cell is text, and types are ours to infer
    originals: dict[str, dict[str, Any]] = field(default_factory=dict)  # Python objects, by text

    def refuse(self, bad: pl.Series, column: pl.Series, problem: str) -> None:
        """Raise on the first row that `bad` marks, if any."""
        if bad.any():
            row = bad.arg_true()[0]
            place = f"{self.unit} {self.lines[row]}, column {column.name!r}"
            self.fail(
                f"{place}: {'a blank' if column[row] is None else repr(str(column[row])[:80])} {problem}"
            )

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.source}: {problem}")

    def keep(self, rows: pl.Series) -> None:
        if not rows.all():
            self.frame, self.lines = self.frame.filter(rows), self.lines.filter(rows)


def read_table(source: Any, is_name: Callable[[str], bool] = lambda cell: False) -> Table:
    """Read a path or a frame. `is_name` tells a cell that can only be part of a header."""
    if isinstance(source, str | os.PathLike):
        return parse(read_bytes(source), Path(source).name, is_name)
    return from_frame(source)


def read_bytes(source: str | os.PathLike[str]) -> bytes:
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}")
    with path.open("rb") as file:
        return unpack(file, path.name, path.stat().st_size)


def unpack(file: IO[bytes] | gzip.GzipFile, name: str, packed_size: int) -> bytes:
    """Read a stream, through gzip if need be, up to a size that stops a compression bomb."""
    limit = min(MAX_BYTES, max(64 << 20, packed_size * MAX_EXPANSION))
    buffer = io.BytesIO()
    try:
        if file.read(2) == b"\x1f\x8b":
            file = gzip.GzipFile(fileobj=file)
            file.fileobj.seek(0)  # type: ignore[union-attr]
        else:
            file.seek(0)
        while packed_size <= limit and buffer.tell() <= limit and (block := file.read(1 << 24)):
            buffer.write(block)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: the file is damaged or cut short ({error})") from None
    if max(packed_size, buffer.tell()) > limit:
        raise InputError(f"{name}: holds over {limit >> 20} MiB, the limit for a file of its size")
    return buffer.getvalue()


def decode(data: bytes) -> str:
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def parse(data: bytes, name: str, is_name: Callable[[str], bool] = lambda cell: False) -> Table:
    try:
        if data.startswith(b"PAR1"):
            return from_frame(pl.read_parquet(data), name)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _from_archive(data, name, is_name)
        text = decode(data)
        if "\0" in text[:4096]:
            raise InputError(f"{name}: is not a table; save it as CSV, Parquet or xlsx")
        if "\n" not in text[:65536]:
            text = text.replace("\r", "\n")
        if re.match(r"\s*(\[\s*)?\{", text):
            return _from_json(text, name)
        return _from_delimited(text, name, is_name)
    except (pl.exceptions.PolarsError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None


def _from_archive(data: bytes, name: str, is_name: Callable[[str], bool]) -> Table:
    import fastexcel

    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
        if sum(member.file_size for member in members) > max(64 << 20, len(data) * MAX_EXPANSION):
            raise InputError(f"{name}: unpacks to over {MAX_EXPANSION} times its size")
        if len(members) == 1 and not members[0].filename.endswith(".zip"):
            return parse(unpack(archive.open(members[0]), name, len(data)), name, is_name)
    try:
        book = fastexcel.read_excel(data)
        sheets = [
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in book.sheet_names
        ]
    except fastexcel.FastExcelError:
        raise InputError(f"{name}: is neither a workbook nor a zip of one table") from None
    cells = max(sheets, key=lambda sheet: sheet.height if sheet.width > 1 else 0)
    return _find_header(Table(cells, name, _count(cells.height), from_text=True), is_name)


def _from_json(text: str, name: str) -> Table:
    import json

    whole = text.lstrip().startswith("[")
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    number = 0
    record: Any
    try:
        for number, record in enumerate(json.loads(text) if whole else text.split("\n"), 1):
            if not whole and not record.strip():
                continue
            for column, cell in (record if whole else json.loads(record)).items():
                cells = columns.setdefault(column, [])
                cells.extend([None] * (len(lines) - len(cells)))
                nested = isinstance(cell, bool | list | dict)
                cells.append(json.dumps(cell) if nested else None if cell is None else str(cell))
            lines.append(number)
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"{name}: has over {MAX_COLUMNS} columns")
    except (json.JSONDecodeError, AttributeError, RecursionError) as error:
        place = getattr(error, "lineno", number) if whole else number
        raise InputError(f"{name}: line {place} is not a JSON object") from None
    padded = {column: [*c, *[None] * (len(lines) - len(c))] for column, c in columns.items()}
    frame = pl.DataFrame(padded, schema=dict.fromkeys(padded, pl.String))
    return Table(_tidy(frame), name, pl.Series(lines), "line", from_text=True)


def _from_delimited(text: str, name: str, is_name: Callable[[str], bool]) -> Table:
    head = [line for line in text[:1_000_000].split("\n")[:_HEAD_ROWS] if line.strip()]
    if not head:
        raise InputError(f"{name}: there are no rows")
    separator, width = _find_separator(head)
    if width > MAX_COLUMNS:
        raise InputError(f"{name}: has over {MAX_COLUMNS} columns")
    if separator == "::":
        text = text.replace("::", _UNIT)
    elif separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
        text = re.sub(" +", " ", text)
    elif '"' in text:
        text = text.replace(f'{separator} "', f'{separator}"')
    # Quotes count only where they wrap whole cells: 12" Singles is a title.
    mark = re.escape(separator)
    may_be_quoted = separator != "::" and '"' in text
    quoted = may_be_quoted and re.search(f'(?m)(^|{mark})"[^"]*("|$)({mark}|"|\r?$)', text)
    # The first line sets the width. One spare column catches a row that is too long.
    separator = _UNIT if separator == "::" else separator
    cells = pl.read_csv(
        (separator * width + "\n" + text).encode(),
        separator=separator,
        has_header=False,
        infer_schema=False,
        truncate_ragged_lines=True,
        quote_char='"' if quoted else None,
    )[1:]
    lines = _count(cells.height)
    if quoted:
        breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
        lines = lines + breaks.cum_sum() - breaks
    return _find_header(Table(cells, name, lines, "line", from_text=True), is_name)


def _find_separator(head: list[str]) -> tuple[str, int]:
    """The separator that splits most lines alike, and the widest line under it."""
    best = (0.0, ",", 1)
    for separator in ("::", "\t", ";", ",", "|", " "):
        lines = [line.replace("::", _UNIT) for line in head] if separator == "::" else head
        mark = _UNIT if separator == "::" else separator
        rows = csv.reader((x.strip(" \r") for x in lines), delimiter=mark, skipinitialspace=True)
        widths = Counter(map(len, rows))
        usual, count = widths.most_common(1)[0]
        agreement = count / widths.total()
        if usual > 1 and agreement > best[0] + 0.15 and not (separator == " " and best[0]):
            best = (agreement, separator, max(widths))
    return best[1:]


def _find_header(table: Table, is_name: Callable[[str], bool]) -> Table:
    """Drop titles, notes and empty rows, and name the columns from the header if there is one."""
    table.frame = _tidy(table.frame)
    filled = table.frame.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    table.keep(filled > 0 if table.frame.width else pl.Series([], dtype=pl.Boolean))
    head = table.frame.head(_HEAD_ROWS).rows()
    if not head:
        table.fail("there are no rows")
    counts = [sum(cell is not None for cell in row) for row in head]
    usual = Counter(counts).most_common(1)[0][0]
    named = [sum(bool(cell and is_name(cell)) for cell in row) for row in head[:20]]
    first = next(row for row, count in enumerate(counts) if count >= min(usual, 2))
    if max(named) >= 2:
        first = next(row for row, count in enumerate(named) if count >= 2)
    top, body = head[first], head[first + 1 :]
    table.has_header = any(named[first : first + 1]) or any(
        cell and not _NUMBER.fullmatch(cell) and _mostly_numbers([row[at] for row in body])
        for at, cell in enumerate(top)
    )
    if table.has_header and sum(named[first : first + 1]) < 2 and sum(map(_is_number, top)):
        table.has_header = False
    start = first + table.has_header
    table.frame, table.lines = table.frame[start:], table.lines[start:]
    widths = [max(at for at, cell in enumerate(row) if cell) + 1 for row in head[first:]]
    width = widths[0] if table.has_header else max(widths[0], Counter(widths).most_common(1)[0][0])
    for extra in table.frame[:, width:]:
        problem = f"is past the last of {width} columns; quote a cell that holds the separator"
        table.refuse(extra.is_not_null(), extra.alias(str(width + 1)), problem)
    numbered = [str(at + 1) for at in range(width)]
    names = [cell or "" for cell in top[:width]] if table.has_header else numbered
    table.frame = table.frame[:, :width]
    table.frame.columns = _distinct(names)
    ending = table.frame[-1:, 0].to_list()
    if (
        ending
        and _FOOTER.fullmatch(ending[0] or "")
        and (table.frame[:, 0] == ending[0]).sum() == 1
    ):
        table.frame, table.lines = table.frame[:-1], table.lines[:-1]
    if table.has_header and width > 1:
        # Files joined end to end repeat their header.
        same = [pl.nth(at).eq_missing(cell) for at, cell in enumerate(top[:width])]
        table.keep(~table.frame.select(pl.all_horizontal(same)).to_series())
    return table


def _is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER.fullmatch(cell))


def _mostly_numbers(cells: list[str | None]) -> bool:
    return sum(map(_is_number, cells)) > 0.9 * sum(cell is not None for cell in cells)


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if name and seen[name] == 1 else f"{name or 'Unnamed'} ({seen[name]})")
    return distinct


def _tidy(frame: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars()
    return frame.with_columns(pl.when(text != "").then(text).name.keep())


def _count(rows: int) -> pl.Series:
    return pl.int_range(1, rows + 1, dtype=pl.UInt32, eager=True)


def from_frame(source: Any, name: str = "the table") -> Table:
    originals: dict[str, dict[str, Any]] = {}
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, list) and source and all(isinstance(row, dict) for row in source):
        names = dict.fromkeys(itertools.chain.from_iterable(source))
        source = {column: [row.get(column) for row in source] for column in names}
    if hasattr(source, "iloc") and any(source.index.names):
        source = source.reset_index(allow_duplicates=True)
    if isinstance(source, pl.DataFrame):
        columns: list[tuple[Any, Any]] = [(column.name, column) for column in source]
    elif hasattr(source, "items"):
        columns = list(source.items())
    elif hasattr(source, "__arrow_c_stream__"):
        return from_frame(pl.DataFrame(source), name)
    else:
        raise InputError(f"cannot read a {type(source).__name__}; pass a path or a data frame")
    labels = _distinct([str(label) for label, _ in columns])
    series = [_series(at, cells, originals) for at, (_, cells) in zip(labels, columns, strict=True)]
    if len({len(column) for column in series}) > 1:
        raise InputError(f"{name}: the columns differ in length")
    frame = _tidy(pl.DataFrame(series))
    has_header = not all(isinstance(label, int) for label, _ in columns)
    return Table(frame, name, _count(frame.height), has_header=has_header, originals=originals)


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
