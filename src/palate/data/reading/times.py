"""A column as times."""

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data.reading.cells import blanked, try_numbers
from palate.data.reading.table import Table

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_WHOLE = (
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%a %b %d %H:%M:%S %z %Y",
)
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%B %d, %Y", "%d-%B-%y", "%d-%B-%Y", "%d.%m.%Y")
_COMPACT = {8: "YYYYMMDD", 10: "YYYYMMDDhh", 12: "YYYYMMDDhhmm", 14: "YYYYMMDDhhmmss"}  # by digits
_DATED = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ]\w{1,9}[-/. ](\d{4}|\d\d)|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"($|[ T]\d\d?:\d\d)"
)
_UNIX = 6.3e8, 4.1e9  # from 1990 to 2099


def holds_dates(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_temporal() and column.dtype not in (pl.Time, pl.Duration)
    return column.str.contains(_DATED).sum() > 0.9 * column.count()


def holds_stamps(column: pl.Series, since: float = _UNIX[0]) -> bool:
    """Numbers that look like Unix times in some unit, or like 20240311."""
    numbers = try_numbers(blanked(column))
    if numbers.null_count() > len(numbers) / 2 or not len(numbers := numbers.drop_nulls()):
        return False
    return _compact(numbers) is not None or any(
        numbers.is_between(since * 1000**unit, _UNIX[1] * 1000**unit).all() for unit in range(4)
    )


def seconds(table: Table, name: str, time_format: str | None = None) -> tuple[Array, str]:
    """Seconds since 1970, with NaN for a blank; and the way of reading them, if the cells chose it."""
    column = blanked(table.frame[name], is_numeric=True)
    if column.null_count() == len(column):
        return np.full(len(column), np.nan), ""
    if column.dtype.is_temporal():
        moments, way = column, ""
    elif not time_format and (count := _numbers(column, table.point)) is not None:
        table.refuse(count.is_infinite(), column, "is not a time")
        if (compact := _compact(count)) is None:
            return _from_count(count.to_numpy())
        moments, way = compact
    else:
        moments, way = _dates(table, column.cast(pl.String), time_format)
    return moments.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6, way


def _numbers(column: pl.Series, point: str | None) -> pl.Series | None:
    for part in (column.head(1000), column):
        if (numbers := try_numbers(part, point)).null_count() > part.null_count():
            return None
    return numbers


def _from_count(count: Array) -> tuple[Array, str]:
    least, most = np.fmin.reduce(count), np.fmax.reduce(count)
    if least >= 25_569 and most <= 73_050:  # from 1970 to 2099
        return ((count - 25_569) * 86_400).round(3), "a spreadsheet's days"
    # Milliseconds, microseconds and nanoseconds give themselves away by their size.
    unit = int(np.searchsorted([1e11, 1e14, 1e17], max(-least, most)))
    return count / 1000**unit if unit else count, ("", "milli", "micro", "nano")[unit] + "seconds"


def _compact(numbers: pl.Series) -> tuple[pl.Series, str] | None:
    for digits, way in _COMPACT.items():
        scale = 10 ** (digits - 4)
        if all(
            part.is_between(1900 * scale, 2101 * scale).all() for part in (numbers[:9], numbers)
        ):
            texts = (numbers.cast(pl.Int64) * 10 ** (14 - digits)).cast(pl.String)
            moments = _parsed(texts, "%Y%m%d%H%M%S")
            return (moments, way) if moments.null_count() == numbers.null_count() else None
    return None


def _parsed(texts: pl.Series, format: str) -> pl.Series:
    return texts.str.to_datetime(format, time_unit="us", time_zone="UTC", strict=False, cache=False)


def _by_any(column: pl.Series, formats: list[str]) -> pl.Series:
    # A format that fails is slow, so those that fit the first cells go first.
    head = column.drop_nulls()[:20]
    best = next((format for format in formats if _parsed(head, format).count()), formats[0])
    moments = _parsed(column, best)
    left = (moments.is_null() & column.is_not_null()).arg_true()
    for format in formats:
        if len(left):
            found = _parsed(column.gather(left), format)
            moments, left = moments.scatter(left, found), left.filter(found.is_null())
    return moments


def _dates(table: Table, column: pl.Series, time_format: str | None) -> tuple[pl.Series, str]:
    def with_clocks(*days: str) -> list[str]:
        return [day + clock for day in days for clock in _CLOCKS]

    if time_format:
        try:
            readings = [_by_any(column, [time_format])]
        except pl.exceptions.PolarsError:
            table.fail(f"time_format={time_format!r} is no format of a date, such as '%d/%m/%Y'")
    elif column.drop_nulls()[:1000].str.contains(r"^\d{1,2}[/-]\d{1,2}[/-]\d{2}").any():
        readings = [
            _by_any(column, with_clocks(*(f"{a}{s}{b}{s}{y}" for s in "/-" for y in ("%y", "%Y"))))
            for a, b in (("%d", "%m"), ("%m", "%d"))
        ]
    else:
        readings = [_by_any(column, [*_WHOLE, *with_clocks("%d.%m.%y", *_DAYS)])]
    best, *others = sorted(readings, key=pl.Series.null_count)
    fix = "give its format with time_format= (such as '%d/%m/%Y'), or ignore it with time='none'"
    table.refuse(best.is_null() & column.is_not_null(), column, f"is not a time; {fix}")
    if others and others[0].null_count() == best.null_count():
        table.refuse(best != others[0], column, f"may be day first or month first; {fix}")
    return best, ("day first" if best is readings[0] else "month first") if others else ""
