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

    def to(self, item: int, items: Array) -> Array:
        own, cold = self.directions(np.array([item]))[0], self._state.cold
        found, is_warm = np.empty(len(items), np.float32), self._state.fitted.is_warm(items)
        warm = items[is_warm]
        is_most = 4 * len(warm) > len(self.slopes)  # and so not worth picking out
        products = (self.slopes @ own)[warm] if is_most else self.slopes[warm] @ own
        found[is_warm] = (products - self._shared @ own) / self._fitted_lengths[warm]
        if cold and len(warm) < len(items):
            places = cold.rows.searchsorted(items[~is_warm])
            slopes = cold.means[places, 1:].astype(np.float32)
            shared, rest = np.split(self._shared, [slopes.shape[1]])
            slopes -= shared
            lengths = np.sqrt(np.einsum("ij,ij->i", slopes, slopes) + rest @ rest + self._small)
            products = slopes @ own[: len(shared)] - rest @ own[len(shared) :]
            found[~is_warm] = cold.reliability(places) * products / lengths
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

    def to(self, item: int, items: Array) -> Array:
        fitted, decay = self._state.fitted, self._state.user_decay
        like = Interaction(item, fitted.encoding.scale.high, decay.now, TAKEN)
        events = Interactions.from_bytes(to_bytes([like]))
        moves = self._scores(fitted.observations(events, events, decay)[0], items) - self._scores(
            NO_OBSERVATIONS, items
        )
        return moves / (np.abs(moves).max() + 1e-30)

    def among(self, items: Array) -> Callable[[int], Array]:
        return lambda place: self.to(items.item(place), items)


def similarity_of(state: ModelState) -> ByLoadings | ByScores:
    kind = ByLoadings if state.fitted.factors else ByScores
    return state.derived.get(kind) or state.derived.setdefault(kind, kind(state))


def ties(state: ModelState, item: int, items: Array, forwards: bool = False) -> dict[str, Array]:
    """Each signal's tie from some items to this one."""
    taste = similarity_of(state).to(item, items)
    return {"taste": taste} | _other_ties(state, item, items, forwards)


def _other_ties(state: ModelState, item: int, items: Array, forwards: bool) -> dict[str, Array]:
    """A table's links are shares of the item's best."""
    if not state.ranking:
        return {}
    signals, found = state.ranking.signals, {}
    tables = {"neighbours": signals.neighbours.links, "baskets": signals.order.together}
    for name, links in (tables | {"order": signals.order.before} if forwards else tables).items():
        linked, values = links.row(item)
        if len(linked):
            every = np.zeros(len(state.catalogue.ids), np.float32)
            every[linked] = values / values.max()
            found[name] = every[items]
    if state.ranking.is_described(item):
        own = np.array([item], np.int32), np.ones(1, np.float32)
        found["content"] = signals.content.similarity(*own, items)
    return found


def as_reasons(found: dict[str, Array]) -> Array:
    """Ties, a row a signal. Taste is the vaguest reason, so it counts for less."""
    return np.array([own * (0.25 if name == "taste" else 1) for name, own in found.items()])


def closest_signals(found: dict[str, Array]) -> list[str]:
    return [list(found)[at] for at in as_reasons(found).argmax(axis=0)]


def similar(state: ModelState, item: int, k: int, where: Mapping[str, Any] | None) -> Similar:
    catalogue, taste = state.catalogue, similarity_of(state)
    offered = catalogue.available & (True if where is None else catalogue.matching(where).mask)
    offered[item] = False
    if not len(items := np.flatnonzero(offered).astype(np.int32)):
        return Similar([], np.empty(0), [])
    others = _other_ties(state, item, items, False)
    # A description counts for as much as all that users did.
    weights = [len(others) if name == "content" else 1 for name in others]
    total, places = np.zeros(len(items), np.float32), np.arange(len(items))
    for weight, values in zip(weights, others.values(), strict=True):
        total += np.float32(weight) * values
    if others and len(items) > k:
        # Taste is the slowest to work out, and adds at most 1, so few items need it.
        leaders = top_places(total, k)
        places = np.flatnonzero(
            total + 1 >= (total[leaders] + taste.to(item, items[leaders])).min() - 1e-5
        )
    tastes = taste.to(item, items[places])
    found = (total[places] + tastes) / (1 + sum(weights))
    best = top_places(found, k)
    each = {"taste": tastes[best]} | {name: own[places[best]] for name, own in others.items()}
    ids, title = catalogue.ids.ids, catalogue.title(catalogue.ids.ids[item])
    reasons = [tie_in_words(state, name, title) for name in closest_signals(each)]
    return Similar(
        [ids[row] for row in items[places[best]].tolist()], found[best].astype(float), reasons
    )
