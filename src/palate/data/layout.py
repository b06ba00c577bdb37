"""How a table is read as a log. Each step can run on one shard of it, or on a sample."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import cells, columns
from palate.data.ids import Id, Vocabulary
from palate.data.interactions import tag
from palate.data.log import GUEST, Log
from palate.data.scale import IGNORED, STRENGTHS, VALUES, Scale, event_name, guess_values
from palate.data.tables import Table
from palate.errors import InputError, choose, finite

type Column = str | int | None


@dataclass(frozen=True)
class Options:
    """What the caller has said. See `palate.read`."""

    user: Column = None
    item: Column = None
    rating: Column = None
    time: Column = None
    event: Column = None
    values: str | None = None
    strengths: Mapping[str, float | None] | None = None
    impressions: bool | None = None
    time_format: str | None = None
    basket: Column = None

    def __post_init__(self) -> None:
        if self.values is not None:
            choose(dict.fromkeys(VALUES), self.values, "values=")

    @property
    def named(self) -> dict[str, Column]:
        given = {role: getattr(self, role) for role in columns.ROLES}
        if self.values == "none":
            given["rating"] = given["event"] = "none"
        elif self.event not in (None, "none") and self.rating is None:
            given["rating"] = "none"
        return given

    def is_header(self, cell: str) -> bool:
        names = (columns.squeeze(name) for name in self.named.values() if isinstance(name, str))
        wanted = {name for name in names if name != "none" and not name.isdecimal()}
        return columns.is_header(cell) or columns.squeeze(cell) in wanted


class Layout:
    """Which column holds what. `has_gaps` speaks for the whole log, where `table` is its start."""

    def __init__(
        self, table: Table, options: Options, has_gaps: Callable[[str], bool] = lambda _: False
    ) -> None:
        if table.frame.is_empty():
            table.fail("there are no rows")
        self.options, self.source, self.has_header = options, table.source, table.has_header
        self.found = found = columns.find_columns(table, options.named)
        if "event" in found and "rating" in found:
            # Beside events, a quantity or a flag adds nothing; a rating that every row has says more.
            name = found["rating"]
            is_rating = columns.squeeze(name) in ("rating", "stars")
            complete = is_rating and cells.present(table.frame[name]).all() and not has_gaps(name)
            del found["event" if options.rating is not None or complete else "rating"]
        if not found.keys() & {"rating", "event"} and options.values not in (None, "none"):
            table.fail(f"values={options.values!r} needs a column; name it with rating=")
        self.hint = columns.value_hint(found["rating"]) if "rating" in found else None
        shown = columns.by_header(table, table.frame.columns, "shown", "count of impressions")
        has_rates = (
            self.hint in ("counts", "clicks")
            and found["rating"] != shown
            and options.impressions is not False
            and options.values != "ratings"
        )
        self.shown = shown if has_rates else None
        given = {event_name(name): value for name, value in (options.strengths or {}).items()}
        self.ignored = {name for name, value in (IGNORED | given).items() if value is None}
        self.strengths = STRENGTHS | {
            name: finite(value, f"the strength of {name!r}")
            for name, value in given.items()
            if value is not None
        }
        anonymous = [h for h in table.frame.columns if columns.squeeze(h) in columns.ANONYMOUS]
        self.anonymous = anonymous[0] if anonymous and options.user is None else None

    @property
    def used(self) -> list[str]:
        return list({*self.found.values(), *filter(None, [self.shown, self.anonymous])})

    def parse(self, table: Table) -> tuple[Log, str]:
        """The rows, still to be `interpreted`: an event is its number, and a blank time is NaN.

        Also how the times were read, on which shards must agree.
        """
        dropped, found = self._drop_blanks(table), self.found
        user_ids, user_rows = self._users(table)
        item_ids, item_rows = cells.ids(table, found["item"])
        numbers, weights = self._rates(table) if self.shown else (self._numbers(table), None)
        times, way = None, ""
        if "time" in found:
            times, way = cells.seconds(table, found["time"], self.options.time_format)
        baskets = _basket_tags(table.frame[found["basket"]]) if "basket" in found else None
        outcomes = np.zeros(len(numbers), np.uint8)
        pairs = user_ids, item_ids, user_rows, item_rows
        return Log(
            *pairs, numbers, outcomes, Scale(), times, weights, baskets, dropped=dropped
        ), way

    def _users(self, table: Table) -> tuple[Vocabulary, Array]:
        """A row with a basket and no user is a guest's, whose one visit that is."""
        column = table.frame[self.found["user"]]
        if (known := cells.present(column)).all():
            return cells.ids(table, column.name)
        ids, rows = list[Id](), np.empty(len(column), np.int32)
        if known.any():
            members = copy.copy(table)
            members.keep(known)
            vocabulary, rows[known.to_numpy()] = cells.ids(members, column.name)
            ids = vocabulary.ids
        baskets = _as_text(table.frame[self.found["basket"]].filter(~known)).str.strip_chars()
        guests = (baskets := baskets.str.slice(0, 100)).unique()
        rows[~known.to_numpy()] = baskets.replace_strict(guests, len(ids) + np.arange(len(guests)))
        ids += (GUEST + guests).to_list()
        # In order of appearance, like all ids, so that shards number them alike.
        order = np.argsort(np.unique(rows, return_index=True)[1])
        return Vocabulary(ids[at] for at in order.tolist()), np.argsort(order).astype(np.int32)[
            rows
        ]

    def _drop_blanks(self, table: Table) -> dict[str, int]:
        dropped, user = {}, table.frame[self.found["user"]]
        if self.anonymous and not (known := cells.present(user)).all():
            # Analytics exports name a visitor who has not signed in by a second column.
            visitors = table.frame[self.anonymous].cast(pl.String)
            table.frame = table.frame.with_columns(_as_text(user).zip_with(known, visitors))
        for role in ("user", "item", "rating", "event"):
            if role in self.found:
                column = table.frame[self.found[role]]
                keep = column.is_not_null() if role == "rating" else cells.present(column)
                if role == "user" and "basket" in self.found:
                    keep = keep | cells.present(table.frame[self.found["basket"]])
                if not keep.all():
                    dropped[f"with no {role}"] = len(keep) - int(keep.sum())
                    table.keep(keep)
        if "event" in self.found:
            events = table.frame[self.found["event"]].cast(pl.String)
            keep = ~events.is_in(
                [name for name in events.unique() if event_name(name) in self.ignored]
            )
            if not keep.all():
                dropped["with an ignored event"] = len(keep) - int(keep.sum())
                table.keep(keep)
        return dropped

    def _rates(self, table: Table) -> tuple[Array, Array]:
        """From rows that each total some impressions and their clicks."""
        names = self.found["rating"], str(self.shown)
        clicks, times = (cells.numbers(table, name, grouped=True) for name in names)
        negative = pl.Series((clicks < 0) | (times < 0))
        table.refuse(negative, table.frame[names[1]], "or its clicks are negative")
        times = np.maximum(np.maximum(times, clicks), 1e-3)
        return clicks / times, times.astype(np.float32)

    def _numbers(self, table: Table) -> Array:
        if "event" in self.found:
            column, known = table.frame[self.found["event"]].cast(pl.String), list(self.strengths)
            names = column.unique().to_list()
            unknown = [name for name in names if event_name(name) not in known]
            others = f" (nor are {columns.listing(sorted(unknown))})" * (len(unknown) > 1)
            problem = (
                f"is not one of {', '.join(known)}{others}; give each a number, or null to ignore "
                "it, with strengths="
            )
            table.refuse(column.is_in(unknown), column, problem)
            codes = [known.index(event_name(name)) for name in names]
            return (
                column.replace_strict(names, codes, return_dtype=pl.Int32).cast(pl.Int32).to_numpy()
            )
        if "rating" not in self.found:
            return np.ones(table.frame.height)
        column, values = table.frame[self.found["rating"]], self.options.values
        numbers = cells.numbers(table, column.name, grouped=(values or self.hint) == "counts")
        if values == "binary":
            table.refuse(pl.Series(~np.isin(numbers, (-1, 0, 1))), column, "is neither 0 nor 1")
        return numbers

    def scale(self, numbers: Array, items: Array, dropped: Mapping[str, int]) -> Scale:
        """From the parsed numbers and their items, or a sample of them that has the rarest too."""
        impressions = self.options.impressions
        if not len(numbers):
            why = max(dropped, key=dropped.__getitem__)
            blank = self.found.get(why.removeprefix("with no "))
            cause = f"column {blank!r} is blank" if blank else f"all were dropped {why}"
            raise InputError(f"{self.source}: there are no rows: {cause}")
        if self.shown:
            return Scale("binary", impressions=True)
        if "event" in self.found:
            if impressions is None:
                impressions = _cover(numbers == list(self.strengths).index("impression"), items)
            top = max(self.strengths.values())
            ignored = tuple(sorted(self.ignored))
            return Scale(
                "events", 0, top, impressions=impressions, strengths=self.strengths, ignored=ignored
            )
        if "rating" not in self.found:
            return Scale("none")
        values = self.options.values or guess_values(numbers, self.hint, self.has_header)
        if values is None:
            raise InputError(
                f"{self.source}: column {self.found['rating']!r} could hold ratings, counts or neither; "
                "say which with values='ratings' or values='counts', or ignore it with values='none'"
            )
        # People choose what they give a thumb to, but not what they are shown.
        if values == "binary" and impressions is None and self.hint in ("clicks", "counts"):
            impressions = bool((numbers <= 0).any())
        elif values == "binary" and impressions is None and self.hint is None:
            impressions = bool(np.mean(numbers <= 0) > 0.5)
        return Scale.of(numbers, values, bool(impressions))


