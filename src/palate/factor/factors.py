"""The posterior that linear models share: score = offset + vector·w, with w ~ N(0, I) at first."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, inline, kernel, span
from palate.factor import search
from palate.factor.model import FactorPosterior, Observations, Pool, UserPriors
from palate.factor.output import Output
from palate.factor.search import NOISE, OFFSET, UNOBSERVED_WEIGHT, VARIANCE
from palate.policies.scores import Bonus, Scores

_LONG_LIST = 1000  # past this, sorting every score beats inserting each into the list
_DRAWN_AT_ONCE = 20_000  # items
_REACH = 4.0  # standard deviations, which hardly one draw in 30,000 exceeds


def item_table(
    vectors: Array, offsets: Array, doubt: Any, noise: Any, unobserved_weight: Any = 0
) -> Array:
    """`doubt` is the variance that an item's own uncertainty adds to its score, and so to `noise`.

    `unobserved_weight` is the weight, as a miss, of a known user's having no interaction for it.
    """
    columns = offsets, np.linalg.norm(vectors, axis=1), doubt, noise + doubt, unobserved_weight
    return np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Factors(FactorPosterior):
    """A fitted user starts from precision I + known·diag(known_precision), and their `information`."""

    vectors: Array  # (items, rank) float32
    table: Array  # (items, 5) float32, from `item_table`
    known_precision: Array  # (rank,)
    known: Array  # (users,) bool: those whom the fit knew more about than their observations
    information: Array  # (users or 1 for all, rank) float32: prior precision × prior mean
    output: Output

    @classmethod
    def empty(cls, output: Output) -> Factors:
        vectors = np.zeros((0, 1), np.float32)
        table = item_table(vectors, np.zeros(0), 0, 0)
        return cls(vectors, table, np.zeros(1), np.zeros(0, bool), vectors, output)

    @property
    def n_items(self) -> int:
        return len(self.vectors)

    @cached_property
    def index(self) -> tuple[Array, Array, Array]:
        """What `search.best` needs besides the vectors and their table."""
        return search.make_sketch(self.vectors, self.table), *search.make_tiers(self.table)

    def belief(
        self,
        user: int,
        observations: Observations,
        retained: float = 1.0,
        prior_mean: Array | None = None,
    ) -> Array:
        known, information = 0.0, np.zeros(self.vectors.shape[1])
        if self.knows(user):
            known = retained
            information += retained * self.information[user % len(self.information)]
        elif prior_mean is not None:
            information += prior_mean
        targets = self.output.scores_of(observations.targets)
        prior = 1 + known * self.known_precision
        return belief_given(
            self.vectors,
            self.table,
            prior,
            information,
            known,
            observations.items,
            targets,
            observations.weights,
        )

    def update(
        self, belief: Array, user: int, item: int, target: float, weight: float, retained: float
    ) -> Array:
        known = retained if self.knows(user) else 0.0
        if len(self.output.levels):
            target = self._score_of(target)
        return _step(self.vectors, self.table, belief, known, item, target, weight)

    @cached_property
    def _score_of(self) -> Any:
        output = self.output
        return functools.lru_cache(256)(lambda x: float(output.scores_of(np.array([x]))[0]))

    def scores(self, belief: Array, pool: Pool) -> FactorScores:
        return FactorScores(self, belief, pool)

    def moments(self, belief: Array, warm: Array, items: Array) -> Array:
        return search.moments(self.vectors, self.table, items, belief)

    def gaussian(self, belief: Array) -> Array:
        return belief

    def knows(self, user: int) -> bool:
        return 0 <= user < len(self.known) and bool(self.known[user])

    def forget(self, user: int) -> None:
        if self.knows(user):
            self.known[user] = False
            if len(self.information) == len(self.known):
                self.information[user] = 0

    def user_priors(self) -> UserPriors:
        return UserPriors(self.known, self.information)

    def with_user_priors(self, priors: UserPriors) -> Factors:
        return replace(self, known=priors.known, information=priors.rows.astype(np.float32))

    def with_loadings(self, items: Array, loadings: Array) -> Factors:
        """With some items' intercepts and leading slopes replaced."""
        vectors, table = self.vectors.copy(), self.table.copy()
        vectors[items] = np.pad(
            loadings[:, 1:], ((0, 0), (0, vectors.shape[1] + 1 - loadings.shape[1]))
        )
        variance = table[items, VARIANCE]
        table[items] = item_table(
            vectors[items], loadings[:, 0], variance, table[items, NOISE] - variance
        )
        return replace(self, vectors=vectors, table=table)

    def loadings(self) -> Array:
        return np.column_stack([self.table[:, OFFSET], self.vectors])


