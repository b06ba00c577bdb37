"""A grid with a row for each user and a column for each item, as a row for each filled cell."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import names
from palate.data.reading import cells
from palate.data.reading.frames import is_counter
from palate.data.reading.options import Options
from palate.data.reading.sheets import Sheet, find_header, is_number, table_at, width_of
from palate.data.reading.table import Table

_UNRATED = (99, 999, 9999, -1, -99, -999)  # what stands in a grid for no rating
_TOTAL = re.compile(r"(?i)all|(grand )?total")
_STARS = 10  # the top of any scale that is plainly one


def is_wide(sheet: Sheet, options: Options) -> bool:
    """Whether its columns are unmistakably items: numbers on one scale, under no role's name."""
    first, has_header = _find_labels(sheet, options)
    head = sheet.head[first + has_header :]
    labels = sheet.head.frame.row(first) if has_header else head.frame.columns
    width = width_of(labels) if has_header else max(map(width_of, head.frame.rows()), default=0)
    is_labelled = has_header or head.has_header
    if width < 4 - is_labelled or head.frame.height < 2:
        return False
    roles = sum(names.is_header(label or "") for label in labels[1:width])
    grid, is_word = _numbers(head, head.frame.columns[1:width])
    if is_word.any() or roles > 0.1 * width:
        return False
    rated = _is_rated(grid)
    # A narrow table of small numbers may be events, but then some column has no gaps, or is all gaps.
    if width < 5 and not (rated.any(axis=0) & (is_labelled | ~rated.all(axis=0))).all():
        return False
    gaps, most = 1 - rated.mean(), np.abs(grid[rated]).max(initial=0)
    return bool(rated.any()) and bool(
        (most <= _STARS and (gaps > 0.1 or width > 5))
        or (most <= 100 and gaps > 0.2 and width > 6)
        or (gaps > 0.6 and width > 8)
    )


def melted(sheet: Sheet, options: Options, first_number: int) -> Table:
    """Rows and columns that have no labels are numbered from 0, like a matrix's."""
    table = _without_totals(table_at(sheet, *_find_labels(sheet, options)))
    if table.index is not None and not is_counter(table.index):
        index = pl.Series("Unnamed (0)", list(table.index), strict=False)
        table = replace(table, frame=table.frame.insert_column(0, index), has_header=True)
    headers = table.frame.columns
    given = {
        role: table.named(name, role)
        for role in ("user", "item")
        if (name := getattr(options, role)) is not None
    }
    corner = next(iter([*given.values(), *filter(_is_corner, headers[:2])]), headers[0])
    # A row number or a date beside the labels is no item.
    others = [
        h
        for h in headers
        if h != corner and not names.is_plainly(h, "time") and not h.startswith("Unnamed")
    ]
    grid, is_word = _numbers(table, others)
    for at in np.flatnonzero(is_word.any(axis=0))[:1]:
        table.refuse(pl.Series(is_word[:, at]), table.frame[others[at]], "is not a number")
    column, labels, rated = table.frame[corner], None, _is_rated(grid)
    own, is_text = _numbers(table, [corner])
    if given or is_text.any() or names.names(corner, "user", "item", "row"):
        labels = column
    elif np.array_equal(own[:, 0], rated.sum(axis=1)):
        pass  # how many items each user rated
    elif column.is_unique().all() and np.nanmax(own, initial=0) > max(np.nanmax(grid), _STARS):
        labels = column
    else:
        grid, others = np.hstack([own, grid]), [corner, *others]
        rated = _is_rated(grid)
    by_item = "item" in given or (not given and names.names(corner, "item"))
    is_plain = labels is None or not table.has_header or _is_corner(corner)
    if not (given or options.layout or is_plain):
        table.fail(
            "is wide, and does not say whose its rows are; give layout='wide' if they are users, "
            "and item=1 too if they are items"
        )
    if labels is None:
        labels = pl.int_range(first_number, first_number + len(grid), eager=True)
    is_named = table.has_header or table.index is not None
    tops = pl.Series(others) if is_named else pl.Series(range(len(others)))
    rows, columns = np.nonzero(rated)
    sides = [labels.gather(rows), tops.gather(columns)][:: -1 if by_item else 1]
    frame = pl.DataFrame({"user": sides[0], "item": sides[1], "value": grid[rows, columns]})
    lines = table.lines.gather(rows)
    return replace(table, frame=frame, lines=lines, has_header=True, from_text=True, layout="wide")


