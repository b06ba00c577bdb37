"""A Parquet file, or a folder of them, as one table that can be read a part at a time."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from palate.data.cells import present
from palate.data.tables import Table, from_frame
from palate.errors import InputError

_SUFFIX = re.compile(r"(?i)\.(parquet|pq)(\.(gzip|gz|snappy|zstd?))?$")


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
        files = [
            file
            for file in (sorted(root.rglob("*")) if root.is_dir() else [root])
            # Spark and others keep unfinished files and checksums under such names.
            if not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)
            if _SUFFIX.search(file.name) and file.is_file()
        ]
        sizes, sorts, empties = {}, dict[str, tuple[str, str]](), []
        for file in files:
            with _blaming(file.name):
                sizes[file] = _scan(root, file).select(pl.len()).collect().item()
                empties.append(pl.DataFrame(schema=_scan(root, file).collect_schema()))
            if set(empties[-1].columns) != set(empties[0].columns):
                raise InputError(
                    f"{file.name}: has the columns {empties[-1].columns}, and {files[0].name} has "
                    f"{empties[0].columns}; a folder must hold parts of one table"
                )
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
        table.lines += start
        return table

    def has_gaps(self, column: str) -> bool:
        parts = (self.table(at, at + 10**6, [column]) for at in range(0, len(self), 10**6))
        return not all(present(part.frame[column]).all() for part in parts)


def _scan(root: Path, file: Path) -> pl.LazyFrame:
    """A folder such as event=view, below the root, holds a column that its files leave out."""
    rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    for folder in file.relative_to(root).parts[:-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if equals and name not in rows.collect_schema():
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            rows = rows.with_columns(pl.lit(cell, pl.String).alias(name))
    return rows


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None
