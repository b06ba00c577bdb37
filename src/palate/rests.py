"""What each user was shown lately, so that the next page has no repeats."""

import bisect
import json
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from palate.data.ids import Id
from palate.slate import Slate

_USERS, _ITEMS_A_USER = 50_000, 500


class Shown(NamedTuple):
    time: float
    decision: str
    items: list[Id]


class Rests:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.shown: OrderedDict[str, list[Shown]] = OrderedDict()

    def slate(
        self,
        user: str,
        now: float,
        k: int,
        exclude: list[Any] | None,
        ask: Callable[..., Slate],
    ) -> Slate:
        """`ask` for a slate without the resting items. If too few are left, the oldest rests end early."""
        resting = [
            page.items for page in self.shown.get(user, ()) if now - page.time < self.seconds
        ]
        while True:
            slate = ask(
                exclude=[*(exclude or ()), *(item for page in resting for item in page)]
                if resting
                else exclude
            )
            if len(slate) >= k or not resting:
                return slate
            resting = resting[(len(resting) + 3) // 4 :]

    def note(self, user: str, page: Shown) -> None:
        pages = self.shown.pop(user, [])
        bisect.insort(pages, page)
        while len(pages) > 1 and (
            len(pages) * max(len(page.items), 5) > _ITEMS_A_USER
            or pages[-1].time - pages[0].time > self.seconds
        ):
            del pages[0]
        self.shown[user] = pages
        if len(self.shown) > _USERS:
            self.shown.popitem(last=False)

    def note_others(self, slates: Iterable[tuple[str, float, str, str]]) -> None:
        """Slates that other replicas showed, as the store has them."""
        for user, time, decision, items in slates:
            if not self.find(user, "", decision):
                self.note(user, Shown(time, decision, json.loads(items)))

    def erase(self, is_erased: Callable[[str], bool]) -> None:
        for user in list(filter(is_erased, self.shown)):
            del self.shown[user]

    def find(self, user: str, item: str, decision: str | None) -> Shown | None:
        """The page of that decision; or, with none named, the latest if it has the item."""
        pages = self.shown.get(user, [])
        if decision is None:
            return pages[-1] if pages and item in map(str, pages[-1].items) else None
        return next((page for page in reversed(pages) if page.decision == decision), None)
