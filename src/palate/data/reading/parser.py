"""How a table of events is read as a log. Each step can run on one shard of it, or on a sample."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import names
from palate.data.event_names import RATING, REFUNDED, spelled
from palate.data.ids import Id, Vocabulary
from palate.data.interactions import tag
from palate.data.log import GUEST, Log, Reading
from palate.data.reading import cells, events, refunds, times, values
from palate.data.reading.options import Options
from palate.data.reading.roles import find_roles
from palate.data.reading.table import Scan, Table
from palate.data.scale import Scale
from palate.errors import InputError

_ENOUGH = 20  # rows, below which it says little that most are dropped
_PADDING = "with a 0 that only fills the grid"


class LogParser:
    """`table` is the whole log; or else its start, and `scan` reads the rest."""

    def __init__(self, table: Table, options: Options, scan: Scan | None = None) -> None:
        if table.frame.is_empty():
            table.fail("there are no rows")
        scan = scan or (lambda _: [table])
        self.options, self.source = options, table.source
        self.has_header = table.has_header and table.layout != "wide"
        self.event_scale = events.scale_of_events(options.strengths)
        self.found = found = find_roles(table, options)
        if "event" in found:
            self._weigh_events_against_values(table, scan)
        self._refuse_idle_options(table)
        header = found.get("rating", "") if table.has_header else ""
        self.hint = next((kind for kind in names.VALUE_ROLES if names.names(header, kind)), None)
        free = [header for header in table.frame.columns if header not in found.values()]
        if self.hint in ("counts", "clicks") and options.impressions is not False:
            self._take("impressions", names.surest(free, "shown") * (options.values != "ratings"))
        self._take("visitor", names.surest(free, "anonymous") * (options.user is None))
        self.statuses = [] if self.hint == "ratings" else refunds.status_columns(free, scan)
        self.range, self.is_padded = self._survey_values(scan)
        self.refunded = self._find_refunded(scan)
        shown = [*found.items(), *(("status", header) for header in self.statuses)]
        self.reading = Reading(
            table.layout,
            [(role, header, cells.example(table.frame[header])) for role, header in shown],
            [header for header in table.frame.columns if header not in self.used],
            events.meanings(table.frame[found["event"]], self.event_scale)
            if "event" in found
            else {},
        )

    @property
    def used(self) -> list[str]:
        return list({*self.found.values(), *self.statuses})

    def _take(self, role: str, headers: list[str]) -> None:
        if headers:
            self.found[role] = headers[0]

    def _weigh_events_against_values(self, table: Table, scan: Scan) -> None:
        """Beside events, a quantity or a flag adds nothing. A rating that every row has says more."""
        found, value = self.found, self.found.pop("rating", "")
        wants_events = self.options.event is not None or self.options.strengths
        is_stars = not wants_events and names.squeeze(value).endswith(("rating", "stars"))
        if self.options.rating not in (None, "none") or (
            is_stars and all(cells.present(part.frame[value]).all() for part in scan([value]))
        ):
            found["rating"] = value
        if "rating" not in found and self.options.rating is None:
            headers = table.frame.columns
            stars = (names.surest(headers, "ratings") + names.surest(headers, "event value"))[:1]
            columns = (part.frame[found["event"]] for part in scan([found["event"]]) if stars)
            rated = [events.counted_as(column, self.event_scale, [RATING]) for column in columns]
            if any(part.any() for part in rated):
                self._take("rating" if all(part.all() for part in rated) else "event value", stars)
        if "rating" in found:
            del found["event"]

    def _refuse_idle_options(self, table: Table) -> None:
        options, has_values = self.options, bool(self.found.keys() & {"rating", "event"})
        for is_idle, option, role in (
            (
                options.values not in (None, "none") and not has_values,
                f"values={options.values!r}",
                "rating",
            ),
            (options.impressions and not has_values, "impressions=", "rating"),
            (options.strengths and "event" not in self.found, "strengths=", "event"),
            (options.time_format and "time" not in self.found, "time_format=", "time"),
        ):
            if is_idle:
                table.fail(f"{option} needs a column that the log lacks; name it with {role}=")

    def _survey_values(self, scan: Scan) -> tuple[tuple[float, float], bool]:
        """The range that ratings keep to, and whether zeros only fill a grid of every user and item."""
        name, everything = self.found.get("rating"), (-np.inf, np.inf)
        if not name or self.hint in ("clicks", "counts") or self.options.values == "counts":
            return everything, False
        levels, counts = values.tallied(
            cells.try_numbers(part.frame[name], part.point).to_numpy() for part in scan([name])
        )
        could_be_stars = self.hint == "ratings" or not self.has_header or self.options.values
        # Under other headers, a 0 beside 1s is a miss or a thumb down.
        is_told = self.options.impressions or self.options.values
        could_pad = not is_told and (self.hint == "ratings" or len(levels) > 2)
        has_zeros = counts[levels == 0].sum() >= max(0.3 * counts.sum(), _ENOUGH / 2)
        is_padded = bool(could_pad and has_zeros) and self._is_grid(scan)
        return values.usual_range(levels, counts) if could_be_stars else everything, is_padded

    def _is_grid(self, scan: Scan) -> bool:
        """Whether it has most pairs of user and item, each once."""
        ids, sides, rows = [self.found["user"], self.found["item"]], [], 0
        for part in scan(ids):
            rows += part.frame.height
            sides.append([part.frame[header].unique() for header in ids])
        users, items = (pl.concat(side).n_unique() for side in zip(*sides, strict=True))
        return (
            min(users, items) > 2
            and rows >= 0.7 * users * items
            and all(part.frame[ids].n_unique() == part.frame.height for part in scan(ids))
        )

    def _find_refunded(self, scan: Scan) -> pl.Series | None:
        """A strength that the caller gives to refunds stands in place of this."""
        name, scale = self.found.get("event"), self.event_scale
        if not name or "refund" in map(spelled, map(str, self.options.strengths or ())):
            return None
        if not any(events.counted_as(x.frame[name], scale, ["refund"]).any() for x in scan([name])):
            return None
        return refunds.refunded(pl.concat(map(self._sales, scan(self.used))))

    def _sales(self, table: Table) -> pl.DataFrame:
        frame, column = self._with_visitors(table).frame, table.frame[self.found["event"]]
        ids = {
            "user": self.found["user"],
            "item": self.found["item"],
            "order": self.found.get("basket"),
        }
        sales = table.places.to_frame("row").with_columns(
            is_refund=events.counted_as(column, self.event_scale, ["refund"]),
            **{
                role: cells.as_text(cells.blanked(frame[header]))
                if header
                else pl.lit(None, pl.String)
                for role, header in ids.items()
            },
        )
        return sales.filter(events.counted_as(column, self.event_scale, ["purchase", "refund"]))

    def _with_refunds(self, table: Table) -> Table:
        if self.refunded is None:
            return table
        column = table.frame[self.found["event"]].cast(pl.String)
        return table.with_columns(column.set(table.places.is_in(self.refunded.implode()), REFUNDED))

    def parse(self, table: Table) -> tuple[Log, str]:
        """The rows, still to be `interpreted`: an event is its number, and a blank time is NaN.

        Also how the times were read, on which shards must agree.
        """
        table, dropped = self._kept(self._with_refunds(self._with_visitors(table)))
        found = self.found
        user_ids, user_rows = self._users(table)
        item_ids, item_rows = cells.ids(table, found["item"])
        numbers, weights = (
            self._rates(table) if "impressions" in found else (self._numbers(table), None)
        )
        moments, way = None, ""
        if "time" in found:
            moments, way = times.seconds(table, found["time"], self.options.time_format)
        baskets = _basket_tags(table.frame[found["basket"]]) if "basket" in found else None
        outcomes = np.zeros(len(numbers), np.uint8)
        pairs = user_ids, item_ids, user_rows, item_rows
        log = Log(*pairs, numbers, outcomes, Scale(), moments, weights, baskets, dropped=dropped)
        if self.is_padded:  # after the ids, so that an item that nobody liked is still offered
            log = log.select(numbers != 0)
            dropped[_PADDING] = len(numbers) - len(log)
        return replace(log, reading=self.reading), way

    def _with_visitors(self, table: Table) -> Table:
        """Analytics exports name a visitor who has not signed in by a second column."""
        user = table.frame[self.found["user"]]
        if "visitor" not in self.found or (known := cells.present(user)).all():
            return table
        visitors = table.frame[self.found["visitor"]].cast(pl.String)
        return table.with_columns(cells.as_text(user).zip_with(known, visitors))

    def _kept(self, table: Table) -> tuple[Table, dict[str, int]]:
        found, dropped = self.found, dict[str, int]()

        def keep(rows: pl.Series, why: str) -> None:
            nonlocal table
            if count := len(rows) - int(rows.sum()):
                table, dropped[why] = table.where(rows), dropped.get(why, 0) + count

        for header in self.statuses:
            keep(
                ~refunds.marked_undone(table, header, found.get("basket")), f"undone by {header!r}"
            )
        for role in (role for role in ("user", "item", "rating", "event") if role in found):
            column = table.frame[found[role]]
            rows = cells.blanked(column, is_numeric=role == "rating").is_not_null()
            if role == "user" and "basket" in found:
                rows |= cells.present(table.frame[found["basket"]])
            elif role == "rating" and not rows.all():  # a NaN may be a fault in the export
                rows |= cells.try_numbers(column).is_not_null()
            keep(rows, f"with no {role}")
        if "event" in found:
            is_ignored = events.passing(table.frame[found["event"]], self.event_scale.ignores)
            keep(~is_ignored, "with an ignored event")
        if self.range[1] < np.inf:
            numbers = pl.Series(cells.numbers(table, found["rating"]))
            keep(numbers.is_between(*self.range), "with a rating far off the scale")
        return table, dropped

    def _users(self, table: Table) -> tuple[Vocabulary, Array]:
        """A row with a basket and no user is a guest's, whose one visit that is."""
        column = table.frame[self.found["user"]]
        if "basket" not in self.found or (known := cells.present(column)).all():
            return cells.ids(table, column.name)
        ids, rows = list[Id](), np.empty(len(column), np.int32)
        if known.any():
            vocabulary, rows[known.to_numpy()] = cells.ids(table.where(known), column.name)
            ids = vocabulary.ids
        baskets = cells.as_text(table.frame[self.found["basket"]].filter(~known))
        guests, places = cells.factorised(baskets.str.slice(0, 100))
        rows[~known.to_numpy()] = len(ids) + places
        ids += (GUEST + guests).to_list()
        # In order of appearance, like all ids, so that shards number them alike.
        order, rows = cells.factorised(pl.Series(rows))
        return Vocabulary(ids[at] for at in order), rows

    def _rates(self, table: Table) -> tuple[Array, Array]:
        """From rows that each total some impressions and their clicks."""
        clicks, shown = (cells.numbers(table, self.found[x]) for x in ("rating", "impressions"))
        negative = pl.Series((clicks < 0) | (shown < 0))
        table.refuse(negative, table.frame[self.found["impressions"]], "or its clicks are negative")
        shown = np.maximum(np.maximum(shown, clicks), 1e-3)
        return clicks / shown, shown.astype(np.float32)

    def _numbers(self, table: Table) -> Array:
        found, scale = self.found, self.event_scale
        if "event" in found:
            return events.event_numbers(table, found["event"], found.get("event value"), scale)
        if "rating" not in found:
            return np.ones(table.frame.height)
        column, numbers = table.frame[found["rating"]], cells.numbers(table, found["rating"])
        if self.options.values == "binary":
            table.refuse(pl.Series(~np.isin(numbers, (-1, 0, 1))), column, "is neither 0 nor 1")
        return numbers

    def check_dropped(self, kept: int, dropped: Mapping[str, int]) -> None:
        """Most rows may lack a cell only if its column was named, or if many events have no item."""
        why = max(dropped, key=dropped.__getitem__, default="")
        role, total = why.removeprefix("with no "), kept + sum(dropped.values())
        blank = self.found.get(role)
        if not kept:
            cause = f"column {blank!r} is blank" if blank else f"all were dropped {why}"
            raise InputError(f"{self.source}: there are no rows: {cause}")
        is_expected = getattr(self.options, role, None) or (
            "event" in self.found and role == "item"
        )
        if blank and not is_expected and total >= _ENOUGH and dropped[why] > total / 2:
            other = ", or ignore it with values='none'" * (role == "rating")
            raise InputError(
                f"{self.source}: column {blank!r} is blank in {dropped[why]:,} of {total:,} rows; "
                f"name another with {role}=, or name this one to keep the rest{other}"
            )

    def scale(self, numbers: Array, items: Array) -> Scale:
        """From the parsed numbers and their items, or a sample of them that has the rarest too."""
        impressions, name = self.options.impressions, self.found.get("rating")
        if "impressions" in self.found:
            return Scale("binary", impressions=True)
        if "event" in self.found:
            return events.with_impressions(self.event_scale, numbers, items, impressions)
        if name is None:
            return Scale("none")
        hint = (
            "ratings" if names.tier(name, "event value") == (0, 0) and not self.hint else self.hint
        )
        kind = self.options.values or values.guess_values(numbers, hint, self.has_header)
        if kind is None:
            raise InputError(
                f"{self.source}: column {name!r} could hold ratings, counts or neither; "
                "say which with values='ratings' or values='counts', or ignore it with values='none'"
            )
        # People choose what they give a thumb to, but not what they are shown.
        if kind == "binary" and impressions is None and hint in ("clicks", "counts"):
            impressions = bool((numbers <= 0).any())
        elif kind == "binary" and impressions is None and hint is None:
            impressions = bool(np.mean(numbers <= 0) > 0.5)
        scale = Scale.of(numbers, kind, bool(impressions))
        if not self.options.values and (lack := values.lack_of_likes(numbers, scale)):
            raise InputError(f"{self.source}: column {name!r}: {lack}")
        return scale


def _basket_tags(column: pl.Series) -> Array:
    texts, rows = cells.factorised(cells.blanked(column).cast(pl.String).fill_null(""))
    return np.array([tag(text or None) for text in texts.to_list()], np.uint32)[rows]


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
