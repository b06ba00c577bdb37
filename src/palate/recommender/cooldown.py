"""What each user was shown lately, so that the next page has no repeats."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from palate.data.decision_log import DecisionLog
from palate.data.ids import key
from palate.recommender.attribution import Shown
from palate.recommender.slate import Slate

_USERS, _ITEMS_A_USER = 50_000, 500


class Cooldown:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.shown = seconds, DecisionLog[Shown]()

    def _pages(self, user: str) -> list[tuple[str, Shown]]:
        """Oldest first, which is not the order in which other replicas' arrive."""
        return sorted(self.shown.of(user).items(), key=lambda page: page[1].time)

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
        recent = [page.items for _, page in self._pages(user) if now - page.time < self.seconds]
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

    def note(self, decision: str, page: Shown) -> None:
        self.shown.add(decision, page)
        self.shown.keep_latest_users(_USERS)
        *earlier, (_, latest) = self._pages(page.user)
        excess = len(earlier) + 1 - _ITEMS_A_USER // max(len(page.items), 5)
        for place, (id, old) in enumerate(earlier):
            if place >= excess and latest.time - old.time <= self.seconds:
                break
            self.shown.take(id)

    def note_others(self, slates: Iterable[tuple[str, float, str, str]]) -> None:
        """Slates that other replicas showed, as the store has them."""
        for user, time, decision, items in slates:
            if decision not in self.shown:
                self.note(decision, Shown(user, time, json.loads(items)))

    def latest_with(self, user: str, item: str) -> str | None:
        """The user's latest decision, if it showed the item."""
        pages = self._pages(user)
        return pages[-1][0] if pages and item in map(str, pages[-1][1].items) else None
