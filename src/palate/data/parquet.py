"""A Parquet file, or a folder of them, as one table that can be read a part at a time."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from palate.data.tables import Table, from_frame
from palate.errors import InputError

_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class Parquet:
    name: str
    sizes: dict[Path, int]  # each file's rows
    schema: pl.Schema  # wide enough for every file's

    @classmethod
    def at(cls, source: Any) -> "Parquet | None":
        """None if there is no such file or folder at the source."""
        if not isinstance(source, str | os.PathLike):
            return None
        path = Path(source).expanduser().absolute()
        files = [
            file
            for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
            # Spark and others keep unfinished files under such names.
            if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
            if file.suffix.lower() in _SUFFIXES and file.is_file()
        ]
        sizes, empties = {}, []
        for file in files:
            with _blaming(file.name):
                sizes[file] = _scan(file).select(pl.len()).collect().item()
                empties.append(pl.DataFrame(schema=_scan(file).collect_schema()))
            if set(empties[-1].columns) != set(empties[0].columns):
                raise InputError(
                    f"{file.name}: has the columns {empties[-1].columns}, and {files[0].name} has "
                    f"{empties[0].columns}; a folder must hold parts of one table"
                )
        with _blaming(path.name):
            schema = pl.concat(empties, how="diagonal_relaxed").schema if files else None
        return None if schema is None else cls(path.name, sizes, schema)

    def __len__(self) -> int:
        return sum(self.sizes.values())

    def table(self, start: int = 0, stop: int | None = None, columns: Any = None) -> Table:
        """Some rows, numbered through all the files in order of their names."""
        stop, parts, at = len(self) if stop is None else stop, [], 0
        schema = {name: self.schema[name] for name in columns or self.schema}
        for file, size in self.sizes.items():
            if start < at + size and at < stop:
                rows = _scan(file).slice(max(start - at, 0), stop - max(start, at))
                parts.append(rows.select(list(schema)).cast(schema))
            at += size
        with _blaming(self.name):
            frame = pl.concat(parts).collect() if parts else pl.DataFrame(schema=schema)
        table = from_frame(frame, self.name)
        table.lines += start
        return table

    def has_gaps(self, column: str) -> bool:
        blanks = pl.col(column).cast(pl.Float64, strict=False).fill_nan(None).null_count()
        return any(_scan(file).select(blanks).collect().item() for file in self.sizes)


def _scan(file: Path) -> pl.LazyFrame:
    # A folder such as event=view holds a column that its files leave out.
    return pl.scan_parquet(file, glob=False, hive_partitioning=True)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None
