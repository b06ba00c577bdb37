"""What each user was shown lately, so that the next page has no repeats."""

import bisect
import json
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from palate.data.ids import key
from palate.recommender.slate import Slate

_USERS, _PAGES, _ITEMS_A_USER = 50_000, 200_000, 500
_TIME = operator.attrgetter("time")


@dataclass(slots=True)
class Page:
    decision: str
    user: str
    time: float
    items: list[Any]
    rows: bytes = b""  # the items' rows as int32, in the model of the next field
    version: int | None = None


class Cooldown:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.pages = seconds, dict[str, Page]()  # by decision
        # Each user's are oldest first, which is not the order in which other replicas' arrive.
        self._by_user: OrderedDict[str, list[Page]] = OrderedDict()

    def _recent(self, user: str, now: float) -> list[Page]:
        pages = self._by_user.get(user, [])
        return pages[bisect.bisect(pages, now - self.seconds, key=_TIME) :]

    def slate(
        self,
        user: str,
        now: float,
        k: int,
        exclude: list[Any] | None,
        ask: Callable[..., Slate],
        request: Mapping[str, Any],
    ) -> Slate:
        """`ask` for a slate without the recent items. If too few are left, the oldest return early.

        Stable pages and pinned items have no cooldown.
        """
        recent = [page.items for page in self._recent(user, now)]
        if "offset" in request or "given" in request:
            recent = []
        elif pins := {*map(key, request.get("pin", ()))}:
            recent = [[item for item in page if str(item) not in pins] for page in recent]
        while True:
            slate = ask(
                exclude=[*(exclude or ()), *(item for page in recent for item in page)]
                if recent
                else exclude
            )
            if len(slate) >= k or not recent:
                return slate
            recent = recent[(len(recent) + 3) // 4 :]

    def rows(self, user: str, now: float, version: int, find: Callable[[Any], bytes]) -> bytes:
        """Of the recent items, in a version of the model, whose rows `find` gives."""
        pages = self._recent(user, now)
        for page in pages:
            if page.version != version:
                page.rows, page.version = find(page.items), version
        return b"".join([page.rows for page in pages])

    def note(self, page: Page) -> None:
        self.pages[page.decision] = page
        pages = self._by_user.setdefault(page.user, [])
        self._by_user.move_to_end(page.user)
        bisect.insort(pages, page, key=_TIME)
        most = max(_ITEMS_A_USER // max(len(page.items), 5), 1)
        while len(pages) > most or pages[-1].time - pages[0].time > self.seconds:
            del self.pages[pages.pop(0).decision]
        while len(self._by_user) > _USERS or len(self.pages) > _PAGES:
            self.erase(next(iter(self._by_user)))

    def note_others(self, slates: Iterable[tuple[str, float, str, str]]) -> None:
        """Slates that other replicas showed, as the store has them."""
        for user, time, decision, items in slates:
            if decision not in self.pages:
                self.note(Page(decision, user, time, json.loads(items)))

    def users(self) -> list[str]:
        return list(self._by_user)

    def erase(self, user: str) -> None:
        for page in self._by_user.pop(user, ()):
            del self.pages[page.decision]

    def latest_with(self, user: str, item: str) -> str | None:
        """The user's latest decision, if it showed the item."""
        pages = self._by_user.get(user)
        return pages[-1].decision if pages and item in map(str, pages[-1].items) else None
