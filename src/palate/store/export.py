"""A store's events or decisions as a table."""

import itertools
from pathlib import Path

import polars as pl

from palate.store import frames
from palate.store.database import Store
from palate.store.schema import VOID, EventRow, logged_decisions

_LOGGED = tuple(logged_decisions.c.keys())
_TYPES = {
    "sequence": pl.Int64,
    "version": pl.Int64,
    "estimated": pl.Int8,
    "time": pl.Float64,
    "value": pl.Float64,
}


def export(store: Store, path: Path, decisions: bool = False) -> int:
    """Write Parquet or CSV, by the path's suffix. Returns the number of rows."""
    rows, fields = (
        ((row[: len(_LOGGED)] for row in store.decisions()), _LOGGED)
        if decisions
        else ((row for row in store.events() if row.kind != VOID), EventRow._fields)
    )
    schema = {name: _TYPES.get(name, pl.String) for name in fields}
    pages = iter(lambda: list(itertools.islice(rows, 50_000)), [])
    tables = (pl.DataFrame(page, schema, orient="row") for page in itertools.chain([[]], pages))
    return frames.write(tables if decisions else map(_with_baskets, tables), path)


def _with_baskets(events: pl.DataFrame) -> pl.DataFrame:
    """As a column, so that a fit on the export has them."""
    return events.with_columns(basket=pl.col("detail").str.json_path_match("$.basket"))
