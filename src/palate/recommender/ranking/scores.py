"""A ranker's scores for one user, worked out only as far as a policy asks."""

import functools
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from palate.compute import Array, kernel
from palate.data.ids import distinct
from palate.factor.factors import Factors
from palate.factor.model import NO_ROWS, Pool
from palate.policies.scores import Bonus, Scores
from palate.recommender.ranking.chances import assess, link_of, variances
from palate.recommender.ranking.network import Network, forward
from palate.recommender.ranking.ranker import Ranker
from palate.recommender.signals.candidates import ELIGIBLE, NO_GROUPS
from palate.recommender.signals.features import Tables, features_of

SLOTS_A_BREADTH = 30
_SCORED_WHOLE = 1000  # of the candidates that a caller gives
_AT_A_TIME = 20_000
_KEPT, _WORTH_A_SEARCH = 8, 100_000  # earlier results, and comparisons among them


@register_jitable
def breadth_of(k: int, n_items: int) -> int:
    """A longer slate is drawn from more candidates."""
    return min(1 + (k - 1) // SLOTS_A_BREADTH, n_items)


class Scored(NamedTuple):
    items: Array
    kinds: Array
    features: Array
    units: Array
    scores: Array
    best: Array

    def joined(self, other: Scored) -> Scored:
        """Both have the whole reference, which must count once."""
        other = other._replace(kinds=np.zeros_like(other.kinds))
        pairs = enumerate(zip(self, other, strict=True))
        return Scored._make(np.concatenate(pair, int(at == _UNITS)) for at, pair in pairs)


_UNITS = Scored._fields.index("units")  # the one with a column an item


class Request:
    """One user as they are now. Items that it has scored are not scored again."""

    def __init__(
        self,
        ranker: Ranker,
        factors: Factors,
        tables: list[Tables],
        knots: Array,
        timeline: Array,
        belief: Array,
    ) -> None:
        self.ranker, self.factors, self.belief = ranker, factors, belief
        self._inputs = ranker.network, tables, knots, timeline, belief
        self._scored: list[Scored] = []

    def scores(self, pool: Pool) -> RankedScores:
        return RankedScores(self, pool)

    def shortlist(
        self, allowed: Array, barred: Array, k: int, groups: Array, n_groups: int
    ) -> Scored:
        breadth = breadth_of(k, len(allowed))
        scored = Scored._make(
            score(*self._inputs, allowed, barred, NO_ROWS, groups, n_groups, breadth, k)
        )
        self._scored = [*self._scored[-_KEPT:], scored]
        return scored

    def find(self, items: Array) -> tuple[Scored, Array]:
        """The items, among others, and their places there."""
        if len(self._scored) > 1:
            self._scored = [functools.reduce(Scored.joined, self._scored)]
        if self._scored and len(items) * len(self._scored[0].items) <= _WORTH_A_SEARCH:
            places = places_of(self._scored[0].items, items)
            if places.min() >= 0:
                return self._scored[0], places
        scored = Scored._make(
            score(*self._inputs, _NO_MASK, NO_ROWS, items.astype(np.int32), NO_GROUPS, 1, 0, 0)
        )
        self._scored, order = [scored], np.argsort(scored.items)
        return scored, order[scored.items[order].searchsorted(items)]

    def assess(self, scored: Scored, places: Array) -> tuple[Array, Array, Array]:
        ranker = self.ranker
        means, slopes, doubts, unit = assess(
            ranker.network, ranker.curve, ranker.root, *scored[1:5], places
        )
        self.link = link_of(unit)
        return means, slopes, doubts


_NO_MASK = np.empty(0, bool)


class ListedScores(Scores):
    """Every one of some items. Taste's doubt passes through the ranker, which adds its own."""

    bounded = True

    def __init__(self, request: Request, items: Array) -> None:
        self.items, self._request = items, request
        blocks = (
            np.array_split(items, 1 + len(items) // _AT_A_TIME)
            if len(items) > _AT_A_TIME
            else [items]
        )
        parts = [request.assess(*request.find(block)) for block in blocks]
        self.mean, self._slopes, self._doubts = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        self._taste = request.factors.scores(request.belief, Pool(_NO_MASK, NO_ROWS))
        self._taste.items = items

    @cached_property
    def user_var(self) -> Array:  # type: ignore[override]
        return self._slopes**2 * self._taste.user_var

    @cached_property
    def item_var(self) -> Array:  # type: ignore[override]
        return variances(self._slopes, self._doubts, self._taste.item_var)

    def draw(self, rng: np.random.Generator) -> Array:
        moves = self._slopes * (self._taste.draw(rng) - self._taste.mean)
        return self.mean + moves + self._doubts @ rng.standard_normal(self._doubts.shape[1])

    def draws(self, k: int, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        moves = self._taste.many_draws(self.items, rng, count) - self._taste.mean.astype(np.float32)
        own = rng.standard_normal((count, self._doubts.shape[1]), np.float32)
        moves *= self._slopes.astype(np.float32)
        moves += own @ self._doubts.T.astype(np.float32) + self.mean.astype(np.float32)
        return self.items, moves

    def all_moments(self) -> Array:
        moments = self._taste.moments(self.items)
        moments[0] = self.mean
        moments[1] = variances(self._slopes, self._doubts, moments[1])
        return moments


class RankedScores(Scores):
    """The best are the best of the signals' candidates. Its arrays cover the whole pool."""

    bounded = True

    def __init__(self, request: Request, pool: Pool) -> None:
        self.request, self.pool, self._shortlists = request, pool, dict[int, Scores]()

    @property
    def link(self) -> Array:  # type: ignore[override]
        if not hasattr(self.request, "link"):
            self.moments(np.zeros(1, np.int32))
        return self.request.link

    items = cached_property(lambda self: self.pool.items())
    _whole = cached_property(
        lambda self: (
            ListedScores(self.request, self.items)
            if len(self.items)
            else Scores.of(self.items, np.empty(0))
        )
    )
    mean = cached_property(lambda self: self._whole.mean)
    user_var = cached_property(lambda self: self._whole.user_var)
    item_var = cached_property(lambda self: self._whole.item_var)

    def draw(self, rng: np.random.Generator) -> Array:
        return self._whole.draw(rng)

    def _search(self, k: int, groups: Array = NO_GROUPS, n_groups: int = 1) -> Scored | None:
        """None if the pool is small enough to score whole."""
        allowed, barred, candidates = self.pool
        if candidates is not None:
            if len(candidates) <= _SCORED_WHOLE or len(self.items) <= _SCORED_WHOLE:
                return None
            allowed = np.zeros_like(allowed)
            allowed[self.items] = True
        return self.request.shortlist(allowed, barred, k, groups, n_groups)

    def shortlist(self, k: int) -> Scores:
        if k not in self._shortlists:
            scored = self._search(k)
            items = (
                NO_ROWS if scored is None else distinct(scored.items[scored.kinds & ELIGIBLE > 0])
            )
            self._shortlists[k] = ListedScores(self.request, items) if len(items) else self._whole
        return self._shortlists[k]

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        if bonus.user or bonus.item or bonus.log or (scored := self._search(k)) is None:
            return self.shortlist(k).best(k, bonus)
        return scored.best

    def best_of_each(self, k: int, groups: Array, n_groups: int) -> Array:
        """At least the best k of each group of items, for the cost of one search."""
        scored = self._search(k, groups, n_groups)
        return self.items if scored is None else scored.best

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        return self.shortlist(k).best_draw(k, rng)

    def draws(self, k: int, rng: np.random.Generator, count: int) -> tuple[Array, Array] | None:
        return self.shortlist(k).draws(k, rng, count)

    def moments(self, items: Array) -> Array:
        return ListedScores(self.request, items).all_moments() if len(items) else np.empty((2, 0))


@kernel
def score(
    network: Network,
    tables: list[Tables],
    knots: Array,
    timeline: Array,
    belief: Array,
    allowed: Array,
    barred: Array,
    given: Array,
    groups: Array,
    n_groups: int,
    breadth: int,
    k: int,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    items, kinds, features = features_of(
        tables,
        knots,
        len(knots),
        timeline,
        belief,
        allowed,
        barred,
        given,
        groups,
        n_groups,
        breadth,
    )
    units, scores = forward(network, features)
    best, values, first = (
        np.empty(k * n_groups + 1, np.int32),
        np.empty(k * n_groups + 1, np.float32),
        0,
    )
    for group in range(n_groups):
        end = first
        for row, item in enumerate(items):
            if kinds[row] & ELIGIBLE and (n_groups == 1 or groups[item] == group):
                at = end
                while at > first and (values[at - 1], item) < (scores[row], best[at - 1]):
                    best[at], values[at] = best[at - 1], values[at - 1]
                    at -= 1
                best[at], values[at], end = item, scores[row], min(end + 1, first + k)
        first = end
    return items, kinds, features, units, scores, best[:first]


@kernel
def places_of(among: Array, items: Array) -> Array:
    places = np.full(len(items), -1, np.int64)
    for at, item in enumerate(items):
        for place, other in enumerate(among):
            if other == item:
                places[at] = place
                break
    return places
