"""Items that are still learning. See docs/models/likes.md.

A cold item's score is θ·(1, leading weights of the user), with a Gaussian belief about θ that each
interaction updates.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, kernel
from palate.data.attributes import Attributes
from palate.data.features import Regression
from palate.factor.model import Pool
from palate.recommender.cold_start import COLD_START
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel


class Terms(dict[int, dict[str, Array]]):
    """By item and user, one observation of θ: (1, the user's weights…, target, precision, time)."""

    def state(self) -> dict[str, Any]:
        owners = [(item, user) for item, terms in self.items() for user in terms]
        return {"owners": owners, "terms": np.array([self[item][user] for item, user in owners])}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Terms:
        terms = cls()
        for (item, user), term in zip(state["owners"], state["terms"], strict=True):
            terms.setdefault(item, {})[user] = term
        return terms


@dataclass(eq=False)
class ColdItems:
    """Each belief is the prior and a sum of terms, one a user, so that a term can be taken back."""

    prior: Regression
    noise: float
    decay: TimeDecay
    rows: Array  # ascending
    prior_means: Array
    ignored: Array  # showings since each item's last feedback
    terms: Terms = field(default_factory=Terms)

    def __post_init__(self) -> None:
        self.means = self.prior_means.copy()
        # Items with no terms share slot 0, the prior's covariance.
        self.slots = np.zeros(len(self.rows), np.int32)
        self.covariances, self._used_slots = self.prior.covariance[None].copy(), 1
        self.answers = np.zeros(len(self.rows))  # each item's terms
        self.rebuild_all()

    @classmethod
    def of(
        cls, fitted: FittedModel, attributes: Attributes, rows: Array, decay: TimeDecay
    ) -> ColdItems:
        """Items with no terms yet. Row -1 has no attributes."""
        prior = COLD_START.prior(fitted, attributes)
        noise = fitted.rates.noise if fitted.rates else fitted.posterior.output.noise
        means = prior.mean[None] if rows[0] < 0 else prior.predict(attributes, rows)
        return cls(prior, noise, replace(decay), rows.astype(np.int32), means, np.zeros(len(rows)))

    def add(self, rows: Array, attributes: Attributes) -> None:
        """`rows` ascend, from above those already here."""
        means = self.prior.predict(attributes, rows)
        self.rows = np.append(self.rows, rows).astype(np.int32)
        self.ignored = np.append(self.ignored, np.zeros(len(rows)))
        self.answers = np.append(self.answers, np.zeros(len(rows)))
        self.slots = np.append(self.slots, np.zeros(len(rows), np.int32))
        self.prior_means = np.vstack([self.prior_means, means])
        self.means = np.vstack([self.means, means])

    def place(self, item: int) -> int:
        place = int(self.rows.searchsorted(np.int32(item)))
        return place if place < len(self.rows) and self.rows[place] == item else -1

    def places(self, pool: Pool) -> Array:
        """Where the pool's cold items stand."""
        candidates = self.rows if pool.candidates is None else pool.candidates
        return _eligible(self.rows, pool.allowed, pool.barred, candidates)

    def learn(
        self, item: int, user: str, belief: Array, target: float, weight: float, time: float
    ) -> None:
        """Set the user's term. Their own variance counts as noise."""
        place, terms = self.place(item), self.terms.setdefault(item, {})
        slopes = self.means[place : place + 1, 1:]
        precision = weight / (self.noise + user_variances(slopes, belief)[0])
        term = np.concatenate(
            [[1.0], gaussian.mean(belief)[: slopes.shape[1]], [target, precision, time]]
        )
        replaces = terms.pop(user, None) is not None
        terms[user], self.ignored[place] = term, 0
        self.answers[place] = len(terms)
        if replaces or self.decay.half_life:
            self._rebuild(place)
        else:
            slot = self._own_slot(place)
            gaussian.kalman(
                self.means[place], self.covariances[slot], term[:-3], target, 1 / precision
            )

    def unlearn(self, item: int, user: str) -> None:
        if self.terms.get(item, {}).pop(user, None) is not None:
            self._rebuild(self.place(item))

    def forget(self, user: str) -> None:
        for item in self.terms:
            self.unlearn(item, user)

    def rename(self, items: Array, old: str, new: str) -> None:
        for item in items.tolist():
            if old in (terms := self.terms.get(item, {})):
                terms[new] = terms.pop(old)

    def note_shown(self, items: list[int]) -> None:
        """A showing with no feedback is no miss, so it moves no belief. It does wear out the bonus."""
        for place in map(self.place, items):
            if place >= 0:
                self.ignored[place] += 1

    def advance(self, time: float) -> None:
        if self.decay.advance(time):
            self.rebuild_all()

    def rebuild_all(self) -> None:
        for item in self.terms:
            self._rebuild(self.place(item))

    def _rebuild(self, place: int) -> None:
        size = self.means.shape[1]
        terms = np.reshape(list(self.terms.get(int(self.rows[place]), {}).values()), (-1, size + 3))
        self.answers[place] = len(terms)
        inputs, (targets, precisions, times) = terms[:, :size], terms[:, size:].T
        weighted = inputs.T * (
            precisions * self.decay(times) if self.decay.half_life else precisions
        )
        covariance = np.linalg.inv(self._prior_precision + weighted @ inputs)
        start, slot = self.prior_means[place], self._own_slot(place)
        self.means[place] = start + covariance @ (weighted @ (targets - inputs @ start))
        self.covariances[slot] = (covariance + covariance.T) / 2

    @cached_property
    def _prior_precision(self) -> Array:
        return np.linalg.inv(self.prior.covariance)

    def _own_slot(self, place: int) -> int:
        if not self.slots[place]:
            if self._used_slots == len(self.covariances):
                self.covariances = np.concatenate([self.covariances, self.covariances])
            self.covariances[self._used_slots] = self.prior.covariance
            self.slots[place] = self._used_slots
            self._used_slots += 1
        return int(self.slots[place])

    def reliability(self, places: Array) -> Array:
        """About the cosine between some items' expected slopes and their true ones."""
        slopes, covariances = self.means[places, 1:], self.covariances[: self._used_slots, 1:, 1:]
        known, variances = np.einsum("ij,ij->i", slopes, slopes), np.einsum("sii->s", covariances)
        return np.sqrt(
            known / (known + variances[self.slots[places]] / COLD_START.widening + 1e-30)
        )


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
def user_variances(slopes: Array, belief: Array) -> Array:
    padded, work = np.zeros(belief.shape[1]), np.empty(belief.shape[1])
    variances = np.empty(len(slopes))
    for item in range(len(slopes)):
        for factor in range(slopes.shape[1]):
            padded[factor] = slopes[item, factor]
        variances[item] = gaussian.variance(belief, padded, work)
    return variances
