"""Which purchases were refunded or cancelled."""

import polars as pl

from palate.data import names
from palate.data.reading import cells
from palate.data.reading.contents import SAMPLE
from palate.data.reading.table import Table

_UNDONE = r"(?i)^(cancell?ed|refunded|returned|void(ed)?|failed|chargeback)$"


def status_columns(table: Table, headers: list[str]) -> list[str]:
    """Where most things are returned, they were lent."""

    def is_of_loans(header: str) -> bool:
        marks = marked_undone(some := table[:SAMPLE], header, None)
        first = str(some.frame[header].filter(marks).first())
        return marks.sum() > len(marks) / 2 and "return" in f"{header} {first}".lower()

    return [h for h in headers if names.names(h, "status", "undone") and not is_of_loans(h)]


def marked_undone(table: Table, header: str, basket: str | None) -> pl.Series:
    """By a status such as "refunded", or a flag or a date under a header such as "Cancelled at"."""
    column = cells.blanked(table.frame[header])
    if column.dtype.is_nested():
        return pl.repeat(False, len(column), eager=True)
    if names.names(header, "undone"):
        flags = cells.try_numbers(column)
        is_dated = column.cast(pl.String).str.contains(r"\d\d")
        return _spread((flags > 0).fill_null(is_dated), table, basket)
    return _spread(column.cast(pl.String).str.contains(_UNDONE), table, basket)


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