def _as_text(ids: pl.Series) -> pl.Series:
    return (ids.cast(pl.Int64, strict=False) if ids.dtype.is_float() else ids).cast(pl.String)


def _basket_tags(column: pl.Series) -> Array:
    texts = column.cast(pl.String).set(~cells.present(column), None).str.strip_chars().fill_null("")
    names = texts.unique().to_list()
    tags = [tag(name or None) for name in names]
    return texts.replace_strict(names, tags, return_dtype=pl.UInt32).cast(pl.UInt32).to_numpy()


def _cover(is_impression: Array, items: Array) -> bool:
    """Whether impressions can account for most other events, as those of one widget cannot."""
    shown, taken = (np.bincount(items, rows) for rows in (is_impression, ~is_impression))
    return bool(shown.any()) and np.minimum(shown, taken).sum() >= 0.7 * taken.sum()


def time_range(times: Array | None) -> tuple[float, float]:
    """The first and the last, leaving out blanks."""
    times = np.empty(0) if times is None else times
    return np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)


def interpreted(parsed: Log, scale: Scale, first: float, last: float) -> Log:
    """Parsed rows as interactions on the whole log's scale. A blank time is the whole log's first."""
    ratings, outcomes = scale.interpret(parsed.ratings)
    times = np.full(len(parsed), first) if parsed.times is None and last > 0 else parsed.times
    times = None if times is None or last <= 0 else np.where(np.isnan(times), first, times)
    return replace(parsed, ratings=ratings, outcomes=outcomes, scale=scale, times=times)
