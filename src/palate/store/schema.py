"""The store's tables and rows. See docs/formats.md."""

import hashlib
import json
from typing import Any, NamedTuple

import sqlalchemy as sa

from palate.store.replay import digest

VOID = "void"  # the kind of a row that was refused, and only keeps its sequence number taken
_KEY_BYTES = 16


class EventRow(NamedTuple):
    sequence: int
    time: float
    kind: str
    user: str | None = None
    item: str | None = None
    value: float | None = None
    detail: str | None = None  # JSON
    decision: str | None = None
    event_id: str | None = None

    @property
    def received(self) -> float:
        """When it came, which is its `time` unless the client gave another."""
        return json.loads(self.detail).get("received", self.time) if self.detail else self.time

    def fingerprint(self) -> bytes | None:
        """What a retry has in common with the first try: the id, and all that the client said."""
        if self.event_id is None:
            return None
        text = self.event_id
        # A decision is made once and rewarded once, whatever a second try says.
        if self.kind not in ("choose", "reward"):
            detail = json.loads(self.detail) if self.detail else {}
            value = (
                json.dumps(detail["value"], sort_keys=True)
                if "value" in detail
                else self.value or 0.0
            )
            decision = None if detail.get("inferred") else self.decision
            text = f"{text}\0{self.kind}\0{self.user}\0{self.item}\0{value}\0{decision}"
            text += f"\0{self.time}" * ("received" in detail) + f"\0{detail.get('basket')}" * (
                "basket" in detail
            )
        return hashlib.sha256(text.encode()).digest()[:16]


class DecisionRow(NamedTuple):
    id: str
    time: float
    user: str | None
    items: str  # JSON, like the next and `context`
    propensities: str
    estimated: bool
    context: str
    version: int
    at_random: int | None = None  # 1 for the random share
    explored: int | None = None  # slots
    rewards: str | None = None  # JSON, once the tallies have counted any

    @property
    def shown(self) -> list[Any]:
        return json.loads(self.items)

    @property
    def earned(self) -> dict[str, float]:
        """By item or arm."""
        return json.loads(self.rewards) if self.rewards else {}

    @property
    def is_a_bandits(self) -> bool:
        return self.context.startswith('{"context":')


class UserRow(NamedTuple):
    key: bytes
    about: str  # JSON
    sequence: int
    number: int
    events: bytes
    prior: bytes | None
    terms: bytes | None


def user_key(user: str) -> bytes:
    return key_of_digest(digest(user))


def key_of_digest(hexadecimal: str) -> bytes:
    """A row's key is the start of the digest that an erasure leaves."""
    return bytes.fromhex(hexadecimal)[:_KEY_BYTES]


class Sums(NamedTuple):
    number: float = 0  # of decisions, of an item's showings, or of errors
    slots: float = 0
    explored: float = 0
    rewarded: float = 0  # how many of those have a reward
    reward: float = 0.0
    squares: float = 0.0


class Refit(NamedTuple):
    time: float
    version: int
    swapped: bool
    outcome: str


def _table(name: str, *columns: str) -> sa.TableClause:
    """The key comes first. The migrations hold the types."""
    return sa.table(name, *map(sa.column, columns))


events = _table("events", *EventRow._fields)
decisions = _table("decisions", *DecisionRow._fields)
# What every schema has, for those who read a store and do not migrate it.
logged_decisions = _table("decisions", *DecisionRow._fields[:8])
snapshots = _table("snapshots", "part", "version", "sequence", "origin", "data")
checkpoints = _table("checkpoints", "part", "data")
generations = _table("generations", "id", "version", "sequence")
readers = _table("readers", "id", "until")
users = _table("users", *UserRow._fields)
receipts = _table("receipts", "fingerprint")  # outlive an erasure, so that a retry cannot undo it
origins = _table("origins", "checksum")  # of every model file that has been served
heartbeat = _table("heartbeat", "beats")
tallies = _table("tallies", "span", "start", "name", *Sums._fields)
item_tallies = _table("item_tallies", "span", "start", "part", "data")
counted = _table("counted", "sequence", "time")
refits = _table("refits", *Refit._fields)
