"""Leases that put off checkpoints, so that users' rows stand still while a process reads the model.

They are rows and not locks, so they hold no connection of a pooler's, and reach past SQLite's one service.
A reader checks what it read, so a lease that lapses or cannot be written costs only another try.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator

import sqlalchemy as sa

from palate.store import schema
from palate.store.backends import Backend, repeating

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
        id = uuid.uuid4().hex
        self._set(id, _LEASE)
        try:
            with repeating(lambda: self._set(id, _LEASE), _RENEWAL):
                yield
        finally:
            self._set(id, 0)

    def _set(self, id: str, seconds: float) -> None:
        backend, now = self._backend, time.time()
        old = sa.delete(schema.readers).where((_readers.id == id) | (_readers.until < now))
        with contextlib.suppress(OSError), backend.transaction(quick=False) as connection:
            connection.execute(old)
            backend.insert(connection, schema.readers, [(id, now + seconds)] * bool(seconds))
