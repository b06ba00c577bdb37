"""How much higher than their taste explains a user rated around some moment."""

import numpy as np

from palate.compute import Array
from palate.data.interactions import Interactions
from palate.recommender.explanations import residuals_of
from palate.recommender.state import ModelState

_SPANS = np.array([1.0, 60, 1800, 86_400 * 7])  # seconds
_REACH = 200  # ratings on each side of a moment


def temporal_bias(state: ModelState, user: str, moments: Array) -> Array:
    if temporal_bias not in state.derived:
        state.derived[temporal_bias] = _span_weights(state)
    times, residuals = _residuals(state, user, state.pairs(user))
    blocks = np.array_split(moments, 1 + len(moments) // 4096)
    return np.concatenate(
        [_local_means(times, residuals, block) @ state.derived[temporal_bias] for block in blocks]
    )


def _residuals(state: ModelState, user: str, pairs: Interactions) -> tuple[Array, Array]:
    observations, rows = state.fitted.observations(pairs, pairs, state.user_decay)
    return pairs.times[rows], residuals_of(state, observations, state.beliefs[user].belief)


def _span_weights(state: ModelState) -> Array:
    """How well each span's mean predicts a left-out residual, on a sample of the fitted log."""
    users, gram, pull = (
        next(state.users.histories.scan()).users.ids,
        np.eye(len(_SPANS)),
        np.zeros(len(_SPANS)),
    )
    for user in map(str, users[:: 1 + len(users) // 500]):
        pairs = state.pairs(user)
        times, residuals = _residuals(state, user, pairs.select(pairs.logged & (pairs.times > 0)))
        means = _local_means(times, residuals, times, leave_out=True)
        # A residual's neighbours lean against it, since the fit saw them all. The longest span soaks that up.
        gram, pull = gram + means.T @ means, pull + means.T @ residuals
    return np.linalg.solve(gram, pull)


def _local_means(times: Array, residuals: Array, moments: Array, leave_out: bool = False) -> Array:
    """For each moment and span: the residuals near that moment, averaged and shrunk towards 0."""
    order = np.argsort(times, kind="stable")
    reach = min(_REACH, len(order))
    near = times[order].searchsorted(moments)[:, None] + np.arange(-reach, reach)
    inside, near = (
        (near >= 0) & (near < len(order)),
        order.take(near, mode="clip") if reach else near,
    )
    if leave_out:
        inside &= near != np.arange(len(moments))[:, None]
    gaps, values = np.abs(times[near] - moments[:, None]), residuals[near]
    closeness = (np.exp(-gaps / span) * inside for span in _SPANS)
    return np.column_stack([(w * values).sum(axis=1) / (w.sum(axis=1) + 4) for w in closeness])
