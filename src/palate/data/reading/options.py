"""What the caller of `palate.read` has said."""

from collections.abc import Mapping
from dataclasses import dataclass

from palate.data import names
from palate.data.scale import VALUES
from palate.errors import choose

LAYOUTS = ("events", "wide", "lists", "baskets")
ROLES = ("user", "item", "rating", "event", "time", "basket")
type Column = str | int | None


@dataclass(frozen=True)
class Options:
    user: Column = None
    item: Column = None
    rating: Column = None
    time: Column = None
    event: Column = None
    basket: Column = None
    layout: str | None = None
    values: str | None = None
    strengths: Mapping[str, float | None] | None = None
    impressions: bool | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        for option, choices in (("values", VALUES), ("layout", LAYOUTS)):
            if (given := getattr(self, option)) is not None:
                choose(dict.fromkeys(choices), given, f"{option}=")

    @property
    def named(self) -> dict[str, Column]:
        """For each role, its column; "none" if it has none; or None if it is to be found."""
        given = {role: getattr(self, role) for role in ROLES}
        if self.values == "none":
            given["rating"] = given["event"] = "none"
        elif self.event not in (None, "none") and self.rating is None:
            given["rating"] = "none"
        return given

    def is_header(self, cell: str) -> bool:
        given = (names.squeeze(name) for name in self.named.values() if isinstance(name, str))
        wanted = {name for name in given if name != "none" and not name.isdecimal()}
        return names.is_header(cell) or names.squeeze(cell) in wanted
