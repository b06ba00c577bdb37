"""Sums over periods of time, from which a report is read at once. See docs/formats.md."""

import functools
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from palate.store import item_tallies, schema
from palate.store.backends import Backend
from palate.store.schema import DecisionRow, Sums
from palate.store.windows import MINUTE, WINDOWS, Period, Window, period_of

_tallies = schema.tallies.c


class Changes:
    """Amounts to add to the tallies. Each has a name: "policy" or "random" for decisions, or an error's."""

    def __init__(self, now: float) -> None:
        self._now, self._items = now, item_tallies.ItemChanges()
        self._sums = defaultdict[tuple[Period, str], Sums](Sums)

    def _add(self, period: Period, name: str, sums: Sums, sign: int = 1) -> None:
        pairs = zip(self._sums[period, name], sums, strict=True)
        self._sums[period, name] = Sums(*(own + sign * more for own, more in pairs))

    def add(self, time: float, name: str, sums: Sums) -> None:
        if period := period_of(time, self._now):
            self._add(period, name, sums)

    def count(self, decisions: Iterable[DecisionRow], sign: int = 1) -> None:
        """The decisions themselves, and what they have earned."""
        groups = defaultdict[tuple[Period | None, str], list[DecisionRow]](list)
        period_at = functools.cache(lambda minute: period_of(minute * MINUTE, self._now))
        for row in decisions:
            groups[period_at(row.time // MINUTE), _group(row)].append(row)
            if row.rewards:
                self.credit(row, sign)
        for (period, group), rows in groups.items():
            if period:
                slates = json.loads(f"[{','.join(row.items for row in rows)}]")
                shown = Counter(itertools.chain.from_iterable(slates))
                explored = sum(row.explored or 0 for row in rows)
                # Those from before schema 0003 do not say whether they explored.
                slots = sum(
                    len(own)
                    for own, row in zip(slates, rows, strict=True)
                    if row.explored is not None
                )
                self._add(period, group, Sums(len(rows), slots, explored), sign)
                self._items.show(period, shown, sign)

    def credit(self, row: DecisionRow, sign: int = 1) -> None:
        """What a decision has earned."""
        if (earned := row.earned) and (period := period_of(row.time, self._now)):
            total = sum(earned.values())
            self._add(period, _group(row), Sums(rewarded=1, reward=total, squares=total**2), sign)
            for item in row.shown:
                if str(item) in earned:
                    self._items.reward(period, item, earned[str(item)], sign)

    def age(self, connection: sa.Connection) -> bool:
        """Move on some of what has left its window. True if there may be more."""
        past = (
            (_tallies.span == own.span) & (_tallies.start < own.start(self._now))
            for own in WINDOWS.values()
        )
        rows = connection.execute(sa.select(schema.tallies).where(sa.or_(*past))).all()
        for span, start, name, *sums in rows:
            self._add(Period(span, start), name, Sums(*sums), -1)
            self.add(start, name, Sums(*sums))
        if period := connection.execute(item_tallies.aged(self._now)).first():
            self._items.age(connection, Period._make(period), self._now)
        return bool(period)

    def write(self, backend: Backend, connection: sa.Connection, tidily: bool = False) -> None:
        rows = [(*period, name, *sums) for (period, name), sums in self._sums.items()]
        backend.insert(connection, schema.tallies, rows, adding=Sums._fields)
        if any(sums.number <= 0 for sums in self._sums.values()):
            is_empty = _tallies.number == 0, _tallies.rewarded == 0
            connection.execute(sa.delete(schema.tallies).where(*is_empty))
        self._items.write(backend, connection, tidily)


def _group(row: DecisionRow) -> str:
    return "random" if row.at_random else "policy"


def periods(backend: Backend, window: Window, now: float) -> list[tuple[int, str, Sums]]:
    """The start, name and sums of each tally in a window. They may be of shorter periods than its own."""
    query = sa.select(schema.tallies).where(_tallies.start >= window.start(now))
    rows = backend.read(query.order_by(*_tallies[:3]), quick=False)
    return [(start, name, Sums(*sums)) for _, start, name, *sums in rows]
