"""What each user has answered: packed arrays, with recent changes laid over them."""

from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.ids import Vocabulary
from palate.data.log import Log
from palate.data.scale import Scale
from palate.sorting import group


class Answer(NamedTuple):
    value: float
    weight: float  # how many impressions the value is the mean of
    time: float
    kind: int
    logged: bool = False  # whether it came from the log that was fitted

    @property
    def is_taken_up(self) -> bool:
        return bool(self.kind & 1)


def said(value: float, kind: int) -> float | None:
    """The value, or None where the item was passed over or taken up with no rating."""
    return value if kind & 1 and value == value else None


class History(NamedTuple):
    """Answers by column."""

    items: Array
    values: Array
    weights: Array
    times: Array
    kinds: Array
    logged: Array

    @classmethod
    def of(cls, answers: list[tuple[int, Answer]]) -> "History":
        table = np.array([(item, *answer) for item, answer in answers], float).reshape(-1, 6)
        return cls(*(column.astype(kind) for column, kind in zip(table.T, _TYPES, strict=True)))

    @classmethod
    def of_log(cls, log: Log) -> "History":
        """A column that is the same throughout takes no memory."""
        weights = np.broadcast_to(np.float32(1), len(log)) if log.weights is None else log.weights
        times = np.broadcast_to(0.0, len(log)) if log.times is None else log.times
        logged = np.broadcast_to(True, len(log))
        return cls(log.item_rows, log.ratings, weights, times, log.kinds, logged)

    def select(self, rows: Array | slice) -> "History":
        return History(*(column[rows] for column in self))

    def joined(self, other: "History") -> "History":
        return History(*map(np.concatenate, zip(self, other, strict=True)))

    def answer(self, row: int) -> Answer:
        return Answer(*(column[row].item() for column in self[1:]))


_TYPES = (np.int32, np.float64, np.float32, np.float64, np.uint8, np.bool_)
_EMPTY = History.of([])


def combine(old: Answer, new: Answer, scale: Scale, counted: float | None = None) -> Answer:
    """The one answer that stands for two of the same user to the same item.

    If `old` includes the impression that `new` answers, `counted` is the value that it had there.
    """
    weight = old.weight + (new.weight if counted is None else 0)
    clicks = old.value * old.weight + max(new.value * new.weight - (counted or 0), 0)
    if new.time < old.time:
        old, new = new, old
    if scale.impressions and scale.values == "binary":
        return Answer(clicks / weight, weight, new.time, max(old.kind, new.kind))
    was_passed, is_passed = not old.is_taken_up, not new.is_taken_up
    if was_passed and is_passed and scale.counts_impressions:
        return Answer(0.0, weight, new.time, max(old.kind, new.kind))
    if is_passed:
        # Passing an item over does not unsay a rating or a purchase.
        return new if new.kind >= old.kind else old
    if was_passed:
        return new
    is_weaker = scale.values == "events" and new.value < old.value
    loses_rating = scale.is_unrated(new.value) and not scale.is_unrated(old.value)
    return old if is_weaker or new.kind < old.kind or loses_rating else new


class Histories:
    """Users keep their rows until the next fit, so a posterior's rows stay valid."""

    def __init__(self, users: Vocabulary, starts: Array, packed: History) -> None:
        self.users, self.starts, self.packed = users, starts, packed
        self.recent: dict[str, dict[int, Answer | None]] = {}  # None takes an answer back
        self.erased: set[int] = set()
        self._rewrites = 0  # erasures and renamings, which a frozen copy does not have

    @classmethod
    def empty(cls) -> "Histories":
        return cls(Vocabulary(), np.zeros(1, np.int64), _EMPTY)

    @classmethod
    def of_log(cls, log: Log) -> "Histories":
        starts, log = log.by_user()
        return cls(Vocabulary(log.user_ids.ids), starts, History.of_log(log))

    def row(self, user: str) -> int:
        return self.users.rows.get(user, -1)

    def of(self, user: str) -> History:
        row, changes = self.row(user), self.recent.get(user)
        history = _EMPTY if row < 0 else self.packed.select(slice(*self.starts[row : row + 2]))
        if not changes:
            return history
        fresh = History.of([(item, answer) for item, answer in changes.items() if answer])
        if row < 0:
            return fresh
        return history.select(~np.isin(history.items, list(changes))).joined(fresh)

    def get(self, user: str, row: int, item: int) -> Answer | None:
        changes = self.recent.get(user)
        if changes and item in changes:
            return changes[item]
        if row < 0:
            return None
        start = self.starts[row]
        (found,) = (self.packed.items[start : self.starts[row + 1]] == item).nonzero()
        return self.packed.answer(start + found[0]) if len(found) else None

    def put(self, user: str, item: int, answer: Answer | None) -> None:
        self.recent.setdefault(user, {})[item] = answer

    def erase(self, user: str) -> None:
        self._rewrites += 1
        self.recent.pop(user, None)
        if (row := self.users.erase(user)) >= 0:
            self.erased.add(row)

    def rename(self, old: str, new: str) -> None:
        """Give a user's row and answers to a name that has neither."""
        self._rewrites += 1
        self.users.rename(old, new)
        if old in self.recent:
            self.recent[new] = self.recent.pop(old)

    def frozen(self) -> "Histories":
        """A copy that later changes do not reach. Cheap enough to take under a lock."""
        copy = Histories(Vocabulary(self.users.ids), self.starts, self.packed)
        copy.recent = {user: dict(changes) for user, changes in self.recent.items()}
        copy.erased, copy._rewrites = set(self.erased), self._rewrites
        return copy

    def repacked(self) -> "Histories":
        """The same histories, with nothing laid over the arrays."""
        if not self.recent and not self.erased:
            return self
        users = Vocabulary(self.users.ids)
        changes = [
            (row, item, answer)
            for user, answers in self.recent.items()
            for row in [users.add(user)]
            for item, answer in answers.items()
        ]
        owners = np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.starts))
        keep = ~np.isin(owners, list(self.erased))
        changed = np.array([(row << 32) + item for row, item, _ in changes], np.int64)
        touched = np.flatnonzero(np.isin(owners, changed >> 32))
        pairs = (owners[touched].astype(np.int64) << 32) + self.packed.items[touched]
        keep[touched[np.isin(pairs, changed)]] = False
        fresh = History.of([(item, answer) for _, item, answer in changes if answer])
        fresh_owners = np.array([row for row, _, answer in changes if answer], np.int32)
        starts, order = group(np.concatenate([owners[keep], fresh_owners]), len(users))
        return Histories(users, starts, self.packed.select(keep).joined(fresh).select(order))

    def adopt(self, frozen: "Histories", packed: "Histories") -> bool:
        """Take over the arrays packed from a frozen copy, keeping only what has changed since."""
        if self.packed is not frozen.packed or self._rewrites != frozen._rewrites:
            return False
        self.users, self.starts, self.packed = packed.users, packed.starts, packed.packed
        self.erased = set()
        self.recent = {
            user: now for user, now in self.recent.items() if now != frozen.recent.get(user)
        }
        return True

    def state(self) -> dict[str, Any]:
        """Of histories that have just been repacked."""
        return {"users": self.users.to_json(), "starts": self.starts, **self.packed._asdict()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Histories":
        packed = History(*(state[name] for name in History._fields))
        return cls(Vocabulary.from_json(state["users"]), state["starts"], packed)
