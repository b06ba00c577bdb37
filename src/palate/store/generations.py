"""The stored model: a snapshot of its fit, a checkpoint of what events change, and a row a user.

Each fit or new model file writes a whole new generation of rows, a page at a time, while the old one
serves. One transaction then switches to it. See docs/formats.md.
"""

import contextlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from palate.errors import InputError
from palate.store import schema
from palate.store.backends import Backend, Unavailable, in_parts
from palate.store.schema import UserRow, key_of_digest, user_key

PAGE = 1000  # users. Feedback waits while a page is written
_PART_BYTES = 32 << 20
_ID_BYTES = 8

_generations, _snapshots, _users = schema.generations.c, schema.snapshots.c, schema.users.c
_HEAD = (
    sa.select(*_snapshots["version", "origin"], *_generations["id", "sequence"])
    .select_from(schema.snapshots)
    .outerjoin(schema.generations, _generations.version == _snapshots.version)
    .where(_snapshots.part == 0)
)
_ERASURES = sa.select(*schema.events.c["sequence", "detail"]).where(
    sa.text("kind = 'forget'"), schema.events.c.sequence > sa.bindparam("after")
)
_IS_SERVING = _generations.id == sa.bindparam("id"), _generations.version.is_not(None)
_LOAD = (
    sa.select(schema.users)
    .select_from(schema.generations)
    .outerjoin(schema.users, _users.key.in_(sa.bindparam("keys", expanding=True)))
    .where(*_IS_SERVING)
)
_IN_RANGE = _users.key > sa.bindparam("after"), _users.key < sa.bindparam("before")


class Outdated(Unavailable):
    """The store has moved on from a replica's model, which must be read again."""


class Head(NamedTuple):
    version: int
    origin: str  # the checksum of the model file that it descends from
    generation: int | None  # None in a store that was migrated, and has not served since
    sequence: int  # of the last event that it has


def erasures(connection: sa.Connection, after: int) -> tuple[int, list[str]]:
    """Of those after a sequence number: that of the last, or 0; and their users' digests."""
    rows = connection.execute(_ERASURES, {"after": after}).all()
    digests = [digest for _, detail in rows for digest in json.loads(detail)["digests"]]
    return max((sequence for sequence, _ in rows), default=0), digests


class Generation:
    """One fit's users."""

    def __init__(self, backend: Backend, id: int) -> None:
        self._backend, self.id, self._prefix = backend, id, id.to_bytes(_ID_BYTES)
        self._range = {"after": self._prefix, "before": (id + 1).to_bytes(_ID_BYTES)}

    def load(self, keys: Sequence[bytes]) -> list[UserRow]:
        """The rows of those that have one."""
        found = []
        for some in in_parts(keys, 2):
            rows = self._backend.read(_LOAD, id=self.id, keys=[self._prefix + key for key in some])
            self._check(rows)
            found += [_unprefixed(row) for row in rows if row[0]]
        return found

    def _check(self, rows: Sequence[Any]) -> None:
        if not rows:
            raise Outdated("this replica's model has been replaced")

    def pages(self, *conditions: Any) -> Iterator[list[UserRow]]:
        query = sa.select(schema.users).where(*_IN_RANGE, *conditions).order_by(_users.key)
        bounds = dict(self._range)
        while page := self._backend.read(query.limit(PAGE), quick=False, **bounds):
            bounds["after"] = page[-1][0]
            yield list(map(_unprefixed, page))
        self._check(self._backend.read(sa.select(_generations.id).where(*_IS_SERVING), id=self.id))

    def with_terms(self) -> Iterator[UserRow]:
        return (row for page in self.pages(_users.terms.is_not(None)) for row in page)

    def insert(self, connection: sa.Connection, rows: Iterable[UserRow], sequence: int) -> None:
        """Rows that are as of a sequence number, but for those of users who have been erased since."""
        erased = set(map(key_of_digest, erasures(connection, sequence)[1]))
        kept = [(self._prefix + row.key, *row[1:]) for row in rows if row.key not in erased]
        self._backend.insert(connection, schema.users, kept)

    def delete(self, connection: sa.Connection, keys: Sequence[bytes]) -> None:
        for some in in_parts([self._prefix + key for key in keys]):
            connection.execute(sa.delete(schema.users).where(_users.key.in_(some)))

    def drop(self, deadline: float) -> None:
        """Until its last row is gone it stays listed, so that an erasure reaches it."""
        own = _generations.id == self.id
        some = sa.select(_users.key).where(*_IN_RANGE).order_by(_users.key).limit(PAGE)
        while (started := time.monotonic()) < deadline:
            with self._backend.transaction(quick=False) as connection:
                connection.execute(sa.update(schema.generations).where(own).values(version=None))
                page = sa.delete(schema.users).where(_users.key.in_(some))
                if not connection.execute(page, self._range).rowcount:
                    connection.execute(sa.delete(schema.generations).where(own))
                    return
            time.sleep(time.monotonic() - started)  # so that commits get the lock


