"""Keeps the tallies true to the decisions and events, a little after those are written."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from palate.store import item_tallies, rewards, schema, tallies
from palate.store.backends import Backend, in_parts
from palate.store.schema import DecisionRow, EventRow, Sums
from palate.store.tallies import Changes
from palate.store.windows import Window

# Feedback waits while a step is written, so a step is short.
_ROWS, _ITEM_BYTES = 3000, 200_000
_PATIENCE = 5.0  # seconds for which feedback waits for another replica to write its slate
_STALE_AFTER = 3 * _PATIENCE
_events, _decisions, _counted = schema.events.c, schema.decisions.c, schema.counted.c
# A decision's request can be large, and no tally needs it.
_DECISIONS = sa.select(
    *(sa.literal("") if own.name in ("propensities", "context") else own for own in _decisions)
)
_UNTIL, _SEQUENCE = (sa.select(own).scalar_subquery() for own in _counted["time", "sequence"])
_NEXT_DECISION = sa.select(sa.func.min(_decisions.time)).where(_decisions.time > _UNTIL)
_NEXT_EVENT = sa.select(schema.events).where(_events.sequence > _SEQUENCE)
_NEXT_EVENT = _NEXT_EVENT.order_by(_events.sequence).limit(1)


class Counting:
    """The tallies hold every decision up to a time, with what it earned from events up to a number."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    # Within a commit

    def admit(
        self, connection: sa.Connection, decisions: Sequence[DecisionRow], until: float
    ) -> None:
        """Just before decisions are inserted, count those that the tallies have passed, being at `until`."""
        if late := {row.id: row for row in reversed(decisions) if row.time <= until}:
            for stored in _where(connection, _decisions.id, list(late)):
                del late[stored.id]
            (changes := Changes(time.time())).count(late.values())
            changes.write(self._backend, connection)

    def delete(self, connection: sa.Connection, column: str, values: Sequence[str]) -> None:
        """Delete the decisions that have one of these ids or users, and their part in the tallies."""
        counted = _where(connection, _decisions[column], values, _decisions.time <= _UNTIL)
        (changes := Changes(time.time())).count(counted, -1)
        changes.write(self._backend, connection, tidily=True)
        for some in in_parts(values):
            connection.execute(sa.delete(schema.decisions).where(_decisions[column].in_(some)))

    # Apart from commits

    def step(self, recommender: Any, errors: Mapping[tuple[float, str], int]) -> bool:
        """Count some of what is new, and errors by their time and name. True if more is left."""
        read, now = self._backend.read, time.time()
        if not (errors or self._oldest_uncounted() or read(item_tallies.aged(now))):
            return False
        with self._backend.transaction(quick=False) as connection:
            changes = Changes(now := time.time())
            for (moment, name), count in errors.items():
                changes.add(moment, name, Sums(count))
            more_aged = changes.age(connection)
            sequence, until = connection.execute(sa.select(schema.counted)).one()
            sequence, more_events = _count_events(connection, changes, recommender, sequence, until)
            until, more_decisions = _count_decisions(connection, changes, until, now)
            connection.execute(sa.update(schema.counted).values(sequence=sequence, time=until))
            changes.write(self._backend, connection, tidily=more_aged)
        return more_events or more_decisions or more_aged

    def _oldest_uncounted(self) -> float | None:
        times = [EventRow(*row).received for row in self._backend.read(_NEXT_EVENT)]
        return min(filter(None, [*times, *self._backend.read(_NEXT_DECISION)[0]]), default=None)

    def stale_since(self, now: float) -> float | None:
        """The time from which the tallies are incomplete, unless that is moments ago."""
        oldest = self._oldest_uncounted()
        return oldest if oldest and now - oldest > _STALE_AFTER else None

    def periods(self, window: Window, now: float) -> list[tuple[int, str, Sums]]:
        return tallies.periods(self._backend, window, now)

    def top_items(self, window: Window, by: str, k: int) -> tuple[dict[Any, Sums], int]:
        return item_tallies.leaders(self._backend, window, by, k)


def _where(
    connection: sa.Connection, column: Any, values: Sequence[str], *conditions: Any
) -> list[DecisionRow]:
    queries = (_DECISIONS.where(column.in_(some), *conditions) for some in in_parts(values, 2))
    return [DecisionRow(*row) for query in queries for row in connection.execute(query)]


def _count_decisions(
    connection: sa.Connection, changes: Changes, until: float, now: float
) -> tuple[float, bool]:
    """Returns the time reached, and whether more is left."""
    later = _DECISIONS.where(_decisions.time > until).order_by(_decisions.time)
    rows, size = [], 0
    for row in connection.execute(later.where(_decisions.time <= now).limit(_ROWS)).all():
        rows.append(DecisionRow(*row))
        if (size := size + len(rows[-1].items)) > _ITEM_BYTES:
            break
    if not rows:
        return until, False
    until, is_full = rows[-1].time, size > _ITEM_BYTES or len(rows) == _ROWS
    if is_full:  # the step may have ended among decisions of one moment
        ties = connection.execute(_DECISIONS.where(_decisions.time == until))
        rows = [row for row in rows if row.time < until] + [DecisionRow(*row) for row in ties]
    changes.count(rows)
    return until, is_full


def _count_events(
    connection: sa.Connection, changes: Changes, recommender: Any, sequence: int, until: float
) -> tuple[int, bool]:
    """Write rewards beside their decisions. Returns the sequence reached, and whether more is left."""
    numbers = _events.sequence > sequence, _events.sequence < 2**62
    some = sa.select(_events.sequence).where(*numbers).order_by(_events.sequence).limit(_ROWS)
    last = connection.scalar(sa.select(sa.func.max(some.subquery().c.sequence))) or sequence
    query = sa.select(schema.events).order_by(_events.sequence)
    page = query.where(
        _events.sequence.between(sequence + 1, last), _events.kind.in_(rewards.KINDS)
    )
    events = [EventRow(*row) for row in connection.execute(page)]
    ids = {event.decision for event in events if event.decision}
    users = list({event.user for event in events if event.user})
    if recommender:
        names = [name for user in users for name in recommender.names(user)]
        related = _where(connection, _decisions.user, names, _decisions.rewards.is_not(None))
    else:
        earlier = query.where(_events.kind == "alias", _events.sequence <= sequence)
        queries = (earlier.where(_events.user.in_(some)) for some in in_parts(users, 2))
        events[:0] = [EventRow(*row) for own in queries for row in connection.execute(own)]
        aliases = (json.loads(one.detail or "") for one in events if one.kind == "alias")
        ids, related = ids.union(*(one["value"].values() for one in aliases)), []
    found = rewards.Rewards([*related, *_where(connection, _decisions.id, list(ids))], recommender)
    more, recent = last - sequence >= _ROWS, time.time() - _PATIENCE
    for event in events:
        is_early = recommender and event.decision and event.decision not in found.decisions
        if is_early and event.received > recent:
            last, more = event.sequence - 1, False
            break
        found.hear(event)
    changed = []
    for id, earned in found.earned.items():
        if (old := found.decisions[id]).earned != earned:
            new = old._replace(rewards=json.dumps(earned) if earned else None)
            changed.append({"own_id": id, "rewards": new.rewards})
            if old.time <= until:
                changes.credit(old, -1)
                changes.credit(new)
    if changed:
        own = _decisions.id == sa.bindparam("own_id")
        connection.execute(sa.update(schema.decisions).where(own), changed)
    return last, more
