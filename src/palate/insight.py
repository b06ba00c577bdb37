"""Questions about a mind that decide nothing: what is alike, why, and how a user rated just then."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.data.ids import Id
from palate.factor.output import report
from palate.history import History
from palate.mind import Mind
from palate.scores import top_places

_MOOD_SPANS = np.array([1.0, 60, 1800, 86_400 * 7])  # seconds
_MOOD_REACH = 200  # answers on each side of a moment


@dataclass(frozen=True)
class Similar:
    items: list[Id]
    similarity: Array  # from -1 to 1

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class Reason(NamedTuple):
    item: Id
    value: float | None  # the user's answer to it
    effect: float  # how much higher the explained mean is for it


def similar(mind: Mind, item: int, k: int) -> Similar:
    others = np.flatnonzero(mind.catalogue.available)
    others, own = others[others != item], mind.directions(np.array([item]))[0][0]
    blocks = np.array_split(others, 1 + len(others) // 8192)
    likeness = np.concatenate([mind.directions(block)[0] @ own for block in blocks]).astype(float)
    best = top_places(likeness, k)
    return Similar([mind.catalogue.ids.ids[row] for row in others[best].tolist()], likeness[best])


def _residuals(mind: Mind, history: History, belief: object) -> tuple[Array, Array]:
    """Which answers say something, and by how much each of those beat its score."""
    targets, informative = mind.reading.targets(history.values, history.kinds)
    rows = np.flatnonzero(informative & (history.items < len(mind.settled)))
    return rows, mind.posterior.output.scores_of(targets[rows]) - mind.moments(
        belief, history.items[rows]
    )[0]


def explain(mind: Mind, user: str, item: int, k: int) -> list[Reason]:
    """Exact leave-one-out effects, of a shortlist that a first-order estimate picks."""
    history, taste, asked = mind.histories.of(user), mind.taste(user), np.array([item], np.int32)
    rows, residuals = _residuals(mind, history, taste.belief)
    if len(rows) > 2 * k + 10:
        root = gaussian.covariance_root(mind.gaussian(user))
        own = mind.slopes[item] if item < len(mind.slopes) else mind.directions(asked)[0][0]
        pull = mind.slopes[history.items[rows]] @ (root @ (root.T @ own))
        rows = rows[top_places(np.abs(pull * residuals), 2 * k + 10)]

    def mean(belief: object) -> float:
        return float(report(mind.posterior.output.link, mind.moments(belief, asked))[0][0])

    now, everything = mean(taste.belief), np.arange(len(history.items))
    effects = np.array(
        [
            now - mean(mind.belief(user, history.select(everything != row), taste.kept))
            for row in rows
        ]
    )
    return [
        Reason(
            mind.catalogue.ids.ids[history.items[rows[at]]],
            history.answer(rows[at]).said,
            float(effects[at]),
        )
        for at in top_places(np.abs(effects), k)
        if abs(effects[at]) > 1e-7
    ]


def _moods(times: Array, residuals: Array, moments: Array, leave_out: bool = False) -> Array:
    """For each moment and span: the residuals near that moment, averaged and shrunk towards 0."""
    order = np.argsort(times, kind="stable")
    reach = min(_MOOD_REACH, len(order))
    near = times[order].searchsorted(moments)[:, None] + np.arange(-reach, reach)
    inside, near = (
        (near >= 0) & (near < len(order)),
        order.take(near, mode="clip") if reach else near,
    )
    if leave_out:
        inside &= near != np.arange(len(moments))[:, None]
    gaps, values = np.abs(times[near] - moments[:, None]), residuals[near]
    closeness = (np.exp(-gaps / span) * inside for span in _MOOD_SPANS)
    return np.column_stack([(w * values).sum(axis=1) / (w.sum(axis=1) + 4) for w in closeness])


def _mood_weights(mind: Mind) -> Array:
    """How well each span's mood predicts a left-out residual, on a sample of the fitted log."""
    histories, gram, pull = mind.histories, np.eye(len(_MOOD_SPANS)), np.zeros(len(_MOOD_SPANS))
    for row in range(0, len(histories.users), 1 + len(histories.users) // 500):
        history = histories.packed.select(slice(*histories.starts[row : row + 2]))
        history = history.select(history.logged & (history.times > 0))
        rows, residuals = _residuals(
            mind, history, mind.belief(str(histories.users.ids[row]), history, 1.0)
        )
        moods = _moods(history.times[rows], residuals, history.times[rows], leave_out=True)
        # A residual's neighbours lean against it, since the fit saw them all. The longest span soaks that up.
        gram, pull = gram + moods.T @ moods, pull + moods.T @ residuals
    return np.linalg.solve(gram, pull)


def mood(mind: Mind, user: str, moments: Array) -> Array:
    """How much higher than their taste explains a user rated around each moment."""
    if mind.mood_weights is None:
        mind.mood_weights = _mood_weights(mind)
    history = mind.histories.of(user)
    rows, residuals = _residuals(mind, history, mind.taste(user).belief)
    blocks = np.array_split(moments, 1 + len(moments) // 4096)
    return np.concatenate(
        [_moods(history.times[rows], residuals, block) @ mind.mood_weights for block in blocks]
    )
