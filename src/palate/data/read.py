"""`palate.read`: a log from a file, a folder, a frame or a sparse matrix."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import cells, columns, movielens
from palate.data.ids import Vocabulary
from palate.data.log import Log
from palate.data.scale import STRENGTHS, VALUES, Kind, Scale, event_name
from palate.data.tables import Table, read_table
from palate.errors import InputError, choose, finite


def read(
    source: Any,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    rating: str | int | None = None,
    time: str | int | None = None,
    event: str | int | None = None,
    values: str | None = None,
    strengths: Mapping[str, float] | None = None,
    impressions: bool | None = None,
    time_format: str | None = None,
) -> Log:
    """Read a log of ratings, clicks, counts or events.

    `user`, `item`, `rating`, `time` and `event` name columns, by header or by number from 1;
    "none" says that there is no such column. `values` is "ratings", "counts", "binary" or "none".
    `strengths` adds to the events' default strengths. `impressions` says whether the zeros are
    things shown and not taken up. What is left out is read from headers and contents.
    """
    if isinstance(source, Log):
        return source
    if values is not None:
        choose(dict.fromkeys(VALUES), values, "values=")
    if hasattr(source, "tocoo"):
        return _from_matrix(source, values, impressions)
    given = {"user": user, "item": item, "rating": rating, "event": event, "time": time}
    if values == "none":
        given["rating"] = given["event"] = "none"
    elif event not in (None, "none") and rating is None:
        given["rating"] = "none"
    wanted = {columns.squeeze(name) for name in given.values() if isinstance(name, str)} - {"none"}
    wanted = {name for name in wanted if not name.isdecimal()}
    release = movielens.find(Path(source)) if isinstance(source, str | os.PathLike) else None
    table = (
        release.ratings
        if release
        else read_table(
            source, lambda cell: columns.is_header(cell) or columns.squeeze(cell) in wanted
        )
    )
    if table.frame.is_empty():
        table.fail("there are no rows")
    found = columns.find_columns(table, given)
    if "event" in found and "rating" in found:
        # Beside events, a quantity or a flag adds nothing; a rating that every row has says more.
        is_rating = columns.squeeze(found["rating"]) in ("rating", "stars")
        complete = is_rating and cells.present(table.frame[found["rating"]]).all()
        del found["event" if rating is not None or complete else "rating"]
    dropped = _drop_blanks(table, found)
    user_ids, user_rows = cells.ids(table, found["user"])
    item_ids, item_rows = cells.ids(table, found["item"])
    shown = columns.by_header(table, table.frame.columns, "shown", "count of impressions")
    weights = None
    if (
        shown
        and found.get("rating") not in (None, shown)
        and impressions is not False
        and values != "ratings"
        and columns.value_hint(found["rating"]) in ("counts", "clicks")
    ):
        rates, weights = _rates(table, found["rating"], shown)
        ratings, kinds, scale = interpret(rates, "binary", impressions=True)
    else:
        ratings, kinds, scale = _answers(table, found, values, strengths or {}, impressions)
    log = Log(
        user_ids,
        item_ids,
        user_rows,
        item_rows,
        ratings,
        kinds,
        scale,
        None,
        weights,
        dropped=dropped,
    )
    if "time" in found:
        times = cells.seconds(table, found["time"], time_format)
        if not np.isnan(times).all() and np.nanmax(times) > 0:
            log = replace(log, times=np.nan_to_num(times, nan=np.nanmin(times)))
    if release:
        log = replace(log, item_table=release.items, user_table=release.users)
    return log.merged()


def _rates(table: Table, clicked: str, shown: str) -> tuple[Array, Array]:
    """From rows that each total some impressions and their clicks."""
    clicks, times = (cells.numbers(table, name, grouped=True) for name in (clicked, shown))
    table.refuse(
        pl.Series((clicks < 0) | (times < 0)), table.frame[shown], "or its clicks are negative"
    )
    times = np.maximum(np.maximum(times, clicks), 1e-3)
    return clicks / times, times.astype(np.float32)


def _drop_blanks(table: Table, found: dict[str, str]) -> dict[str, int]:
    dropped = {}
    for role in ("user", "item", "rating", "event"):
        if role in found:
            column = table.frame[found[role]]
            keep = column.is_not_null() if role == "rating" else cells.present(column)
            if not keep.all():
                dropped[f"with no {role}"] = len(keep) - int(keep.sum())
                table.keep(keep)
            if table.frame.is_empty():
                table.fail(f"there are no rows: column {column.name!r} is blank")
    return dropped


def _answers(
    table: Table,
    found: dict[str, str],
    values: str | None,
    strengths: Mapping[str, float],
    impressions: bool | None,
) -> tuple[Array, Array, Scale]:
    extra = {
        event_name(name): finite(s, f"the strength of {name!r}") for name, s in strengths.items()
    }
    if "event" in found:
        return _events(table, table.frame[found["event"]], {**STRENGTHS, **extra}, impressions)
    if "rating" not in found:
        if values not in (None, "none"):
            table.fail(f"values={values!r} needs a column; name it with rating=")
        return interpret(np.ones(table.frame.height), "none")
    column = table.frame[found["rating"]]
    hint = columns.value_hint(column.name)
    ratings = cells.numbers(table, column.name, grouped=(values or hint) == "counts")
    values = values or guess_values(ratings, hint, table.has_header)
    if values is None:
        table.fail(
            f"column {column.name!r} could hold ratings, counts or neither; "
            "say which with values='ratings' or values='counts', or ignore it with values='none'"
        )
    if values == "binary":
        table.refuse(pl.Series(~np.isin(ratings, (-1, 0, 1))), column, "is neither 0 nor 1")
        # People choose what they give a thumb to, but not what they are shown.
        if impressions is None and hint in ("clicks", "counts"):
            impressions = bool((ratings <= 0).any())
        elif impressions is None and hint is None:
            impressions = bool(np.mean(ratings <= 0) > 0.5)
    return interpret(ratings, values, bool(impressions))


def guess_values(ratings: Array, hint: str | None, has_header: bool) -> str | None:
    """What a column of numbers holds, or None if its name and contents do not settle it."""
    least, most = ratings.min(), ratings.max()
    if least >= -1 and most <= 1 and np.all((ratings == least) | (ratings == most)):
        two_sided = least in (-1, 0) and most == 1
        if two_sided or (least == most and least in (0, 1)):
            return "counts" if hint == "counts" and least == 1 else "binary"
    if hint in ("ratings", "counts"):
        return hint
    integers = bool(np.all(ratings == np.round(ratings)))
    if least >= 0 and most > 10 and (most > 100 or np.median(ratings) < most / 10):
        return "counts"
    if integers and least >= 0 and hint in ("clicks", "thumbs"):
        return "counts"
    # A fraction under an unknown header is as likely a discount or an amount as a rating.
    if (not integers or least < 0) and not has_header:
        return "ratings"
    # With no header to go by: ratings lean high, and quantities pile up at 1.
    leans_high = np.mean(ratings == 1) < 0.35 and most > 2
    return "ratings" if leans_high and not has_header else None


def interpret(ratings: Array, values: str, impressions: bool = False) -> tuple[Array, Array, Scale]:
    """Checked numbers as a log's ratings, kinds of answer and scale."""
    kinds = np.full(len(ratings), Kind.TAKEN, np.uint8)
    if values == "ratings":
        return ratings, kinds, Scale.of_ratings(ratings)
    ratings = ratings.clip(0) if values == "binary" else ratings
    if impressions or values == "counts":
        kinds[ratings <= 0] = Kind.MISSED
    return ratings, kinds, Scale(values, impressions=impressions)


