"""The `Histories` protocol, over records."""

from collections.abc import Collection, Iterable, Iterator

from palate.data.interactions import (
    NO_INTERACTIONS,
    Interaction,
    Interactions,
    to_bytes,
    without_items,
)
from palate.recommender.histories import HistoryTable
from palate.recommender.stored.cache import RecordCache


class StoredHistories:
    def __init__(self, records: RecordCache) -> None:
        self._records = records

    def fetch(self, users: Iterable[str]) -> None:
        self._records.fetch(users)

    def get(self, user: str) -> Interactions:
        record = self._records[user]
        is_known = record.events or record.prior is not None
        return Interactions.from_bytes(record.events) if is_known else NO_INTERACTIONS

    def gather(self, users: list[str]) -> HistoryTable:
        return HistoryTable.of_records([self._records[user].events for user in users])

    def append(self, user: str, *events: Interaction) -> None:
        if events:
            self._records.change(user, events=self._records[user].events + to_bytes(events))

    def erase(self, user: str, items: Collection[int] | None = None) -> None:
        if items is None:
            self._records.change(user, events=b"", prior=None)
        else:
            self._records.change(user, events=without_items(self._records[user].events, items))

    def scan(self) -> Iterator[HistoryTable]:
        return (
            HistoryTable.of_records([one.events for one in page], [one.id for one in page])
            for page in self._records.scan()
        )

    def row(self, user: str) -> int:
        """The posterior has one user, who stands for all that it knew."""
        return -1 if self._records[user].prior is None else 0

    def rename(self, old: str, new: str) -> None:
        moved = self._records[old]
        self._records.change(new, events=moved.events, prior=moved.prior, number=moved.number)
        self.erase(old)
