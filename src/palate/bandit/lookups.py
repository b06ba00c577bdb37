"""What a service must know about a bandit's decisions before it stores an event."""

import threading
from dataclasses import dataclass

from palate.bandit.changes import checked_reward
from palate.bandit.deciding import Decider
from palate.compute import Array
from palate.data.ids import Id
from palate.events import stamp


@dataclass(frozen=True)
class Lookups:
    """They change nothing."""

    _decider: Decider
    _lock: threading.RLock

    def latest(self, user: str) -> list[str]:
        """The ids of the decisions that a user last got."""
        with self._lock:
            return self._decider.state.pending.latest(user)

    def about(self, decision: str) -> tuple[float, str | None] | None:
        """When a decision was made and for which user, if it is remembered."""
        with self._lock:
            return self._decider.state.pending.about(decision)

    def first_name(self, decision: str) -> str:
        """The id that a decision was made under, which a user's later requests may have added to."""
        with self._lock:
            return self._decider.state.pending.first_name(decision)

    def waiting(self, time: float) -> tuple[Array, Array, list[Id]]:
        """For each decision that waits, latest first: its arm's number, and how far its outcome is unknown.

        The third is the arms' ids, by number.
        """
        with self._lock:
            state = self._decider.state
            arms, unknown = state.pending.still_waiting(time)
            return arms, unknown, list(state.arms.ids.ids)

    def is_news(self, decision: str, reward: float, add: bool) -> bool:
        """Return or raise as `observe` would now."""
        with self._lock:
            state, numbered = self._decider.state, self._decider.numbered
            now = stamp(None, state.now)
            return state.pending.is_due(decision, checked_reward(reward), now, numbered, add)