def _events(
    table: Table, column: pl.Series, strengths: dict[str, float], impressions: bool | None
) -> tuple[Array, Array, Scale]:
    column = column.cast(pl.String)
    names = column.unique().to_list()
    unknown = [name for name in names if event_name(name) not in strengths]
    problem = f"is not one of {', '.join(strengths)}; give it a strength with strengths="
    table.refuse(column.is_in(unknown), column, problem)
    if impressions is None:
        impressions = any(event_name(name) == "impression" for name in names)
    scale = Scale(
        "events", 0, max(strengths.values()), impressions=impressions, strengths=strengths
    )
    ratings, kinds = zip(*map(scale.event, names), strict=True)
    codes = column.replace_strict(names, range(len(names))).to_numpy()
    return np.array(ratings)[codes], np.array(kinds, np.uint8)[codes], scale


def _from_matrix(matrix: Any, values: str | None, impressions: bool | None) -> Log:
    """Rows are users and columns items; their numbers are the ids."""
    stored = matrix.tocoo()
    keep = slice(None) if impressions or stored.data.all() else stored.data != 0
    users, items = stored.row[keep].astype(np.int32), stored.col[keep].astype(np.int32)
    ratings = stored.data[keep].astype(np.float64)
    if not len(ratings):
        raise InputError("the matrix has no entries, so there are no rows")
    if not np.isfinite(ratings).all():
        at = int(np.argmin(np.isfinite(ratings)))
        raise InputError(f"the matrix holds {ratings[at]} at row {users[at]}, column {items[at]}")
    values = values or guess_values(ratings, None, has_header=False)
    if values is None:
        raise InputError(
            "the matrix could hold ratings or counts; use palate.read(matrix, values=…)"
        )
    if values == "none":
        ratings = np.ones(len(ratings))
    answers = interpret(ratings, values, bool(impressions))
    user_ids, item_ids = (Vocabulary(range(size)) for size in stored.shape)
    return Log(user_ids, item_ids, users, items, *answers).merged()
