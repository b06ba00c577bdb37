"""A store that replicas share."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from palate.store.backends import LOCK_WAIT, Backend, repeating

_WRITE_LOCK, _UPKEEP_LOCK = 0x70616C01, 0x70616C02  # advisory locks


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
        try:
            with repeating(lambda: connection.execute(sa.select(1)), self._PING):
                yield
        finally:
            with contextlib.suppress(sa.exc.DBAPIError):
                connection.rollback()
