"""What users did, an event a row, and the one rule that merges the events of a pair."""

import itertools
import struct
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel
from palate.compute.sorting import group, sort_runs, sorted_by
from palate.data.scale import MISSED, TAKEN, Scale, is_taken_up


class Interaction(NamedTuple):
    item: int
    value: float  # NaN where an item was taken up and not rated
    time: float
    outcome: int  # an `Outcome`
    weight: float = 1.0  # how many impressions the value is the mean of
    logged: bool = False  # whether it came from the log that was fitted
    basket: int = 0  # a `tag`, like the next, or 0 for none
    decision: int = 0


_FORMAT = "iddBf?II"
_PACK = struct.Struct(f"<{_FORMAT}").pack
_RECORD = np.dtype(
    [(name, f"<{code}") for name, code in zip(Interaction._fields, _FORMAT, strict=True)]
)
RECORD_BYTES = _RECORD.itemsize


def to_bytes(events: Sequence[Interaction]) -> bytes:
    """Records, which take a sixth of the memory of tuples, and become columns at once."""
    return _PACK(*events[0]) if len(events) == 1 else b"".join(itertools.starmap(_PACK, events))


def without_items(records: bytes, items: Collection[int]) -> bytes:
    table = np.frombuffer(records, _RECORD)
    return table[~is_among(table["item"], items)].tobytes()


def is_among(items: Array, some: Collection[int]) -> Array:
    """`np.isin` takes 20 µs however short its inputs are."""
    return items == next(iter(some)) if len(some) == 1 else np.isin(items, list(some))


def tag(id: object) -> int:
    """Stands for a basket or a decision. Only one user's are ever compared, so 32 bits are enough."""
    return 0 if id is None else zlib.crc32(str(id).encode(errors="replace")) or 1


class Interactions(NamedTuple):
    """The same by column. A column that is one number throughout may be a broadcast of it."""

    items: Array
    values: Array
    times: Array
    outcomes: Array
    weights: Array
    logged: Array
    baskets: Array
    decisions: Array

    @classmethod
    def from_bytes(cls, records: bytes) -> Interactions:
        table = np.frombuffer(records, _RECORD)
        return cls(*(table[name].copy() for name in Interaction._fields))

    def to_bytes(self) -> bytes:
        table = np.empty(self.size, _RECORD)
        for name, column in zip(Interaction._fields, self, strict=True):
            table[name] = column
        return table.tobytes()

    def compact(self) -> Interactions:
        """With a broadcast for each column that is one number throughout."""
        return Interactions(self.items, *(_concatenated([column], 1) for column in self[1:]))

    @classmethod
    def concatenated(cls, parts: Sequence[Interactions]) -> Interactions:
        items, *others = zip(*parts, strict=True)
        return cls(
            np.concatenate(items), *(_concatenated(own, _WORTH_BROADCASTS) for own in others)
        )

    @property
    def size(self) -> int:
        return len(self.items)

    def rows(self) -> list[Interaction]:
        return list(map(Interaction, *(column.tolist() for column in self), strict=True))

    def select(self, rows: Array | slice) -> Interactions:
        if isinstance(rows, slice) or len(rows) < _WORTH_BROADCASTS:
            return Interactions._make([column[rows] for column in self])
        items = self.items[rows]
        others = (_repeated(c, len(items)) if c.strides == (0,) else c[rows] for c in self[1:])
        return Interactions(items, *others)

    def joined(self, other: Interactions) -> Interactions:
        return self.concatenated([self, other])


NO_INTERACTIONS = Interactions.from_bytes(b"")
_WORTH_BROADCASTS = 50_000  # rows


def _repeated(column: Array, size: int) -> Array:
    return np.broadcast_to(column[0], size)


def _concatenated(columns: Sequence[Array], fewest_to_broadcast: int) -> Array:
    size, longest = sum(map(len, columns)), max(columns, key=len)
    if size >= fewest_to_broadcast and all((own == longest[0]).all() for own in columns):
        return _repeated(longest, size)
    return np.concatenate(columns)


def merged(events: Interactions, scale: Scale) -> Interactions:
    """One user's events as one row an item."""
    pairs = _first_of_item(events.items.copy())
    return merge_pairs(events, pairs, scale)[1] if len(pairs) else events


def label_pairs(users: Array, n_users: int, items: Array, n_items: int) -> Array:
    """For each row, the first row that has its user and item."""
    return _first_of_pair(*group(users, n_users), items, n_items)


