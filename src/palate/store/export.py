"""A store's events or decisions as a table."""

import itertools
from pathlib import Path

import polars as pl

from palate.errors import InputError
from palate.store.database import Store
from palate.store.files import replacing
from palate.store.schema import VOID, DecisionRow, EventRow

_TYPES = {
    "sequence": pl.Int64,
    "version": pl.Int64,
    "estimated": pl.Int8,
    "time": pl.Float64,
    "value": pl.Float64,
}


def export(store: Store, path: Path, decisions: bool = False) -> int:
    """Write Parquet or CSV, by the path's suffix. Returns the number of rows."""
    if path.suffix not in (".parquet", ".csv"):
        raise InputError(f"{path}: name a .parquet or a .csv file")
    rows, fields = (
        (store.decisions(), DecisionRow._fields)
        if decisions
        else ((row for row in store.events() if row.kind != VOID), EventRow._fields)
    )
    schema = {name: _TYPES.get(name, pl.String) for name in fields}
    pages = iter(lambda: list(itertools.islice(rows, 50_000)), [])
    frame = pl.concat(
        [pl.DataFrame(schema=schema), *(pl.DataFrame(page, schema, orient="row") for page in pages)]
    )
    with replacing(path) as scratch:
        if path.suffix == ".parquet":
            frame.write_parquet(scratch)
        else:
            # A spreadsheet would run text that starts like a formula.
            frame.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(
                scratch
            )
    return frame.height
