"""One user's scores: by a ranker or by the model alone for warm items, and beside them the cold."""

import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.catalogue import Catalogue
from palate.data.ids import distinct
from palate.factor.calibration import eased
from palate.factor.model import NO_ROWS, Pool
from palate.factor.output import report
from palate.policies.scores import Scores
from palate.recommender.attribute_taste import shifts
from palate.recommender.beliefs import CachedUser
from palate.recommender.cold_items import ColdItems
from palate.recommender.cold_scores import ColdScores
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.offer import Offer
from palate.recommender.ranking.ranking import Ranking


class Scoring:
    def __init__(
        self, fitted: FittedModel, catalogue: Catalogue, ranking: Ranking | None, decay: TimeDecay
    ) -> None:
        self._fitted, self._catalogue, self._ranking, self._decay = (
            fitted,
            catalogue,
            ranking,
            decay,
        )
        self._available: Array | None = None  # what the next three were worked out from
        self._warm: Array = NO_ROWS
        self._awake: Array = NO_ROWS
        self._n_warm = 0

    def _scorer(self, user: CachedUser) -> Callable[[Pool], Scores]:
        ranking = self._ranking
        request = ranking and ranking.request(user.stage, user.timeline, user.belief)
        return (
            request.scores
            if request
            else functools.partial(self._fitted.posterior.scores, user.belief)
        )

    def _cold_scores(self, user: CachedUser, cold: ColdItems, places: Array) -> ColdScores:
        scores = ColdScores(cold, self._fitted.gaussian(user.belief), places)
        if ranking := self._ranking:
            ranking.arrivals.adjust(scores, cold, places, ranking.signals.content, user.timeline)
        elif self._weighs_attributes(user):
            scores.adjust(
                shifts(self._catalogue, user.answers, cold, scores.items), np.ones(len(places))
            )
        return scores

    def _weighs_attributes(self, user: CachedUser) -> bool:
        return bool(user.answers and self._catalogue.attributes.columns)

    def allowed(self, cold: ColdItems | None, among: Array | None) -> Array:
        """The warm items that are available, `among` a mask over the catalogue."""
        warm, available = self._fitted.warm, self._catalogue.available
        if self._available is not available:
            self._available, self._warm = available, available[: len(warm)] & warm
            self._n_warm, self._awake = int(self._warm.sum()), cold.rows if cold else NO_ROWS
            if cold and self._ranking:
                self._awake = cold.rows[~np.isnan(self._ranking.arrivals.added_at(cold))]
        return self._warm if among is None else among[: len(warm)] & self._warm

    def offer(
        self,
        name: str,
        user: CachedUser,
        cold: ColdItems | None,
        barred: Array,
        candidates: Array | None,
        among: Array | None,
        k: int,
        pins: Array = NO_ROWS,
    ) -> Offer:
        """What is available, `among` a mask over the catalogue, for a list of k."""
        warm, available = self._fitted.warm, self._catalogue.available
        pool = Pool(self.allowed(cold, among), barred, candidates if self._n_warm else NO_ROWS)
        scores = None
        if cold:
            # Dormant items can be many, and are scored only if they are asked for or needed.
            n_warm = self._n_warm if among is None else np.count_nonzero(pool.allowed)
            if candidates is None and n_warm - len(barred) < k:
                n_warm -= np.count_nonzero(pool.allowed[distinct(barred[barred < len(warm)])])
                candidates = cold.rows if n_warm < k else None
            if candidates is None:
                candidates = (
                    distinct(np.concatenate([self._awake, pins])) if len(pins) else self._awake
                )
            allowed = available if among is None or not len(candidates) else among & available
            if len(candidates) and len(places := cold.places(Pool(allowed, barred, candidates))):
                scores = self._cold_scores(user, cold, places)
                if self._ranking:
                    scores.trial = self._ranking.arrivals.trial(name, cold, places)
        return Offer(self._scorer(user), pool, scores)

    def reported(
        self, user: CachedUser, cold: ColdItems | None, items: Array
    ) -> tuple[Array, Array]:
        if not self._ranking:
            return report(self._fitted.posterior.output.link, self.unranked(user, cold, items))
        warm = self._scorer(user)(Pool(self._fitted.warm, NO_ROWS))
        if self._fitted.are_warm(items):
            found = warm.moments(items)
            return report(
                self._fitted.posterior.output.link if warm.link is None else warm.link, found
            )
        found, is_warm = np.empty((2, len(items))), self._fitted.is_warm(items)
        found[:, is_warm] = warm.moments(items[is_warm])
        if cold and (is_cold := ~is_warm & (items >= 0)).any():
            places = distinct(cold.rows.searchsorted(items[is_cold]))
            found[:, is_cold] = self._cold_scores(user, cold, places).moments(items[is_cold])
        if (items < 0).any():
            found[:, items < 0] = self.moments(user.belief, cold, items[items < 0])
        if warm.link is None:
            return report(self._fitted.posterior.output.link, found)
        found[0, ~is_warm] = eased(found[0, ~is_warm])
        return report(warm.link, found)

    def unranked(self, user: CachedUser, cold: ColdItems | None, items: Array) -> Array:
        """The moments, with what the user's answers say of cold items' attributes."""
        found = self.moments(user.belief, cold, items)
        if cold and self._weighs_attributes(user):
            is_cold = ~self._fitted.is_warm(items) & (items >= 0)
            found[0, is_cold] += shifts(self._catalogue, user.answers, cold, items[is_cold])
        return found

    def moments(self, belief: Any, cold: ColdItems | None, items: Array) -> Array:
        fitted, warm = self._fitted, self._fitted.warm
        if fitted.are_warm(items):
            return fitted.posterior.moments(belief, warm, items)
        found, is_warm = np.empty((2, len(items))), fitted.is_warm(items)
        if is_warm.any():
            found[:, is_warm] = fitted.posterior.moments(belief, warm, items[is_warm])
        for own, chosen in ((cold, ~is_warm & (items >= 0)), (None, items < 0)):
            if chosen.any():
                own = own or self._unknown_item
                places = distinct(own.rows.searchsorted(items[chosen]))
                found[:, chosen] = ColdScores(own, fitted.gaussian(belief), places).moments(
                    items[chosen]
                )
        return found

    @cached_property
    def _unknown_item(self) -> ColdItems:
        return ColdItems.of(self._fitted, self._catalogue.attributes, np.array([-1]), self._decay)