def _is_corner(header: str) -> bool:
    return names.names(header, "user", "item")


def _without_totals(table: Table) -> Table:
    """A pivot table's margins."""
    if table.frame.height and _TOTAL.fullmatch(table.frame.columns[-1]):
        table = replace(table, frame=table.frame[:, :-1])
    last = [*table.frame[-1:, :1].to_series(), *([] if table.index is None else table.index[-1:])]
    if any(_TOTAL.fullmatch(str(label)) for label in last):
        table = replace(table[:-1], index=None if table.index is None else table.index[:-1])
    if table.frame.is_empty():
        table.fail("there are no rows")
    return table


def _find_labels(sheet: Sheet, options: Options) -> tuple[int, bool]:
    """Like `find_header`, though a grid's labels may be numbers."""
    first, has_header = find_header(sheet, options.is_header)
    if options.layout == "wide" and has_header and first + 2 < sheet.head.frame.height:
        labels, below = sheet.head.frame[first : first + 2].rows()
        if width_of(labels) == 2 < width_of(below):  # a spreadsheet's caption
            first += 1
        elif len(set(labels[1:])) == 1 < len(labels) - 2 and len(set(below)) == len(below):
            sheet.head.fail("has several rows of labels; save it as a pivot of one value")
    if has_header or not sheet.is_raw:
        return first, has_header
    corner, *top = (row := sheet.head.frame.row(first))[: width_of(row)]
    are_distinct = None not in top and len(set(top)) == len(top) > 1
    if not are_distinct or (corner is not None and options.is_header(corner)):
        return first, are_distinct
    body = sheet.head[first + 1 :]
    grid, _ = _numbers(body, body.frame.columns[1:])
    tops = cells.try_numbers(pl.Series(top, dtype=pl.String)).to_numpy()
    is_beyond = bool(
        np.nanmax(tops, initial=0) > np.nanmax(grid, initial=0) and (tops == tops.round()).all()
    )
    return first, corner is None or is_beyond or not all(map(is_number, top))


def _numbers(table: Table, headers: list[str]) -> tuple[Array, Array]:
    """With NaN for a blank; and which cells are neither."""
    frame = table.frame.select(pl.nth([*map(table.frame.get_column_index, headers)]))
    shape = frame.width, table.frame.height
    if any(kind.is_nested() for kind in frame.dtypes) or not headers:
        return np.zeros(shape).T, np.ones(shape, bool).T
    is_numeric = all(kind.is_numeric() or kind == pl.Boolean for kind in frame.dtypes)
    column = pl.concat(frame.cast(pl.Float64 if is_numeric else pl.String), rechunk=True)
    column = cells.blanked(column, is_numeric=True)
    numbers = cells.try_numbers(column, table.point)
    is_word = column.is_not_null() & ~numbers.is_finite().fill_null(False)
    return numbers.to_numpy().reshape(shape).T, is_word.to_numpy().reshape(shape).T


def _is_rated(grid: Array) -> Array:
    """Gaps are blanks; or a number that stands apart from the rest; or else zeros."""
    rated = ~np.isnan(grid)
    filled = grid[rated]
    for mark in _UNRATED:
        if (is_mark := filled == mark).sum() > 0.05 * len(filled):
            rest = filled[~is_mark]
            is_apart = np.abs(rest).max(initial=0) <= abs(mark) / 4
            if is_apart or (mark < 0 <= rest.min(initial=0) and rest.max() > 2):
                return rated & (grid != mark)
    return rated & (grid != 0) if rated.sum() > 0.95 * rated.size else rated
