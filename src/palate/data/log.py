"""A log: one row for each pair of user and item."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from palate.compute import Array, kernel
from palate.data.attributes import Records
from palate.data.ids import Vocabulary
from palate.data.scale import Kind, Scale
from palate.sorting import group, sorted_by

REPEATS = "merged into another row of their pair"


def describe_dropped(dropped: dict[str, int]) -> list[str]:
    return [f"{'' if why == REPEATS else 'dropped '}{n:,} rows {why}" for why, n in dropped.items()]


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    user_ids: Vocabulary
    item_ids: Vocabulary
    user_rows: Array
    item_rows: Array
    ratings: Array
    kinds: Array
    scale: Scale
    times: Array | None = None  # seconds since 1970
    weights: Array | None = None  # impressions behind each row; its rating is then their mean
    item_table: Records | None = None  # titles and genres that came with the log
    user_table: Records | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out, by reason

    def __len__(self) -> int:
        return len(self.ratings)

    def __repr__(self) -> str:
        return f"<Log: {self.describe()}>"

    @property
    def users(self) -> Array:
        return self.user_ids.take(self.user_rows)

    @property
    def items(self) -> Array:
        return self.item_ids.take(self.item_rows)

    @property
    def liked(self) -> Array:
        return self.scale.liked(self.ratings, self.kinds)

    def describe(self) -> str:
        size = f"{len(self):,} rows, {len(self.user_ids):,} users, {len(self.item_ids):,} items"
        dropped = "".join(f"; {note}" for note in describe_dropped(self.dropped))
        return f"{size}; {self.scale.describe()}{dropped}"

    def __getitem__(self, rows: Array | slice) -> "Log":
        """The log of some rows, which knows only their users and items."""
        part = self.select(rows)
        user_ids, user_rows = _renumber(self.user_ids, part.user_rows)
        item_ids, item_rows = _renumber(self.item_ids, part.item_rows)
        ids = {"user_ids": user_ids, "item_ids": item_ids}
        return replace(part, user_rows=user_rows, item_rows=item_rows, dropped={}, **ids)  # type: ignore[arg-type]

    def select(self, rows: Array | slice) -> "Log":
        """Some rows, with users and items numbered as before."""
        return replace(self, **{name: getattr(self, name)[rows] for name in self.columns})

    @property
    def columns(self) -> list[str]:
        names = ("user_rows", "item_rows", "ratings", "kinds", "times", "weights")
        return [name for name in names if getattr(self, name) is not None]

    @classmethod
    def joined(cls, user_ids: Vocabulary, item_ids: Vocabulary, parts: Sequence["Log"]) -> "Log":
        """Parts that are numbered alike, end to end."""
        columns: Any = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].columns
        }
        return cls(user_ids, item_ids, scale=parts[0].scale, **columns)

    def by_user(self) -> tuple[Array, "Log"]:
        """Where each user's rows start, and the rows in that order."""
        given = (getattr(self, name) for name in self.columns)
        starts, *columns = sorted_by(self.user_rows, len(self.user_ids), *given)
        return starts, replace(self, **dict(zip(self.columns, columns, strict=True)))

    def merged(self) -> "Log":
        """One row a pair: the later rating, the strongest event, the total count or the rate."""
        starts, order = group(self.user_rows, len(self.user_ids))
        first = _first_of_pair(starts, order, self.item_rows, len(self.item_ids))
        shown = np.bincount(first, minlength=len(self))
        repeats = int(np.count_nonzero(shown == 0))
        if not repeats:
            return self
        involved = np.flatnonzero(shown[first] > 1)
        keys = [involved if self.times is None else self.times[involved]]
        if self.scale.values == "events":
            keys.append(self.ratings[involved])
        elif self.scale.impressions:
            keys.append(self.kinds[involved])
        elif self.scale.zero_is_unrated:
            keys.append(self.ratings[involved] != 0)
        ranked = involved[np.lexsort([*keys, first[involved]])]
        last_of_pair = np.append(first[ranked][1:] != first[ranked][:-1], True)
        keep = np.ones(len(self), bool)
        keep[ranked[~last_of_pair]] = False
        log = self
        if self.scale.values == "counts":
            totals = np.bincount(first, self.ratings)[first]
            kinds = np.where(totals > 0, Kind.TAKEN, Kind.MISSED).astype(np.uint8)
            log = replace(self, ratings=totals, kinds=kinds)
        elif self.scale.impressions:
            each = np.ones(len(self)) if self.weights is None else self.weights
            weights = np.bincount(first, each)[first]
            if self.scale.values == "binary":
                log = replace(log, ratings=np.bincount(first, self.ratings * each)[first] / weights)
            else:
                # An event's own row follows the impression that led to it.
                weights = np.bincount(first, self.kinds == Kind.MISSED)[first]
                weights = np.where(self.kinds == Kind.MISSED, weights, 1)
            log = replace(log, weights=weights.astype(np.float32))
            if self.scale.values == "binary" and self.times is not None:
                latest = self.times.copy()
                np.maximum.at(latest, first[involved], self.times[involved])
                log = replace(log, times=latest[first])
        dropped = {**self.dropped, REPEATS: repeats}
        return replace(log.select(keep), dropped=dropped)


def _renumber(vocabulary: Vocabulary, rows: Array) -> tuple[Vocabulary, Array]:
    used = np.bincount(rows, minlength=len(vocabulary)) > 0
    ids = Vocabulary(vocabulary.ids[row] for row in np.flatnonzero(used).tolist())
    return ids, (np.cumsum(used, dtype=np.int32) - 1)[rows]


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
