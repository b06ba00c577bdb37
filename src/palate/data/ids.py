"""Ids at the edge, row numbers inside."""

import numbers
import uuid
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array
from palate.errors import InputError

type Id = str | int | uuid.UUID
MAX_ID_LENGTH = 1000
_LONGEST_NUMBER = 10**MAX_ID_LENGTH


def key(id: Any, what: str = "id") -> str:
    """The text that identifies an id: 7 and "7" share one, and "007" has another."""
    if isinstance(id, str):
        text = id.strip()
        if len(text) > MAX_ID_LENGTH:
            raise InputError(f"{what} {text[:20]!r}… is over {MAX_ID_LENGTH} characters long")
        if text:
            return text
    elif type(id) is int or isinstance(id, (np.integer, uuid.UUID)):
        if type(id) is int and not -_LONGEST_NUMBER < id < _LONGEST_NUMBER:
            raise InputError(f"{what} is over {MAX_ID_LENGTH} digits long")
        return str(id)
    elif isinstance(id, numbers.Real) and not isinstance(id, bool) and float(id).is_integer():
        return str(int(float(id)))
    raise InputError(f"{what} must be text, a whole number or a UUID, not {id!r}")


def as_list(ids: Any, what: str) -> list[Any]:
    if type(ids) is list:
        return ids
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of ids, such as [{ids!r}]")
    return ids.tolist() if isinstance(ids, np.ndarray) else list(ids)


def plain(id: Any) -> Id:
    """An id as Python's own type."""
    text = key(id)
    return id if isinstance(id, uuid.UUID) else text if isinstance(id, str) else int(text)


def distinct(rows: Array) -> Array:
    """Sorted, without repeats. Several times quicker than `np.unique` on short arrays."""
    rows = np.sort(rows)
    repeated = rows[1:] == rows[:-1]
    return rows[np.append(True, ~repeated)] if repeated.any() else rows


def is_erased(id: Id) -> bool:
    """Whether it only keeps a row taken. No id starts with a space."""
    return type(id) is str and id[:1] == " "


def to_json(id: Id) -> Any:
    return {"uuid": str(id)} if isinstance(id, uuid.UUID) else id


def from_json(id: Any) -> Id:
    return uuid.UUID(id["uuid"]) if type(id) is dict else id


class Vocabulary:
    """Ids in row order, each in the type that it came with."""

    def __init__(self, ids: Iterable[Id] = ()) -> None:
        self.ids = list(ids)

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(map(str, self.ids), range(len(self.ids)), strict=True))

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, id: Any) -> bool:
        return key(id) in self.rows

    @cached_property
    def _rows_as_given(self) -> dict[Id, int]:
        if self.ids and isinstance(self.ids[0], str):
            return self.rows  # type: ignore[return-value]
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def find(self, ids: Any, what: str = "ids") -> Array:
        """The row of each id, or -1."""
        ids = as_list(ids, what)
        try:
            # An id that is known just as it is needs no checking.
            return np.fromiter(map(self._rows_as_given.__getitem__, ids), np.int32, len(ids))
        except KeyError, TypeError:
            return np.array([self.rows.get(key(id, f"each of {what}"), -1) for id in ids], np.int32)

    def add(self, id: Id) -> int:
        row = self.rows.setdefault(str(id), len(self.ids))
        if row == len(self.ids):
            self.ids.append(id)
            if (
                not isinstance(id, str)
                and vars(self).get("_rows_as_given", self.rows) is not self.rows
            ):
                self._rows_as_given[id] = row
        return row

    def erase(self, id: str) -> int:
        """Forget an id, but keep its row taken. Returns that row, or -1."""
        row = self.rows.pop(id, -1)
        if row >= 0:
            vars(self).get("_rows_as_given", {}).pop(self.ids[row], None)
            self.ids[row] = f" {row}"
        return row

    def rename(self, old: str, new: str) -> None:
        """Give one id's row to an id that has none."""
        self.rows[new] = row = self.erase(old)
        self.ids[row] = new

    def take(self, rows: Array) -> Array:
        small = all(type(id) is int and abs(id) < 2**63 for id in self.ids)
        return np.array(self.ids, np.int64 if small else object)[rows]

    def copy(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def state(self) -> list[Any]:
        if set(map(type, self.ids)) <= {str, int}:
            return self.ids[:]
        return list(map(to_json, self.ids))

    @classmethod
    def restore(cls, ids: list[Any]) -> Vocabulary:
        return cls(map(from_json, ids) if dict in set(map(type, ids)) else ids)
