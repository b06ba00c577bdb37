"""Each item's showings and rewards by period, as Arrow tables: a row for each would cost more than serving."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl
import sqlalchemy as sa

from palate.store import schema
from palate.store.backends import Backend
from palate.store.schema import Sums
from palate.store.windows import WINDOWS, Period, Window, period_of

_ROUNDING = 1e-9  # that is left when rewards are taken away again
_MOST_PARTS = 8  # of a period, before they are added up
_TOTAL = 0  # the start of the period that holds the sum of all the others of its span
_COLUMNS: Any = {"item": pl.String, "number": pl.Int64, "rewarded": pl.Int64}
_COLUMNS |= {"reward": pl.Float64, "squares": pl.Float64}
_parts = schema.item_tallies.c
_SIZES = sa.select(_parts.span, _parts.start, sa.func.count()).group_by(_parts.span, _parts.start)


class ItemChanges:
    def __init__(self) -> None:
        self._frames = defaultdict[Period, list[pl.DataFrame]](list)
        self._rewards = defaultdict[Period, list[tuple[Any, ...]]](list)

    def show(self, period: Period, showings: Mapping[Any, int], sign: int) -> None:
        frame = pl.DataFrame(
            {"item": list(map(_name, showings)), "number": list(showings.values())}
        )
        blank = {name: pl.lit(0, _COLUMNS[name]) for name in ("rewarded", "reward", "squares")}
        self._add(period, frame.with_columns(pl.col("number") * sign, **blank))

    def reward(self, period: Period, item: Any, reward: float, sign: int) -> None:
        self._rewards[period].append((_name(item), 0, sign, sign * reward, sign * reward**2))

    def _add(self, period: Period, frame: pl.DataFrame) -> None:
        if frame.height:
            self._frames[period].append(frame)
            self._frames[period._replace(start=_TOTAL)].append(frame)

    def age(self, connection: sa.Connection, period: Period, now: float) -> None:
        """Move a period that has left its window to the next, if there is one."""
        frame = _summed(_take(connection, period))
        undone = frame.with_columns(-pl.exclude("item"))
        self._frames[period._replace(start=_TOTAL)].append(undone)
        if later := period_of(period.start, now):
            self._add(later, frame)

    def write(self, backend: Backend, connection: sa.Connection, tidily: bool) -> None:
        """`tidily`, each period is left in one part, so that none shows what was taken away."""
        for period, rows in self._rewards.items():
            self._add(period, pl.DataFrame(rows, _COLUMNS, orient="row"))
        if not self._frames:
            return
        sizes = {(span, start): size for span, start, size in connection.execute(_SIZES)}
        for period, frames in self._frames.items():
            if (part := sizes.get(period, 0)) >= _MOST_PARTS or tidily:
                part, frames = 0, frames + _take(connection, period)
            if (frame := _summed(frames)).height:
                frame.write_ipc(data := io.BytesIO(), compression="lz4")
                backend.insert(connection, schema.item_tallies, [(*period, part, data.getvalue())])


def _name(item: Any) -> str:
    """JSON, so that an id keeps its type."""
    return str(item) if type(item) is int else json.encoder.encode_basestring_ascii(item)


def _take(connection: sa.Connection, period: Period) -> list[pl.DataFrame]:
    own = _parts.span == period.span, _parts.start == period.start
    frames = list(map(pl.read_ipc, connection.scalars(sa.select(_parts.data).where(*own))))
    connection.execute(sa.delete(schema.item_tallies).where(*own))
    return frames


def _summed(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    sums = pl.concat([pl.DataFrame(schema=_COLUMNS), *frames]).group_by("item").sum()
    return sums.filter(pl.any_horizontal(pl.col("number", "rewarded", "reward").abs() > _ROUNDING))


def aged(now: float) -> sa.Select[Any]:
    """A period that has left its window."""
    past = (
        (_parts.span == own.span) & _parts.start.between(_TOTAL + 1, own.start(now) - 1)
        for own in WINDOWS.values()
    )
    return sa.select(_parts.span, _parts.start).where(sa.or_(*past)).limit(1)


def leaders(backend: Backend, window: Window, by: str, k: int) -> tuple[dict[Any, Sums], int]:
    """The k items that lead in one of the sums, and how many were shown in all."""
    spans = [own.span for own in WINDOWS.values() if own.span <= window.span]
    query = sa.select(_parts.data).where(_parts.span.in_(spans), _parts.start == _TOTAL)
    shown = _summed(pl.read_ipc(data) for (data,) in backend.read(query, quick=False))
    shown = shown.filter(pl.col("number") > 0)
    order = pl.col(by).round(6), "number", "item"
    best = shown.top_k(k, by=order).sort(order, descending=True).iter_rows(named=True)
    return {json.loads(row.pop("item")): Sums(**row) for row in best}, shown.height
