"""Which decision each event rewards. Reports and off-policy estimates both go by this."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from palate.errors import InputError

if TYPE_CHECKING:
    from palate.store.schema import DecisionRow, EventRow

KINDS = ("alias", "reward", "add_reward", "rate", "event", "retract")


class Rewards:
    """What some decisions have earned. A bandit's need no `recommender`.

    A slot of a slate earns 1 for a like that answers the slate, however many come. A later rating,
    a dislike or a retraction changes what that slot earned, and earns nothing of its own.
    """

    def __init__(self, decisions: Iterable[DecisionRow], recommender: Any = None) -> None:
        self.decisions = {row.id: row for row in decisions}
        self.earned = {id: row.earned for id, row in self.decisions.items() if row.rewards}
        self._recommender, self._first_ids = recommender, dict[str, str]()
        self._meaning = functools.cache(self._meaning_of)
        self._answered = defaultdict[tuple[str, str], set[str]](set)  # by user and item
        for id, earned in self.earned.items() if recommender else ():
            for item in earned:
                self._answered[self._owner(self.decisions[id].user), item].add(id)

    def hear(self, event: EventRow) -> None:
        """Events must come in their order."""
        if event.kind == "alias":
            self._first_ids |= json.loads(event.detail or "{}")["value"]
        elif event.kind in ("reward", "add_reward"):
            self._reward(event)
        elif event.kind in KINDS and (event.decision or self._answered):
            self._answer(event)

    def _reward(self, event: EventRow) -> None:
        id = self._first_ids.get(str(event.decision), str(event.decision))
        if id in self.decisions and (event.kind == "add_reward" or id not in self.earned):
            (arm,), total = self.decisions[id].shown, sum(self.earned.get(id, {}).values())
            self.earned[id] = {str(arm): total + (event.value or 0.0)}

    def _answer(self, event: EventRow) -> None:
        pair = self._owner(event.user), (item := str(event.item))
        if event.kind == "retract":
            for id in self._answered.pop(pair, ()):
                del self.earned[id][item]
            return
        said = json.loads(event.detail or "{}")["value"] if event.kind == "event" else event.value
        is_like, overrules = self._meaning(said)
        slate = self.decisions.get(event.decision or "")
        if overrules and pair in self._answered:
            for id in self._answered[pair]:
                self.earned[id][item] = float(is_like)
        elif slate and (is_like or overrules) and self._has_shown(slate, *pair):
            self.earned.setdefault(slate.id, {})[item] = float(is_like)
            self._answered[pair].add(slate.id)

    def _has_shown(self, slate: DecisionRow, user: str, item: str) -> bool:
        return self._owner(slate.user) == user and item in map(str, slate.shown)

    def _owner(self, user: str | None) -> str:
        return self._recommender.names(user)[0] if user else ""

    def _meaning_of(self, said: float | str) -> tuple[bool, bool]:
        try:
            return self._recommender.scale.is_like(said), self._recommender.scale.overrules(said)
        except InputError:  # it was said to a model with another scale
            return False, False
