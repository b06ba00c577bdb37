"""The event store: events, decisions and the model. See docs/formats.md."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.script
import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext

from palate.errors import InputError
from palate.store import schema
from palate.store.backends import Backend, in_parts
from palate.store.counting import Counting
from palate.store.generations import PAGE, Generations, erasures
from palate.store.postgresql import PostgreSQL
from palate.store.readers import Readers
from palate.store.schema import VOID, DecisionRow, EventRow, Refit
from palate.store.sqlite import SQLite

HEARTBEAT = 1.0  # seconds between a service's writes, when it has nothing else to write
_PAGE = 20_000  # rows

_events, _decisions = schema.events.c, schema.decisions.c
_WRITTEN = schema.events, schema.decisions, schema.snapshots, schema.receipts, schema.users
_LAST = sa.select(sa.func.coalesce(sa.func.max(_events.sequence), 0))
_PROGRESS = sa.select(_LAST.scalar_subquery(), schema.counted.c.time)
_RECEIVED = sa.select(schema.receipts).where(
    schema.receipts.c.fingerprint.in_(sa.bindparam("some", expanding=True))
)
_DECISION = sa.select(schema.logged_decisions).where(
    schema.logged_decisions.c.id == sa.bindparam("id")
)
_visitors = (
    sa.func.unnest(sa.cast(sa.bindparam("users"), sa.ARRAY(sa.Text)))
    .table_valued("name")
    .render_derived()
)
_latest = (
    sa.select(*_decisions["user", "time", "id", "items"])
    .where(_decisions.user == _visitors.c.name, _decisions.time > sa.bindparam("since"))
    .where(_decisions.id.not_like(sa.bindparam("own")))
    .where(_decisions.context.not_like('{"offset":%'))  # a stable page starts no cooldown
    .order_by(_decisions.time.desc())
    .limit(100)
    .lateral()
)
_SLATES = sa.select(_latest).select_from(_visitors.join(_latest, sa.true()))


class Store:
    """Without `create` it is only read, and so is left in the schema that it has.

    If `claimed`, no other service may use a SQLite store until this one is closed.
    """

    def __init__(self, location: str, create: bool = True, claimed: bool = False) -> None:
        self._backend = backend = backend_for(location, create)
        self.name, self.shared = backend.name, backend.shared
        self.close, self.upkeep, self.scrub = backend.close, backend.upkeep, backend.scrub
        self.counting, self.generations = Counting(backend), Generations(backend)
        self.readers = Readers(backend)
        try:
            if claimed:
                backend.claim()
            self.is_current = self._is_current(may_be_empty=create)
            if create and not self.is_current:
                self._migrate()
        except BaseException:
            self.close()
            raise

    @property
    def longest_wait(self) -> float:
        return self._backend.longest_wait

    def _is_current(self, may_be_empty: bool) -> bool:
        with self._backend.connection(quick=False) as connection:
            tables = {*sa.inspect(connection).get_table_names()}
            revision = MigrationContext.configure(connection).get_current_revision()
        if revision is None and (not may_be_empty or {"events", "decisions", "snapshots"} & tables):
            raise InputError(f"{self.name}: is not a Palate store")
        scripts = alembic.script.ScriptDirectory.from_config(_alembic())
        known = [script.revision for script in scripts.walk_revisions()]
        if revision not in (None, *known):
            raise InputError(f"{self.name}: its schema is from a newer Palate, or another program")
        return revision == known[0]

    def _migrate(self) -> None:
        # Replicas that start together wait for the first.
        with self.upkeep(wait=True), self._backend.transaction(quick=False) as connection:
            alembic.command.upgrade(_alembic(connection=connection), "head")
        self.is_current = True

    # Events and decisions

    def append(
        self,
        events: Sequence[EventRow],
        decisions: Sequence[DecisionRow] = (),
        erase: Sequence[str] = (),
        beat: bool = False,
        least_downtime: float | None = None,
    ) -> list[EventRow | None]:
        """Commit a group. Returns each event with its sequence number, or None if it was a retry.

        The rows of the users in `erase` go in the same transaction, those of this group included.
        A `beat` shows that a service is running, and fails if any table is locked. If none has
        for longer than `least_downtime`, a "resume" event says for how long, ahead of the group.
        """
        fingerprints, insert = [event.fingerprint() for event in events], self._backend.insert
        with self._backend.transaction() as connection:
            if beat:
                for table in _WRITTEN:
                    connection.execute(sa.delete(table).where(sa.false()))
                self._beat(connection, least_downtime)
            unseen = set(filter(None, fingerprints))
            for some in in_parts(list(unseen)):
                unseen.difference_update(connection.scalars(_RECEIVED, {"some": some}))
            insert(connection, schema.receipts, [(fingerprint,) for fingerprint in unseen])
            last, counted_until = connection.execute(_PROGRESS).one()
            sequences = itertools.count(last + 1)
            stored: list[EventRow | None] = []
            for event, fingerprint in zip(events, fingerprints, strict=True):
                is_new = fingerprint is None or fingerprint in unseen
                stored.append(EventRow(next(sequences), *event[1:]) if is_new else None)
                unseen.discard(fingerprint)
            insert(connection, schema.events, list(filter(None, stored)))
            self.counting.admit(connection, decisions, counted_until)
            insert(connection, schema.decisions, decisions, unless_there=True)
            for some in in_parts(erase):
                connection.execute(sa.delete(schema.events).where(_events.user.in_(some)))
                self.counting.delete(connection, "user", some)
                self.generations.erase(connection, some)
        return stored

    def _beat(self, connection: sa.Connection, least_downtime: float | None) -> None:
        beats, now = schema.heartbeat.c.beats, time.time()
        last = connection.scalar(sa.select(beats)) or 0
        connection.execute(sa.update(schema.heartbeat).values(beats=max(int(1000 * now), last + 1)))
        if least_downtime is not None:
            # A store that was just migrated has had no beat.
            since = last / 1000 or connection.scalar(sa.select(sa.func.max(_events.time))) or now
            if now - since > least_downtime:
                resumed = EventRow(connection.scalar(_LAST) + 1, now, "resume", value=now - since)
                self._backend.insert(connection, schema.events, [resumed])

    def void(self, refused: Sequence[EventRow]) -> None:
        """Blank events that turned out not to apply, so that no later replay or retry meets them."""
        blank = dict.fromkeys(EventRow._fields[3:])
        with self._backend.transaction() as connection:
            for event in refused:
                own = sa.update(schema.events).where(_events.sequence == event.sequence)
                connection.execute(own.values(kind=VOID, **blank))
                receipt = schema.receipts.c.fingerprint == event.fingerprint()
                connection.execute(sa.delete(schema.receipts).where(receipt))

    def has(self, event: EventRow) -> bool:
        """Whether this would be a retry."""
        return bool(self._backend.read(_RECEIVED, some=[event.fingerprint()]))

    def _pages(
        self, table: sa.TableClause, after: Any, quick: bool = False
    ) -> Iterator[Sequence[Any]]:
        while True:
            yield (page := self._backend.read(_page_of(table), quick, after=after))
            if len(page) < _page_size(table):
                return
            after = page[-1][0]

    def events(self, after: int = 0, quick: bool = False) -> Iterator[EventRow]:
        """`quick` says that a request is waiting for them."""
        return map(
            EventRow._make, itertools.chain.from_iterable(self._pages(schema.events, after, quick))
        )

    def mentions(self, users: Sequence[str]) -> bool:
        """Whether any event or decision is of one of these."""
        found = (
            sa.select(column).where(column.in_(some)).limit(1)
            for column in (_events.user, _decisions.user)
            for some in in_parts(users)
        )
        return any(map(self._backend.read, found))

    def last_sequence(self) -> int:
        return self._backend.read(_LAST)[0][0]

    def erasures(self, after: int) -> tuple[int, list[str]]:
        with self._backend.connection() as connection:
            return erasures(connection, after)

    def decisions(self) -> Iterator[DecisionRow]:
        pages = self._pages(schema.logged_decisions, "")
        return itertools.starmap(DecisionRow, itertools.chain.from_iterable(pages))

    def decision(self, id: str) -> DecisionRow | None:
        return next(itertools.starmap(DecisionRow, self._backend.read(_DECISION, id=id)), None)

    def slates(self, users: list[str], since: float, but: str) -> Sequence[Any]:
        """Each user's latest (user, time, id, items), but for ids that end so. PostgreSQL only."""
        return self._backend.read(_SLATES, users=users, since=since, own=f"%{but}")

    def drop_decisions(self, ids: Sequence[str]) -> None:
        with self._backend.transaction() as connection:
            self.counting.delete(connection, "id", ids)

    def expire(self, before: float) -> None:
        """Drop old decisions, a few at a time so that feedback does not wait. Their tallies stay."""
        some = sa.select(_decisions.id).where(_decisions.time < before).limit(5000)
        for _ in range(1000):
            with self._backend.transaction(quick=False) as connection:
                if not connection.execute(
                    sa.delete(schema.decisions).where(_decisions.id.in_(some))
                ).rowcount:
                    return

    def latest_decision(self) -> float | None:
        return self._backend.read(sa.select(sa.func.max(_decisions.time)))[0][0]

    # Refits

    def note_refit(self, refit: Refit) -> None:
        row = refit.time, refit.version, int(refit.swapped), refit.outcome
        with self._backend.transaction(quick=False, ordered=False) as connection:
            self._backend.insert(connection, schema.refits, [row], unless_there=True)

    def refits(self, since: float, limit: int) -> list[Refit]:
        """The latest first."""
        times = schema.refits.c.time
        query = sa.select(schema.refits).where(times >= since).order_by(times.desc()).limit(limit)
        return [
            Refit(*row)._replace(swapped=bool(row.swapped)) for row in self._backend.read(query)
        ]

    def has_served(self, origin: str) -> bool:
        return bool(
            self._backend.read(sa.select(schema.origins).where(schema.origins.c.checksum == origin))
        )

    # Moving

    def check_unused(self) -> None:
        """Refuse if a service is using the store. None can start on SQLite until `close`."""
        self._backend.claim()
        if not self._is_current(may_be_empty=False):
            self._migrate()
        before = self._activity()
        time.sleep(3 * HEARTBEAT * self.shared)
        if self._activity() != before:
            raise InputError(f"{self.name}: a service is using it; stop every replica first")

    def _activity(self) -> list[Any]:
        return [self._backend.read(query) for query in (sa.select(schema.heartbeat), _LAST)]

    def copy_to(self, other: Store) -> int:
        """Copy everything into an empty store, in one transaction. Returns the number of events."""
        count, target = 0, other._backend
        tables = {
            schema.events: 0,
            schema.decisions: "",
            schema.receipts: b"",
            schema.origins: "",
            schema.snapshots: -1,
            schema.checkpoints: -1,
            schema.generations: 0,
            schema.users: b"",
            schema.refits: 0,
        }
        before = self._activity()
        with target.transaction(quick=False) as connection:
            if connection.scalar(_LAST) or connection.scalar(sa.select(schema.snapshots.c.version)):
                raise InputError(f"{other.name}: already holds data, and must be empty")
            for table in (schema.heartbeat, schema.counted, schema.tallies, schema.item_tallies):
                connection.execute(sa.delete(table))
                target.insert(connection, table, self._backend.read(sa.select(table), quick=False))
            for table, start in tables.items():
                for page in self._pages(table, start):
                    if table is schema.decisions:  # SQLite has no booleans
                        page = [(*row[:5], bool(row[5]), *row[6:]) for row in page]
                    for some in zip(page) if "part" in table.c else [page]:
                        target.insert(connection, table, some)
                    count += len(page) * (table is schema.events)
            if self._activity() != before:
                raise InputError(
                    f"{self.name}: a service wrote to it meanwhile, so nothing was copied"
                )
        return count


def backend_for(location: str, create: bool) -> Backend:
    try:
        url = (
            sa.make_url(location)
            if "://" in location
            else sa.URL.create("sqlite", database=location)
        )
    except sa.exc.ArgumentError, ValueError:
        raise InputError(
            "the store is neither a path nor a URL such as postgresql://user@host/db"
        ) from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgreSQL(url)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError("the store must be a SQLite file or a postgresql:// URL")
    if not create and not Path(str(url.database)).is_file():
        raise InputError(f"{url.database}: no such file")
    return SQLite(url)


def _page_size(table: sa.TableClause) -> int:
    return PAGE if table is schema.users else _PAGE


@functools.cache
def _page_of(table: sa.TableClause) -> sa.Select[Any]:
    key = table.c[0]
    page = (
        sa.select(table).where(key > sa.bindparam("after")).order_by(key).limit(_page_size(table))
    )
    # With one bound, PostgreSQL expects a third of a table that it has not analysed, and scans it all.
    return page.where(key < sa.literal_column(str(2**62))) if table is schema.events else page


def _alembic(**attributes: Any) -> alembic.config.Config:
    config = alembic.config.Config(attributes=attributes)
    config.set_main_option("script_location", "palate.store:migrations")
    return config
