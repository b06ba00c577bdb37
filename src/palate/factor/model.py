"""What a model is given, and what it gives back."""

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from palate.compute import Array
from palate.data.ids import distinct
from palate.data.interactions import NO_INTERACTIONS, Interactions
from palate.factor.output import Output
from palate.factor.rates import Rates, likes_and_misses
from palate.factor.rows import Rows
from palate.policies.scores import Scores
from palate.serialising import Serialisable

NO_ROWS = np.empty(0, np.int32)


class Feedback(enum.StrEnum):
    """What the targets are. It is settled when a recommender is made or fitted to a log."""

    RATINGS = "ratings"  # on the log's own scale
    IMPLICIT = (
        "implicit"  # what people chose to take up, so that a pair with no row is weak evidence
    )
    IMPRESSIONS = "impressions"  # the share of showings that were liked


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a fit may learn from. `by_user` has a target for each pair of user and item.

    On a cluster no process has the arrays with a value for each pair. A fit that is to run there
    reaches them only through `by_user.map` and `by_item.map`.
    """

    by_user: Rows
    n_items: int
    feedback: Feedback = Feedback.RATINGS
    low: float = 0.0  # the range of the output
    high: float = 1.0
    levels: tuple[float, ...] = ()  # the stars, where ratings are discrete
    # Where each user's events start, and the events, with no pair's repeats merged.
    events: tuple[Array, Interactions] | None = None
    # For implicit feedback, and None for all: the pairs that are no response to a slate, and the
    # users whose gaps are evidence.
    self_selected: Array | None = None
    in_log: Array | None = None
    user_features: Array | None = None
    item_features: Array | None = None
    seed: int = 0

    @property
    def is_chance(self) -> bool:
        return self.feedback is not Feedback.RATINGS

    @property
    def n_users(self) -> int:
        return len(self.by_user.counts)

    @property
    def n_interactions(self) -> int:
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
    def rates(self) -> Rates:
        """Where targets are chances: how items' rates vary."""
        return Rates.of(np.concatenate(self.by_item.map(likes_and_misses)))

    def output(self, noise: float) -> Output:
        """The output for scores that are on the targets' own scale."""
        rate = self.standard[0] if self.is_chance else None
        return Output.clipped(self.low, self.high, noise, rate)

    def select(self, keep: Array) -> Evidence:
        """Some of the pairs, with users and items numbered as before."""
        chosen = None if self.self_selected is None else self.self_selected[keep]
        return replace(self, by_user=self.by_user.select(keep), self_selected=chosen)


def _sums(block: Rows, origin: float) -> Array:
    weights, gaps = block.weights.astype(float), block.targets.astype(float) - origin
    return np.array([weights.sum(), weights @ gaps, weights @ gaps**2])


class Observations(NamedTuple):
    """One user's evidence: a target for each item, and the events that those merge."""

    items: Array  # int32
    targets: Array  # float32
    weights: Array  # float32
    events: Interactions = NO_INTERACTIONS

    def select(self, rows: Array) -> Observations:
        return Observations(self.items[rows], self.targets[rows], self.weights[rows], self.events)


NO_OBSERVATIONS = Observations(NO_ROWS, np.empty(0, np.float32), np.empty(0, np.float32))


class Pool(NamedTuple):
    """Which items may be offered: those `allowed`, among `candidates` if given, less `barred`."""

    allowed: Array  # bool, one an item
    barred: Array  # int32 rows
    candidates: Array | None = None  # int32 rows, ascending

    def items(self) -> Array:
        if self.candidates is not None and not len(self.barred):
            mask = self.allowed
        else:
            mask = self.allowed.copy()
            mask[self.barred[self.barred < len(mask)]] = False
        if self.candidates is None:
            return np.flatnonzero(mask).astype(np.int32)
        inside = self.candidates[self.candidates < len(mask)]
        return inside[mask[inside]]


class UserPriors(NamedTuple):
    known: Array  # (users,) bool
    rows: Array  # (users, any), or one row that all who are known share


class Posterior(Serialisable):
    """A fitted model. The least that it gives is a user's `belief`, and `scores` from that.

    Only `forget` changes it. A belief is an array, or a tuple of arrays.
    """

    output: Output

    def belief(
        self, user: int, observations: Observations, retained: float, prior_mean: Array | None
    ) -> Any:
        """`user` is their row in the fit, or -1.

        `retained` is how much is left, after decay, of what the fit knew about them. `prior_mean` is
        that of a new user's weights, if their attributes suggest one.
        """
        raise NotImplementedError

    def scores(self, belief: Any, pool: Pool) -> Scores:
        raise NotImplementedError

    def moments(self, belief: Any, warm: Array, items: Array) -> Array:
        """Of some items' scores, as `Scores.moments` gives them. `warm` marks all that it scores."""
        return self.scores(belief, Pool(warm, NO_ROWS, distinct(items))).moments(items)

    def update(
        self, belief: Any, user: int, item: int, target: float, weight: float, retained: float
    ) -> Any:
        """The belief after one more item, or None to have it built anew."""

    def knows(self, user: int) -> bool:
        """Whether the fit gave this user a prior of their own."""
        return False

    def forget(self, user: int) -> None:
        """Erase that prior."""

    def user_priors(self) -> UserPriors | None:
        """All that it holds of single users, so that a service can keep that in its store.

        None if that cannot be taken out.
        """

    def with_user_priors(self, priors: UserPriors) -> Self:
        """The same fit, with these users in place of its own."""
        raise NotImplementedError


class FactorPosterior(Posterior):
    """One whose users are Gaussians over weights. Cold items and users' attributes build on those."""

    def gaussian(self, belief: Any) -> Array:
        """The belief as in `palate.gaussian`, over weights that are N(0, I) for a new user."""
        raise NotImplementedError

    def loadings(self) -> Array:
        """Each item's score as an intercept and slopes in those weights, strongest first."""
        raise NotImplementedError


class Model(Protocol):
    """It may set `handles`, the kinds of feedback that it takes: by default all but implicit."""

    def fit(self, evidence: Evidence, previous: Any = None) -> Posterior:
        """`previous` is an earlier fit with the same rows, which may serve as a start."""

    def restore(self, state: dict[str, Any]) -> Posterior: ...


def handled_by(model: Model) -> tuple[Feedback, ...]:
    return getattr(model, "handles", (Feedback.RATINGS, Feedback.IMPRESSIONS))


def feedback_for(model: Model, objective: str, has_impressions: bool) -> Feedback:
    if objective == "rating":
        return Feedback.RATINGS
    handles = handled_by(model)
    if Feedback.IMPRESSIONS in handles and (has_impressions or Feedback.IMPLICIT not in handles):
        return Feedback.IMPRESSIONS
    return Feedback.IMPLICIT


def model_for(model: Model, feedback: Feedback) -> Model:
    """One name can stand for a model for each kind of feedback."""
    return model.for_feedback(feedback) if hasattr(model, "for_feedback") else model
