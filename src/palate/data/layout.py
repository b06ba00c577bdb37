"""How a table is read as a log. Each step can run on one shard of it, or on a sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import cells, columns
from palate.data.log import Log
from palate.data.scale import STRENGTHS, VALUES, Scale, event_name, guess_values
from palate.data.tables import Table
from palate.errors import InputError, choose, finite

Column = str | int | None


@dataclass(frozen=True)
class Options:
    """What the caller has said. See `palate.read`."""

    user: Column = None
    item: Column = None
    rating: Column = None
    time: Column = None
    event: Column = None
    values: str | None = None
    strengths: Mapping[str, float] | None = None
    impressions: bool | None = None
    time_format: str | None = None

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
        self.strengths = STRENGTHS | {
            event_name(name): finite(strength, f"the strength of {name!r}")
            for name, strength in (options.strengths or {}).items()
        }

    def parse(self, table: Table) -> Log:
        """The rows, still to be `settled`: an event is its number, and a blank time is NaN."""
        dropped, found = self._drop_blanks(table), self.found
        user_ids, user_rows = cells.ids(table, found["user"])
        item_ids, item_rows = cells.ids(table, found["item"])
        numbers, weights = self._rates(table) if self.shown else (self._numbers(table), None)
        times = None
        if "time" in found and table.frame.height:
            times = cells.seconds(table, found["time"], self.options.time_format)
        kinds = np.zeros(len(numbers), np.uint8)
        pairs = user_ids, item_ids, user_rows, item_rows
        return Log(*pairs, numbers, kinds, Scale(), times, weights, dropped=dropped)

    def _drop_blanks(self, table: Table) -> dict[str, int]:
        dropped = {}
        for role in ("user", "item", "rating", "event"):
            if role in self.found:
                column = table.frame[self.found[role]]
                keep = column.is_not_null() if role == "rating" else cells.present(column)
                if not keep.all():
                    dropped[f"with no {role}"] = len(keep) - int(keep.sum())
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
            problem = f"is not one of {', '.join(known)}; give it a strength with strengths="
            table.refuse(column.is_in(unknown), column, problem)
            codes = [known.index(event_name(name)) for name in names]
            return column.replace_strict(names, codes, return_dtype=pl.Int32).to_numpy()
        if "rating" not in self.found:
            return np.ones(table.frame.height)
        column, values = table.frame[self.found["rating"]], self.options.values
        numbers = cells.numbers(table, column.name, grouped=(values or self.hint) == "counts")
        if values == "binary":
            table.refuse(pl.Series(~np.isin(numbers, (-1, 0, 1))), column, "is neither 0 nor 1")
        return numbers

    def scale(self, numbers: Array, dropped: Mapping[str, int]) -> Scale:
        """From the parsed numbers, or a sample of them that has the rarest too."""
        impressions = self.options.impressions
        if not len(numbers):
            blank = self.found[max(dropped, key=dropped.__getitem__).removeprefix("with no ")]
            raise InputError(f"{self.source}: there are no rows: column {blank!r} is blank")
        if self.shown:
            return Scale("binary", impressions=True)
        if "event" in self.found:
            if impressions is None:
                impressions = bool((numbers == list(self.strengths).index("impression")).any())
            top = max(self.strengths.values())
            return Scale("events", 0, top, impressions=impressions, strengths=self.strengths)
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


def time_range(times: Array | None) -> tuple[float, float]:
    """The first and the last, leaving out blanks."""
    times = np.empty(0) if times is None else times
    return np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)


def settled(parsed: Log, scale: Scale, first: float, last: float) -> Log:
    """Parsed rows as answers on the whole log's scale. A blank time is the whole log's first."""
    ratings, kinds = scale.interpret(parsed.ratings)
    times = np.full(len(parsed), first) if parsed.times is None and last > 0 else parsed.times
    times = None if times is None or last <= 0 else np.where(np.isnan(times), first, times)
    return replace(parsed, ratings=ratings, kinds=kinds, scale=scale, times=times)
