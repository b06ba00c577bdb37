"""Which column of a table holds the user, the item, the value, the event, the time and the basket."""

import re

import polars as pl

from palate.data import cells
from palate.data.scale import STRENGTHS, event_name
from palate.data.tables import Table

# Each role's usual headers, in tiers: a later tier counts only where the earlier ones find none.
_HEADERS = {
    "user": (
        "user customer reviewer visitor client member account person shopper listener reader "
        "player uid cust",
        "session email userpseudo anonymous",
    ),
    "item": (
        "item product movie asin isbn sku artist book song track article video game joke "
        "business anime recipe stockcode content iid pid variantsku lineitemsku",
        "title film parentasin",
    ),
    "ratings": ("rating ratings score stars star overall bookrating rate grade starrating vote",),
    "counts": (
        "count counts plays playcount listens listencount weight quantity qty views times "
        "frequency purchases clicks lineitemquantity",
    ),
    "shown": ("impressions impressioncount timesshown exposures",),
    "thumbs": ("like liked likes thumb thumbs thumbsup recommended",),
    "clicks": ("click clicked isclick isclicked converted conversion reward",),
    "basket": (
        "order basket invoice transaction receipt",
        "session cart visit gasession",
    ),
    "event": ("event eventtype eventname action behavior behaviour behaviortype", "type activity"),
    "time": (
        "timestamp time date datetime ts unixreviewtime eventtime createdat ratedat invoicedate "
        "orderdate eventtimestamp reviewdate ratingdate",
    ),
}
_NEVER_VALUES = re.compile(
    r"^(unnamed|index$|row)|id$|price|cost|total|amount|discount|revenue|tax|^age$|year|zip|position"
)
ANONYMOUS = ("userpseudoid", "anonymousid")
ROLES = ("user", "item", "rating", "event", "time", "basket")
_IDS = ("user", "item", "basket")


def squeeze(header: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", header.lower())


def tier(header: str, role: str) -> int | None:
    """How sure a header is to name a role (lower is surer), or None."""
    word = squeeze(header)
    for level, words in enumerate(_HEADERS[role]):
        endings = ("id", "", "no|number|code|key|idx", "name|title") if role in _IDS else ("",)
        for rank, ending in enumerate(endings):
            if re.fullmatch(f"({words.replace(' ', '|')})({ending})", word):
                return 4 * level + rank
    return None


def is_header(cell: str) -> bool:
    return any(tier(cell, role) is not None for role in _HEADERS)


def value_hint(header: str) -> str | None:
    roles = ("ratings", "counts", "thumbs", "clicks")
    return next((role for role in roles if tier(header, role) is not None), None)


def named(table: Table, name: str | int, option: str) -> str:
    """The column that an option names, by header or by number from 1."""
    headers = table.frame.columns
    matches = [h for h in headers if h == name] or [
        header for header in headers if squeeze(header) == squeeze(str(name))
    ]
    if not matches and str(name).isdecimal() and 1 <= int(name) <= len(headers):
        matches = [headers[int(name) - 1]]
    if not matches:
        table.fail(f"{option}={name!r} names no column; there are {listing(headers)}")
    return matches[0]


def listing(headers: list[str]) -> str:
    return ", ".join(map(repr, headers[:12])) + (", …" if len(headers) > 12 else "")


def by_header(table: Table, free: list[str], role: str, option: str) -> str | None:
    tiers = {header: level for header in free if (level := tier(header, role)) is not None}
    best = [header for header, level in tiers.items() if level == min(tiers.values())]
    if len(best) > 1 and role not in ("time", "basket"):
        table.fail(f"{listing(best)} could each be the {option}; pick one with {option}=")
    return best[0] if best else None


def find_columns(table: Table, given: dict[str, str | int | None]) -> dict[str, str]:
    """The column for each role that has one. The name "none" says that a role has none."""
    found = {
        role: named(table, name, role) for role, name in given.items() if name not in (None, "none")
    }
    if len(set(found.values())) < len(found):
        table.fail(f"one column is named twice in {found}")

    def free() -> list[str]:
        return [header for header in table.frame.columns if header not in found.values()]

    for role in (role for role in ROLES[:-1] if given[role] is None):
        column = _by_name(table, free(), role) if table.has_header else None
        if not table.has_header:
            column = _by_position(table, free(), role)
        if column:
            found[role] = column
    spare = [header for header in free() if not squeeze(header).startswith("unnamed")]
    if ("user" in found) != ("item" in found) and len(spare) == 1:
        found["item" if "user" in found else "user"] = spare[0]
    is_sought = given["basket"] is None and table.has_header
    if is_sought and (basket := by_header(table, free(), "basket", "basket")):
        found["basket"] = basket
    if "user" not in found and "basket" in found:
        found["user"] = found.pop("basket")
    for role in ("user", "item"):
        if role not in found:
            table.fail(
                f"no {role} column among {listing(table.frame.columns)}; name it with {role}="
            )
    if given["rating"] is None and "rating" not in found and "event" not in found:
        unknown = [h for h in free() if not _NEVER_VALUES.search(squeeze(h))]
        unknown = [h for h in unknown if tier(h, "basket") is None and _numeric(table, h)]
        if len(unknown) == 1:
            found["rating"] = unknown[0]
        elif unknown:
            table.fail(
                f"{listing(unknown)} could each hold the values; "
                "pick one with rating=, or none with values='none'"
            )
    return found


def _by_name(table: Table, free: list[str], role: str) -> str | None:
    if role == "rating":
        hints = ("ratings", "clicks", "thumbs", "counts")
        return next(filter(None, (by_header(table, free, hint, role) for hint in hints)), None)
    column = by_header(table, free, role, role)
    # A header as vague as "type" names events only if it holds some.
    if role == "event" and column and tier(column, role) and not _holds_events(table, column):
        return None
    return column or next((h for h in free if role == "event" and _holds_events(table, h)), None)


def _by_position(table: Table, free: list[str], role: str) -> str | None:
    if role in ("user", "item"):
        return free[0] if free else None
    if role == "event":
        return next((header for header in free if _holds_events(table, header)), None)
    is_time = [_holds_times(table.frame[header]) for header in free]
    if role == "time":
        return free[is_time.index(True)] if any(is_time) else None
    return free[0] if free and not is_time[0] and not _holds_events(table, free[0]) else None


def _numeric(table: Table, header: str) -> bool:
    sample = table.frame[header].head(1000).drop_nulls()
    mostly = cells.try_numbers(sample).is_not_null().sum() > len(sample) / 2
    return mostly and not _holds_times(sample)


def _holds_events(table: Table, header: str) -> bool:
    sample = table.frame[header].head(200).drop_nulls()
    known = sum(isinstance(cell, str) and event_name(cell) in STRENGTHS for cell in sample)
    return known > len(sample) / 2


def _holds_times(column: pl.Series) -> bool:
    sample = column.head(1000).drop_nulls()
    if sample.dtype.is_temporal() or sample.dtype.is_nested() or sample.is_empty():
        return sample.dtype.is_temporal()
    dated = sample.cast(pl.String).str.contains(r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}").all()
    return dated or bool((cells.try_numbers(sample).fill_null(0) > 1e8).all())
