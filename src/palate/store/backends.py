"""Connections, transactions and locks, on SQLite and on PostgreSQL."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from palate.errors import InputError

LOCK_WAIT = 2  # seconds
MAX_VARIABLES = 999  # in a statement, for SQLite before 3.32
_WRITE_LOCK, _UPKEEP_LOCK = 0x70616C01, 0x70616C02  # PostgreSQL's advisory locks


class Unavailable(OSError):
    """The store cannot be used just now. Nothing was acknowledged."""


class Backend:
    shared: bool  # whether several services may use it at once
    _insert: Any

    def __init__(self, name: str, url: sa.URL, **options: Any) -> None:
        self.name, self._password = name, url.password or url.query.get("password")
        self.engine = sa.create_engine(url, hide_parameters=True, **options)
        self._upkeep = threading.Lock()
        self._begun: dict[object, float] = {}
        self._insertion = functools.cache(self._compile_insertion)

    def close(self) -> None:
        self.engine.dispose()

    def unavailable(self, cause: str) -> Unavailable:
        cause = cause.replace(str(self._password), "***") if self._password else cause
        return Unavailable(f"the store {self.name} is unavailable: {cause}")

    @property
    def longest_wait(self) -> float:
        """Seconds for which some call that should be quick has gone unanswered."""
        return time.monotonic() - min(self._begun.copy().values(), default=time.monotonic())

    @contextlib.contextmanager
    def connection(self, quick: bool = True) -> Iterator[sa.Connection]:
        if quick:
            self._begun[call := object()] = time.monotonic()
        try:
            with self.engine.connect() as connection:
                yield connection
                connection.commit()
        except sa.exc.DBAPIError as error:
            raise self.unavailable(
                (str(error.orig).splitlines() or ["no reason given"])[0]
            ) from None
        finally:
            if quick:
                del self._begun[call]

    def read(self, query: sa.Executable, quick: bool = True, **values: Any) -> Sequence[Any]:
        with self.connection(quick) as connection:
            if self.shared:
                # A lone read needs no transaction, which saves two round trips.
                connection.execution_options(isolation_level="AUTOCOMMIT")
            return connection.execute(query, values).all()

    def transaction(
        self, quick: bool = True, ordered: bool = True
    ) -> contextlib.AbstractContextManager[sa.Connection]:
        """Those that are `ordered` run one at a time, so sequence numbers commit in order."""
        raise NotImplementedError

    def take_turn(self, connection: sa.Connection) -> None:
        """Make the rest of a transaction ordered."""

    def insert(
        self,
        connection: sa.Connection,
        table: sa.TableClause,
        rows: Sequence[Sequence[Any]],
        unless_there: bool = False,
        adding: tuple[str, ...] = (),
    ) -> None:
        """Where a row is there already, the columns in `adding` add to its own. The rest are its key."""
        # Many rows a statement: the driver gives up the GIL for each, and waits to get it back.
        for some in in_parts(rows, len(table.c)):
            values = tuple(itertools.chain.from_iterable(some))
            statement = self._insertion(table, len(some), unless_there, adding)
            connection.exec_driver_sql(statement, values)

    def _compile_insertion(
        self, table: sa.TableClause, rows: int, unless_there: bool, adding: tuple[str, ...]
    ) -> str:
        blanks: Any = [[sa.bindparam(None) for _ in table.c] for _ in range(rows)]
        insert = type(self)._insert(table).values(blanks)
        if adding:
            sums = {name: table.c[name] + insert.excluded[name] for name in adding}
            key = [column.name for column in table.c if column.name not in adding]
            insert = insert.on_conflict_do_update(index_elements=key, set_=sums)
        return str(
            (insert.on_conflict_do_nothing() if unless_there else insert).compile(self.engine)
        )

    @contextlib.contextmanager
    def upkeep(self, wait: bool) -> Iterator[bool]:
        """One refit or snapshot at a time. False if another has its turn, and this will not `wait`."""
        with contextlib.ExitStack() as stack:
            if has_turn := self._upkeep.acquire(wait):
                stack.callback(self._upkeep.release)
            yield has_turn

    def claim(self) -> None:
        """Refuse if a service has it to itself, and keep others out until `close`."""

    def scrub(self) -> None:
        """Leave no copy of deleted rows in a write-ahead log that Palate controls."""


class SQLite(Backend):
    shared, _insert = False, sqlite.insert

    def __init__(self, url: sa.URL) -> None:
        super().__init__(str(url.database), url, connect_args={"timeout": LOCK_WAIT})
        sa.event.listen(self.engine, "connect", _configure_sqlite)
        self._writing = threading.Lock()
        path = Path(self.name).resolve()
        self._sole_writer = filelock.FileLock(f"{path}-lock", thread_local=False)
        self._turn = filelock.FileLock(f"{path}-turn", thread_local=False, poll_interval=0.001)

    def close(self) -> None:
        super().close()
        self._sole_writer.release()

    def claim(self) -> None:
        try:
            self._sole_writer.acquire(timeout=1)
        except filelock.Timeout:
            raise InputError(
                f"{self.name}: another service is using it; stop that first (replicas need PostgreSQL)"
            ) from None

    @contextlib.contextmanager
    def _writer(self, quick: bool) -> Iterator[sa.Connection]:
        # Waiting behind the service's own checkpoint or refit is no failure, but SQLite would give up.
        with self._writing, self._turn, self.connection(quick) as connection:
            yield connection

    @contextlib.contextmanager
    def transaction(self, quick: bool = True, ordered: bool = True) -> Iterator[sa.Connection]:
        with self._writer(quick) as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        with self._writer(quick=False) as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise self.unavailable("it is being read, so it is not yet scrubbed")


class PostgreSQL(Backend):
    """Keeps nothing in a session, since a pooler may give each transaction to another."""

    shared, _insert = True, postgresql.insert
    # A frozen replica loses its locks once it has been silent for so long.
    _SILENCE_IN_COMMIT, _SILENCE_IN_UPKEEP = "10s", "30s"
    _PING = 1.0  # seconds

    def __init__(self, url: sa.URL) -> None:
        waits = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
        super().__init__(
            f"{url.host or 'localhost'}/{url.database}",
            url.set(drivername="postgresql+psycopg", query={**waits, **url.query}),
            connect_args={"prepare_threshold": None},
            isolation_level="READ COMMITTED",
            paramstyle="format",
        )

    def _begin(self, connection: sa.Connection, silence: str, then: str) -> Any:
        """A lock timeout that the server or the URL sets is kept."""
        wait = f"coalesce(nullif(current_setting('lock_timeout'), '0'), '{LOCK_WAIT}s')"
        return connection.exec_driver_sql(
            f"SELECT set_config('lock_timeout', {wait}, true), "
            f"set_config('idle_in_transaction_session_timeout', '{silence}', true), {then}"
        ).one()[-1]

    @contextlib.contextmanager
    def transaction(self, quick: bool = True, ordered: bool = True) -> Iterator[sa.Connection]:
        silence = self._SILENCE_IN_COMMIT if quick else self._SILENCE_IN_UPKEEP
        with self.connection(quick) as connection:
            self._begin(
                connection, silence, f"pg_advisory_xact_lock({_WRITE_LOCK})" if ordered else "1"
            )
            yield connection

    def take_turn(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")

    @contextlib.contextmanager
    def upkeep(self, wait: bool) -> Iterator[bool]:
        attempt = f"pg_try_advisory_xact_lock({_UPKEEP_LOCK})"
        with super().upkeep(wait) as has_turn:
            while has_turn:
                with self.connection(quick=False) as connection:
                    if self._begin(connection, self._SILENCE_IN_UPKEEP, attempt):
                        with self._kept_alive(connection):
                            yield True
                        return
                has_turn = wait
                time.sleep(0.1 * wait)
            yield False

    @contextlib.contextmanager
    def _kept_alive(self, connection: sa.Connection) -> Iterator[None]:
        """Losing it costs only the lock: a snapshot replaces no other than the one it expects."""
        done = threading.Event()

        def ping() -> None:
            with contextlib.suppress(sa.exc.DBAPIError):
                while not done.wait(self._PING):
                    connection.execute(sa.select(1))

        (pinging := threading.Thread(target=ping, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            pinging.join()
            with contextlib.suppress(sa.exc.DBAPIError):
                connection.rollback()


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


def in_parts(rows: Sequence[Any], variables_each: int = 1) -> Iterator[Sequence[Any]]:
    """As many at a time as one statement can take."""
    size = MAX_VARIABLES // variables_each
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "secure_delete=ON",
        "cache_size=-32000",
        "journal_size_limit=67108864",
    ):
        connection.execute(f"PRAGMA {pragma}")