class FactorScores(Scores):
    def __init__(self, factors: Factors, belief: Array, pool: Pool) -> None:
        self.factors, self.belief, self.pool = factors, belief, pool
        self.bounded = factors.output.is_chance

    @cached_property
    def items(self) -> Array:  # type: ignore[override]
        return self.pool.items()

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        fit = self.factors
        return search.means(fit.vectors, fit.table, self.items, gaussian.mean(self.belief), 0)

    @cached_property
    def user_var(self) -> Array:  # type: ignore[override]
        if len(self.items) < 200:
            return (self.moments(self.items)[1] - self.item_var).clip(0)
        root = gaussian.covariance_root(self.belief)
        blocks = np.array_split(self.items, 1 + len(self.items) // 8192)
        return np.concatenate([((self.factors.vectors[b] @ root) ** 2).sum(axis=1) for b in blocks])

    @cached_property
    def item_var(self) -> Array:  # type: ignore[override]
        return self.factors.table[self.items, VARIANCE].astype(float)

    def _draw_user(self, rng: np.random.Generator) -> tuple[Array, int]:
        return gaussian.sample(self.belief, rng), int(rng.integers(1, 2**62))

    def draw(self, rng: np.random.Generator) -> Array:
        return search.means(
            self.factors.vectors, self.factors.table, self.items, *self._draw_user(rng)
        )

    def _search(self, belief: Array, k: int, bonus: Bonus, salt: int) -> Array:
        fit, (allowed, barred, candidates) = self.factors, self.pool
        sketch, order, tiers = fit.index
        if candidates is not None:
            order = candidates[: candidates.searchsorted(fit.n_items)]
            tiers = search.one_tier(len(order))
        user, item, _, log = bonus
        items = fit.vectors, fit.table, sketch, order, tiers
        return search.best(*items, allowed, barred, belief, k, user, item, log, salt)

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        return self._search(self.belief, k, bonus, 0) if k <= _LONG_LIST else super().best(k, bonus)

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        if k > _LONG_LIST:
            return super().best_draw(k, rng)
        weights, salt = self._draw_user(rng)
        return self._search(weights[None], k, Bonus(), salt)

    def draws(self, k: int, rng: np.random.Generator, count: int) -> tuple[Array, Array] | None:
        if len(self.items) > _DRAWN_AT_ONCE:
            return None  # the search's bounds skip more than this could
        reach = _REACH * np.sqrt(self.user_var + self.item_var)
        bar = np.partition(self.mean - reach / 2, -k)[-k]
        items = self.items[self.mean + reach >= bar]
        return items, self.many_draws(items, rng, count)

    def many_draws(self, items: Array, rng: np.random.Generator, count: int) -> Array:
        """(count, items), as `draw` would give them one by one."""
        root, table = gaussian.covariance_root(self.belief), self.factors.table[items]
        weights = gaussian.mean(self.belief) + rng.standard_normal((count, len(root))) @ root.T
        scores = weights.astype(np.float32) @ self.factors.vectors[items].T
        salts = rng.integers(1, 2**62, count)
        search.add_wobbles(scores, table[:, OFFSET].copy(), np.sqrt(table[:, VARIANCE]), salts)
        return scores

    def moments(self, items: Array) -> Array:
        return search.moments(self.factors.vectors, self.factors.table, items, self.belief)


@inline
def _term(
    table: Array, known: float, item: int, target: float, weight: float
) -> tuple[float, float]:
    """An observation's precision and information. It replaces the item's term as unobserved."""
    unobserved_weight = known * table[item, UNOBSERVED_WEIGHT] * min(weight, 1.0)
    offset, noise = float(table[item, OFFSET]), table[item, NOISE]
    return (weight - unobserved_weight) / noise, (
        weight * (target - offset) + unobserved_weight * offset
    ) / noise


@kernel
def _step(
    vectors: Array,
    table: Array,
    belief: Array,
    known: float,
    item: int,
    target: float,
    weight: float,
) -> Array:
    precision, pull = _term(table, known, item, target, weight)
    return gaussian.condition(belief, vectors[item], pull / precision, precision)


@kernel
def belief_given(
    vectors: Array,
    table: Array,
    prior: Array,
    information: Array,
    known: float,
    items: Array,
    targets: Array,
    weights: Array,
) -> Array:
    rank = len(prior)
    precision, four = np.zeros((rank, rank)), np.zeros((4, rank))
    for row in range(rank):
        precision[row, row] = prior[row]
    # Four observations a pass: the matrix is read and written a quarter as often.
    for first in range(0, len(items), 4):
        for lane in range(4):
            at, root, pull = min(first + lane, len(items) - 1), 0.0, 0.0
            if at == first + lane and items[at] < len(vectors):
                weight, pull = _term(
                    table, known, items[at], float(targets[at]), float(weights[at])
                )
                root = np.sqrt(weight)
            item = min(items[at], len(vectors) - 1)
            for factor in range(rank):
                four[lane, factor] = root * vectors[item, factor]
                information[factor] += pull * vectors[item, factor]
        for row in span(0, rank):
            a, b, c, d = four[0, row], four[1, row], four[2, row], four[3, row]
            for x in span(row >> np.uint64(4) << np.uint64(4), rank):
                precision[row, x] += (
                    a * four[0, x] + b * four[1, x] + c * four[2, x] + d * four[3, x]
                )
    return gaussian.from_precision(precision, information)
