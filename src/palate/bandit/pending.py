"""A bandit's decisions by id and by user, from being made to the end of their wait."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from palate.bandit.delays import Rounds, silence_weights
from palate.compute import Array, kernel
from palate.contextual.trials import (
    ARM,
    DELAY,
    LAPSED,
    LOGGED,
    MOST_KEPT,
    NUMBER,
    REWARD,
    TIME,
    UNTIL,
    VALUE,
    Trials,
)
from palate.errors import InputError, LateReward
from palate.serialising import APART

MAX_WAITING = 1_000_000
_EARLIER = 5000  # rows before the oldest that waits, which also show how late rewards come


@kernel
def _lapse(facts: Array, start: int, stop: int, now: float, surplus: int) -> tuple[int, list[int]]:
    """Oldest first, all whose wait is over, and at least a `surplus`. Returns the first that still waits."""
    lapsed = [0 for _ in range(0)]
    for row in range(start, stop):
        if math.isnan(facts[row, DELAY]):
            if now <= facts[row, UNTIL] and len(lapsed) >= surplus:
                return row, lapsed
            facts[row, DELAY] = LAPSED
            lapsed.append(row)
    return stop, lapsed


def _has_reward(delays: Array) -> Array:
    return (delays >= 0) & (delays < LAPSED)


@dataclass(eq=False)
class PendingDecisions:
    """Sets what each row of the trials counts as. Its times leave out those when a service was down."""

    trials: Trials = field(metadata=APART)
    default: float | None
    rows: dict[str, int] = field(default_factory=dict)
    # The reward, if any, of decisions whose rows are gone, so that a retry is known.
    closed: dict[str, float | None] = field(default_factory=dict)
    users: dict[str, list[list[str]]] = field(default_factory=dict)  # the ids of each request
    changed: list[int] = field(default_factory=list)  # rows that the model has yet to see
    waiting: int = 0
    lapsed: int = 0
    downtime: float = 0.0
    oldest: int = 0  # no earlier row waits
    quiet_until: float = 0.0  # and no wait ends before this
    rounds: Rounds = field(default_factory=Rounds)
    is_weighed: bool = True  # since the latest reward
    # Silences are weighed again once this many events have passed.
    events_left: float = 1.0
    hit_worth: float = 1.0  # in events, of a reward other than the default

    def __post_init__(self) -> None:
        self._owners: dict[int, str] | None = None  # by row, once asked for

    def __contains__(self, id: str | None) -> bool:
        return id in self.rows or id in self.closed

    def waits(self, id: str, time: float) -> bool:
        if (row := self.rows.get(id)) is None:
            return False
        facts = self.trials.facts
        return math.isnan(facts.item(row, DELAY)) and time - self.downtime <= facts.item(row, UNTIL)

    def arm_of(self, id: str) -> int:
        return int(self.trials.facts.item(self.rows[id], ARM))

    def latest(self, user: str) -> list[str]:
        """The ids of the user's last request."""
        return self.users.get(user, [[]])[-1]

    def assign(self, user: str, ids: list[str]) -> None:
        self.users.setdefault(user, []).append(ids)
        if self._owners is not None:
            self._owners |= {self.rows[id]: user for id in ids}

    def about(self, id: str) -> tuple[float, str | None] | None:
        """A decision's time, and its user."""
        if (row := self.rows.get(id)) is None:
            return None
        if self._owners is None:
            owned = ((id, user) for user, own in self.users.items() for ids in own for id in ids)
            self._owners = {self.rows[id]: user for id, user in owned if id in self.rows}
        return self.trials.facts.item(row, TIME), self._owners.get(row)

    def first_name(self, id: str) -> str:
        user = (self.about(id) or (0, None))[1]
        own = (first for ids in self.users.get(user or "", ()) for first in ids)
        return next((first for first in own if self.rows.get(first) == self.rows[id]), id)

    def is_due(self, id: str, reward: float, time: float, numbered: int, add: bool) -> bool:
        """True if the reward is news, and False for a retry. `numbered` decisions have been made."""
        row, earlier = self.rows.get(id), self.closed.get(id)
        if row is not None:
            _, _, until, _, known, _, delay = self.trials.facts[row].tolist()
            is_open = delay != LAPSED and time - self.downtime <= until
            if is_open and (add or known != known):
                return True
            earlier = known if known == known else None
        if earlier is not None and not add:
            if earlier == reward:
                return False
            raise InputError(
                f"decision {id!r} already has the reward {earlier:g}; to add to that, pass add=True"
            )
        if id in self or (id.isdecimal() and int(id[:20]) < numbered):
            raise LateReward(f"the reward for decision {id!r} is too late: its wait is over")
        raise InputError(f"decision {id!r} is unknown, or too old to be remembered")

    def open(self, id: str, time: float, wait: float, arm: int, row: Array) -> None:
        time -= self.downtime
        self.rows[id] = self.trials.add(time, time + wait, arm, row)
        self._opened(1, time + wait)

    def open_each(self, ids: list[str], time: float, wait: float, arms: Array, rows: Array) -> None:
        time -= self.downtime
        self.rows.update(zip(ids, self.trials.extend(time, time + wait, arms, rows), strict=True))
        self._opened(len(ids), time + wait)

    def _opened(self, count: int, until: float) -> None:
        self.waiting += count
        self.events_left -= count
        if until < self.quiet_until:
            self.quiet_until = until

    def log(self, arms: Array, rows: Array, rewards: Array) -> None:
        """Decisions that were made elsewhere."""
        added = self.trials.extend(0.0, 0.0, arms, rows)
        own = self.trials.facts[added.start : added.stop]
        own[:, REWARD], own[:, VALUE], own[:, DELAY] = rewards, rewards, LOGGED
        self.changed += added

    def reward(self, id: str, reward: float, time: float) -> bool:
        """On top of any that it has."""
        row, facts = self.rows[id], self.trials.facts
        self.rounds.hear(facts, time - self.downtime, self.trials.made)
        self.is_weighed = False
        _, made, _, _, known, value, _ = facts[row].tolist()
        if known == known:
            reward += known
        else:
            self.waiting -= 1
            facts[row, DELAY] = self.rounds.delay(made, made)
            self.rounds.rows.append(row)
        facts[row, REWARD] = facts[row, VALUE] = reward
        self.events_left -= 1 if reward == self.default else self.hit_worth
        if reward != value:
            self.changed.append(row)
        return True

    def reward_each(
        self, ids: list[str], rewards: Array, time: float, numbered: int, add: bool
    ) -> list[bool]:
        """Whether each was news. If one is refused, none is taken."""
        rows = np.fromiter(map(self.rows.get, ids, itertools.repeat(-1)), int, len(ids))
        facts, active = self.trials.facts, time - self.downtime
        is_due = rows >= 0
        is_due[is_due] = np.isnan(facts[rows[is_due], DELAY]) & (
            active <= facts[rows[is_due], UNTIL]
        )
        for at in np.flatnonzero(~is_due).tolist():
            is_due[at] = self.is_due(ids[at], rewards.item(at), time, numbered, add)
        due = np.flatnonzero(is_due)
        rows, firsts, groups = np.unique(rows[due], return_index=True, return_inverse=True)
        totals = np.bincount(groups, rewards[due]) if add else rewards[due[firsts]]
        if not add:
            for at in due[rewards[due] != totals[groups]][:1]:
                raise InputError(
                    f"decision {ids[at]!r} has two rewards; to add them, pass add=True"
                )
            is_due[np.delete(due, firsts)] = False
        waited = rows[np.isnan(facts[rows, DELAY])]
        if len(waited):
            self.rounds.hear(facts, active, self.trials.made)
            self.rounds.rows += waited.tolist()
            facts[waited, DELAY] = self.rounds.delay(last := facts[waited, TIME].max(), last)
            self.is_weighed = False
        facts[rows, REWARD] = totals = totals + np.nan_to_num(facts[rows, REWARD])
        self.changed += rows[totals != facts[rows, VALUE]].tolist()
        facts[rows, VALUE], self.waiting = totals, self.waiting - len(waited)
        self.events_left -= len(rows) + self.hit_worth * np.count_nonzero(totals != self.default)
        return is_due.tolist()

    def lapse(self, time: float) -> None:
        time -= self.downtime
        if time <= self.quiet_until and self.waiting <= MAX_WAITING:
            return
        facts, size = self.trials.facts, self.trials.size
        self.oldest, lapsed = _lapse(facts, self.oldest, size, time, self.waiting - MAX_WAITING)
        self.quiet_until = facts.item(self.oldest, UNTIL) if self.oldest < size else 1e300
        self.waiting, self.lapsed = self.waiting - len(lapsed), self.lapsed + len(lapsed)
        for row in lapsed if self.default is not None else ():
            if facts.item(row, VALUE) != self.default:
                facts[row, VALUE] = self.default
                self.changed.append(row)

    def _silences(self) -> tuple[Array, Array, Array]:
        """Some of the latest facts; and the places of those that wait, with the weight of each one's silence."""
        self.oldest += int(np.isnan(self.trials[DELAY][self.oldest :]).argmax())
        self.rounds.settle(self.trials.facts)
        facts = self.trials.facts[max(self.oldest - _EARLIER, 0) : self.trials.size]
        delays, ages = facts[:, DELAY].copy(), self.rounds.time - facts[:, TIME]
        waits, has_reward = np.isnan(delays), _has_reward(delays)
        silent = np.flatnonzero(waits | (delays == LAPSED))
        earned = facts[has_reward, REWARD] != self.default
        weights = silence_weights(ages[silent], delays[has_reward], earned)[waits[silent]]
        rows = np.flatnonzero(waits)
        # A reward for an older decision is no sign that those for younger ones are being sent.
        return facts, rows, weights * (ages[rows] >= ages[has_reward].min(initial=np.inf))

    def weigh_silences(self) -> None:
        """Each silent decision counts as the default reward with its weight as the chance."""
        if self.events_left > 0 or self.is_weighed or self.default is None:
            return
        facts, rows, weights = self._silences()
        # The golden ratio spreads the decisions' thresholds evenly.
        counts = facts[rows, NUMBER] * 0.6180339887498949 % 1 < weights
        differs = counts == np.isnan(facts[rows, VALUE])
        facts[rows[differs], VALUE] = np.where(counts[differs], self.default, np.nan)
        self.changed += (self.trials.size - len(facts) + rows[differs]).tolist()
        hits = np.count_nonzero(facts[_has_reward(facts[:, DELAY]), REWARD] != self.default)
        self.events_left = len(facts) / 100
        self.hit_worth = max(self.events_left / (1 + hits / 20), 1.0)
        self.is_weighed = True

    def still_waiting(self, time: float) -> tuple[Array, Array]:
        """The arm of each decision that waits, latest first, and how far its outcome is unknown."""
        if not self.waiting:
            return np.zeros(0, int), np.zeros(0)
        facts, rows, weights = self._silences()
        waits = time - self.downtime <= facts[rows, UNTIL]
        return facts[rows[waits], ARM].astype(int)[::-1], 1 - weights[waits][::-1]

    # Dropping

    def worth_keeping(self) -> Array:
        """The latest rows, and every decision since the oldest that waits."""
        delays, places = self.trials[DELAY], np.arange(self.trials.size)
        first = np.isnan(delays).argmax() if self.waiting else len(places)
        recent = (places >= first) & (delays != LOGGED) & (places >= len(places) - MAX_WAITING)
        return np.isnan(delays) | recent | (places >= len(places) - self.trials.capacity)

    def uncount(self, user: str) -> Array:
        """Have the model unlearn a user's decisions. Returns the mask of all other rows."""
        own = [self.rows[id] for ids in self.users.pop(user, ()) for id in ids if id in self.rows]
        self.trials.facts[own, VALUE] = np.nan
        self.changed += own
        return ~np.isin(np.arange(self.trials.size), own)

    def keep(self, kept: Array, remembering: bool) -> None:
        """Just before the trials drop rows."""
        self.rounds.settle(self.trials.facts)
        self.rounds.rows = []
        ids, rows = list(self.rows), np.fromiter(self.rows.values(), int, len(self.rows))
        stays, places = kept[rows], np.cumsum(kept) - 1
        self.rows = dict(
            zip(itertools.compress(ids, stays), places[rows[stays]].tolist(), strict=True)
        )
        if remembering:
            rewards = (x if x == x else None for x in self.trials[REWARD][rows[~stays]].tolist())
            self.closed.update(zip(itertools.compress(ids, ~stays), rewards, strict=True))
            surplus = len(self.closed) + self.trials.capacity - MOST_KEPT
            self.closed = dict(itertools.islice(self.closed.items(), max(surplus, 0), None))
        self.waiting = int(np.isnan(self.trials[DELAY][kept]).sum())
        self.oldest, self._owners = int(kept[: self.oldest].sum()), None
        requests = (
            (user, [ids for ids in own if ids[0] in self.rows]) for user, own in self.users.items()
        )
        self.users = {user: own for user, own in requests if own}
