"""What a model is given, and what it gives back."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from palate.compute import Array
from palate.data.log import group
from palate.factor.output import Output
from palate.scores import Scores


class Rows(NamedTuple):
    """Sparse rows: row r's entries are at starts[r]:starts[r + 1]."""

    starts: Array  # int64
    columns: Array  # int32


@dataclass(frozen=True, eq=False)
class Evidence:
    """Every answer that a fit may learn from, sorted by user."""

    by_user: Rows
    n_items: int
    targets: Array  # float32: ratings, or how much of a like
    weights: Array  # float32
    liked: Array
    low: float = 0.0  # the range of the output
    high: float = 1.0
    levels: tuple[float, ...] = ()  # the stars, where ratings are discrete
    is_chance: bool = False
    # The rows of a log that records only what people took up, where a gap is weak evidence.
    chosen: Array | None = None
    in_log: Array | None = None  # the users whose own gaps are such evidence
    user_features: Array | None = None
    item_features: Array | None = None
    seed: int = 0

    @property
    def n_users(self) -> int:
        return len(self.by_user.starts) - 1

    @property
    def items(self) -> Array:
        return self.by_user.columns

    @functools.cached_property
    def users(self) -> Array:
        return np.repeat(np.arange(self.n_users, dtype=np.int32), np.diff(self.by_user.starts))

    @functools.cached_property
    def transposed(self) -> tuple[Rows, Array]:
        """The rows by item, and the order that takes entries there."""
        starts, order = group(self.items, self.n_items)
        return Rows(starts, self.users[order]), order

    @functools.cached_property
    def standard(self) -> tuple[float, float]:
        """The targets' mean and standard deviation, which is never 0."""
        centre = float(np.average(self.targets.astype(float), weights=self.weights))
        spread = float(np.average((self.targets - centre) ** 2, weights=self.weights))
        return centre, spread**0.5 if spread > 1e-12 else 0.1 * ((self.high - self.low) or 1)

    @functools.cached_property
    def weighted(self) -> tuple[Array, Array]:
        """weight × target, by user and by item."""
        values = self.targets * self.weights
        return values, values[self.transposed[1]]

    def output(self, noise: float) -> Output:
        """The output for scores that are on the targets' own scale."""
        rate = float(np.average(self.targets, weights=self.weights)) if self.is_chance else None
        return Output.clipped(self.low, self.high, noise, rate)

    def select(self, keep: Array) -> "Evidence":
        """Some of the entries, with users and items numbered as before."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        names = ("targets", "weights", "liked", "chosen")
        parts = {name: a[kept] for name in names if (a := getattr(self, name)) is not None}
        rows = Rows(np.searchsorted(kept, self.by_user.starts), self.items[kept])
        return replace(self, by_user=rows, **parts)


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
