"""Stored rows as changes to a model."""

import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from palate.events import Event

if TYPE_CHECKING:
    from palate.store.schema import EventRow


def digest(user: str) -> str:
    """What an erasure leaves in the store: enough to erase the user again, and no id."""
    return hashlib.sha256(user.encode()).hexdigest()


def events_of(row: EventRow, model: Any, erasing: dict[str, str] | None = None) -> Iterator[Event]:
    """The events that a row stands for. `erasing` saves searching for a digest's user."""
    sequence, time, kind, user, item, value, detail, decision, _ = row
    if kind == "void":
        return
    if detail is None:
        yield Event(kind, time, user, item, value, decision, sequence)
        return
    more = json.loads(detail)
    if kind == "forget":
        hint = (erasing or {}).get(more["digests"][0])
        for name in (
            [hint] if hint else [name for name in model.names() if digest(name) in more["digests"]]
        ):
            yield Event(kind, time, name, sequence=sequence)
        return
    item, said = more.get("item", item), more.get("value", value)
    if "embeddings" in more:
        said = said[0], said[1] | more["embeddings"]
    yield Event(
        kind, time, user, item, said, decision, sequence, more.get("above", ()), more.get("basket")
    )
