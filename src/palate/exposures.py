"""Which impressions have been counted, so that an item counts once for each slate that showed it."""

from collections import OrderedDict
from typing import Any

_CAPACITY, _EACH_USER = 200_000, 1000


class Exposures:
    """For the latest users: the best value so far of each (decision, item)."""

    def __init__(self) -> None:
        self._users: OrderedDict[str, dict[tuple[str, int], float]] = OrderedDict()
        self._size = 0

    def note(self, user: str, decision: str, item: int, value: float) -> float | None:
        """Returns what this impression was counted as before, if it was."""
        own = self._users.setdefault(user, {})
        self._users.move_to_end(user)
        counted = own.get((decision, item))
        own[decision, item] = value if counted is None else max(value, counted)
        self._size += counted is None
        if len(own) > _EACH_USER:
            del own[next(iter(own))]
            self._size -= 1
        while self._size > _CAPACITY:
            self.erase(next(iter(self._users)))
        return counted

    def has(self, user: str, decision: str, item: int) -> bool:
        return (decision, item) in self._users.get(user, ())

    def erase(self, user: str) -> list[tuple[str, int, float]]:
        """Returns what was noted of the user."""
        own = self._users.pop(user, {})
        self._size -= len(own)
        return [(*impression, value) for impression, value in own.items()]

    def retract(self, user: str, item: int) -> None:
        for impression in self.erase(user):
            if impression[1] != item:
                self.note(user, *impression)

    def state(self) -> list[Any]:
        return [
            (user, *key, value) for user, own in self._users.items() for key, value in own.items()
        ]

    @classmethod
    def restore(cls, state: list[Any]) -> "Exposures":
        exposures = cls()
        for impression in state:
            exposures.note(*impression)
        return exposures
