"""`palate.read`: a log from a file, a folder, a frame or a sparse matrix."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.ids import Vocabulary
from palate.data.log import Log
from palate.data.reading import folders, movielens
from palate.data.reading.files import open_sheet
from palate.data.reading.options import ROLES, Options
from palate.data.reading.parser import LogParser, interpreted, time_range
from palate.data.reading.shapes import as_events
from palate.data.reading.sheets import Sheet
from palate.data.reading.values import guess_values
from palate.data.scale import Scale
from palate.errors import InputError


def read(
    source: Any,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    rating: str | int | None = None,
    time: str | int | None = None,
    event: str | int | None = None,
    basket: str | int | None = None,
    layout: str | None = None,
    values: str | None = None,
    strengths: Mapping[str, float | None] | None = None,
    impressions: bool | None = None,
    time_format: str | None = None,
) -> Log:
    """Read a log of ratings, clicks, counts or events.

    `user`, `item`, `rating`, `time`, `event` and `basket` name columns, by header or by number from 1;
    "none" says that there is no such column. `layout` is "events" (one a row), "wide", "lists" or
    "baskets". `values` is "ratings", "counts", "binary" or "none".
    `strengths` adds to the events' default strengths, and None ignores an event. `impressions`
    says whether the zeros are things shown and not taken up. What is left out is read from
    headers and contents.
    """
    if isinstance(source, Log):
        return source
    options = Options(
        user, item, rating, time, event, basket, layout, values, strengths, impressions, time_format
    )
    if hasattr(source, "tocoo"):
        return _from_matrix(source, options)
    is_by_user = isinstance(source, Mapping) and not any(map(options.is_header, map(str, source)))
    if is_by_user and (rows := _by_user(source, layout)):
        source, options = rows, replace(options, layout="events", user=1, item=2)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    parquet = folders.Parquet.at(path) if path and path.is_dir() else None
    release = movielens.find(path) if path and parquet is None else None
    if parquet is not None:
        table, options = as_events(Sheet.of(parquet.table()), options)
    elif path and path.is_dir() and not release:
        table, options = folders.read_text_files(path, options)
    else:
        table, options = as_events(release.ratings if release else open_sheet(source), options)
    parser = LogParser(table, options)
    log, _ = parser.parse(table)
    parser.check_dropped(len(log), log.dropped)
    log = interpreted(log, parser.scale(log.ratings, log.item_rows), *time_range(log.times))
    if release:
        log = replace(log, item_table=release.items, user_table=release.users)
    return log.merged()


def interpret(numbers: Array, values: str, impressions: bool = False) -> tuple[Array, Array, Scale]:
    """Checked numbers as a log's ratings, outcomes and scale."""
    scale = Scale.of(numbers, values, impressions)
    return *scale.interpret(numbers), scale


def _by_user(source: Mapping[Any, Any], layout: str | None) -> list[tuple[Any, ...]]:
    """A dict from each user to their ratings by item, or to their list of items."""
    if source and all(isinstance(own, Mapping) for own in source.values()):
        return [(user, item, x) for user, own in source.items() for item, x in own.items()]
    if layout != "lists":
        return []
    lists = (
        x if isinstance(x, Iterable) and not isinstance(x, str) else [x] for x in source.values()
    )
    return [(user, item) for user, own in zip(source, lists, strict=True) for item in own]


def _from_matrix(matrix: Any, options: Options) -> Log:
    """Rows are users and columns items; their numbers are the ids."""
    values, impressions = options.values, options.impressions
    for option in (*ROLES, "strengths", "time_format"):
        if getattr(options, option) not in (None, "none", {}):
            raise InputError(f"{option}= needs a column, and a matrix has only users and items")
    stored = matrix.tocoo()
    keep = slice(None) if impressions or stored.data.all() else stored.data != 0
    users, items = stored.row[keep].astype(np.int32), stored.col[keep].astype(np.int32)
    ratings = stored.data[keep].astype(np.float64)
    if not len(ratings):
        raise InputError("the matrix has no entries, so there are no rows")
    if not np.isfinite(ratings).all():
        at = int(np.argmin(np.isfinite(ratings)))
        raise InputError(f"the matrix holds {ratings[at]} at row {users[at]}, column {items[at]}")
    values = values or guess_values(ratings, "matrix", has_header=False)
    if values is None:
        raise InputError(
            "the matrix could hold ratings or counts; use palate.read(matrix, values=…)"
        )
    if values == "none":
        ratings = np.ones(len(ratings))
    columns = interpret(ratings, values, bool(impressions))
    user_ids, item_ids = (Vocabulary(range(size)) for size in stored.shape)
    return Log(user_ids, item_ids, users, items, *columns).merged()
