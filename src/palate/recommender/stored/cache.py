"""The records that a process holds: those changed since the store's checkpoint, and a cache."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator

from palate.recommender.stored.record import Record
from palate.store.generations import Generation, Outdated
from palate.store.schema import user_key

CACHE_BYTES = 32 << 20
_OVERHEAD = 400  # bytes that Python adds to a record
_NOBODY = Record("")


class RecordCache:
    """The store has every record as of its checkpoint. Events since then change them only here."""

    def __init__(self, generation: Generation, sequence: int) -> None:
        self.generation = generation
        self.sequence = sequence  # of the latest event that this process has applied
        self._changed: dict[str, Record] = {}
        self._cached: OrderedDict[str, Record] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()
        self._epoch = 0  # rises whenever a row that is on its way here may have become stale

    def __getitem__(self, user: str) -> Record:
        """A blank one, for a stranger."""
        if not user:
            return _NOBODY
        while (record := self._changed.get(user) or self._cached.get(user)) is None:
            self._load([user])
        return record

    def change(self, user: str, **fields: object) -> None:
        old = self[user]
        fields.setdefault("number", self.sequence if old.is_blank else old.number)
        self._changed[user] = old._replace(sequence=self.sequence, **fields)  # type: ignore[arg-type]

    def replace(self, record: Record) -> None:
        """Without reading the old one."""
        self._changed[name := str(record.id)] = record._replace(sequence=self.sequence)
        with self._lock:
            self._uncache(name)

    def names(self) -> list[str]:
        with self._lock:
            return [*self._changed, *self._cached]

    def fetch(self, users: Iterable[str]) -> list[str]:
        """Load these, and those whom they are aliases of, in few queries. Returns all those names."""
        self._load(names := list(users))
        self._load(owners := [owner for user in names if (owner := self[user].owner)])
        return names + owners

    def hold(self, users: Iterable[str]) -> None:
        """Keep them until the next checkpoint, so that no event can fail halfway for want of one."""
        self._changed.update({user: self[user] for user in self.fetch(users)})

    def _load(self, users: list[str]) -> None:
        with self._lock:
            epoch, missing = self._epoch, {}
            for user in users:
                if user in self._cached:
                    self._cached.move_to_end(user)
                elif user not in self._changed:
                    missing[user_key(user)] = user
        if not missing:
            return
        found = {row[0]: Record.of_row(row) for row in self.generation.load(list(missing))}
        if any(record.sequence > self.sequence for record in found.values()):
            raise Outdated("this replica is behind the store's checkpoint")
        with self._lock:
            for key, user in missing.items() if epoch == self._epoch else ():
                self._cache(user, found.get(key) or Record(user))

    def _cache(self, user: str, record: Record) -> None:
        self._uncache(user)
        self._cached[user] = record
        self._bytes += _size(record)
        while self._bytes > CACHE_BYTES and len(self._cached) > 1:
            self._uncache(next(iter(self._cached)))

    def _uncache(self, user: str) -> None:
        if record := self._cached.pop(user, None):
            self._bytes -= _size(record)

    def distrust_loads(self) -> None:
        """Those that are under way may have read a row that has been erased since."""
        with self._lock:
            self._epoch += 1

    def changed(self, since: int) -> list[Record]:
        return [record for record in self._changed.values() if record.sequence > since]

    def settle(self, checkpoint: int) -> None:
        """The store now has the changes up to this sequence number."""
        with self._lock:
            self._epoch += 1
            for user, record in list(self._changed.items()):
                if record.sequence <= checkpoint:
                    self._cache(user, record)
                    del self._changed[user]

    def scan(self) -> Iterator[list[Record]]:
        """Everyone, a page at a time and in no order. Those who change meanwhile may be as before or after."""
        changed = self._changed.copy()
        stored = (
            [record for record in map(Record.of_row, page) if str(record.id) not in changed]
            for page in self.generation.pages()
        )
        return itertools.chain(stored, [list(changed.values())])


def _size(record: Record) -> int:
    others = len(record.aliases) + len(record.attributes or ())
    return _OVERHEAD * (1 + others) + len(record.events) + len(record.prior or b"")
