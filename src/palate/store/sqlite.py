"""A store in one file, for one service."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from palate.errors import InputError
from palate.store import slack
from palate.store.backends import LOCK_WAIT, Backend

_LOG_BYTES = 4 << 20  # from which the write-ahead log is folded into the file


class SQLite(Backend):
    shared, _insert = False, sqlite.insert

    def __init__(self, url: sa.URL) -> None:
        super().__init__(str(url.database), url, connect_args={"timeout": LOCK_WAIT})
        sa.event.listen(self.engine, "connect", _configure_sqlite)
        self._writing = threading.Lock()
        self._path = path = Path(self.name).resolve()
        self._log, self._has_written = Path(f"{path}-wal"), False
        self._sole_writer = filelock.FileLock(f"{path}-lock", thread_local=False)
        self._turn = filelock.FileLock(f"{path}-turn", thread_local=False, poll_interval=0.001)

    def close(self) -> None:
        if self._has_written:  # or SQLite would fold the log in as it closes, and wipe nothing
            with contextlib.suppress(OSError), self._writing, self._turn:
                self._fold_log()
        self._has_written = False
        super().close()
        if file := vars(self).pop("_file", None):
            file.close()
        self._sole_writer.release()

    def claim(self) -> None:
        try:
            self._sole_writer.acquire(timeout=1)
        except filelock.Timeout:
            raise InputError(
                f"{self.name}: another service is using it; stop that first (replicas need PostgreSQL)"
            ) from None

    @contextlib.contextmanager
    def transaction(self, quick: bool = True, ordered: bool = True) -> Iterator[sa.Connection]:
        # Waiting behind the service's own checkpoint or refit is no failure, but SQLite would give up.
        with self._writing, self._turn:
            if self._has_written and self._log.stat().st_size > _LOG_BYTES:
                self._fold_log()
            with self.connection(quick) as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                self._has_written = True
                yield connection

    @functools.cached_property
    def _file(self) -> BinaryIO:
        return self._path.open("r+b", buffering=0)

    def _fold_log(self, every_page: bool = False) -> bool:
        """Checkpoint the log, and wipe the slack of its pages. False if a reader prevents that."""
        with self.connection(quick=False) as writer, self.connection(quick=False) as other:
            writer.exec_driver_sql(
                "BEGIN IMMEDIATE"
            )  # so that no program changes the file meanwhile
            size = writer.exec_driver_sql("PRAGMA page_size").scalar_one()
            is_busy, frames, done = other.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
            if is_busy or done < frames:
                return False
            if frames or every_page:
                pages = None if every_page else slack.pages_in_log(self._log, frames, size)
                slack.wipe(self._file, size, pages)
            return True

    def scrub(self, every_page: bool = False) -> None:
        deadline = time.monotonic() + LOCK_WAIT
        with self._writing, self._turn:
            while not (is_folded := self._fold_log(every_page)) and time.monotonic() < deadline:
                time.sleep(0.002)
            with self.connection(quick=False) as connection:
                run = connection.exec_driver_sql
                if not is_folded or run("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise self.unavailable("it is being read, so it is not yet scrubbed")
                # Its cache has pages as they were before the wipe. Other connections now drop theirs.
                run("PRAGMA shrink_memory")


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "secure_delete=ON",
        "cache_size=-32000",
        "wal_autocheckpoint=0",
        f"journal_size_limit={_LOG_BYTES}",
    ):
        connection.execute(f"PRAGMA {pragma}")
