"""What a model is given, and what it gives back."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from palate.compute import Array
from palate.factor.output import Output
from palate.factor.rates import Rates, likes_and_misses
from palate.factor.rows import Rows
from palate.forking import cached_property
from palate.scores import Scores

NO_ROWS = np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Every answer that a fit may learn from.

    On a cluster no process has the arrays with a value for each answer. A fit that is to run
    there reaches them only through `by_user.map` and `by_item.map`.
    """

    by_user: Rows
    n_items: int
    low: float = 0.0  # the range of the output
    high: float = 1.0
    levels: tuple[float, ...] = ()  # the stars, where ratings are discrete
    is_chance: bool = False
    # There was no log and every item is young, so only users' factors matter.
    is_early: bool = False
    # The answers from a log that records only what people took up, where a gap is weak evidence.
    # A lone True stands for all of them.
    chosen: Array | None = None
    in_log: Array | None = None  # the users whose own gaps are such evidence
    user_features: Array | None = None
    item_features: Array | None = None
    seed: int = 0

    @property
    def n_users(self) -> int:
        return len(self.by_user.counts)

    @property
    def n_answers(self) -> int:
        return int(self.by_user.counts.sum())

    @property
    def users(self) -> Array:
        return self.by_user.owners

    @property
    def items(self) -> Array:
        return self.by_user.columns

    @property
    def targets(self) -> Array:
        return self.by_user.targets

    @property
    def weights(self) -> Array:
        return self.by_user.weights

    @cached_property
    def by_item(self) -> Rows:
        return self.by_user.transposed(self.n_items)

    @cached_property
    def standard(self) -> tuple[float, float]:
        """The targets' mean and standard deviation, which is never 0."""
        weight, total, squares = np.sum(self.by_user.map(_sums, self.low), axis=0)
        spread = squares / weight - (total / weight) ** 2
        unit = spread**0.5 if spread > 1e-12 else 0.1 * ((self.high - self.low) or 1)
        return float(self.low + total / weight), float(unit)

    @cached_property
    def rates(self) -> tuple[Rates, Array]:
        """Where targets are chances: how items' rates vary, and each item's own."""
        totals = np.concatenate(self.by_item.map(likes_and_misses))
        rates = Rates.of(totals)
        return rates, rates.expected(totals)

    def output(self, noise: float) -> Output:
        """The output for scores that are on the targets' own scale."""
        rate = self.standard[0] if self.is_chance else None
        return Output.clipped(self.low, self.high, noise, rate)

    def select(self, keep: Array) -> "Evidence":
        """Some of the answers, with users and items numbered as before."""
        if keep.all():
            return self
        chosen = None if self.chosen is None else np.broadcast_to(self.chosen, len(keep))[keep]
        return replace(self, by_user=self.by_user.select(keep), chosen=chosen)


def _sums(block: Rows, origin: float) -> Array:
    weights, gaps = block.weights.astype(float), block.targets.astype(float) - origin
    return np.array([weights.sum(), weights @ gaps, weights @ gaps**2])


class Answers(NamedTuple):
    """One user's evidence."""

    items: Array  # int32
    targets: Array  # float32
    weights: Array  # float32


class Pool(NamedTuple):
    """Which items may be offered: those `allowed`, among `candidates` if given, less `barred`."""

    allowed: Array  # bool, one an item
    barred: Array  # int32 rows
    candidates: Array | None = None  # int32 rows, ascending

    def items(self) -> Array:
        mask = self.allowed.copy()
        mask[self.barred[self.barred < len(mask)]] = False
        if self.candidates is None:
            return np.flatnonzero(mask).astype(np.int32)
        inside = self.candidates[self.candidates < len(mask)]
        return inside[mask[inside]]


class Posterior(Protocol):
    """A fitted model. Only `forget` changes it. A belief is an array, or a tuple of arrays."""

    @property
    def output(self) -> Output: ...

    @property
    def n_items(self) -> int: ...

    def belief(self, user: int, answers: Answers, kept: float, lean: Array | None) -> Any:
        """A user's belief. `user` is their row in the fit, or -1.

        `kept` is how much is left, after drift, of what the fit knew about them. `lean` is the
        prior mean of a new user's weights, if their attributes suggest one.
        """

    def update(
        self, belief: Any, user: int, item: int, target: float, weight: float, kept: float
    ) -> Any:
        """The belief after one more answer, or None to have it built anew."""

    def scores(self, belief: Any, pool: Pool) -> Scores: ...

    def gaussian(self, belief: Any) -> Array:
        """The belief as in `palate.gaussian`, over weights that are N(0, I) for a new user."""

    def knows(self, user: int) -> bool:
        """Whether the fit gave this user a prior of their own."""

    def forget(self, user: int) -> None:
        """Erase that prior."""

    def lines(self) -> Array:
        """Each item's score as intercept and slopes in the belief's weights, strongest first."""

    def state(self) -> dict[str, Any]:
        """Arrays and JSON values, from which the model's `restore` makes this again."""


class Model(Protocol):
    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Posterior:
        """`previous` is an earlier fit with the same rows, which may serve as a start."""

    def restore(self, state: dict[str, Any]) -> Posterior: ...
