"""The headers that people give their columns: one table, for logs, item tables and decisions."""

import functools
import re

_USERS = (
    "user customer reviewer visitor client member account person shopper listener reader player "
    "uid cust"
)
_ITEMS = (
    "item product movie asin isbn sku book song track article video game joke business anime "
    "recipe stockcode content iid pid variantsku lineitemsku"
)
_MORE_ITEMS = (
    "film aid lineitem beer wine restaurant venue place poi hotel course album app news "
    "produit produkt artikel producto"
)
_OPINIONS = "feedback reaction sentiment opinion swipe preference"
_DEEDS = (
    "event action interaction review rating order invoice transaction purchase sale click view "
    "visit watch play listen checkin"
)


def _after(qualifiers: str, words: str) -> str:
    return f"({qualifiers.replace(' ', '|')})({words.replace(' ', '|')})"


# Each role's names, in tiers: a later tier counts only where the earlier ones find none.
_NAMES = {
    "user": (
        _USERS,
        "household buyer subscriber viewer student customerunique utilisateur kunde usuario cliente",
        "session email userpseudo anonymous",
    ),
    "anonymous": ("userpseudoid anonymousid",),
    "item": (f"{_ITEMS} artist", f"title parentasin {_MORE_ITEMS}"),
    "items": (
        "(line)?items products movies songs tracks (item|product|movie|track)(ids|list|seq) history sequence",
    ),
    "basket": ("order basket invoice transaction receipt", "(user|ga)?session cart visit"),
    "event": (
        "event eventtype eventname action behaviou?r behaviou?rtype",
        f"type activity (action|activity|interaction)type interaction {_OPINIONS}",
    ),
    "time": (
        "timestamp time datetime ts unixreviewtime eventtime eventtimestamp createdat ratedat",
        "date invoicedate orderdate reviewdate ratingdate",
        _after(f"{_DEEDS} unix", "timestamp time datetime ts") + " sentat occurredat",
        _after(f"{_DEEDS} created rated purchased ordered viewed clicked played", "date at on"),
    ),
    "ratings": (
        "ratings? score stars? overall rate grade starrating bookrating",
        _after(f"{_USERS} {_ITEMS} review my overall", "rating score stars overall")
        + " rating(value|score)",
        "vote",
    ),
    "clicks": ("click clicked isclick isclicked converted conversion reward",),
    "thumbs": ("like (is)?liked likes thumbs? thumbsup (is)?recommended votedup", _OPINIONS),
    "opinion": (_OPINIONS,),
    "counts": (
        "counts? plays playcount listens listencount weight quantity qty views times frequency "
        "purchases clicks lineitemquantity",
    ),
    "shown": ("impressions impressioncount timesshown exposures",),
    "event value": ("eventvalue", "value"),
    "status": (
        "(order|financial|payment|transaction|item|return|refund)?(status|state) transactiontype",
    ),
    "undone": ("(is)?(cancell?ed|refunded|returned|disliked?)(at|on|date)?",),
    "title": (
        "title name",
        _after(f"{_ITEMS} {_MORE_ITEMS}", "title name"),
    ),
    "description": (r"\w*description desc summary overview abstract text body plot",),
    "tags": ("tags genres? keywords categories",),
    "arm": ("arm", "action", "choice", "item", "variant"),
    "reward": ("reward", "click clicked", "conversion converted", "outcome"),
    "gain": ("revenue profit sales spend",),
    "cost": ("cost loss",),
    "propensity": ("propensity propensityscore pscore", "probability prob actionprob"),
    "row": (r"unnamed\d* id decision(id)? eventid",),
}
_ID_ENDINGS = ("id", "", "no|number|code|key|idx", "name|title|description")
_ID_ROLES = ("user", "item", "basket", "arm")
VALUE_ROLES = ("ratings", "clicks", "thumbs", "counts")
_LOG_ROLES = ("user", "item", "basket", "event", "time", "shown", *VALUE_ROLES)
# Numbers that say nothing of a liking: measures of other things, and labels.
_MEASURES = re.compile(
    r"^age$|^timeframe$|^(day|week|month)$|price|cost|total|amount|discount|revenue|tax|freight|year"
    r"|position|verified|reorder|helpful|latitude|longitude"
)
_LABELS = re.compile(r"^(unnamed|index$|row)|id$|zip")
_OTHER_DATES = re.compile(
    r"birth|dob|sign|join|regist|since|release|publish|ship|deliver|expir|due|updat|modif|cancel"
    r"|refund|return"
)
_TYPE = re.compile(r":(token|float)(_seq)?$")  # as RecBole's headers end


def untyped(header: str) -> str:
    return _TYPE.sub("", header)


def stem(header: str) -> str:
    """Without its number, as in item 2."""
    return re.sub(r"\d+$", "", header)


def squeeze(header: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", untyped(header).lower())


@functools.lru_cache(65_536)
def tier(header: str, role: str) -> tuple[int, int] | None:
    """How sure a header is to name a role, by its word and then its ending. Lower is surer."""
    word = squeeze(header[:200])
    for level, words in enumerate(_NAMES[role]):
        for rank, ending in enumerate(_ID_ENDINGS if role in _ID_ROLES else ("",)):
            if re.fullmatch(f"({words.replace(' ', '|')})({ending})", word):
                return level, rank
    return None


def names(header: str, *roles: str) -> bool:
    return any(tier(header, role) is not None for role in roles)


def is_plainly(header: str, role: str) -> bool:
    return (found := tier(header, role)) is not None and found[0] == 0


def surest(headers: list[str], role: str) -> list[str]:
    """Those that name a role, if none names it more surely."""
    tiers = {header: found for header in headers if (found := tier(header, role))}
    return [header for header, found in tiers.items() if found == min(tiers.values())]


def is_header(cell: str) -> bool:
    """Of a log."""
    return names(cell, *_LOG_ROLES, "items")


def is_measure(header: str) -> bool:
    return bool(_MEASURES.search(squeeze(header)))


def is_other_number(header: str) -> bool:
    is_label = bool(_LABELS.search(squeeze(header)))
    return is_label or is_measure(header) or names(header, "basket", "undone")


def is_other_date(header: str) -> bool:
    return bool(_OTHER_DATES.search(squeeze(header)))


def is_title(name: str) -> bool:
    return tier(name, "title") is not None


def is_description(name: str) -> bool:
    return tier(name, "description") is not None


def listing(headers: list[str], most: int = 12) -> str:
    return ", ".join(f"{header[:60]!r}" for header in headers[:most]) + ", …" * (
        len(headers) > most
    )
