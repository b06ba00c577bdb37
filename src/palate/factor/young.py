"""Items that are still learning. See docs/guides/new-items.md.

A young item's score is θ·(1, leading weights of the user), with a Gaussian belief about θ that
each answer updates. Until the next fit, what a user says about it teaches the item, not them.
"""

from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel, span
from palate.data.attributes import Attributes
from palate.data.features import Regression
from palate.factor.model import NO_ROWS, Pool, Posterior
from palate.factor.rates import Rates
from palate.forking import cached_property
from palate.scores import Bonus, Scores

_PATIENCE = 50  # unanswered showings that halve an item's bonus
_SIZE = 13  # an intercept and the leading slopes: a few answers can teach no more
# Fitted items are shrunk estimates from a heavy-tailed population, so their scatter is too narrow.
_WIDENING = 4.0
# Fitted to a few answers a user, slopes are largely noise. Hoping on them starves untried items.
_SLOPE_SHARE = 0.25


def item_prior(posterior: Posterior, attributes: Attributes, settled: Array) -> Regression:
    """A new item is like the settled ones that share its attributes."""
    lines = posterior.lines()[:, :_SIZE]
    size, noise = lines.shape[1], posterior.output.noise
    if len(settled) < 10:
        output = posterior.output
        mean = lines.mean(axis=0, dtype=float) if len(lines) else np.zeros(size)
        if not len(lines):
            mean[0] = output.low + (0.1 if output.is_chance else 0.6) * (output.high - output.low)
        spread = np.diag([noise / 8] + [noise / 100] * (size - 1))
        return Regression([], np.empty(0), np.empty((0, size)), mean, spread)
    rows = settled[:: 1 + len(settled) // 50_000]
    prior = Regression.fit(attributes, rows, lines[rows])
    floor = np.diag([noise / 200] + [noise / 1e5] * (size - 1))
    return prior._replace(covariance=_WIDENING * prior.covariance + floor)


def with_rates(prior: Regression, rates: Rates) -> Regression:
    """A prior in which an item's intercept moves with its answers as a Beta's mean would."""
    scale = np.full(len(prior.mean), _SLOPE_SHARE)
    scale[0] = np.sqrt(rates.noise / rates.strength / prior.covariance[0, 0])
    mean = np.append(rates.mean, prior.mean[1:])
    return prior._replace(mean=mean, covariance=prior.covariance * np.outer(scale, scale))


class Young:
    """Each belief is the prior and a sum of terms, one a user, so an answer can be taken back."""

    def __init__(self, prior: Regression, noise: float) -> None:
        self.prior, self.noise = prior, noise
        size = len(prior.mean)
        self.rows = NO_ROWS  # ascending
        self.prior_means = np.empty((0, size))
        self.means = np.empty((0, size))
        # Items with no answers share slot 0, the prior's covariance.
        self.slots = NO_ROWS
        self.covariances = prior.covariance[None].copy()
        self.used_slots = 1
        self.unanswered = np.empty(0)  # showings since each item's last answer
        # By item and user: (1, user's weights…, target, precision, time).
        self.terms: dict[int, dict[str, Array]] = {}
        self.fade: Any = None  # from times to weights, where items drift

    def add(self, rows: Array, attributes: Attributes) -> None:
        """`rows` ascend, from above those already here."""
        means = self.prior.predict(attributes, rows)
        self.rows = np.append(self.rows, rows).astype(np.int32)
        self.unanswered = np.append(self.unanswered, np.zeros(len(rows)))
        self.slots = np.append(self.slots, np.zeros(len(rows), np.int32))
        self.prior_means, self.means = (
            np.vstack([self.prior_means, means]),
            np.vstack([self.means, means]),
        )

    def place(self, item: int) -> int:
        place = int(self.rows.searchsorted(np.int32(item)))
        return place if place < len(self.rows) and self.rows[place] == item else -1

    def term(self, place: int, belief: Array, target: float, weight: float, time: float) -> Array:
        """The user's own doubt counts as noise."""
        slopes = self.means[place : place + 1, 1:]
        precision = weight / (self.noise + _user_variances(slopes, belief)[0])
        return np.concatenate([[1.0], belief[-1, : slopes.shape[1]], [target, precision, time]])

    def learn(self, place: int, user: str, term: Array) -> None:
        terms = self.terms.setdefault(int(self.rows[place]), {})
        replaces = terms.pop(user, None) is not None
        terms[user], self.unanswered[place] = term, 0
        if replaces or self.fade:
            self.rebuild(place)
        else:
            slot = self._own_slot(place)
            gaussian.kalman(
                self.means[place], self.covariances[slot], term[:-3], term[-3], 1 / term[-2]
            )

    def note_shown(self, items: list[int]) -> None:
        """Silence is no miss, so it moves no belief. It does wear out an item's welcome."""
        for place in map(self.place, items):
            if place >= 0:
                self.unanswered[place] += 1

    def unlearn(self, item: int, user: str) -> None:
        if self.terms.get(item, {}).pop(user, None) is not None:
            self.rebuild(self.place(item))

    def rename(self, item: int, old: str, new: str) -> None:
        if old in (terms := self.terms.get(item, {})):
            terms[new] = terms.pop(old)

    def rebuild(self, place: int) -> None:
        size = self.means.shape[1]
        terms = np.reshape(list(self.terms.get(int(self.rows[place]), {}).values()), (-1, size + 3))
        inputs, targets, precisions = terms[:, :size], terms[:, size], terms[:, size + 1]
        weighted = inputs.T * (precisions * self.fade(terms[:, -1]) if self.fade else precisions)
        covariance = np.linalg.inv(self._prior_precision + weighted @ inputs)
        start, slot = self.prior_means[place], self._own_slot(place)
        self.means[place] = start + covariance @ (weighted @ (targets - inputs @ start))
        self.covariances[slot] = (covariance + covariance.T) / 2

    def rebuild_all(self) -> None:
        for item in self.terms:
            self.rebuild(self.place(item))

    @cached_property
    def _prior_precision(self) -> Array:
        return np.linalg.inv(self.prior.covariance)

    def _own_slot(self, place: int) -> int:
        if not self.slots[place]:
            if self.used_slots == len(self.covariances):
                self.covariances = np.concatenate([self.covariances, self.covariances])
            self.covariances[self.used_slots] = self.prior.covariance
            self.slots[place] = self.used_slots
            self.used_slots += 1
        return int(self.slots[place])

    def sureness(self) -> Array:
        """About the cosine between each item's expected slopes and its true ones."""
        known = (self.means[:, 1:] ** 2).sum(axis=1)
        doubts = np.einsum("sii->s", self.covariances[: self.used_slots, 1:, 1:]) / _WIDENING
        return np.sqrt(known / (known + doubts[self.slots] + 1e-30))

    def scores(self, belief: Array, places: Array) -> "YoungScores":
        return YoungScores(self, belief, places)

    def places(self, pool: Pool) -> Array:
        """Where the pool's young items stand."""
        return _eligible(
            self.rows,
            pool.allowed,
            pool.barred,
            self.rows if pool.candidates is None else pool.candidates,
        )

    def state(self) -> dict[str, Any]:
        owners = [(item, user) for item, terms in self.terms.items() for user in terms]
        return {
            "prior": self.prior._asdict(),
            "noise": self.noise,
            "rows": self.rows,
            "unanswered": self.unanswered.copy(),
            "prior_means": self.prior_means,
            "owners": owners,
            "terms": np.array([self.terms[item][user] for item, user in owners]),
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Young":
        young = cls(Regression(**state["prior"]), state["noise"])
        young.rows, young.prior_means = state["rows"], state["prior_means"]
        young.means, young.slots = young.prior_means.copy(), np.zeros(len(young.rows), np.int32)
        young.unanswered = state["unanswered"]
        for (item, user), term in zip(state["owners"], state["terms"], strict=True):
            young.terms.setdefault(item, {})[user] = term
        young.rebuild_all()
        return young


class YoungScores(Scores):
    def __init__(self, young: Young, belief: Array, places: Array) -> None:
        self.belief, self.items, self.thetas = belief, young.rows[places], young.means[places]
        self.mean, self.item_var = _moments(
            self.thetas, young.covariances, young.slots[places], belief[-1]
        )
        self.new = np.ones(len(places), bool)
        self.patience = np.exp2(-young.unanswered[places] / _PATIENCE)

    @cached_property
    def user_var(self) -> Array:
        root = gaussian.covariance_root(self.belief)[: self.thetas.shape[1] - 1]
        return (self.thetas[:, 1:] @ (root @ root.T) * self.thetas[:, 1:]).sum(axis=1)

    def given(self, weights: Array, rng: np.random.Generator) -> Array:
        """A draw, for a draw of the user."""
        slopes = self.thetas[:, 1:]
        return rng.normal(
            self.thetas[:, 0] + slopes @ weights[: slopes.shape[1]], np.sqrt(self.item_var)
        )

    def draw(self, rng: np.random.Generator) -> Array:
        return self.given(gaussian.sample(self.belief, rng), rng)

    def moments(self, items: Array) -> Array:
        places = self.places(items)
        user_var = _user_variances(self.thetas[places, 1:], self.belief)
        return np.array([self.mean[places], user_var + self.item_var[places]])


class MixedScores(Scores):
    """Settled items, searched by their bounds, beside young ones, which are all scored."""

    any_new = True

    def __init__(self, posterior: Posterior, belief: Any, pool: Pool, young: YoungScores) -> None:
        self.posterior, self.belief, self.pool, self.young = posterior, belief, pool, young
        self.settled = posterior.scores(belief, pool)
        self.bounded = young.bounded = self.settled.bounded

    @cached_property
    def _order(self) -> Array:
        return np.argsort(np.concatenate([self.settled.items, self.young.items]), kind="stable")

    def _both(self, name: str) -> Array:
        return np.concatenate([getattr(self.settled, name), getattr(self.young, name)])[self._order]

    items = cached_property(lambda self: self._both("items"))
    mean = cached_property(lambda self: self._both("mean"))
    user_var = cached_property(lambda self: self._both("user_var"))
    item_var = cached_property(lambda self: self._both("item_var"))
    new = cached_property(lambda self: self._both("new"))

    @cached_property
    def patience(self) -> Array:
        return np.append(np.ones(len(self.settled.items)), self.young.patience)[self._order]

    def _narrowed(self, settled: Array) -> "MixedScores":
        return MixedScores(
            self.posterior, self.belief, self.pool._replace(candidates=np.sort(settled)), self.young
        )

    def draw(self, rng: np.random.Generator) -> Array:
        # A model's draw starts with the user's weights, so rewinding gives both parts the same.
        start = rng.bit_generator.state
        weights = gaussian.sample(self.young.belief, rng)
        rng.bit_generator.state = start
        return np.concatenate([self.settled.draw(rng), self.young.given(weights, rng)])[self._order]

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        start = rng.bit_generator.state
        finalists = self._narrowed(self.settled.best_draw(k, rng))
        rng.bit_generator.state = start
        return Scores.best_draw(finalists, k, rng)

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        settled = self.settled.best(k, bonus)
        if not len(settled):
            return self.young.best(k, bonus)
        return Scores.best(self._narrowed(settled), k, bonus, new_limit)

    def moments(self, items: Array) -> Array:
        is_young = self.young.items.take(self.young.places(items), mode="clip") == items
        if is_young.all():
            return self.young.moments(items)
        found = np.empty((2, len(items)))
        found[:, is_young] = self.young.moments(items[is_young])
        found[:, ~is_young] = self.settled.moments(items[~is_young])
        return found


@kernel
def _eligible(rows: Array, allowed: Array, barred: Array, candidates: Array) -> Array:
    out = np.zeros(len(allowed), np.bool_)
    for row in barred:
        out[row] = True
    places, found, place = np.empty(len(rows), np.int64), 0, 0
    for row in candidates:
        while place < len(rows) and rows[place] < row:
            place += 1
        if place < len(rows) and rows[place] == row and allowed[row] and not out[row]:
            places[found] = place
            found += 1
    return places[:found]


@kernel
def _moments(
    thetas: Array, covariances: Array, slots: Array, weights: Array
) -> tuple[Array, Array]:
    size = thetas.shape[1]
    inputs, outer = np.ones(size), np.empty(size * size)
    for a in range(1, size):
        inputs[a] = weights[a - 1]
    for a in range(size):
        for b in range(size):
            outer[a * size + b] = inputs[a] * inputs[b]
    flat = covariances.reshape(len(covariances), -1)
    mean, variance, shared = np.empty(len(thetas)), np.empty(len(thetas)), -1.0
    for item in span(0, len(thetas)):
        total, slot = 0.0, np.uint32(slots[item])
        for a in span(0, size):
            total += thetas[item, a] * inputs[a]
        mean[item], total = total, 0.0
        if slot or shared < 0:
            for cell in span(0, size * size):
                total += flat[slot, cell] * outer[cell]
            shared = shared if slot else total
        variance[item] = max(total, 0.0) if slot else shared
    return mean, variance


@kernel
def _user_variances(slopes: Array, belief: Array) -> Array:
    padded, work = np.zeros(belief.shape[1]), np.empty(belief.shape[1])
    variances = np.empty(len(slopes))
    for item in range(len(slopes)):
        for factor in range(slopes.shape[1]):
            padded[factor] = slopes[item, factor]
        variances[item] = gaussian.variance(belief, padded, work)
    return variances
