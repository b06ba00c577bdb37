"""One fit and all that has been learned since. It trusts its input and takes no lock."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.catalogue import Catalogue
from palate.data.decision_log import DecisionLog
from palate.data.ids import distinct
from palate.data.interactions import NO_INTERACTIONS, Interaction, Interactions, to_bytes
from palate.recommender.attribution import Shown
from palate.recommender.beliefs import BeliefCache, CachedUser
from palate.recommender.cold_items import ColdItems
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.histories import HistoryTable
from palate.recommender.popularity import Popularity
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.scoring import Scoring
from palate.recommender.signals.trend import Trend
from palate.recommender.users import Users
from palate.serialising import APART

_MOST_REPEATS = 20_000  # of one user's. Past that, the older half of their events are merged


@dataclass(eq=False)
class ModelState:
    fitted: FittedModel
    catalogue: Catalogue
    users: Users = field(metadata=APART)
    user_decay: TimeDecay
    item_decay: TimeDecay
    cold: ColdItems | None = None  # None until there is one
    ranking: Ranking | None = None  # for the hybrid model
    # Recent slates, with items as rows.
    shown: DecisionLog[Shown] = field(default_factory=DecisionLog, metadata=APART)
    new_interactions: int = 0  # since the fit
    popularity: Popularity | None = None  # where no signal has a trend, once a list has needed one

    def __post_init__(self) -> None:
        if self.ranking:
            self.ranking.attach(self.fitted)
        self.beliefs = BeliefCache(self.fitted, self.users, self.user_decay, self.ranking)
        self.derived: dict[Any, Any] = {}  # what others work out from the fit, and keep

    def names(self) -> list[str]:
        """Every user whom this process holds anything about."""
        answering = itertools.chain.from_iterable(self.cold.terms.values() if self.cold else ())
        return [*self.users.in_memory(), *self.shown.users(), *self.beliefs.users(), *answering]

    def trend(self) -> Trend:
        if self.ranking and self.ranking.signals.trend:
            return self.ranking.signals.trend
        if not self.popularity:
            events = HistoryTable.whole(self.users.histories.scan())
            scale, size = self.fitted.encoding.scale, len(self.catalogue.ids)
            self.popularity = Popularity.of(events.merged(scale, size).rows, scale, size)
        return self.popularity.trend

    def pairs(self, user: str) -> Interactions:
        """A user's history, with one row an item."""
        return self.fitted.merged(self.users.histories.get(user))

    def gaussian(self, user: str) -> Array:
        return self.fitted.gaussian(self.beliefs[user].belief)

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self.fitted, self.catalogue, self.ranking, self.item_decay)

    def moments(self, belief: Any, items: Array) -> Array:
        """The model's own mean and variance for any items. Row -1 is an item like any new one."""
        return self.scoring.moments(belief, self.cold, items)

    def reported(self, user: CachedUser, items: Array) -> tuple[Array, Array]:
        """The mean and standard deviation that users see."""
        return self.scoring.reported(user, self.cold, items)

    # Changing

    def add_cold_items(self, rows: Array) -> None:
        if self.ranking and len(rows):
            self.ranking.add_items(rows, self.catalogue.attributes)
        if self.popularity:
            self.popularity.trend.grow(len(self.catalogue.ids))
        if self.cold:
            self.cold.add(rows, self.catalogue.attributes)
        elif len(rows):
            self.cold = ColdItems.of(self.fitted, self.catalogue.attributes, rows, self.item_decay)

    def _advance(self, time: float) -> None:
        if self.user_decay.advance(time):
            self.beliefs.clear()
        self.item_decay.advance(time)
        if self.cold:
            self.cold.advance(time)

    def observe(self, user: str, events: list[Interaction]) -> None:
        """Record events, and condition the user's belief, and cold items', on them."""
        for event in events:
            # Only interactions move time on, so that housekeeping does not age a replayed log.
            if event.time > self.user_decay.now:
                self._advance(event.time)
            # A cold item meets the user as they were before this event.
            before = self.beliefs[user] if self.cold and self.cold.place(event.item) >= 0 else None
            self._record(user, event)
            if before:
                is_repeat = before.has_met(event.item)
                pair = (
                    self.pair(user, event.item)
                    if is_repeat
                    else Interactions.from_bytes(to_bytes([event]))
                )
                self.teach(user, self.fitted.gaussian(before.belief), pair)
            self.beliefs.update(user, event)
            self.new_interactions += 1
            # Whoever sends many events soon sends one of these.
            if not self.new_interactions % 1024:
                self._bound_repeats(user)

    def _record(self, user: str, event: Interaction) -> None:
        if (self.ranking or self.popularity) and self.beliefs.has_met(user, event.item):
            with self._recounting(user, event.item):
                self.users.histories.append(user, event)
            return
        self.users.histories.append(user, event)
        if self.ranking:
            self.ranking.count(event)
        if self.popularity:
            self.popularity.count(event)

    @contextlib.contextmanager
    def _recounting(self, user: str, item: int | None = None) -> Iterator[None]:
        """Keep the live counts true to a history, or to one item of it, that changes in the block."""

        def events() -> Interactions:
            own = self.users.histories.get(user)
            return own if item is None else own.select(own.items == item)

        counters = [own for own in (self.ranking, self.popularity) if own]
        old = events() if counters else NO_INTERACTIONS
        yield
        for counter in counters:
            counter.recount(old, events())

    def pair(self, user: str, item: int) -> Interactions:
        events = self.users.histories.get(user)
        return self.fitted.merged(events.select(events.items == item))

    def teach(self, user: str, belief: Array, pairs: Interactions) -> None:
        """Have cold items learn from a user's merged rows about them."""
        assert self.cold
        encoding, output = self.fitted.encoding, self.fitted.posterior.output
        targets, informative = encoding.targets(pairs.values, pairs.outcomes)
        columns = (
            pairs.items,
            informative,
            output.scores_of(targets),
            encoding.weights(pairs),
            pairs.times,
        )
        for item, is_informative, *observed in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            if is_informative:
                self.cold.learn(item, user, belief, *observed)
            else:
                self.cold.unlearn(item, user)

    def _bound_repeats(self, user: str) -> None:
        histories = self.users.histories
        events = histories.get(user)
        if events.size - len(items := distinct(events.items)) > _MOST_REPEATS:
            older, later = np.split(np.argsort(events.times, kind="stable"), [-_MOST_REPEATS // 2])
            histories.erase(user, items.tolist())
            histories.append(
                user, *self.fitted.merged(events.select(older)).rows(), *events.select(later).rows()
            )

    def retract(self, user: str, item: int) -> None:
        with self._recounting(user, item):
            self.users.histories.erase(user, [item])
        self.beliefs.drop(user)
        if self.cold:
            self.cold.unlearn(item, user)

    def merge(self, visitor: str, user: str, time: float) -> None:
        if visitor == user or self.users.resolve(visitor) != visitor:
            return
        histories, knows = self.users.histories, self.fitted.posterior.knows
        # If the fit knows only the visitor, what it learned of them stays, under the user's name.
        is_renamed = knows(histories.row(visitor)) and not knows(histories.row(user))
        moved = histories.get(user if is_renamed else visitor)
        if is_renamed:
            self._erase_history(user)
            histories.rename(visitor, user)
            if self.cold:
                self.cold.rename(histories.get(user).items, visitor, user)
        self._erase_history(visitor)
        self.users.make_alias(visitor, user, time)
        self.restore_events(user, moved)

    def restore_events(self, user: str, events: Interactions) -> None:
        """Add events that were recorded before, under this name or another."""
        self.beliefs.drop(user)
        cold = events.items[~self.fitted.is_warm(events.items)]
        with self._recounting(user):
            self.users.histories.append(user, *events.rows())
        if len(cold):
            pairs = self.pairs(user)
            self.teach(user, self.gaussian(user), pairs.select(np.isin(pairs.items, cold)))

    def _erase_history(self, user: str) -> None:
        histories = self.users.histories
        if self.cold:
            for item in histories.get(user).items.tolist():
                self.cold.unlearn(item, user)
        posterior, (row,) = self.users.in_fit(self.fitted.posterior, [user])
        posterior.forget(row)
        with self._recounting(user):
            histories.erase(user)
        self.beliefs.drop(user)

    def forget(self, user: str) -> None:
        self._erase_history(user)
        if self.cold:  # a store has dropped the history already, which would say where to look
            self.cold.forget(user)
        for name in self.users.names(user):
            self.shown.erase(name)
        self.users.erase_identity(user)
