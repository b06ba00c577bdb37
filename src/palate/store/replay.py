"""Stored rows as changes to a model."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from palate.events import Event

if TYPE_CHECKING:
    from palate.store.schema import EventRow


def digest(user: str) -> str:
    """What an erasure leaves in the store: enough to erase the user again, and no id."""
    return hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()


def digests_in(row: EventRow) -> list[str]:
    """Of the users whom a row erases."""
    return json.loads(row.detail or "")["digests"] if row.kind == "forget" else []


def events_of(row: EventRow, names: Mapping[str, str] | None = None) -> Iterator[Event]:
    """The events that a row stands for. An erasure needs users' `names`, by digest."""
    sequence, time, kind, user, item, value, detail, decision, _ = row
    if kind == "void":
        return
    if detail is None:
        yield Event(kind, time, user, item, value, decision, sequence)
        return
    if kind == "forget":
        for name in filter(None, map((names or {}).get, digests_in(row))):
            yield Event(kind, time, name, sequence=sequence)
        return
    more = json.loads(detail)
    item, said = more.get("item", item), more.get("value", value)
    if "embeddings" in more:
        said = said[0], said[1] | more["embeddings"]
    yield Event(
        kind, time, user, item, said, decision, sequence, more.get("above", ()), more.get("basket")
    )
