"""Scores: what a belief says about some candidates, computed only as far as a policy asks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from palate.compute import Array


class Bonus(NamedTuple):
    """What a policy adds to the mean: √(user²·user_var + item²·item_var) + log·ln(std).

    `new` takes the place of `item` for items that are still learning.
    """

    user: float = 0.0
    item: float = 0.0
    new: float = 0.0
    log: float = 0.0


class Scores:
    """Candidates and their scores, on the model's own scale.

    A model sets or computes `items`, `mean`, `user_var` and `item_var`, and overrides `draw` to
    make draws joint. It may override the rest to be quicker, with the same results.
    """

    items: Array  # the candidates' rows
    mean: Array
    user_var: Array  # the share of the variance that this user's interactions would remove
    item_var: Array  # the share that only other users' interactions would
    patience: Array | float = 1.0  # how much of its bonus a new item still gets
    any_new = False  # whether `best` heeds its `new_limit`
    temper = 1.0  # the share of `hopeful`'s noise that suits these variances
    bounded = False  # whether the mean is a chance
    link: Array | None = None  # from these scores to what users see, if the model's own is not it

    @classmethod
    def of(
        cls, items: Array, mean: Array, user_var: Array | float = 0.0, item_var: Array | float = 0.0
    ) -> Scores:
        """Scores that are already worked out, and whose draws are independent."""
        scores = cls()
        scores.items, scores.mean = items, mean
        scores.user_var, scores.item_var = (
            np.broadcast_to(x, len(items)) for x in (user_var, item_var)
        )
        return scores

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self.user_var + self.item_var)

    @cached_property
    def table(self) -> Array:
        """Every candidate's mean and variance, (2, n)."""
        return np.array([self.mean, self.std**2], float)

    @cached_property
    def new(self) -> Array:
        """Which candidates learn from the feedback that they get."""
        return np.zeros(len(self.items), bool)

    def draw(self, rng: np.random.Generator) -> Array:
        """One draw of every candidate's score."""
        return rng.normal(self.mean, self.std)

    def top(self, values: Array, k: int) -> Array:
        """The k candidates with the highest values, best first. Ties go to the earlier one."""
        if k == 1 and len(values):
            best = values.argmax()
            return self.items[best : best + 1]
        return self.items[top_places(values, k)]

    def with_bonus(self, bonus: Bonus) -> Array:
        if bonus.log:
            return self.mean + bonus.log * np.log(self.std + 1e-150)
        variance = bonus.user**2 * self.user_var if bonus.user else 0.0
        if bonus.item or bonus.new:
            variance = (
                variance
                + np.where(self.new, bonus.new * self.patience, bonus.item) ** 2 * self.item_var
            )
        return self.mean + np.sqrt(variance)

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        """The top k by mean plus bonus.

        Only `new_limit` new items get their bonus. The others have it taken off their mean, so
        they need to have proved themselves, unless nothing else is on offer.
        """
        values = self.with_bonus(bonus)
        if new_limit is not None and new_limit < k and not self.new.all():
            new = np.flatnonzero(self.new)
            unproved = np.delete(new, top_places(values[new], new_limit))
            values[unproved] = 2 * self.mean[unproved] - values[unproved]
        return self.top(values, k)

    def shortlist(self, k: int) -> Scores:
        """The candidates that `best` chooses k from, if those are not all."""
        return self

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        return self.top(self.draw(rng), k)

    def draws(self, k: int, rng: np.random.Generator, count: int) -> tuple[Array, Array] | None:
        """Many of `best_draw`'s draws at once, if that is quick: the items that could be among its
        k, ascending, and a row of their scores for each draw."""

    def places(self, items: Array) -> Array:
        """Where some candidates stand in `items`, which ascends."""
        return np.searchsorted(self.items, items)

    def moments(self, items: Array) -> Array:
        """Mean and variance, (2, n), of some of the candidates."""
        places = self.places(items)
        return np.array([self.mean[places], self.std[places] ** 2])


def top_places(values: Array, k: int) -> Array:
    if k <= 0 or k >= len(values) or len(values) < 200:
        return np.argsort(-values, kind="stable")[:k]
    places = np.flatnonzero(values >= np.partition(values, -k)[-k])
    return places[np.argsort(-values[places], kind="stable")[:k]]
