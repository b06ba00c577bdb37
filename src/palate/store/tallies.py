"""Sums over periods of time, from which a report is read at once. See docs/formats.md."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from palate.store import schema
from palate.store.backends import Backend
from palate.store.schema import DecisionRow, Sums

MINUTE = 60
_LONGEST_NAME = 400  # characters, which an index of PostgreSQL can hold as JSON
_tallies, _totals = schema.tallies.c, schema.item_totals.c


class Window(NamedTuple):
    span: int  # seconds in a period
    periods: int

    def start(self, now: float) -> int:
        """The last period is the one that is under way."""
        return (int(now // self.span) - self.periods + 1) * self.span


WINDOWS = {"hour": Window(MINUTE, 60), "day": Window(3600, 24), "month": Window(86_400, 30)}
KINDS = TRAFFIC, ITEM, ERROR = "traffic", "item", "error"


class Changes:
    """Amounts to add to the tallies. Each lives in the shortest window that holds its time."""

    def __init__(self, now: float) -> None:
        self._starts = [(window.span, window.start(now)) for window in WINDOWS.values()]
        self._sums = defaultdict[tuple[Any, ...], list[float]](lambda: [0] * len(Sums._fields))

    def _period(self, time: float) -> tuple[int, int] | None:
        for span, start in self._starts:
            if time >= start:
                return span, int(time // span) * span
        return None

    def _add(self, period: tuple[int, int], kind: str, name: str, sums: Sums, sign: int) -> None:
        own = self._sums[period[0], kind, period[1], name]
        for at, amount in enumerate(sums):
            own[at] += sign * amount

    def add(self, time: float, kind: str, name: str, sums: Sums) -> None:
        if period := self._period(time):
            self._add(period, kind, name, sums, 1)

    def age(self, rows: Iterable[Sequence[Any]]) -> None:
        """Move tallies that have left their window to the next, if there is one."""
        for span, kind, start, name, *sums in rows:
            self._add((span, start), kind, name, Sums(*sums), -1)
            self.add(start, kind, name, Sums(*sums))

    def count(self, decisions: Iterable[DecisionRow], sign: int = 1) -> None:
        """The decisions themselves, and what they have earned."""
        groups = defaultdict[Any, list[DecisionRow]](list)
        for row in decisions:
            groups[self._period(row.time), _group(row)].append(row)
            if row.rewards:
                self.credit(row, sign)
        for (period, group), rows in groups.items():
            if period:
                slates = json.loads(f"[{','.join(row.items for row in rows)}]")
                shown = Counter(item for slate in slates for item in slate)
                explored = sum(row.explored or 0 for row in rows)
                self._add(period, TRAFFIC, group, Sums(len(rows), shown.total(), explored), sign)
                for item, times in shown.items():
                    self._sums[period[0], ITEM, period[1], _name(item)][0] += sign * times

    def credit(self, row: DecisionRow, sign: int = 1) -> None:
        """What a decision has earned."""
        if (earned := row.earned) and (period := self._period(row.time)):
            self._add(period, TRAFFIC, _group(row), Sums.of_reward(sum(earned.values())), sign)
            for item in row.shown:
                if str(item) in earned:
                    self._add(period, ITEM, _name(item), Sums.of_reward(earned[str(item)]), sign)

    def write(self, backend: Backend, connection: sa.Connection) -> None:
        totals = Changes(0)._sums
        for (span, kind, _, name), sums in self._sums.items():
            if kind == ITEM:
                totals[name, span] = [a + b for a, b in zip(totals[name, span], sums, strict=True)]
        for table, found in ((schema.tallies, self._sums), (schema.item_totals, totals)):
            rows = [(*key, *sums) for key, sums in found.items() if any(sums)]
            backend.insert(connection, table, rows, adding=Sums._fields)
            # A row that was counted down to nothing would still name its item.
            if fewer := [key for key, sums in found.items() if min(sums) < 0]:
                keys = table.c[: len(fewer[0])]
                empty = sa.delete(table).where(table.c.number == 0, table.c.rewarded == 0)
                connection.execute(
                    empty.where(*(key == sa.bindparam(f"own_{key.name}") for key in keys)),
                    [{f"own_{k.name}": v for k, v in zip(keys, own, strict=True)} for own in fewer],
                )


def _group(row: DecisionRow) -> str:
    return "random" if row.at_random else "policy"


def _name(item: Any) -> str:
    """JSON, so that an id keeps its type."""
    if isinstance(item, int):
        return str(item)
    return json.dumps(item[:_LONGEST_NAME], ensure_ascii=False)


def aged(now: float, limit: int) -> sa.CompoundSelect[Any]:
    """The tallies that have left their window."""
    each = (
        sa.select(schema.tallies)
        .where(_tallies.span == window.span, _tallies.kind.in_(KINDS))
        .where(_tallies.start < window.start(now))
        for window in WINDOWS.values()
    )
    return sa.union_all(*each).limit(limit)


def periods(window: Window, now: float) -> sa.Select[Any]:
    """(kind, name, start, *sums) for the traffic and errors in a window."""
    spans = [own.span for own in WINDOWS.values() if own.span <= window.span]
    return sa.select(*_tallies[("kind", "name", "start", *Sums._fields)]).where(
        _tallies.span.in_(spans),
        _tallies.kind.in_([TRAFFIC, ERROR]),
        _tallies.start >= window.start(now),
    )


def top_items(window: Window, by: str, k: int) -> sa.Select[Any]:
    """(name, how many items were shown in all, *sums) for the k that lead in one of the sums."""
    sums = (sa.func.sum(_totals[name]).label(name) for name in Sums._fields)
    shown = (
        sa.select(_totals.name, *sums)
        .where(_totals.span <= window.span)
        .group_by(_totals.name)
        .subquery()
    )
    leading = shown.c[by].desc(), shown.c.number.desc(), shown.c.name
    return sa.select(shown.c.name, sa.func.count().over(), *shown.c[1:]).order_by(*leading).limit(k)
