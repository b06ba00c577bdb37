"""All that is one user's own, and its row in a store. See docs/formats.md."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from palate.data.ids import Id, from_json, to_json
from palate.store.schema import UserRow, user_key


class Record(NamedTuple):
    id: Id
    sequence: int = 0  # of the last event that changed it
    number: int = 0  # rises in the order that users came
    events: bytes = b""
    prior: bytes | None = None  # None if the fit did not know them, and empty for the usual one
    # What cold items have learned from them, on its way to or from a row.
    terms: bytes | None = None
    owner: str | None = None  # if this id is an alias
    aliases: tuple[str, ...] = ()
    attributes: Mapping[str, Any] | None = None

    @property
    def is_listed(self) -> bool:
        return bool(self.events or self.prior is not None or self.attributes)

    @property
    def is_blank(self) -> bool:
        return not (self.is_listed or self.owner or self.aliases)

    def to_row(self) -> UserRow:
        id = to_json(self.id)
        about = [id, *self[6:]] if any(self[6:]) else [id]
        return UserRow(user_key(str(self.id)), json.dumps(about), *self[1:6])

    @classmethod
    def of_row(cls, row: UserRow) -> Record:
        id, *more = json.loads(row[1])
        return cls(from_json(id), *row[2:], *more)
