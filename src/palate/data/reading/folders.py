"""A folder of files as one table. Parquet can be read a part at a time."""

import contextlib
import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from palate.compute import steps
from palate.data.names import listing
from palate.data.reading.files import open_sheet
from palate.data.reading.frames import from_frame
from palate.data.reading.options import Options
from palate.data.reading.shapes import as_events
from palate.data.reading.table import Table
from palate.errors import InputError

_PARQUET = re.compile(r"(?i)\.(parquet|pq)(\.(gzip|gz|snappy|zstd?))?$")
_TEXT = re.compile(r"(?i)^(?!readme|licen[cs]e).*\.(csv|tsv|txt|dat|json|jsonl|ndjson)(\.gz)?$")


def _parts(root: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [
        file
        for file in (sorted(root.rglob("*")) if root.is_dir() else [root])
        # Spark and others keep unfinished files and checksums under such names.
        if not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)
        if pattern.search(file.name) and file.is_file()
    ]


def _check_alike(file: Path, columns: list[str], first: Path, its_columns: list[str]) -> None:
    if set(columns) != set(its_columns):
        raise InputError(
            f"{file.name}: has the columns {listing(columns)}, and {first.name} has "
            f"{listing(its_columns)}; a folder must hold parts of one table"
        )


def _partitions(root: Path, file: Path, own: Container[str]) -> list[pl.Expr]:
    """A folder such as event=view, below the root, holds a column that its files leave out."""
    folders = (map(unquote, part.partition("=")) for part in file.relative_to(root).parts[:-1])
    return [
        pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String).alias(name)
        for name, equals, value in folders
        if equals and name not in own
    ]


def read_text_files(root: Path, options: Options) -> tuple[Table, Options]:
    """Like `as_events`, for all of a folder's CSV or JSON files."""
    files = [file for file in _parts(root, _TEXT) if file.stat().st_size]
    if not files:
        raise InputError(f"{root}: a folder must hold CSV, JSON or Parquet files, or MovieLens")
    tables, starts, before = list[Table](), [], 0
    for at in steps("Reading files", len(files)):
        sheet = open_sheet(file := files[at])
        table, left = as_events(sheet, options, before)
        table.frame = table.frame.with_columns(_partitions(root, file, table.frame.columns))
        if tables and sheet.is_raw:  # JSON records need not all have the same fields
            _check_alike(file, table.frame.columns, files[0], tables[0].frame.columns)
        tables.append(replace(table, lines=table.lines + before))
        starts.append((before, str(file.relative_to(root))))
        before += table.lines.last() or 0  # type: ignore[operator,assignment]
    with _blaming(root.name):
        frame = pl.concat([table.frame for table in tables], how="diagonal_relaxed")
    lines = pl.concat([table.lines.cast(pl.UInt32) for table in tables])
    return replace(tables[0], frame=frame, lines=lines, source=root.name, files=tuple(starts)), left


@dataclass(frozen=True)
class Parquet:
    root: Path
    sizes: dict[Path, int]  # each file's rows
    schema: pl.Schema  # wide enough for every file's

    @classmethod
    def at(cls, source: Any) -> Parquet | None:
        """None if there is no such file or folder at the source."""
        if not isinstance(source, str | os.PathLike):
            return None
        root = Path(source).expanduser().absolute()
        files = _parts(root, _PARQUET)
        sizes, sorts, empties = {}, dict[str, tuple[str, str]](), []
        for file in files:
            with _blaming(file.name):
                sizes[file] = _scan(root, file).select(pl.len()).collect().item()
                empties.append(pl.DataFrame(schema=_scan(root, file).collect_schema()))
            _check_alike(file, empties[-1].columns, files[0], empties[0].columns)
            for name, kind in empties[-1].schema.items():
                sort = "numbers" if kind.is_numeric() else "times" if kind.is_temporal() else "text"
                if kind != pl.Null and sorts.setdefault(name, (sort, file.name))[0] != sort:
                    first = "{} in {}".format(*sorts[name])
                    raise InputError(f"{file.name}: column {name!r} holds {sort}, but {first}")
        with _blaming(root.name):
            schema = pl.concat(empties, how="diagonal_relaxed").schema if files else None
        return None if schema is None else cls(root, sizes, schema)

    def __len__(self) -> int:
        return sum(self.sizes.values())

    def table(self, start: int = 0, stop: int | None = None, columns: Any = None) -> Table:
        """Some rows, numbered through all the files in order of their names."""
        stop, parts, at = len(self) if stop is None else stop, [], 0
        schema = {name: self.schema[name] for name in columns or self.schema}
        for file, size in self.sizes.items():
            if start < at + size and at < stop:
                rows = _scan(self.root, file).slice(max(start - at, 0), stop - max(start, at))
                parts.append(rows.select(list(schema)).cast(pl.Schema(schema)))
            at += size
        with _blaming(self.root.name):
            frame = pl.concat(parts).collect() if parts else pl.DataFrame(schema=schema)
        table = from_frame(frame, self.root.name)
        return replace(table, lines=table.lines + start, offset=start)

    def scan(self, columns: list[str]) -> Iterator[Table]:
        return (self.table(at, at + 10**6, columns) for at in range(0, len(self), 10**6))


def _scan(root: Path, file: Path) -> pl.LazyFrame:
    rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    return rows.with_columns(_partitions(root, file, rows.collect_schema()))


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None
