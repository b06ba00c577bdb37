"""Which of a user's interactions moved an item's score most."""

from typing import NamedTuple

import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.data.ids import Id
from palate.data.scale import stated_value
from palate.factor.model import Observations
from palate.factor.output import report
from palate.policies.scores import top_places
from palate.recommender.similarity import ByLoadings, similarity_of
from palate.recommender.state import ModelState


class Reason(NamedTuple):
    item: Id
    value: float | None  # the user's, for that item
    effect: float  # how much higher the explained mean is for it


def residuals_of(state: ModelState, observations: Observations, belief: object) -> Array:
    """By how much each observation beat its score."""
    scores = state.fitted.posterior.output.scores_of(observations.targets)
    return scores - state.moments(belief, observations.items)[0]


def explain(state: ModelState, user: str, item: int, k: int) -> list[Reason]:
    """Exact leave-one-out effects, of a shortlist that a first-order estimate picks."""
    cached, events, asked = (
        state.beliefs[user],
        state.users.histories.get(user),
        np.array([item], np.int32),
    )
    pairs = state.fitted.merged(events)
    observations, rows = state.fitted.observations(pairs, events, state.user_decay)
    places = np.arange(len(rows))
    if len(rows) > 2 * k + 4:
        places = top_places(np.abs(_first_order(state, user, observations, item)), 2 * k + 4)
    beliefs = [
        cached.belief,
        *(
            state.beliefs.given(user, observations.without(at), cached.retained)
            for at in places.tolist()
        ),
    ]
    moments = np.hstack([state.moments(belief, asked) for belief in beliefs])
    now, *without = report(state.fitted.posterior.output.link, moments)[0].tolist()
    ids = state.catalogue.ids.ids
    reasons = (
        Reason(
            ids[pairs.items[row]],
            stated_value(pairs.values.item(row), pairs.outcomes[row]),
            now - mean,
        )
        for row, mean in zip(rows[places].tolist(), without, strict=True)
        if abs(now - mean) > 1e-7
    )
    return sorted(reasons, key=lambda reason: -abs(reason.effect))[:k]


def _first_order(state: ModelState, user: str, observations: Observations, item: int) -> Array:
    similarity = similarity_of(state)
    if not isinstance(similarity, ByLoadings):
        return similarity.to_all(item)[observations.items] * observations.targets
    root, slopes = gaussian.covariance_root(state.gaussian(user)), similarity.slopes
    own = slopes[item] if item < len(slopes) else similarity.directions(np.array([item]))[0]
    pull = slopes[observations.items] @ (root @ (root.T @ own)).astype(np.float32)
    return pull * residuals_of(state, observations, state.beliefs[user].belief)
