"""Every user's events. All else reaches them through the `Histories` protocol."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from palate.compute import Array
from palate.compute.sorting import group, runs
from palate.data.ids import Id, Vocabulary
from palate.data.interactions import (
    NO_INTERACTIONS,
    RECORD_BYTES,
    Interaction,
    Interactions,
    is_among,
    label_pairs,
    merge_pairs,
    to_bytes,
    without_items,
)
from palate.data.log import Log
from palate.data.scale import Scale


class HistoryTable(NamedTuple):
    """A value that nothing changes: user u has `rows[starts[u]:starts[u + 1]]`."""

    users: Vocabulary
    starts: Array
    rows: Interactions

    @classmethod
    def empty(cls) -> HistoryTable:
        return cls(Vocabulary(), np.zeros(1, np.int64), NO_INTERACTIONS)

    @classmethod
    def of_log(cls, log: Log) -> HistoryTable:
        starts, log = log.by_user()
        return cls(log.user_ids, starts, log.interactions)

    @classmethod
    def of_records(cls, records: Sequence[bytes], users: Iterable[Id] = ()) -> HistoryTable:
        starts = np.cumsum([0, *map(len, records)]) // RECORD_BYTES
        return cls(Vocabulary(users), starts, Interactions.from_bytes(b"".join(records)))

    @classmethod
    def whole(cls, blocks: Iterable[HistoryTable]) -> HistoryTable:
        if len(parts := list(blocks)) < 2:
            return parts[0] if parts else cls.empty()
        users = Vocabulary(id for part in parts for id in part.users.ids)
        starts = np.concatenate([[0], *(part.counts for part in parts)]).cumsum()
        return cls(users, starts, Interactions.concatenated([part.rows for part in parts]))

    def take(self, users: Array) -> HistoryTable:
        """Some users' events, in that order and with no names."""
        starts, places = runs(self.starts, users)
        return HistoryTable(Vocabulary(), starts, self.rows.select(places))

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), self.counts)

    def of(self, user: int) -> Interactions:
        return self.rows.select(slice(self.starts.item(user), self.starts.item(user + 1)))

    def select(self, keep: Array) -> HistoryTable:
        kept = np.flatnonzero(keep)
        return HistoryTable(self.users, kept.searchsorted(self.starts), self.rows.select(kept))

    def merged(self, scale: Scale, n_items: int) -> HistoryTable:
        """With one row for each pair of user and item."""
        pairs = label_pairs(self.owners, len(self.starts) - 1, self.rows.items, n_items)
        kept, rows = merge_pairs(self.rows, pairs, scale)
        return (
            self
            if isinstance(kept, slice)
            else HistoryTable(self.users, kept.searchsorted(self.starts), rows)
        )


class Histories(Protocol):
    """Its callers hold a lock, but to `fetch` and to go through a scan."""

    def fetch(self, users: Iterable[str]) -> None:
        """Have these at hand, where that takes time."""

    def get(self, user: str) -> Interactions: ...

    def gather(self, users: list[str]) -> HistoryTable:
        """Some users' events, in that order and with no names."""

    def append(self, user: str, *events: Interaction) -> None: ...

    def erase(self, user: str, items: Collection[int] | None = None) -> None:
        """The user's events with some items; or the user, row and all."""

    def scan(self) -> Iterator[HistoryTable]:
        """Quickly fix a moment, and slowly list everything as it was then, in blocks of users."""

    def row(self, user: str) -> int:
        """What the posterior knows the user by, or -1."""

    def rename(self, old: str, new: str) -> None:
        """Give a user's row and events to a name that has neither."""


