"""A bandit's decisions, from being made to being learned from."""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from palate.contextual.contexts import Features
from palate.errors import InputError, LateReward

MAX_WAITING, _REMEMBERED = 1_000_000, 100_000
# Its time, context, arm, the arm's features, and the end of its wait.
Made = tuple[float, Features, int, Features | None, float]


class Ledger:
    """Where only clicks are reported, a click is held until its wait is over, as a miss is.

    Otherwise the arms that were played lately would have their clicks and not yet their misses.
    """

    def __init__(
        self,
        default: float | None,
        learn: Callable[[Features, int, Features | None, float], None],
    ) -> None:
        self.default, self.learn = default, learn
        self.waiting: OrderedDict[str, Made] = OrderedDict()
        self.closed: OrderedDict[str, float | None] = (
            OrderedDict()
        )  # its reward, or None if it lapsed
        self.held: list[tuple[float, str, Made, float]] = []  # a heap
        self.answered = self.lapsed = 0
        self._quiet_until = -np.inf  # no wait ends before this
        self.reported: list[float] = []  # the first two distinct rewards
        self.reports_misses = default is None

    def __contains__(self, id: str | None) -> bool:
        return id in self.waiting or id in self.closed

    def is_due(self, id: str, reward: float, time: float, numbered: int) -> bool:
        """True if the reward is news, and False for a retry. `numbered` decisions have been made."""
        made = self.waiting.get(id)
        if made is not None and time <= made[4]:
            return True
        earlier = self.closed.get(id)
        if earlier == reward:
            return False
        if earlier is not None:
            raise InputError(f"decision {id!r} already has the reward {earlier:g}")
        if id in self or (id.isdecimal() and int(id[:20]) < numbered):
            raise LateReward(f"the reward for decision {id!r} is too late: its wait is over")
        raise InputError(f"decision {id!r} is unknown, or too old to be remembered")

    def open(self, id: str, made: Made) -> None:
        self.waiting[id] = made
        if made[4] < self._quiet_until:
            self._quiet_until = made[4]

    def _close(self, id: str, reward: float | None) -> Made:
        self.closed[id] = reward
        if len(self.closed) > _REMEMBERED:
            self.closed.popitem(last=False)
        return self.waiting.pop(id)

    def reward(self, id: str, reward: float) -> bool:
        made = self._close(id, reward)
        self.answered += 1
        if not self.reports_misses and self._hears_only_clicks(reward):
            heapq.heappush(self.held, (made[0], id, made, reward))
            return True
        while self.held:
            self._release()
        self.learn(made[1], made[2], made[3], reward)
        return True

    def _hears_only_clicks(self, reward: float) -> bool:
        if len(self.reported) < 2 and reward not in self.reported:
            self.reported.append(reward)
        self.reports_misses = reward == self.default
        # Rewards that vary may just be late, so then only decisions that have lapsed count.
        silent = self.lapsed + (len(self.waiting) if len(self.reported) < 2 else 0)
        return not self.reports_misses and silent >= max(10, self.answered / 10)

    def _release(self) -> None:
        _, _, made, reward = heapq.heappop(self.held)
        self.learn(*made[1:4], reward)

    def lapse(self, time: float) -> None:
        """Learn, oldest first, from all whose wait is over."""
        if time <= self._quiet_until and len(self.waiting) + len(self.held) <= MAX_WAITING:
            return
        self._quiet_until = np.inf
        while self.waiting or self.held:
            id = next(iter(self.waiting), None)
            oldest = np.inf if id is None else self.waiting[id][0]
            is_held = bool(self.held) and self.held[0][0] <= oldest
            until = self.held[0][2][4] if is_held or id is None else self.waiting[id][4]
            if time <= until and len(self.waiting) + len(self.held) <= MAX_WAITING:
                self._quiet_until = until
                return
            if is_held:
                self._release()
            elif id is not None:
                made = self._close(id, None)
                self.lapsed += 1
                if self.default is not None:
                    self.learn(*made[1:4], self.default)

    def state(self) -> dict[str, Any]:
        def plain(made: Made) -> list[Any]:
            return [made[0], made[1] if isinstance(made[1], dict) else made[1].tolist(), *made[2:]]

        return {
            "waiting": [(id, plain(made)) for id, made in self.waiting.items()],
            "held": [(id, plain(made), reward) for _, id, made, reward in self.held],
            "closed": list(self.closed.items()),
            "counts": [self.answered, self.lapsed, self.reported[:], self.reports_misses],
        }

    def restore(self, state: dict[str, Any]) -> None:
        def made(time: float, context: Any, arm: int, features: Any, until: float) -> Made:
            return (
                time,
                context if isinstance(context, dict) else np.array(context, float),
                arm,
                features,
                until,
            )

        self.waiting = OrderedDict((id, made(*plain)) for id, plain in state["waiting"])
        self.held = [(plain[0], id, made(*plain), reward) for id, plain, reward in state["held"]]
        self.closed = OrderedDict(state["closed"])
        self.answered, self.lapsed, self.reported, self.reports_misses = state["counts"]
