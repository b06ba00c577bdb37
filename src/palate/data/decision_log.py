"""Decisions that may still get feedback, by id and by user."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Protocol


class Record(Protocol):
    @property
    def user(self) -> str | None: ...


class DecisionLog[R: Record](OrderedDict[str, R]):
    """Oldest first. Change it only through these methods, which keep the index of users."""

    def __init__(self, records: Iterable[tuple[str, R]] = ()) -> None:
        super().__init__()
        self._by_user: dict[str, dict[str, R]] = {}
        for id, record in records:
            self.add(id, record)

    def add(self, id: str, record: R, capacity: int | None = None) -> None:
        """Past the `capacity`, the oldest are dropped."""
        if id in self:
            self.take(id)
        self[id] = record
        if (user := record.user) is not None:
            self._by_user.setdefault(user, {})[id] = record
        while capacity and len(self) > capacity:
            self._unlist(*self.popitem(last=False))

    def take(self, id: str) -> R:
        record = self.pop(id)
        self._unlist(id, record)
        return record

    def _unlist(self, id: str, record: R) -> None:
        if (user := record.user) is not None and (own := self._by_user.get(user)):
            del own[id]
            if not own:
                del self._by_user[user]

    def users(self) -> list[str]:
        return list(self._by_user)

    def of(self, user: str) -> dict[str, R]:
        return self._by_user.get(user, {})

    def erase(self, user: str) -> None:
        for id in self._by_user.pop(user, ()):
            del self[id]