def merge_pairs(
    events: Interactions, pairs: Array, scale: Scale
) -> tuple[Array | slice, Interactions]:
    """One row for each label in `pairs`, and which events those rows stand in place of.

    A row has the rate of clicks, the total of logged counts, the strongest event unless a dislike
    came after it, or else the latest.
    """
    repeated = _repeated_rows(pairs)
    if not len(repeated):
        return slice(None), events
    times = events.times[repeated]
    if scale.values == "counts" and not (logged := events.logged[repeated]).all():
        # Logged counts are parts of one total, which dates from the last. A live count is a total.
        last = np.zeros(len(pairs))
        np.maximum.at(last, pairs[repeated], times * logged)
        dates = np.where(logged, last[pairs[repeated]], times)
        order = repeated.take(np.lexsort((times, ~logged, dates, pairs[repeated])))
    else:
        starts, order, times = sorted_by(pairs.take(repeated), len(pairs), repeated, times)
        sort_runs(starts, times, order)
    columns = {
        name: np.array(getattr(events, name))
        for name in ("values", "outcomes", "weights", "logged")
    }
    if scale.counts_impressions and events.decisions[order].any():
        columns["weights"][_outdone_in_their_slate(events, pairs, order)] = 0
    kept = _fold(
        pairs,
        order,
        **columns,
        averages=scale.impressions and scale.values == "binary",
        counts_misses=scale.counts_impressions,
        totals=scale.values == "counts",
        strongest=scale.values == "events",
        zero_is_unrated=scale.zero_is_unrated,
    ).nonzero()[0]
    return kept, events._replace(**columns).select(kept)


@kernel
def _repeated_rows(pairs: Array) -> Array:
    is_repeated = np.zeros(len(pairs), np.bool_)
    for row, first in enumerate(pairs):
        if first != row:
            is_repeated[row] = is_repeated[first] = True
    return np.flatnonzero(is_repeated)


def _outdone_in_their_slate(events: Interactions, pairs: Array, rows: Array) -> Array:
    """A pair's events in one decision are one impression, which the best of them stands for."""
    rows = rows[np.lexsort((events.values[rows], events.decisions[rows], pairs[rows]))]
    pairs, decisions = pairs[rows], events.decisions[rows]
    return rows[:-1][
        (pairs[:-1] == pairs[1:]) & (decisions[:-1] == decisions[1:]) & (decisions[1:] > 0)
    ]


@kernel
def _fold(
    pairs: Array,
    order: Array,
    values: Array,
    outcomes: Array,
    weights: Array,
    logged: Array,
    averages: bool,
    counts_misses: bool,
    totals: bool,
    strongest: bool,
    zero_is_unrated: bool,
) -> Array:
    """Marks the row that stands for each pair, and writes any sums into it. `order` has each pair in a run."""
    stands, old = np.ones(len(pairs), np.bool_), order[0]
    for new in order[1:]:
        if pairs[new] != pairs[old]:
            old = new
            continue
        was_taken, is_taken = is_taken_up(outcomes[old]), is_taken_up(outcomes[new])
        if averages or (counts_misses and not was_taken and not is_taken):
            weight = np.float64(weights[old]) + weights[new]
            clicks = values[old] * weights[old] + values[new] * weights[new]
            values[new], weights[new] = clicks / max(weight, 1e-30), weight
            outcomes[new], logged[new] = (
                max(outcomes[old], outcomes[new]),
                logged[old] & logged[new],
            )
        elif totals and logged[old] and logged[new]:
            values[new] += values[old]
            outcomes[new] = TAKEN if values[new] > 0 else MISSED
        else:
            if not is_taken:
                # Passing an item over does not unsay a rating or a purchase.
                replaces = outcomes[new] >= outcomes[old]
            else:
                is_weaker = outcomes[new] < outcomes[old] or (
                    strongest and 0 <= values[new] < values[old]
                )
                loses_rating = _is_rated(values[old], zero_is_unrated) and not _is_rated(
                    values[new], zero_is_unrated
                )
                replaces = not (was_taken and (is_weaker or loses_rating))
            winner, loser = (new, old) if replaces else (old, new)
            weights[winner] = max(weights[winner], 1)
            stands[loser], old = False, winner
            continue
        stands[old], old = False, new
    return stands


@inline
def _is_rated(value: float, zero_is_unrated: bool) -> bool:
    return value == value and not (zero_is_unrated and value == 0)


@kernel
def _first_of_item(items: Array) -> Array:
    """For each row, the first that has its item; or nothing, if no item comes twice."""
    size = 16
    while size < 2 * len(items):
        size *= 2
    table, first, repeats = np.full(size, -1, np.int32), np.empty(len(items), np.int32), 0
    for row, item in enumerate(items):
        slot = (item * 0x9E3779B1 >> 12) & (size - 1)
        while table[slot] >= 0 and items[table[slot]] != item:
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]
        repeats += first[row] != row
    return first if repeats else first[:0]


@kernel
def _first_of_pair(starts: Array, order: Array, items: Array, n_items: int) -> Array:
    first = np.empty(len(order), np.int32)
    last_user, seen_at = np.full(n_items, -1, np.int32), np.empty(n_items, np.int32)
    for user in range(len(starts) - 1):
        for row in order[starts[user] : starts[user + 1]]:
            if last_user[items[row]] != user:
                last_user[items[row]], seen_at[items[row]] = user, row
            first[row] = seen_at[items[row]]
    return first