class PackedHistories:
    """A table in memory, with the changes since laid over it. Each scan packs those in."""

    def __init__(self, table: HistoryTable) -> None:
        self._table = table._replace(users=Vocabulary(table.users.ids))
        self._appended: dict[str, bytes] = {}
        self._retracted: dict[
            str, frozenset[int]
        ] = {}  # the items whose rows in the table are void
        self._erased: list[int] = []  # users' rows
        # While a scan runs: the calls since it began, and at last the histories that it packed.
        self._since_scan: list[Any] | None = None
        self._packed: tuple[list[Any], PackedHistories] | None = None

    def fetch(self, users: Iterable[str]) -> None:
        """All are at hand."""

    def users(self) -> Iterable[Id]:
        """In the order that they came, and those of a log in their own types."""
        rows, ids = self._table.users.rows, self._table.users.ids
        return [*map(ids.__getitem__, rows.values()), *(x for x in self._appended if x not in rows)]

    def row(self, user: str) -> int:
        return self._table.users.rows.get(user, -1)

    def get(self, user: str) -> Interactions:
        row, appended = self.row(user), self._appended.get(user)
        if row < 0:
            return Interactions.from_bytes(appended) if appended else NO_INTERACTIONS
        events = self._table.of(row)
        if retracted := self._retracted.get(user):
            events = events.select(~is_among(events.items, retracted))
        return events.joined(Interactions.from_bytes(appended)) if appended else events

    def gather(self, users: list[str]) -> HistoryTable:
        rows = np.array(list(map(self.row, users)))
        if rows.min() < 0 or not (
            self._appended.keys().isdisjoint(users) and self._retracted.keys().isdisjoint(users)
        ):
            own = list(map(self.get, users))
            starts = np.cumsum([0, *(events.size for events in own)])
            return HistoryTable(Vocabulary(), starts, Interactions.concatenated(own))
        return self._table.take(rows)

    def append(self, user: str, *events: Interaction) -> None:
        if self._since_scan is not None:
            self._note(PackedHistories.append, user, *events)
        if events:
            self._appended[user] = self._appended.get(user, b"") + to_bytes(events)

    def erase(self, user: str, items: Collection[int] | None = None) -> None:
        self._note(PackedHistories.erase, user, items)
        appended, retracted = self._appended.pop(user, b""), self._retracted.pop(user, frozenset())
        if items is None:
            if (row := self._table.users.erase(user)) >= 0:
                self._erased.append(row)
            return
        if self.row(user) >= 0:
            self._retracted[user] = retracted.union(items)
        if kept := appended and without_items(appended, items):
            self._appended[user] = kept

    def rename(self, old: str, new: str) -> None:
        self._note(PackedHistories.rename, old, new)
        if self.row(old) >= 0:
            self._table.users.rename(old, new)
        overlays: Any = self._appended, self._retracted
        for overlay in overlays:
            if old in overlay:
                overlay[new] = overlay.pop(old)

    def _note(self, *call: Any) -> None:
        self._take_up_scan()
        if self._since_scan is not None:
            self._since_scan.append(call)

    def _take_up_scan(self) -> None:
        """Become what the latest scan packed, with every call since made again on it."""
        if self._packed and self._packed[0] is self._since_scan:
            calls, packed = self._packed
            for method, *arguments in calls:
                method(packed, *arguments)
            vars(self).update(vars(packed))

    def scan(self) -> Iterator[HistoryTable]:
        """One block, in which a user's row is that of every later scan, and so of a fit."""
        self._take_up_scan()
        table = self._table._replace(users=Vocabulary(self._table.users.ids))
        if not (self._appended or self._retracted or self._erased):
            return iter([table])
        changes = self._appended.copy(), self._retracted.copy(), self._erased.copy()
        calls = self._since_scan = list[Any]()

        def pack() -> Iterator[HistoryTable]:
            whole = _with_changes(table, *changes)
            (packed := PackedHistories(whole)).row("")  # builds its index now, outside the lock
            if calls is self._since_scan:
                self._packed = calls, packed
            yield whole

        return pack()


def _with_changes(
    table: HistoryTable,
    appended: dict[str, bytes],
    retracted: dict[str, frozenset[int]],
    erased: list[int],
) -> HistoryTable:
    users, owners, rows = Vocabulary(table.users.ids), table.owners, table.rows
    if erased or retracted:
        keep = np.repeat(~np.isin(np.arange(len(users)), erased), table.counts)
        for user, items in retracted.items():
            own = slice(*table.starts[users.rows[user] :][:2])
            keep[own] = ~is_among(rows.items[own], items)
        owners, rows = owners[keep], rows.select(keep)
    counts = [len(records) // RECORD_BYTES for records in appended.values()]
    owners = np.append(
        owners, np.repeat(np.array(list(map(users.add, appended)), np.int32), counts)
    )
    starts, order = group(owners, len(users))
    rows = rows.joined(Interactions.from_bytes(b"".join(appended.values())))
    return HistoryTable(users, starts, rows.select(order))
