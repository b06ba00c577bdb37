"""Users' beliefs, as a bounded cache of the fit and their histories."""

import copy
import struct
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.interactions import NO_INTERACTIONS, Interaction, Interactions, to_bytes
from palate.data.scale import SKIPPED, TAKEN
from palate.factor.model import Observations
from palate.recommender.attribute_taste import MOST_ANSWERS, Answers
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.ranking.stages import NEWCOMER, STRANGER, stage_of
from palate.recommender.signals.timeline import LEAST_LIKE, NO_ENTRIES
from palate.recommender.users import Users

CACHE_BYTES = 256 << 20
_pack_row = struct.Struct("=i").pack


class CachedUser:
    """A belief, and the items that the user has met."""

    __slots__ = (
        *("_done", "_items", "_later_items", "belief", "done", "n_items", "retained", "row"),
        *("answers", "skipped", "stage", "timeline"),
    )

    def __init__(self, row: int, belief: Any, retained: float, pairs: Interactions) -> None:
        self.row, self.belief, self.n_items = row, belief, pairs.size
        self.timeline, self.stage = NO_ENTRIES, STRANGER  # for the signals
        self.answers: Answers = ()  # where there is no log
        self.retained = retained  # how much is left, after decay, of what the fit knew of them
        # A set is far quicker to search, and an array far smaller.
        is_short = self.n_items <= 8
        self._later_items = set(pairs.items.tolist() if is_short else ())
        self._items = None if is_short else pairs.items.copy()
        # The items that they have skipped, rated or bought; and the same with room to grow.
        self.done = self._done = pairs.items[pairs.outcomes >= SKIPPED]
        self.skipped = pairs.items[pairs.outcomes == SKIPPED]

    def has_met(self, item: int) -> bool:
        return item in self._later_items or (
            self._items is not None and len((self._items == item).nonzero()[0]) > 0
        )

    def meet(self, event: Interaction) -> None:
        """Only ever appends, so the part of `done` that an earlier slate holds stays as it was."""
        self._later_items.add(event.item)
        self.n_items += 1
        if event.outcome == SKIPPED:
            self.skipped = np.frombuffer(bytearray(self.skipped) + _pack_row(event.item), np.int32)
        if event.outcome >= SKIPPED:
            if (size := len(self.done)) == len(self._done):
                self._done = np.concatenate([self._done, np.empty(64 + size // 2, np.int32)])
            self._done[size] = event.item
            self.done = self._done[: size + 1]


class BeliefCache:
    def __init__(
        self, fitted: FittedModel, users: Users, decay: TimeDecay, ranking: Ranking | None = None
    ) -> None:
        self._fitted, self._users, self._decay, self._ranking = fitted, users, decay, ranking
        self._cached: OrderedDict[str, CachedUser] = OrderedDict()
        self._stranger = self.build("", NO_INTERACTIONS)
        self._capacity = max(16, CACHE_BYTES // (_bytes(self._stranger.belief) + 2560))

    def __len__(self) -> int:
        return len(self._cached)

    def users(self) -> list[str]:
        return list(self._cached)

    def __getitem__(self, user: str) -> CachedUser:
        cached = self._cached.get(user)
        if cached is not None:
            self._cached.move_to_end(user)
            return cached
        events = self._users.histories.get(user)
        if events is NO_INTERACTIONS and not self._users.attributes(user):
            return self._stranger
        cached = self._cached[user] = self.build(user, events)
        if len(self._cached) > self._capacity:
            self._cached.popitem(last=False)
        return cached

    def glance(self, user: str) -> CachedUser:
        """Without keeping them, for one who goes through everybody."""
        return self._cached.get(user) or self.build(user, self._users.histories.get(user))

    def has_met(self, user: str, item: int) -> bool:
        """Without building a belief."""
        cached = self._cached.get(user)
        return cached.has_met(item) if cached else item in self._users.histories.get(user).items

    def build(self, user: str, events: Interactions, retained: float | None = None) -> CachedUser:
        """The user as they would be with these events."""
        fitted, decay, row = self._fitted, self._decay, self._users.histories.row(user)
        pairs = fitted.merged(events)
        if retained is None and decay.half_life and fitted.posterior.knows(row):
            times = pairs.times[pairs.logged] if pairs.logged.any() else pairs.times
            retained = float(decay(times.min(initial=decay.now)))
        retained = 1.0 if retained is None else retained
        observations = fitted.observations(pairs, events, decay)[0]
        if self._ranking:
            observations = self._ranking.observations(observations, pairs, decay)
        cached = CachedUser(row, self.given(user, observations, retained), retained, pairs)
        if fitted.has_no_log:
            targets, informative = fitted.encoding.targets(pairs.values, pairs.outcomes)
            answers = zip(
                pairs.items[informative].tolist(), targets[informative].tolist(), strict=True
            )
            cached.answers = tuple(answers)[-MOST_ANSWERS:]
        if self._ranking:
            cached.timeline = self._ranking.timeline(events, pairs, decay)
            cached.stage = stage_of(cached.timeline, fitted.posterior.knows(row))
        return cached

    def given(self, user: str, observations: Observations, retained: float) -> Any:
        """The belief that a user would have with these observations."""
        posterior, (row,) = self._users.in_fit(self._fitted.posterior, [user])
        prior_mean = None if posterior.knows(row) else self._users.prior_mean(user)
        return posterior.belief(row, observations, retained, prior_mean)

    def update(self, user: str, event: Interaction) -> None:
        """Take one step where that is exact, and otherwise leave the belief to be rebuilt."""
        cached, fitted, decay = self._cached.get(user), self._fitted, self._decay
        if cached is None:
            return
        if (
            event.weight != 1
            or cached.has_met(event.item)
            or (decay.half_life and fitted.posterior.knows(cached.row))
            or (
                self._ranking
                and event.time < decay.now
                and (cached.timeline["time"] > event.time).any()
            )
        ):
            del self._cached[user]
            return
        cached.meet(event)
        target = fitted.encoding.target(event.value, event.outcome)
        if target is None:
            return
        weight = float(decay(event.time)) if decay.half_life else 1.0
        if ranking := self._ranking:
            cached.timeline = ranking.extended(cached.timeline, event, target * weight)
            if cached.stage == (STRANGER if target * weight > LEAST_LIKE else NEWCOMER):
                cached.stage = stage_of(cached.timeline, fitted.posterior.knows(cached.row))
        if not self._condition(cached, event.item, target, weight):
            del self._cached[user]

    def _condition(self, cached: CachedUser, item: int, target: float, weight: float) -> bool:
        """False if the model has no such step."""
        if self._fitted.has_no_log:
            cached.answers = (*cached.answers[1 - MOST_ANSWERS :], (item, target))
        stand_ins: Iterable[tuple[int, float]] = (
            ((item, 1.0),) if item < len(self._fitted.warm) else ()
        )
        for other, share in self._ranking.stand_ins(item) if self._ranking else stand_ins:
            cached.belief = self._fitted.posterior.update(
                cached.belief, cached.row, other, target, weight * share, cached.retained
            )
        return cached.belief is not None

    def with_cart(self, user: str, items: Array, base: CachedUser | None = None) -> CachedUser:
        """The user as they would be if they now liked these items too. Nothing is kept."""
        cached, encoding, ranking = (
            copy.copy(base or self[user]),
            self._fitted.encoding,
            self._ranking,
        )
        value, now = max(encoding.scale.high, encoding.scale.like_at or 0), self._decay.now
        target = encoding.target(value, TAKEN) or 0.0
        new = [item for item in items.tolist() if not cached.has_met(item)]
        if not all(self._condition(cached, item, target, 1.0) for item in new):
            likes = Interactions.from_bytes(
                to_bytes([Interaction(x, value, now, TAKEN) for x in new])
            )
            cached.belief = self.build(user, self._users.histories.get(user).joined(likes)).belief
        if ranking and len(items):
            is_known = self._fitted.posterior.knows(cached.row)
            cached.timeline, cached.stage = ranking.with_cart(
                cached.timeline, is_known, items, target, now
            )
        return cached

    def drop(self, *users: str) -> None:
        for user in users:
            self._cached.pop(user, None)

    def clear(self) -> None:
        self._cached.clear()


def _bytes(belief: Any) -> int:
    return sum(map(_bytes, belief)) if isinstance(belief, tuple) else getattr(belief, "nbytes", 0)
