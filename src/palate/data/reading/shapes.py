"""A log in any layout as a table with a row for each event."""

import re
from dataclasses import replace

import polars as pl

from palate.data import names
from palate.data.reading import lists, nested, wide
from palate.data.reading.options import Options
from palate.data.reading.sheets import Sheet, find_header, table_at, width_of
from palate.data.reading.table import Table

_BLOCK = r"^\d+:$"  # starts an item's ratings in the Netflix Prize's files


def as_events(sheet: Sheet, options: Options, first_number: int = 0) -> tuple[Table, Options]:
    """And the options that are left for that table. Users who have no ids count from `first_number`."""
    layout, head = options.layout, sheet.head
    if sheet.is_raw and not layout and head.frame.height > 1 and _starts_a_block(head.frame.row(0)):
        return _from_blocks(sheet), options
    first, has_header = find_header(sheet, options.is_header)
    top = head.frame.row(first) if has_header else head.frame.columns * head.has_header
    is_plain = _names_both([cell for cell in top if cell], options)
    if not layout and not is_plain:
        layout = lists.ragged_layout(sheet, options)
        layout = layout or ("wide" if wide.is_wide(sheet, options) else None)
    if layout == "wide":
        return wide.melted(sheet, options, first_number), replace(
            options, user=None, item=None, rating="value"
        )
    is_in_cells = options.item is not None or any(
        names.names(x or "", "items", "item") for x in top
    )
    if layout in ("lists", "baskets") and not (is_in_cells and _is_narrow(sheet, top)):
        return lists.from_lines(sheet, options, layout, first_number), options
    table = table_at(sheet, first, has_header)
    if table.has_header and not is_plain:
        table = nested.flattened(table)
    if layout != "events" and (name := lists.column_of_lists(table, options)):
        if layout == "baskets" and table.frame.width == 1:
            table = table.with_columns((table.lines + first_number).alias("basket"))
        return lists.from_cells(table, name, layout or "lists"), replace(options, item=name)
    return table, options


def _names_both(headers: list[str], options: Options) -> bool:
    """Whether it is settled which columns hold users and items."""
    has_user = options.user is not None or any(names.names(x, "user", "basket") for x in headers)
    if options.item is None:
        return has_user and any(names.names(header, "item") for header in headers)
    is_there = names.squeeze(str(options.item)) in map(names.squeeze, headers)
    return has_user and (is_there or str(options.item).isdecimal())


def _is_narrow(sheet: Sheet, top: tuple[str | None, ...] | list[str]) -> bool:
    """Whether its lists are in one cell each, and not spread over columns."""
    stems = [names.stem(cell or "") for cell in top]
    widest = max(map(width_of, sheet.head.frame.rows()), default=0)
    return not top or (widest <= width_of(top) and sum(names.names(x, "item") for x in stems) < 2)


def _starts_a_block(row: tuple[str | None, ...]) -> bool:
    return width_of(row) == 1 and bool(re.match(_BLOCK, row[0] or ""))


def _from_blocks(sheet: Sheet) -> Table:
    table = sheet.from_row(0)
    first = table.frame[:, 0]
    is_start = first.str.contains(_BLOCK).fill_null(False)
    items = first.set(~is_start, None).str.strip_suffix(":").forward_fill()
    columns = [column for column in table.frame if column.count()]
    # With two columns they are the user and the date, as in the prize's test set.
    roles = ["user", "time"] if len(columns) == 2 and "-" in str(columns[1].max()) else []
    named = dict(zip(roles or ["user", "rating", "time"], columns, strict=False))
    frame = pl.DataFrame({"item": items, **named})
    return replace(table, frame=frame, has_header=True, layout="blocks").where(~is_start)
