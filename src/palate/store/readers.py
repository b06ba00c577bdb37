"""Leases that put off checkpoints, so that users' rows stand still while a process reads the model.

They are rows and not locks, so they hold no connection of a pooler's, and reach past SQLite's one service.
A reader checks what it read, so a lease that lapses or cannot be written costs only another try.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import sqlalchemy as sa

from palate.store import schema
from palate.store.backends import Backend

_LEASE, _RENEWAL = 10.0, 2.0  # seconds

_readers = schema.readers.c


class Readers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def any(self) -> bool:
        query = sa.select(_readers.id).where(_readers.until > time.time())
        return bool(self._backend.read(query, quick=False))

    @contextlib.contextmanager
    def lease(self) -> Iterator[None]:
        id, done = uuid.uuid4().hex, threading.Event()

        def renew() -> None:
            while not done.wait(_RENEWAL):
                self._set(id, _LEASE)

        self._set(id, _LEASE)
        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            self._set(id, 0)

    def _set(self, id: str, seconds: float) -> None:
        backend, now = self._backend, time.time()
        old = sa.delete(schema.readers).where((_readers.id == id) | (_readers.until < now))
        with contextlib.suppress(OSError), backend.transaction(quick=False) as connection:
            connection.execute(old)
            backend.insert(connection, schema.readers, [(id, now + seconds)] * bool(seconds))