def _unprefixed(row: Sequence[Any]) -> UserRow:
    return UserRow(row[0][_ID_BYTES:], *row[1:])


class Generations:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getitem__(self, id: int) -> Generation:
        return Generation(self._backend, id)

    def head(self) -> Head | None:
        return next(map(Head._make, self._backend.read(_HEAD, quick=False)), None)

    def snapshot(self) -> bytes:
        """Every schema has one."""
        if not (data := self._whole(schema.snapshots)):
            raise InputError(f"{self._backend.name}: holds no model")
        return data

    def checkpoint(self) -> bytes:
        """Empty if the snapshot is the whole model."""
        return self._whole(schema.checkpoints)

    def _whole(self, table: sa.TableClause) -> bytes:
        query = sa.select(table.c.data).order_by(table.c.part)
        return b"".join(part for (part,) in self._backend.read(query, quick=False))

    def _replace(
        self, connection: sa.Connection, table: sa.TableClause, data: bytes, *about: Any
    ) -> None:
        connection.execute(sa.delete(table))
        for part, start in enumerate(range(0, len(data), _PART_BYTES)):
            row = part, *about, data[start : start + _PART_BYTES]
            self._backend.insert(connection, table, [row])

    @contextlib.contextmanager
    def _succeeding(self, expected: Head | None, parts: int) -> Iterator[sa.Connection]:
        """So many of the head's parts must be as expected."""
        with self._backend.transaction(quick=False, ordered=False) as connection:
            connection.execute(sa.select(_snapshots.part).with_for_update())
            found = connection.execute(_HEAD).first()
            if (found and found[:parts]) != (expected and expected[:parts]):
                raise self._backend.unavailable("another replica has changed the model meanwhile")
            yield connection

    def _begin(self, head: Head | None) -> Generation:
        """An empty one, which replaces any that a crash left unfinished."""
        self.drop_others(head)
        generation = self[time.time_ns() // 1000]
        with self._backend.transaction(quick=False) as connection:
            self._backend.insert(connection, schema.generations, [(generation.id, None, 0)])
        return generation

    def publish(
        self,
        expected: Head | None,
        new: Head,
        snapshot: bytes,
        checkpoint: bytes = b"",
        pages: Iterable[Iterable[UserRow]] = (),
    ) -> None:
        """Replace the model, whole or not at all. The old one may have had checkpoints meanwhile."""
        backend = self._backend
        generation = self._begin(expected)
        own = _generations.id == generation.id
        for page in map(list, pages):
            with backend.transaction(quick=False) as connection:
                if not connection.execute(sa.select(_generations.id).where(own)).first():
                    break
                generation.insert(connection, page, new.sequence)
        with self._succeeding(expected, Head._fields.index("sequence")) as connection:
            update = sa.update(schema.generations)
            connection.execute(
                update.where(_generations.version == new.version).values(version=None)
            )
            serve = update.where(own).values(version=new.version, sequence=new.sequence)
            if not connection.execute(serve).rowcount:
                raise backend.unavailable("another replica has taken over meanwhile")
            about = new.version, new.sequence, new.origin
            self._replace(connection, schema.snapshots, snapshot, *about)
            self._replace(connection, schema.checkpoints, checkpoint)
            backend.insert(connection, schema.origins, [(new.origin,)], unless_there=True)

    def save_checkpoint(
        self, head: Head, sequence: int, data: bytes, rows: list[UserRow], gone: list[bytes]
    ) -> None:
        """With the rows that have changed since the last, and the keys of those that are gone."""
        generation = self[head.generation or 0]
        with self._succeeding(head, len(head)) as connection:
            self._replace(connection, schema.checkpoints, data)
            self._backend.take_turn(connection)  # only now, since commits wait from here on
            generation.delete(connection, [*gone, *(row.key for row in rows)])
            generation.insert(connection, rows, sequence)
            own = sa.update(schema.generations).where(_generations.id == generation.id)
            connection.execute(own.values(sequence=sequence))

    def others(self, head: Head | None) -> list[int]:
        """Those that served before, and any that a crash left unfinished."""
        ids = self._backend.read(sa.select(_generations.id), quick=False)
        return [id for (id,) in ids if not head or id != head.generation]

    def drop_others(self, head: Head | None, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        for id in self.others(head):
            self[id].drop(deadline)

    def erase(self, connection: sa.Connection, users: Sequence[str]) -> None:
        for id in connection.scalars(sa.select(_generations.id)).all():
            self[id].delete(connection, list(map(user_key, users)))
