"""One fit and all that has been learned since. It trusts its input and takes no lock."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array, cached_property
from palate.data.catalogue import Catalogue
from palate.data.decision_log import DecisionLog
from palate.data.ids import distinct
from palate.data.interactions import Interaction, Interactions, to_bytes
from palate.factor.model import NO_ROWS, Pool
from palate.policies.scores import Scores
from palate.recommender.attribution import Shown
from palate.recommender.beliefs import BeliefCache
from palate.recommender.cold_items import ColdItems
from palate.recommender.cold_scores import ColdScores, MixedScores
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.users import Users
from palate.serialising import APART

_MOST_REPEATS = 20_000  # of one user's. Past that, the older half of their events are merged


@dataclass(eq=False)
class ModelState:
    fitted: FittedModel
    catalogue: Catalogue
    users: Users
    user_decay: TimeDecay
    item_decay: TimeDecay
    cold: ColdItems | None = None  # None until there is one
    # Recent slates, with items as rows.
    shown: DecisionLog[Shown] = field(default_factory=DecisionLog, metadata=APART)
    new_interactions: int = 0  # since the fit

    def __post_init__(self) -> None:
        self.beliefs = BeliefCache(self.fitted, self.users, self.user_decay)
        self.derived: dict[Any, Any] = {}  # what others work out from the fit, and keep
        self._warm_on_offer: tuple[Array | None, Array] = None, NO_ROWS

    def pairs(self, user: str) -> Interactions:
        """A user's history, with one row an item."""
        return self.fitted.merged(self.users.histories.get(user))

    def gaussian(self, user: str) -> Array:
        return self.fitted.gaussian(self.beliefs[user].belief)

    # Scoring

    def scores(
        self, belief: Any, barred: Array, candidates: Array | None, among: Array | None
    ) -> Scores:
        """`among` is a mask over the catalogue. Without one, what is available is on offer."""
        fitted, warm = self.fitted, self.fitted.warm
        if among is None:
            among = self.catalogue.available
            if self._warm_on_offer[0] is not among:
                self._warm_on_offer = among, among[: len(warm)] & warm
            allowed = self._warm_on_offer[1]
        else:
            allowed = among[: len(warm)] & warm
        pool = Pool(allowed, barred, candidates)
        if self.cold and len(places := self.cold.places(Pool(among, barred, candidates))):
            cold = ColdScores(self.cold, fitted.gaussian(belief), places)
            return MixedScores(fitted.posterior, belief, pool, cold)
        return fitted.posterior.scores(belief, pool)

    def moments(self, belief: Any, items: Array) -> Array:
        """Mean and variance of any items, on offer or not. Row -1 is an item like any new one."""
        fitted, warm = self.fitted, self.fitted.warm
        if len(items) == 1 and 0 <= (item := items.item()) < len(warm) and warm[item]:
            return fitted.posterior.scores(belief, Pool(warm, NO_ROWS, items)).moments(items)
        found, is_warm = np.empty((2, len(items))), fitted.is_warm(items)
        if is_warm.any():
            pool = Pool(warm, NO_ROWS, distinct(items[is_warm]))
            found[:, is_warm] = fitted.posterior.scores(belief, pool).moments(items[is_warm])
        for cold, chosen in ((self.cold, ~is_warm & (items >= 0)), (None, items < 0)):
            if chosen.any():
                cold = cold or self._unknown_item
                places = distinct(cold.rows.searchsorted(items[chosen]))
                found[:, chosen] = ColdScores(cold, fitted.gaussian(belief), places).moments(
                    items[chosen]
                )
        return found

    @cached_property
    def _unknown_item(self) -> ColdItems:
        return ColdItems.of(self.fitted, self.catalogue.attributes, np.array([-1]), self.item_decay)

    # Changing

    def add_cold_items(self, rows: Array) -> None:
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
            self.users.histories.append(user, event)
            if before:
                is_repeat = before.has_met(event.item)
                pair = (
                    self._pair(user, event.item)
                    if is_repeat
                    else Interactions.from_bytes(to_bytes([event]))
                )
                self.teach(user, self.fitted.gaussian(before.belief), pair)
            self.beliefs.update(user, event)
            self.new_interactions += 1
            # Whoever sends many events soon sends one of these.
            if not self.new_interactions % 1024:
                self._bound_repeats(user)

    def _pair(self, user: str, item: int) -> Interactions:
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
        self.users.histories.erase(user, [item])
        self.beliefs.drop(user)
        if self.cold:
            self.cold.unlearn(item, user)

    def merge(self, visitor: str, user: str, time: float) -> None:
        if visitor == user or visitor in self.users.aliases:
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
        self.users.histories.append(user, *events.rows())
        if len(cold):
            pairs = self.pairs(user)
            self.teach(user, self.gaussian(user), pairs.select(np.isin(pairs.items, cold)))

    def _erase_history(self, user: str) -> None:
        histories = self.users.histories
        if self.cold:
            for item in histories.get(user).items.tolist():
                self.cold.unlearn(item, user)
        self.fitted.posterior.forget(histories.row(user))
        histories.erase(user)
        self.beliefs.drop(user)

    def forget(self, user: str) -> None:
        self._erase_history(user)
        for name in self.users.names(user):
            self.shown.erase(name)
        self.users.erase_identity(user)
