"""A table's columns as ids, numbers and times."""

import re

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data.attributes import TRUTH
from palate.data.ids import MAX_ID_LENGTH, Vocabulary, plain
from palate.data.tables import Table

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
NULLS = ["NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "\\N", "?"]
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"]  # a spreadsheet's
_NO_ID = ["(not set)", "(none)", "<NA>", "\\N", *ERRORS]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_ISO = (
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%d %H:%M:%S%.f UTC",
)
_SPELLED = ("%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%B %d, %Y", "%d-%B-%y", "%d-%B-%Y", "%d.%m.%Y")


def present(column: pl.Series) -> pl.Series:
    """Which ids are not blank. "NA" can be a name, but not in a column of numbers."""
    if column.dtype == pl.String and (unset := column.is_in(_NO_ID)).any():
        column = column.set(unset, None)
    if column.dtype == pl.String and (marked := column.is_in(NULLS)).any():
        numeric = column.filter(~marked).str.contains(r"^[0-9]+(\.0)?$")
        if len(numeric) and numeric.all():
            return ~marked.fill_null(True)
    return (
        column.is_not_null() & column.is_not_nan()
        if column.dtype.is_float()
        else column.is_not_null()
    )


def ids(table: Table, name: str) -> tuple[Vocabulary, Array]:
    """A column's distinct ids in order of appearance, and each row's place among them."""
    column = table.frame[name]
    if column.dtype.is_float():
        exact = (column == column.round()) & (column.abs() <= 2**53)
        table.refuse(~exact, column, "is not an exact id; read the column as text")
        column = column.cast(pl.Int64)
    if not column.dtype.is_integer() and column.dtype != pl.String:
        table.fail(f"column {name!r} holds {column.dtype}, but ids are text or whole numbers")
    distinct = column.unique(maintain_order=True)
    codes = column.replace_strict(distinct, np.arange(len(distinct), dtype=np.int32))
    rows = codes.cast(pl.Int32).to_numpy()
    found = distinct.to_list()
    if column.dtype == pl.String:
        if (distinct.str.len_chars() > MAX_ID_LENGTH).any():
            too_long = column.str.len_chars() > MAX_ID_LENGTH
            table.refuse(too_long, column, f"is an id of over {MAX_ID_LENGTH} characters")
        rounded = r"^[1-9]([.,][0-9]+)?E\+[0-9]{2}$"
        if table.from_text and distinct.str.contains(rounded).any():
            problem = "is an id that a spreadsheet has rounded; export the column as text"
            table.refuse(column.str.contains(rounded), column, problem)
        if name in table.originals:
            found = [plain(table.originals[name][text]) for text in found]
        elif table.from_text and distinct.str.contains(r"^(0|[1-9][0-9]{0,14})\.0$").all():
            # pandas writes a column of whole numbers so when any is missing.
            found = [int(text[:-2]) for text in found]
        elif table.from_text and distinct.str.contains(_PLAIN_INTEGER).all():
            found = list(map(int, found))
    return Vocabulary(found), rows


def try_numbers(column: pl.Series, grouped: bool = False) -> pl.Series:
    """Numbers, with null for a cell that is none. `grouped` reads 1,234 and 1.234 as 1234."""
    if column.dtype != pl.String:
        usable = column.dtype.is_numeric() or column.dtype == pl.Boolean
        return column.cast(pl.Float64) if usable else column.clear(len(column)).cast(pl.Float64)
    if grouped:
        thousands = column.str.contains(r"^[1-9]\d{0,2}([,.'’\s]\d{3})+$")
        column = column.str.replace_all(r"\D", "").zip_with(thousands.fill_null(False), column)
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() == column.null_count():
        return numbers
    text = column.str.to_lowercase().str.replace("−", "-").str.replace(",", ".")
    truth = text.replace_strict(TRUTH, default=None, return_dtype=pl.Float64)
    return text.cast(pl.Float64, strict=False).fill_null(truth)


def try_amounts(column: pl.Series) -> pl.Series:
    """Numbers that may be prices: "$1,299" and "1.299,00 €" are both 1299."""
    money = r"^[$€£]\s?|\s?[$€£]$"
    is_money, bare = column.str.contains(money).any(), column.str.replace_all(money, "")
    bare = bare.str.replace_all(r"(\d)[\x{a0}\x{202f}'’](\d{3})", "$1$2")
    for group, point in ((",", "."), (".", ",")):
        mark, other = re.escape(group), re.escape(point)
        ending = rf"({other}\d+)?" if is_money else rf"({other}\d+|{mark}\d{{3}})"
        if bare.str.contains(rf"^-?[1-9]\d{{0,2}}({mark}\d{{3}})+{ending}$").any():
            return try_numbers(bare.str.replace_all(rf"{mark}(\d{{3}})\b", "$1"))
    return try_numbers(bare)


def numbers(table: Table, name: str, grouped: bool = False) -> Array:
    column = table.frame[name]
    values = try_numbers(column, grouped)
    table.refuse(values.is_null(), column, "is not a number")
    table.refuse(~values.is_finite(), column, "is not a finite number; fix or drop the row")
    return values.to_numpy()


def seconds(table: Table, name: str, time_format: str | None = None) -> tuple[Array, str]:
    """Seconds since 1970, with NaN for a blank; and the way of reading them, if the cells chose it."""
    column = table.frame[name]
    if column.null_count() == len(column):
        return np.full(len(column), np.nan), ""
    if column.dtype.is_temporal():
        moments, way = column, ""
    elif not time_format and _are_numbers(column.head(1000)) and _are_numbers(column):
        count = try_numbers(column)
        table.refuse(count.is_infinite(), column, "is not a time")
        if (
            count.is_between(19_000_101, 21_001_231).all()
            and _compact(count).null_count() == count.null_count()
        ):
            return _compact(count).dt.epoch("s").cast(pl.Float64).to_numpy(), "YYYYMMDD"
        if count.is_between(25_569, 73_050).all():  # a spreadsheet's days, from 1970 to 2099
            return (count.to_numpy() - 25_569) * 86_400, "a spreadsheet's days"
        # Milliseconds, microseconds and nanoseconds give themselves away by their size.
        largest = count.fill_nan(None).abs().fill_null(0).to_numpy().max()
        unit = int(np.searchsorted([1e11, 1e14, 1e17], largest))
        return count.to_numpy() / 1000**unit, ("", "milli", "micro", "nano")[unit] + "seconds"
    else:
        moments, way = _dates(table, column.cast(pl.String), time_format)
    return moments.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6, way


def _are_numbers(column: pl.Series) -> bool:
    return try_numbers(column).null_count() == column.null_count()


def _compact(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)


def _dates(table: Table, column: pl.Series, time_format: str | None) -> tuple[pl.Series, str]:
    def parse(cells: pl.Series, format: str) -> pl.Series:
        return cells.str.to_datetime(format, time_unit="us", time_zone="UTC", strict=False)

    def attempt(formats: list[str]) -> pl.Series:
        moments = pl.Series(dtype=pl.Datetime("us", "UTC")).clear(len(column))
        left = column.is_not_null().arg_true()
        # A format that fails is slow, so those that fit the first cells go first.
        head = column.gather(left[:20])
        for format in sorted(formats, key=lambda format: parse(head, format).count() == 0):
            if len(left):
                found = parse(column.gather(left), format)
                moments, left = moments.scatter(left, found), left.filter(found.is_null())
        return moments

    def with_clocks(*days: str) -> list[str]:
        return [day + clock for day in days for clock in _CLOCKS]

    if time_format:
        readings = [attempt([time_format])]
    elif column.str.contains(r"^\d{1,2}[/-]\d{1,2}[/-]\d{2}").any():
        readings = [
            attempt(with_clocks(*(f"{a}{s}{b}{s}{y}" for s in "/-" for y in ("%y", "%Y"))))
            for a, b in (("%d", "%m"), ("%m", "%d"))
        ]
    else:
        readings = [attempt([*_ISO, *with_clocks("%d.%m.%y", *_SPELLED)])]
    best, *others = sorted(readings, key=pl.Series.null_count)
    fix = "give its format with time_format= (such as '%d/%m/%Y'), or ignore it with time='none'"
    table.refuse(best.is_null() & column.is_not_null(), column, f"is not a time; {fix}")
    if others and others[0].null_count() == best.null_count():
        table.refuse(best != others[0], column, f"may be day first or month first; {fix}")
    return best, ("day first" if best is readings[0] else "month first") if others else ""
