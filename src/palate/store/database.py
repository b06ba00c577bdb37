"""The event store, on SQLite or PostgreSQL. See docs/formats.md."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sa

from palate.errors import InputError

_WRITE_LOCK, _UPKEEP_LOCK = 0x70616C01, 0x70616C02  # PostgreSQL's advisory locks
_PART_BYTES = 32 << 20
_ROWS_A_STATEMENT = 500


class Unavailable(OSError):
    """The store cannot be used just now. Nothing was acknowledged."""


class EventRow(NamedTuple):
    sequence: int
    time: float
    kind: str
    user: str | None = None
    item: str | None = None
    value: float | None = None
    detail: str | None = None  # JSON
    decision: str | None = None
    event_id: str | None = None


class DecisionRow(NamedTuple):
    id: str
    time: float
    user: str | None
    items: str  # JSON, like the next and `context`
    propensities: str
    estimated: bool
    context: str
    version: int


class Snapshot(NamedTuple):
    version: int
    sequence: int
    origin: str  # the checksum of the model file that it descends from


class Store:
    def __init__(self, location: str, create: bool = True) -> None:
        try:
            url = (
                sa.make_url(location)
                if "://" in location
                else sa.URL.create("sqlite", database=location)
            )
        except (sa.exc.ArgumentError, ValueError):
            raise InputError(
                "the store is neither a path nor a URL such as postgresql://user@host/db"
            ) from None
        self.shared = url.get_backend_name() in ("postgresql", "postgres")
        self._password = url.password or url.query.get("password")
        self.name = (
            f"{url.host or 'localhost'}/{url.database}" if self.shared else str(url.database)
        )
        if self.shared:
            waits = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
            self._engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"), connect_args=waits, hide_parameters=True
            )
            sa.event.listen(self._engine, "connect", _configure_postgresql)
        elif url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
            raise InputError("the store must be a SQLite file or a postgresql:// URL")
        elif not create and not Path(self.name).is_file():
            raise InputError(f"{self.name}: no such file")
        else:
            self._engine = sa.create_engine(url, connect_args={"timeout": 2}, hide_parameters=True)
            sa.event.listen(self._engine, "connect", _configure_sqlite)
        self._mark = "%s" if self.shared else "?"
        self._writing, self._upkeep = threading.Lock(), threading.Lock()
        self._migrate(create)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _connection(self, reading: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                # A lone read needs no transaction, which saves two round trips.
                yield (
                    connection.execution_options(isolation_level="AUTOCOMMIT")
                    if reading and self.shared
                    else connection
                )
                connection.commit()
        except sa.exc.DBAPIError as error:
            cause = (str(error.orig).splitlines() or ["no reason given"])[0]
            cause = cause.replace(str(self._password), "***") if self._password else cause
            raise Unavailable(f"the store {self.name} is unavailable: {cause}") from None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        """One writer at a time, so sequence numbers commit in order."""
        with self._writing, self._connection() as connection:
            connection.exec_driver_sql(
                f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})" if self.shared else "BEGIN IMMEDIATE"
            )
            yield connection

    def _run(self, connection: sa.Connection, sql: str, *values: Any) -> sa.CursorResult[Any]:
        return connection.exec_driver_sql(sql.replace("?", self._mark), values)

    def _insert(
        self, connection: sa.Connection, table: str, rows: Sequence[tuple[Any, ...]]
    ) -> None:
        # Many rows a statement: the driver gives up the GIL for each statement, and waits to get it back.
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            marks = ",".join([f"({_marks(some[0])})"] * len(some))
            repeat = " ON CONFLICT DO NOTHING" if table == "decisions" else ""
            self._run(
                connection,
                f"INSERT INTO {table} VALUES {marks}{repeat}",
                *itertools.chain.from_iterable(some),
            )

    def _migrate(self, create: bool) -> None:
        config = alembic.config.Config()
        config.set_main_option("script_location", "palate.store:migrations")
        with self._transaction() as connection:
            tables = sa.inspect(connection).get_table_names()
            if "alembic_version" not in tables and (
                not create or {"events", "decisions", "snapshots"} & {*tables}
            ):
                raise InputError(f"{self.name}: is not a Palate store")
            config.attributes["connection"] = connection
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError:
                raise InputError(
                    f"{self.name}: its schema is from a newer Palate, or another program"
                ) from None

    def append(
        self,
        events: Sequence[EventRow],
        decisions: Sequence[DecisionRow] = (),
        erase: Sequence[str] = (),
    ) -> list[EventRow | None]:
        """Commit a group. Returns each event with its sequence number, or None if it was a retry.

        The rows of the users in `erase` go in the same transaction, those of this group included.
        """
        with self._transaction() as connection:
            names, seen = (
                [event.event_id for event in events if event.event_id is not None],
                set[str](),
            )
            for start in range(0, len(names), 5000):
                some = names[start : start + 5000]
                seen.update(
                    self._run(
                        connection,
                        f"SELECT event_id FROM events WHERE event_id IN ({_marks(some)})",
                        *some,
                    ).scalars()
                )
            sequence = self._last(connection) if events else 0
            stored: list[EventRow | None] = []
            for event in events:
                if event.event_id in seen:
                    stored.append(None)
                    continue
                if event.event_id is not None:
                    seen.add(event.event_id)
                sequence += 1
                stored.append(EventRow(sequence, *event[1:]))
            self._insert(connection, "events", [event for event in stored if event])
            self._insert(connection, "decisions", decisions)
            for table in ("events", "decisions") if erase else ():
                self._run(
                    connection, f'DELETE FROM {table} WHERE "user" IN ({_marks(erase)})', *erase
                )
        return stored

    def _last(self, connection: sa.Connection) -> int:
        return self._run(connection, "SELECT max(sequence) FROM events").scalar() or 0

    def _pages(self, table: str, column: str, after: Any) -> Iterator[Sequence[Any]]:
        while True:
            with self._connection(reading=True) as connection:
                page = self._run(
                    connection,
                    f"SELECT * FROM {table} WHERE {column} > ? ORDER BY {column} LIMIT 20000",
                    after,
                ).all()
            yield page
            if len(page) < 20_000:
                return
            after = page[-1][0]

    def events(self, after: int = 0) -> Iterator[EventRow]:
        return map(
            EventRow._make, itertools.chain.from_iterable(self._pages("events", "sequence", after))
        )

    def decisions(self) -> Iterator[DecisionRow]:
        return map(
            DecisionRow._make, itertools.chain.from_iterable(self._pages("decisions", "id", ""))
        )

    def decision(self, id: str) -> DecisionRow | None:
        with self._connection(reading=True) as connection:
            row = self._run(connection, "SELECT * FROM decisions WHERE id = ?", id).first()
        return DecisionRow._make(row) if row else None

    def slates(self, users: list[str], since: float, but: str) -> Sequence[Any]:
        """Each user's latest (user, time, id, items), but for ids that end so. PostgreSQL only."""
        latest = (
            'SELECT "user", time, id, items FROM decisions WHERE "user" = name AND time > ? '
            "AND id NOT LIKE ? ORDER BY time DESC LIMIT 100"
        )
        sql = f"SELECT slate.* FROM unnest(?::text[]) name, LATERAL ({latest}) slate"
        with self._connection(reading=True) as connection:
            return self._run(connection, sql, users, since, f"%{but}").all()

    def has(self, event_id: str) -> bool:
        with self._connection(reading=True) as connection:
            return bool(
                self._run(connection, "SELECT 1 FROM events WHERE event_id = ?", event_id).first()
            )

    def expire(self, before: float) -> None:
        """Drop old decisions, a few at a time so that feedback does not wait."""
        some = "SELECT id FROM decisions WHERE time < ? LIMIT 5000"
        for _ in range(1000):
            with self._transaction() as connection:
                if not self._run(
                    connection, f"DELETE FROM decisions WHERE id IN ({some})", before
                ).rowcount:
                    return

    def snapshot(self) -> Snapshot | None:
        with self._connection(reading=True) as connection:
            row = self._run(
                connection, "SELECT version, sequence, origin FROM snapshots WHERE part = 0"
            ).first()
        return Snapshot._make(row) if row else None

    def snapshot_data(self) -> bytes:
        with self._connection(reading=True) as connection:
            return b"".join(
                self._run(connection, "SELECT data FROM snapshots ORDER BY part").scalars()
            )

    def replace_snapshot(self, about: Snapshot, data: bytes) -> None:
        with self._transaction() as connection:
            self._run(connection, "DELETE FROM snapshots")
            for part, start in enumerate(range(0, len(data), _PART_BYTES)):
                self._insert(
                    connection, "snapshots", [(part, *about, data[start : start + _PART_BYTES])]
                )

    def scrub(self) -> None:
        """Leave no copy of deleted rows in SQLite's write-ahead log."""
        if not self.shared:
            with self._writing, self._connection() as connection:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise Unavailable(
                        f"the store {self.name} is being read, so it is not yet scrubbed"
                    )

    @contextlib.contextmanager
    def upkeep(self) -> Iterator[None]:
        """One refit or snapshot at a time, among all who share the store."""
        with self._upkeep, self._connection() as connection:
            if self.shared:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPKEEP_LOCK})")
            yield

    def copy_to(self, other: "Store") -> int:
        """Copy everything into an empty store, in one transaction. Returns the number of events."""
        count = 0
        with self._transaction(), other._transaction() as connection:
            if other._last(connection) or other._run(connection, "SELECT 1 FROM snapshots").first():
                raise InputError(f"{other.name}: already holds data, and must be empty")
            for table, column, start in (
                ("events", "sequence", 0),
                ("decisions", "id", ""),
                ("snapshots", "part", -1),
            ):
                for page in self._pages(table, column, start):
                    rows = [
                        (*row[:5], bool(row[5]), *row[6:]) if table == "decisions" else tuple(row)
                        for row in page
                    ]
                    for some in [[row] for row in rows] if table == "snapshots" else [rows]:
                        other._insert(connection, table, some)
                    count += len(rows) * (table == "events")
        return count


def _marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


def _configure_postgresql(connection: Any, _: Any) -> None:
    # A statement prepared while its table was small would otherwise go on scanning all of it.
    connection.execute("SET enable_seqscan = off")
    # The penalty on a scan that cannot be avoided would set off a second of compiling.
    connection.execute("SET jit = off")
    connection.commit()


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "secure_delete=ON",
        "cache_size=-32000",
        "journal_size_limit=67108864",
    ):
        connection.execute(f"PRAGMA {pragma}")
