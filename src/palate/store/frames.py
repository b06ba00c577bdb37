"""A long table as a CSV or a Parquet file, written a part at a time."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from palate.errors import InputError
from palate.store.files import replacing, writable


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"{path}: name a .parquet or a .csv file")
    writable(path)


def write(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """By the path's suffix, whole or not at all. There must be a frame. Returns the number of rows."""
    check_name(path)
    parts, rows = list[Path](), 0
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".palate-") as folder:
        for frame in frames:
            parts.append(Path(folder) / str(len(parts)))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)
            rows += frame.height
        table = pl.scan_parquet(parts, glob=False)
        with replacing(path) as scratch:
            if path.suffix.lower() == ".parquet":
                table.sink_parquet(scratch)
            else:
                # A spreadsheet would run text that starts like a formula.
                inert = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
                table.with_columns(inert).sink_csv(scratch)
    return rows
