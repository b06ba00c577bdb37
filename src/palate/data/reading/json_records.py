"""JSON Lines, or a JSON list of objects, as a table of text. Nested values stay JSON."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from palate.data.reading.table import Table, check_width, from_one, tidy
from palate.errors import InputError

_SAMPLE = 50_000  # records, in which a long file's fields are looked for


def open_json(data: bytes, name: str) -> Table:
    with contextlib.suppress(pl.exceptions.PolarsError, ValueError, TypeError, RecursionError):
        return _by_line(data, name)
    # Polars takes neither a list, nor an object of several lines, nor Python's NaN.
    numbered, unit = _records(data, name)
    table = _by_line("\n".join(map(json.dumps, numbered.values())).encode(), name)
    table.lines, table.unit = pl.Series(list(numbered), dtype=pl.UInt32), unit
    return table


def fields(records: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(field for record in records for field in dict.keys(record)))


def sample_of(count: int) -> slice:
    return slice(None, None, 1 + count // _SAMPLE)


def _by_line(data: bytes, name: str) -> Table:
    ends = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), len(data))
    starts = np.append(0, ends[:-1] + 1)
    lines = np.flatnonzero(ends - starts > 1)
    some = lines[sample_of(len(lines))]
    names = fields(
        json.loads(data[start:end]) for start, end in zip(starts[some], ends[some], strict=True)
    )
    check_width(name, len(names))
    if not names:
        return Table(pl.DataFrame(), name, from_one(0))
    frame = pl.read_ndjson(data, schema=dict.fromkeys(names, pl.String))
    if frame.height != len(lines):
        raise ValueError("some lines hold only spaces")
    return Table(tidy(frame), name, pl.Series(lines + 1, dtype=pl.UInt32), "line", from_text=True)


def _records(data: bytes, name: str) -> tuple[dict[int, Any], str]:
    def parsed(text: bytes, place: str | None) -> Any:
        try:
            return json.loads(text, parse_constant=lambda _: None)
        except (ValueError, RecursionError) as error:
            place = place or f"line {getattr(error, 'lineno', 1)}"
            raise InputError(f"{name}: {place} is not a JSON object") from None

    lines = {at: line for at, line in enumerate(data.split(b"\n"), 1) if line.strip()}
    first = next(iter(lines.values())).strip()
    if first.startswith(b"{") and first.endswith(b"}"):
        records, unit = {at: parsed(line, f"line {at}") for at, line in lines.items()}, "line"
    else:
        whole = parsed(data, None)
        records, unit = dict(enumerate(whole if isinstance(whole, list) else [whole], 1)), "record"
    for at, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{name}: {unit} {at} is not a JSON object")
    return records, unit
