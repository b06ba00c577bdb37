"""Scores of cold items, alone and beside the warm ones."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel, span
from palate.factor.calibration import eased
from palate.factor.model import Pool
from palate.policies.scores import Bonus, Scores
from palate.recommender.cold_items import ColdItems, user_variances

_PATIENCE = 50  # showings without feedback that halve an item's bonus


class ColdScores(Scores):
    trial: int | None = None  # the item that is owed a showing to this user

    def __init__(self, cold: ColdItems, belief: Array, places: Array) -> None:
        self.belief, self.items, self.coefficients = belief, cold.rows[places], cold.means[places]
        self.mean, self.item_var = _moments(
            self.coefficients, cold.covariances, cold.slots[places], gaussian.mean(belief)
        )
        self.new = np.ones(len(places), bool)
        self.patience = np.exp2(-cold.ignored[places] / _PATIENCE)

    def adjust(self, shift: Array | float, scale: Array) -> None:
        """Each score becomes scale × (score + shift)."""
        self.coefficients[:, 0] += shift
        self.coefficients *= scale[:, None]
        self.mean, self.item_var = (self.mean + shift) * scale, self.item_var * scale**2

    def select(self, kept: Array) -> ColdScores:
        some = copy.copy(self)
        vars(some).update(
            {
                name: x[kept]
                for name, x in vars(self).items()
                if name != "belief" and isinstance(x, np.ndarray)
            }
        )
        some.trial = self.trial if self.trial is not None and self.trial in some.items else None
        return some

    @cached_property
    def user_var(self) -> Array:  # type: ignore[override]
        root = gaussian.covariance_root(self.belief)[: self.coefficients.shape[1] - 1]
        return (self.coefficients[:, 1:] @ (root @ root.T) * self.coefficients[:, 1:]).sum(axis=1)

    def given(self, weights: Array, rng: np.random.Generator) -> Array:
        """A draw, for a draw of the user."""
        slopes = self.coefficients[:, 1:]
        return rng.normal(
            self.coefficients[:, 0] + slopes @ weights[: slopes.shape[1]], np.sqrt(self.item_var)
        )

    def draw(self, rng: np.random.Generator) -> Array:
        return self.given(gaussian.sample(self.belief, rng), rng)

    def moments(self, items: Array) -> Array:
        places = self.places(items)
        user_var = user_variances(self.coefficients[places, 1:], self.belief)
        return np.array([self.mean[places], user_var + self.item_var[places]])


class MixedScores(Scores):
    """Warm items, searched by their bounds, beside cold ones, which are all scored."""

    any_new = True

    def __init__(self, scorer: Callable[[Pool], Scores], pool: Pool, cold: ColdScores) -> None:
        self.scorer, self.pool, self.cold, self.warm = scorer, pool, cold, scorer(pool)
        self.bounded = cold.bounded = self.warm.bounded

    @property
    def link(self) -> Array | None:  # type: ignore[override]
        return self.warm.link

    @cached_property
    def _order(self) -> Array:
        return np.argsort(np.concatenate([self.warm.items, self.cold.items]), kind="stable")

    def _both(self, name: str) -> Array:
        return np.concatenate([getattr(self.warm, name), getattr(self.cold, name)])[self._order]

    items = cached_property(lambda self: self._both("items"))
    mean = cached_property(lambda self: self._both("mean"))
    user_var = cached_property(lambda self: self._both("user_var"))
    item_var = cached_property(lambda self: self._both("item_var"))
    new = cached_property(lambda self: self._both("new"))

    @cached_property
    def patience(self) -> Array:  # type: ignore[override]
        return np.append(np.ones(len(self.warm.items)), self.cold.patience)[self._order]

    def _narrowed(self, warm: Array) -> MixedScores:
        return MixedScores(self.scorer, self.pool._replace(candidates=np.sort(warm)), self.cold)

    def draw(self, rng: np.random.Generator) -> Array:
        # A model's draw starts with the user's weights, so rewinding gives both parts the same.
        start = rng.bit_generator.state
        weights = gaussian.sample(self.cold.belief, rng)
        rng.bit_generator.state = start
        return np.concatenate([self.warm.draw(rng), self.cold.given(weights, rng)])[self._order]

    def shortlist(self, k: int) -> Scores:
        warm = self.warm.shortlist(k)
        return self if warm is self.warm else self._narrowed(warm.items)

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        start = rng.bit_generator.state
        finalists = self._narrowed(self.warm.best_draw(k, rng))
        rng.bit_generator.state = start
        return Scores.best_draw(finalists, k, rng)

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        warm = self.warm.best(k, bonus)
        if not len(warm):
            return self.cold.best(k, bonus)
        picks = Scores.best(self._narrowed(warm), k, bonus, new_limit)
        return self._with_a_trial(picks, new_limit) if bonus.new and new_limit else picks

    def _with_a_trial(self, picks: Array, new_limit: int) -> Array:
        """If the limit leaves room, the item on trial takes the last warm one's place."""
        is_cold, trial = self._is_cold(picks), self.cold.trial
        if trial is None or trial in picks or is_cold.sum() >= min(new_limit, len(picks)):
            return picks
        return np.append(np.delete(picks, np.flatnonzero(~is_cold)[-1]), np.int32(trial))

    def _is_cold(self, items: Array) -> Array:
        return self.cold.items.take(self.cold.places(items), mode="clip") == items

    def moments(self, items: Array) -> Array:
        is_cold, found = self._is_cold(items), np.empty((2, len(items)))
        found[:, is_cold] = self.cold.moments(items[is_cold])
        if not is_cold.all():
            found[:, ~is_cold] = self.warm.moments(items[~is_cold])
        if self.link is not None:
            # That link is a straight line, and no chance is 0.
            found[0, is_cold] = eased(found[0, is_cold])
        return found


@kernel
def _moments(
    coefficients: Array, covariances: Array, slots: Array, weights: Array
) -> tuple[Array, Array]:
    size = coefficients.shape[1]
    inputs, outer = np.ones(size), np.empty(size * size)
    for a in range(1, size):
        inputs[a] = weights[a - 1]
    for a in range(size):
        for b in range(size):
            outer[a * size + b] = inputs[a] * inputs[b]
    flat = covariances.reshape(len(covariances), -1)
    mean, variance, shared = np.empty(len(coefficients)), np.empty(len(coefficients)), -1.0
    for item in span(0, len(coefficients)):
        total, slot = 0.0, np.uint32(slots[item])
        for a in span(0, size):
            total += coefficients[item, a] * inputs[a]
        mean[item], total = total, 0.0
        if slot or shared < 0:
            for cell in span(0, size * size):
                total += flat[slot, cell] * outer[cell]
            shared = shared if slot else total
        variance[item] = max(total, 0.0) if slot else shared
    return mean, variance
