"""Which column of a log has which role, from its header and its contents together."""

from collections.abc import Callable

from palate.data import names
from palate.data.names import listing
from palate.data.reading.cells import example
from palate.data.reading.contents import Contents
from palate.data.reading.options import ROLES, Options
from palate.data.reading.table import Table

_IDS = ("user", "item")
_OR_LAYOUT = "or give layout= if a row is not one event"


def find_roles(table: Table, options: Options) -> dict[str, str]:
    """The column for each role that has one. What makes no sense is refused."""
    search = _Search(table, options)
    if table.has_header:
        search.by_header()
    else:
        search.by_position()
    search.check_ids()
    return {role: search.found[role] for role in ROLES if role in search.found}


class _Search:
    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options, self.given = table, options, options.named
        self.contents = Contents(table)
        self.found = {
            role: table.named(name, role)
            for role, name in self.given.items()
            if name not in (None, "none")
        }
        if len(set(self.found.values())) < len(self.found):
            table.fail(f"one column is named twice in {self.found}")

    def free(self, fits: Callable[[str], object] = lambda _: True) -> list[str]:
        return [h for h in self.table.frame.columns if h not in self.found.values() and fits(h)]

    def named(self, role: str, fits: Callable[[str], object]) -> list[str]:
        return names.surest(self.free(lambda h: names.names(h, role) and fits(h)), role)

    def plainly_named(self, role: str) -> list[str]:
        """Whatever they hold, so that their fault is shown and not passed over."""
        return self.named(role, lambda header: names.is_plainly(header, role))

    def is_open(self, role: str) -> bool:
        return self.given[role] is None and role not in self.found

    def take(self, role: str, candidates: list[str]) -> None:
        if not self.is_open(role) or not candidates:
            return
        if len(candidates) > 1:
            other = ", or none with values='none'" * (role == "rating")
            self.table.fail(
                f"{listing(candidates)} could each be the {role}; pick one with {role}={other}"
            )
        self.found[role] = candidates[0]

    def by_header(self) -> None:
        contents = self.contents
        self.take("user", self.named("user", self.fits_user) or self.plainly_named("user"))
        self.take("item", self.named("item", self.fits_item) or self.plainly_named("item"))
        self.take(
            "time", (self.named("time", contents.may_hold_times) or self.plainly_named("time"))[:1]
        )
        for kind in names.VALUE_ROLES:
            self.take("rating", self.named(kind, self.fits_value))
        self.take("event", self.named("event", self.fits_event))
        if "rating" not in self.found:
            self.take("event", self.named("opinion", contents.holds_few_words))
        self.take("event", self.free(self.is_event)[:1])
        for kind in names.VALUE_ROLES * ("event" not in self.found):
            self.take("rating", self.plainly_named(kind))
        spare = self.free(lambda header: not names.names(header, "row"))
        is_one_id = ("user" in self.found) != ("item" in self.found)
        if is_one_id and len(spare) == 1 and not names.is_measure(spare[0]):
            self.take("item" if "user" in self.found else "user", spare)
        self.take("basket", self.named("basket", contents.is_filled)[:1])
        # Shopify's exports call an order's number its name.
        if names.squeeze(self.found.get("item", "")).startswith("lineitem"):
            self.take("basket", self.free("Name".__eq__))
        if "user" not in self.found and "basket" in self.found:
            self.found["user"] = self.found.pop("basket")
        self.require_ids()
        self.take("time", self.free(self.is_time)[:1])
        if self.is_open("rating") and "event" not in self.found:
            self.take("rating", self.free(self.is_value))

    def by_position(self) -> None:
        """The user, the item and the value, in that order, among times and events."""
        contents, first_two = self.contents, self.table.frame.columns[:2]
        self.take("time", self.free(contents.holds_dates)[:1])
        if self.table.frame.width > 2:
            self.take("event", self.free(lambda h: contents.share_of_events(h) > 0.5)[-1:])
        for role in _IDS:
            self.take(role, self.free()[:1])
        self.require_ids()
        self.take("time", self.free(contents.holds_stamps)[:1])
        is_rated = self.has_stars_third()
        if self.given["user"] is None and contents.counts_up(self.found["user"]) and not is_rated:
            self.refuse_as_id("user", "row numbers")
        are_named = all(self.given[role] is not None for role in _IDS)
        values = self.free(lambda h: contents.holds_numbers(h) and contents.may_be_opinion(h))
        if "event" not in self.found and (are_named or [*map(self.found.get, _IDS)] == first_two):
            self.take("rating", values if are_named else values[:1])
        left = self.free(lambda header: not contents.says_nothing(header))
        unwanted = [self.given["rating"], self.given["time"]].count("none")
        # After stars comes the place of the time, even where that is made up.
        fourth = self.table.frame.columns[3:4]
        is_usual = is_rated and (self.found.get("time") in fourth or left == fourth == values[1:])
        if not are_named and not is_usual and len(left) > unwanted:
            self.table.fail(
                f"has no header, and {self.shown(left)} would be left over; "
                f"name the columns by number with user= and item=, {_OR_LAYOUT}"
            )

    def has_stars_third(self) -> bool:
        """Then the two columns before are hardly anything but the user and the item."""
        third = self.table.frame.columns[2:3]
        return not self.table.has_header and any(map(self.contents.holds_ratings, third))

    def fits_user(self, header: str) -> bool:
        """A blank one is made up for by a visitor's id."""
        return self.contents.is_filled(header) or bool(self.named("anonymous", bool))

    def fits_item(self, header: str) -> bool:
        """It is compared with its rivals, since in analytics most events have no item."""
        fullest = max(map(self.contents.filled, self.free(lambda h: names.names(h, "item"))))
        return self.contents.filled(header) > fullest / 2

    def fits_value(self, header: str) -> bool:
        is_plain = any(names.is_plainly(header, kind) for kind in names.VALUE_ROLES)
        return self.contents.holds_numbers(header) and (is_plain or not self.is_attribute(header))

    def fits_event(self, header: str) -> bool:
        """A header as vague as "type" names events only if it holds some. Zeros and ones are values."""
        if not names.is_plainly(header, "event"):
            return self.contents.share_of_events(header) > 0.1
        return bool(self.options.strengths) or not self.contents.holds_flags(header)

    def is_attribute(self, header: str) -> bool:
        return self.contents.is_attribute(header, filter(None, map(self.found.get, _IDS)))

    # Columns whose headers name no role

    def is_event(self, header: str) -> bool:
        is_other = names.names(header, "status", "tags", "basket")
        sure = 2 if "rating" in self.found else 1
        return not is_other and self.contents.share_of_events(header, sure) > 0.5

    def is_time(self, header: str) -> bool:
        is_dated = not names.is_other_date(header) and self.contents.holds_iso_dates(header)
        return is_dated and not self.is_attribute(header)

    def is_value(self, header: str) -> bool:
        return (
            not names.is_other_number(header)
            and self.contents.holds_small_numbers(header)
            and not self.contents.is_constant(header)
            and self.contents.may_be_opinion(header)
            and not self.is_attribute(header)
        )

    # Sense

    def require_ids(self) -> None:
        for role in _IDS:
            if role not in self.found:
                among = listing(self.table.frame.columns)
                self.table.fail(
                    f"no {role} column among {among}; name it with {role}=, {_OR_LAYOUT}"
                )

    def check_ids(self) -> None:
        may_be_time = "time" not in self.found and self.table.frame.width > 2
        for role in _IDS:
            header = self.found[role]
            may_be_time &= role == "user" or not self.has_stars_third()  # an ISBN looks like one
            is_vouched = names.names(header, role, "basket") and not self.contents.holds_dates(
                header
            )
            if self.given[role] is None and not is_vouched:
                holds = self.contents.unlike_ids(header, self.found.get("rating"), may_be_time)
                if holds:
                    self.refuse_as_id(role, holds)

    def refuse_as_id(self, role: str, holds: str) -> None:
        self.table.fail(
            f"{self.shown([self.found[role]])} holds {holds}, which are no {role}s; "
            f"name the columns with user= and item=, {_OR_LAYOUT}"
        )

    def shown(self, headers: list[str]) -> str:
        some = (
            f"column {x!r} (such as {example(self.table.frame[x])[:30]!r})" for x in headers[:3]
        )
        return " and ".join(some) + " and more" * (len(headers) > 3)
