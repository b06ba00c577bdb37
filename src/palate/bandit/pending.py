"""A bandit's decisions, from being made to being learned from."""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from palate.contextual.contexts import Features
from palate.data.decision_log import DecisionLog
from palate.errors import InputError, LateReward
from palate.serialising import APART

MAX_WAITING, _REMEMBERED = 1_000_000, 100_000


class Pending(NamedTuple):
    time: float
    context: Features
    arm: int
    features: Features | None  # the arm's
    until: float  # the end of its wait
    user: str | None = None

    def state(self) -> list[Any]:
        """A million small vectors are better kept as JSON than as tensors."""
        return list(
            self if isinstance(self.context, dict) else self._replace(context=self.context.tolist())
        )

    @classmethod
    def restore(cls, state: list[Any]) -> "Pending":
        made = cls(*state)
        return (
            made
            if isinstance(made.context, dict)
            else made._replace(context=np.array(made.context, float))
        )


class Held(NamedTuple):
    time: float
    id: str
    made: Pending
    reward: float


@dataclass(eq=False)
class PendingDecisions:
    """Where only clicks are reported, a click is held until its wait is over, as a miss is.

    Otherwise the arms that were played lately would have their clicks and not yet their misses.
    """

    learn: Callable[[Features, int, Features | None, float], None] = field(metadata=APART)
    default: float | None
    reports_misses: bool
    waiting: DecisionLog[Pending] = field(default_factory=DecisionLog)
    # Each one's reward, or None if it lapsed.
    closed: OrderedDict[str, float | None] = field(default_factory=OrderedDict)
    held: list[Held] = field(default_factory=list)  # a heap
    rewarded: int = 0
    lapsed: int = 0
    reported: list[float] = field(default_factory=list)  # the first two distinct rewards

    def __post_init__(self) -> None:
        self._quiet_until = -np.inf  # no wait ends before this

    def __contains__(self, id: str | None) -> bool:
        return id in self.waiting or id in self.closed

    def is_due(self, id: str, reward: float, time: float, numbered: int) -> bool:
        """True if the reward is news, and False for a retry. `numbered` decisions have been made."""
        made = self.waiting.get(id)
        if made is not None and time <= made.until:
            return True
        earlier = self.closed.get(id)
        if earlier == reward:
            return False
        if earlier is not None:
            raise InputError(f"decision {id!r} already has the reward {earlier:g}")
        if id in self or (id.isdecimal() and int(id[:20]) < numbered):
            raise LateReward(f"the reward for decision {id!r} is too late: its wait is over")
        raise InputError(f"decision {id!r} is unknown, or too old to be remembered")

    def open(self, id: str, made: Pending) -> None:
        self.waiting.add(id, made)
        if made.until < self._quiet_until:
            self._quiet_until = made.until

    def _close(self, id: str, reward: float | None) -> Pending:
        self.closed[id] = reward
        if len(self.closed) > _REMEMBERED:
            self.closed.popitem(last=False)
        return self.waiting.take(id)

    def reward(self, id: str, reward: float) -> bool:
        made = self._close(id, reward)
        self.rewarded += 1
        if not self.reports_misses and self._hears_only_clicks(reward):
            heapq.heappush(self.held, Held(made.time, id, made, reward))
            return True
        while self.held:
            self._release()
        self.learn(made.context, made.arm, made.features, reward)
        return True

    def _hears_only_clicks(self, reward: float) -> bool:
        if len(self.reported) < 2 and reward not in self.reported:
            self.reported.append(reward)
        self.reports_misses = reward == self.default
        # Rewards that vary may just be late, so then only decisions that have lapsed count.
        silent = self.lapsed + (len(self.waiting) if len(self.reported) < 2 else 0)
        return not self.reports_misses and silent >= max(10, self.rewarded / 10)

    def _release(self) -> None:
        _, _, made, reward = heapq.heappop(self.held)
        self.learn(made.context, made.arm, made.features, reward)

    def lapse(self, time: float) -> None:
        """Learn, oldest first, from all whose wait is over."""
        if time <= self._quiet_until and len(self.waiting) + len(self.held) <= MAX_WAITING:
            return
        self._quiet_until = np.inf
        while self.waiting or self.held:
            id = next(iter(self.waiting), None)
            oldest = np.inf if id is None else self.waiting[id].time
            is_held = bool(self.held) and self.held[0].time <= oldest
            until = self.held[0].made.until if is_held or id is None else self.waiting[id].until
            if time <= until and len(self.waiting) + len(self.held) <= MAX_WAITING:
                self._quiet_until = until
                return
            if is_held:
                self._release()
            elif id is not None:
                made = self._close(id, None)
                self.lapsed += 1
                if self.default is not None:
                    self.learn(made.context, made.arm, made.features, self.default)
