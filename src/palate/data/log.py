"""A log: a row for each pair of user and item, and the events that those rows stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.compute.sorting import sorted_by
from palate.data.attributes import Records
from palate.data.ids import Vocabulary
from palate.data.interactions import Interactions, label_pairs, merge_pairs
from palate.data.names import listing
from palate.data.scale import Scale

REPEATS = "merged into another row of their pair"
GUEST = "(guest) "  # and then a basket's id: the user of rows that have a basket and no user


def is_guest(user: object) -> bool:
    return isinstance(user, str) and user.startswith(GUEST)


def describe_dropped(dropped: dict[str, int]) -> list[str]:
    return [
        f"{'' if why == REPEATS else 'dropped '}{n:,} row{'s' * (n != 1)} {why}"
        for why, n in dropped.items()
    ]


class Reading(NamedTuple):
    """What was understood of a log's source."""

    layout: str
    columns: list[tuple[str, str, str]]  # each role, its column, and a cell of that
    left_out: list[str]
    events: dict[str, str]  # what each name in the event column counts as

    def describe(self) -> str:
        lines = [f"layout: {self.layout}"] * (self.layout != "events")
        for role, name, cell in self.columns:
            # Other layouts have no column for a role, and we have made one.
            is_ours = self.layout != "events" and name in (role, "value", "basket")
            sample = f"such as {cell!r}" if cell else "blank"
            lines.append(f"{role}: {'' if is_ours else f'column {name!r}, '}{sample}")
        if events := [f"{text[:40]!r} as {name}" for text, name in self.events.items()]:
            lines.append(f"counted {', '.join(events)}")
        return "\n".join(lines + [f"left out: {listing(self.left_out, 40)}"] * bool(self.left_out))


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    user_ids: Vocabulary
    item_ids: Vocabulary
    user_rows: Array
    item_rows: Array
    ratings: Array
    outcomes: Array
    scale: Scale
    times: Array | None = None  # seconds since 1970
    weights: Array | None = None  # impressions behind each row; its rating is then their mean
    baskets: Array | None = None  # a `tag` for each row
    item_table: Records | None = None  # titles and genres that came with the log
    user_table: Records | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out, by reason
    reading: Reading | None = None
    # Where rows were merged: the events, and the row that each went into.
    unmerged: tuple[Log, Array] | None = None

    def __len__(self) -> int:
        return len(self.ratings)

    def __repr__(self) -> str:
        return f"<Log: {self.summary}>"

    @property
    def users(self) -> Array:
        return self.user_ids.take(self.user_rows)

    @property
    def items(self) -> Array:
        return self.item_ids.take(self.item_rows)

    @property
    def liked(self) -> Array:
        return self.scale.liked(self.ratings, self.outcomes)

    @property
    def events(self) -> Log:
        """The log as it was read, with a row for every event."""
        if self.unmerged is None:
            return self
        return replace(self.unmerged[0], user_ids=self.user_ids, item_ids=self.item_ids)

    @property
    def interactions(self) -> Interactions:
        """A column that is the same throughout takes no memory."""

        def column(given: Array | None, usual: Any) -> Array:
            return np.broadcast_to(usual, len(self)) if given is None else given

        times, weights = column(self.times, 0.0), column(self.weights, np.float32(1))
        origins = column(None, True), column(self.baskets, np.uint32(0)), column(None, np.uint32(0))
        return Interactions(self.item_rows, self.ratings, times, self.outcomes, weights, *origins)

    def describe(self) -> str:
        """Its size and values, and which column became what."""
        return f"{self.summary}\n{self.reading.describe()}" if self.reading else self.summary

    @property
    def summary(self) -> str:
        size = f"{len(self):,} rows, {len(self.user_ids):,} users, {len(self.item_ids):,} items"
        dropped = "".join(f"; {note}" for note in describe_dropped(self.dropped))
        return f"{size}; {self.scale.describe()}{dropped}"

    def __getitem__(self, rows: Array | slice) -> Log:
        """The log of some rows, which knows only their users and items."""
        part = self.select(rows)
        user_ids, user_rows = _renumber(self.user_ids, part.user_rows)
        item_ids, item_rows = _renumber(self.item_ids, part.item_rows)
        unmerged = None
        if self.unmerged:
            places = np.full(len(self), -1)
            places[rows] = np.arange(len(part))
            places = places[self.unmerged[1]]
            events, places = self.unmerged[0].select(places >= 0), places[places >= 0]
            unmerged = (
                replace(events, user_rows=user_rows[places], item_rows=item_rows[places]),
                places,
            )
        numbering: Any = {
            "user_ids": user_ids,
            "item_ids": item_ids,
            "user_rows": user_rows,
            "item_rows": item_rows,
        }
        return replace(part, dropped={}, unmerged=unmerged, **numbering)

    def undated(self) -> Log:
        unmerged = self.unmerged and (self.unmerged[0].undated(), self.unmerged[1])
        return replace(self, times=None, unmerged=unmerged)

    def select(self, rows: Array | slice) -> Log:
        """Some rows alone, with users and items numbered as before."""
        return replace(
            self, unmerged=None, **{name: getattr(self, name)[rows] for name in self.columns}
        )

    @property
    def columns(self) -> list[str]:
        names = ("user_rows", "item_rows", "ratings", "outcomes", "times", "weights", "baskets")
        return [name for name in names if getattr(self, name) is not None]

    @classmethod
    def joined(cls, user_ids: Vocabulary, item_ids: Vocabulary, parts: Sequence[Log]) -> Log:
        """Parts that are numbered alike, end to end."""
        columns: Any = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].columns
        }
        return cls(user_ids, item_ids, scale=parts[0].scale, **columns)

    def by_user(self) -> tuple[Array, Log]:
        """Where each user's rows start, and the rows in that order."""
        given = (getattr(self, name) for name in self.columns)
        starts, *columns = sorted_by(self.user_rows, len(self.user_ids), *given)
        return starts, replace(self, unmerged=None, **dict(zip(self.columns, columns, strict=True)))

    def merged(self) -> Log:
        """One row a pair, by the rule of `merge_pairs`. The events are kept."""
        if self.unmerged:
            return self
        pairs = label_pairs(self.user_rows, len(self.user_ids), self.item_rows, len(self.item_ids))
        kept, rows = merge_pairs(self.interactions, pairs, self.scale)
        if isinstance(kept, slice):
            return self
        places = np.empty(len(self), np.int32)
        places[pairs[kept]] = np.arange(rows.size)
        return replace(
            self.select(kept),
            ratings=rows.values,
            outcomes=rows.outcomes,
            weights=rows.weights if self.scale.counts_impressions else None,
            dropped={**self.dropped, REPEATS: len(self) - rows.size},
            unmerged=(self, places[pairs]),
        )


def _renumber(vocabulary: Vocabulary, rows: Array) -> tuple[Vocabulary, Array]:
    used = np.bincount(rows, minlength=len(vocabulary)) > 0
    ids = Vocabulary(vocabulary.ids[row] for row in np.flatnonzero(used).tolist())
    return ids, (np.cumsum(used, dtype=np.int32) - 1)[rows]
