"""How alike items are, from −1 to 1: by a model's loadings or scores, and by any signals."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.ids import Id
from palate.data.interactions import Interaction, Interactions, to_bytes
from palate.data.scale import TAKEN
from palate.factor.model import NO_OBSERVATIONS, Feedback, Observations
from palate.policies.scores import top_places
from palate.recommender.reasons import tie_in_words
from palate.recommender.state import ModelState


@dataclass(frozen=True)
class Similar:
    items: list[Id]
    similarity: Array
    reasons: list[str]  # for each item, in words

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class ByLoadings:
    """The cosine of items' slopes in the user's weights, shrunk where those are short or unsure."""

    def __init__(self, state: ModelState) -> None:
        self._state, self.slopes = state, state.fitted.loadings()[:, 1:].astype(np.float32)
        sample = self.slopes[:: 1 + len(self.slopes) // 10_000]
        self._shared, self._small = np.zeros(sample.shape[1], np.float32), 1e-9
        if len(sample):
            # If items were shown and not chosen, what they all share says nothing.
            self._shared = sample.mean(axis=0) * (
                state.fitted.encoding.feedback is not Feedback.IMPLICIT
            )
            self._small = float(np.median(((sample - self._shared) ** 2).sum(axis=1))) / 4 + 1e-12

    def _lengths(self, slopes: Array) -> Array:
        own = slopes - self._shared
        return np.sqrt(np.einsum("ij,ij->i", own, own) + self._small)

    @cached_property
    def _fitted_lengths(self) -> Array:
        blocks = np.array_split(self.slopes, 1 + len(self.slopes) // 8192)
        return np.concatenate([self._lengths(block) for block in blocks])

    def directions(self, items: Array) -> Array:
        """Vectors of length near 1, or less if little is known."""
        is_warm, cold = self._state.fitted.is_warm(items), self._state.cold
        slopes = np.zeros((len(items), self.slopes.shape[1]), np.float32)
        slopes[is_warm] = self.slopes[items[is_warm]]
        if cold:
            own = cold.means[cold.rows.searchsorted(items[~is_warm]), 1:]
            slopes[~is_warm, : own.shape[1]] = own
        return (slopes - self._shared) / self._lengths(slopes)[:, None]

    def to_all(self, item: int) -> Array:
        own, cold = self.directions(np.array([item]))[0], self._state.cold
        found = np.empty(len(self._state.catalogue.available), np.float32)
        found[: len(self.slopes)] = (self.slopes @ own - self._shared @ own) / self._fitted_lengths
        if cold:
            found[cold.rows] = cold.reliability() * (self.directions(cold.rows) @ own)
        return found

    def among(self, items: Array) -> Callable[[int], Array]:
        """From a place in `items` to that one's similarity to each of them."""
        directions = self.directions(items)
        return lambda place: directions @ directions[place]


class ByScores:
    """How far a like of one item moves a new user's scores, as a share of the largest move."""

    def __init__(self, state: ModelState) -> None:
        self._state = state

    def _scores(self, observations: Observations, items: Array) -> Array:
        return self._state.moments(self._state.beliefs.given("", observations, 1.0), items)[0]

    def _to(self, item: int, items: Array) -> Array:
        fitted, decay = self._state.fitted, self._state.user_decay
        like = Interaction(item, fitted.encoding.scale.high, decay.now, TAKEN)
        events = Interactions.from_bytes(to_bytes([like]))
        moves = self._scores(fitted.observations(events, events, decay)[0], items) - self._scores(
            NO_OBSERVATIONS, items
        )
        return moves / (np.abs(moves).max() + 1e-30)

    def to_all(self, item: int) -> Array:
        return self._to(item, np.arange(len(self._state.catalogue.available), dtype=np.int32))

    def among(self, items: Array) -> Callable[[int], Array]:
        return lambda place: self._to(items.item(place), items)


def similarity_of(state: ModelState) -> ByLoadings | ByScores:
    kind = ByLoadings if state.fitted.factors else ByScores
    return state.derived.get(kind) or state.derived.setdefault(kind, kind(state))


def ties(state: ModelState, item: int, forwards: bool = False) -> dict[str, Array]:
    """Each signal's tie from every item to this one. A table's links are shares of the item's best."""
    found = {"taste": similarity_of(state).to_all(item)}
    if not state.ranking:
        return found
    signals, size = state.ranking.signals, len(found["taste"])
    tables = {"neighbours": signals.neighbours.links, "baskets": signals.order.together}
    for name, links in (tables | {"order": signals.order.before} if forwards else tables).items():
        items, values = links.row(item)
        if len(items):
            found[name] = np.zeros(size, np.float32)
            found[name][items] = values / values.max()
    if state.ranking.is_described(item):
        everything = np.arange(size, dtype=np.int32)
        found["content"] = signals.content.similarity(
            everything[item : item + 1], np.ones(1, np.float32), everything
        )
    return found


def as_reasons(found: dict[str, Array], items: Array) -> Array:
    """Some items' ties, a row a signal. Taste is the vaguest reason, so it counts for less."""
    return np.array([own[items] * (0.25 if name == "taste" else 1) for name, own in found.items()])


def closest_signals(found: dict[str, Array], items: Array) -> list[str]:
    return [list(found)[at] for at in as_reasons(found, items).argmax(axis=0)]


def similar(state: ModelState, item: int, k: int, where: Mapping[str, Any] | None) -> Similar:
    catalogue, each = state.catalogue, ties(state, item)
    # A description counts for as much as all that users did.
    weights = [len(each) - 1 if name == "content" else 1 for name in each]
    found = np.array(weights, np.float32) / sum(weights) @ np.array(list(each.values()), np.float32)
    offered = catalogue.available & (True if where is None else catalogue.matching(where).mask)
    found[~offered], found[item] = -np.inf, -np.inf
    best = top_places(found, k)
    best, ids = best[found[best] > -np.inf], catalogue.ids.ids
    reasons = [
        tie_in_words(state, name, catalogue.title(ids[item]))
        for name in closest_signals(each, best)
    ]
    return Similar([ids[row] for row in best.tolist()], found[best].astype(float), reasons)
