"""What moved an item's score most for a user: their interactions, and its trend."""

from typing import NamedTuple

import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.data.ids import Id
from palate.data.interactions import Interactions
from palate.data.scale import stated_value
from palate.factor.model import Observations
from palate.policies.scores import top_places
from palate.recommender.beliefs import CachedUser
from palate.recommender.reasons import habit_in_words, tie_in_words, trend_in_words
from palate.recommender.similarity import (
    ByLoadings,
    as_reasons,
    closest_signals,
    similarity_of,
    ties,
)
from palate.recommender.state import ModelState

_SURGE = 2.0  # standard deviations, from which an item is said to be rising


class Reason(NamedTuple):
    item: Id  # the explained item itself, if the reason is a habit or a trend
    value: float | None  # the user's, for that item
    effect: float  # how much higher the explained mean is for it
    text: str


def residuals_of(state: ModelState, observations: Observations, belief: object) -> Array:
    """By how much each observation beat its score."""
    scores = state.fitted.posterior.output.scores_of(observations.targets)
    return scores - state.moments(belief, observations.items)[0]


def explain(
    state: ModelState, user: str, item: int, k: int, cart: Array | None = None
) -> list[Reason]:
    """Exact leave-one-out effects, of a shortlist that a first-order estimate picks."""
    cached, asked = state.beliefs[user], np.array([item], np.int32)
    events = state.users.histories.get(user)
    pairs = state.fitted.merged(events)
    observations, rows = state.fitted.observations(pairs, events, state.user_decay)
    size = 2 * k + 4
    if len(rows) > size:
        rows = rows[top_places(np.abs(_first_order(state, user, observations, item)), size)]
    if state.ranking:
        each = ties(state, item, pairs.items, True)
        rows = np.union1d(rows[: k + 2], _closest(each, pairs, item, size))
        signals = closest_signals({name: own[rows] for name, own in each.items()})
    else:
        signals = ["taste"] * len(rows)

    def mean(cached: CachedUser, cart: Array | None = cart) -> float:
        cached = cached if cart is None else state.beliefs.with_cart(user, cart, cached)
        return float(state.reported(cached, asked)[0][0])

    now, ids, reasons = mean(cached), state.catalogue.ids.ids, []
    for row, signal in zip(rows.tolist(), signals, strict=True):
        other, value = (
            pairs.items.item(row),
            stated_value(pairs.values.item(row), pairs.outcomes[row]),
        )
        is_own, title = events.items == other, state.catalogue.title(ids[other])
        effect = now - mean(state.beliefs.build(user, events.select(~is_own), cached.retained))
        if not state.fitted.encoding.scale.liked(pairs.values[row], pairs.outcomes[row]):
            text = f"you {'passed over' if value is None else f'gave {value:g} to'} {title}"
        elif other == item:
            text = habit_in_words(state, events.times[is_own], events.outcomes[is_own])
        else:
            text = tie_in_words(state, signal, title) if effect > 0 else f"unlike {title}"
        reasons.append(Reason(ids[other], value, effect, text))
    if cart is not None:
        each = ties(state, item, cart, True)
        signals = closest_signals(each)
        for at in top_places(as_reasons(each).sum(axis=0), size).tolist():
            other, signal = cart.item(at), signals[at]
            effect, title = (
                now - mean(cached, cart[cart != other]),
                state.catalogue.title(ids[other]),
            )
            reasons.append(
                Reason(
                    ids[other],
                    None,
                    effect,
                    tie_in_words(state, signal, title) if effect > 0 else f"unlike {title}",
                )
            )
        cached = state.beliefs.with_cart(user, cart)
    if state.ranking and (effect := _effect_of_rising(state, cached, item)) > 0:
        reasons.append(Reason(ids[item], None, effect, trend_in_words(state.ranking)))
    reasons = [reason for reason in reasons if abs(reason.effect) > 1e-7]
    return sorted(reasons, key=lambda reason: -abs(reason.effect))[:k]


def _closest(each: dict[str, Array], pairs: Interactions, item: int, size: int) -> Array:
    """The rows of a history that the signals tie most to an item. Later ones count for up to twice as much."""
    closeness = as_reasons(each).sum(axis=0)
    recency = pairs.times.argsort().argsort() / max(pairs.size, 1)
    return top_places(np.where(pairs.items == item, np.inf, closeness * (1 + recency)), size)


def _effect_of_rising(state: ModelState, user: CachedUser, item: int) -> float:
    """How far the mean would fall if the item had no more than its all-time share of likes."""
    ranking = state.ranking
    if not ranking or not (trend := ranking.signals.trend) or item >= trend.n_fitted:
        return 0.0
    users, asked = np.exp(ranking.signals.neighbours.columns[:, 0]), np.array([item], np.int32)
    if trend.surge(item, usual := users[item] / users.mean()) < _SURGE:
        return 0.0
    with trend.steadied(item, usual):
        steady = state.reported(user, asked)[0][0]
    return float(state.reported(user, asked)[0][0] - steady)


def _first_order(state: ModelState, user: str, observations: Observations, item: int) -> Array:
    similarity = similarity_of(state)
    if not isinstance(similarity, ByLoadings):
        return similarity.to(item, observations.items) * observations.targets
    root, slopes = gaussian.covariance_root(state.gaussian(user)), similarity.slopes
    own = slopes[item] if item < len(slopes) else similarity.directions(np.array([item]))[0]
    pull = slopes[observations.items] @ (root @ (root.T @ own)).astype(np.float32)
    return pull * residuals_of(state, observations, state.beliefs[user].belief)
