"""Which purchases were refunded or cancelled."""

import polars as pl

from palate.data import names
from palate.data.reading import cells
from palate.data.reading.table import Scan, Table

_UNDONE = r"(?i)cancel|refund|return|void|chargeback|failed"
_NOT_QUITE = r"(?i)partial|^(no|not|non|un)[_ -]?(cancel|refund|return)|request|pending"


def status_columns(headers: list[str], scan: Scan) -> list[str]:
    """Those that mark any row. Where most things are returned, though, they were lent."""

    def undoes(header: str) -> bool:
        marked, rows, example = 0, 0, header
        for part in scan([header]):
            own = part.frame[header].filter(marked_undone(part, header, None))
            marked, rows = marked + len(own), rows + part.frame.height
            example += str(own.first())
        return marked > 0 and not (marked > rows / 2 and "return" in example.lower())

    return [h for h in headers if names.names(h, "status", "undone") and undoes(h)]


def marked_undone(table: Table, header: str, basket: str | None) -> pl.Series:
    """By a status such as "refunded", or a flag or a date under a header such as "Cancelled at"."""
    column = cells.blanked(table.frame[header])
    if column.dtype.is_nested():
        return pl.repeat(False, len(column), eager=True)
    if names.names(header, "undone"):
        flags = cells.try_numbers(column)
        is_dated = column.cast(pl.String).str.contains("[1-9]")
        return _spread((flags > 0).fill_null(is_dated), table, basket)
    texts = column.cast(pl.String)
    return _spread(texts.str.contains(_UNDONE) & ~texts.str.contains(_NOT_QUITE), table, basket)


def _spread(marks: pl.Series, table: Table, basket: str | None) -> pl.Series:
    """An export may give an order's status on its first line alone."""
    if basket and marks.any() and marks.has_nulls():
        orders = cells.blanked(table.frame[basket])
        first = pl.DataFrame({"mark": marks, "order": orders}).select(
            pl.col("mark").first().over("order") & pl.col("order").is_not_null()
        )
        marks = marks.fill_null(first.to_series())
    return marks.fill_null(False)


def refunded(sales: pl.DataFrame) -> pl.Series:
    """The rows of the purchases that refunds undo.

    `sales` has the row, user, item, order and is_refund of purchases and refunds. A refund undoes
    its item in its order, or the whole order if it names no item. If its order is unknown, it undoes
    one of its user's purchases of that item.
    """
    purchases, refunds = sales.filter(~pl.col("is_refund")), sales.filter("is_refund")
    turn = pl.int_range(pl.len()).over("user", "item").alias("turn")
    loose = refunds.join(purchases, "order", "anti").with_columns(turn)
    undone = [
        purchases.join(refunds, ["order", "item"], "semi"),
        purchases.join(refunds.filter(pl.col("item").is_null()), "order", "semi"),
        purchases.with_columns(turn).join(loose, ["user", "item", "turn"], "semi"),
    ]
    return pl.concat([part["row"] for part in undone])
