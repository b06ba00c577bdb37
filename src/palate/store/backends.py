"""Connections, transactions and locks: what SQLite and PostgreSQL have in common."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

LOCK_WAIT = 2  # seconds
MAX_VARIABLES = 999  # in a statement, for SQLite before 3.32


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

    def scrub(self, every_page: bool = False) -> None:
        """Leave no copy of deleted rows in files that Palate controls."""


@contextlib.contextmanager
def repeating(work: Callable[[], object], seconds: float) -> Iterator[None]:
    """Do `work` so often in another thread, until the block ends or its connection is lost."""
    done = threading.Event()

    def repeat() -> None:
        with contextlib.suppress(sa.exc.DBAPIError):
            while not done.wait(seconds):
                work()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def in_parts(rows: Sequence[Any], variables_each: int = 1) -> Iterator[Sequence[Any]]:
    """As many at a time as one statement can take."""
    size = MAX_VARIABLES // variables_each
    return (rows[start : start + size] for start in range(0, len(rows), size))
