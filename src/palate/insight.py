"""Questions about a mind that decide nothing: what is alike, why, and how a user rated just then."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.data.ids import Id
from palate.factor.model import Answers
from palate.factor.output import report
from palate.history import said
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


def similar(mind: Mind, item: int, k: int, where: Mapping[str, Any] | None) -> Similar:
    catalogue, own = mind.catalogue, mind.unit_vectors(np.array([item]))[0][0]
    likeness = np.empty(len(catalogue.available), np.float32)
    likeness[: len(mind.settled)] = mind.directions.likeness(own)
    if mind.young:
        sure = mind.young.sureness()
        likeness[mind.young.rows] = sure * (mind.unit_vectors(mind.young.rows)[0] @ own)
    offered = catalogue.available & (True if where is None else catalogue.matching(where))
    likeness[~offered], likeness[item] = -np.inf, -np.inf
    best = top_places(likeness, k)
    best = best[likeness[best] > -np.inf]
    return Similar([catalogue.ids.ids[row] for row in best.tolist()], likeness[best].astype(float))


def _residuals(mind: Mind, answers: Answers, belief: object) -> Array:
    """By how much each answer beat its score."""
    return mind.posterior.output.scores_of(answers.targets) - mind.moments(belief, answers.items)[0]


def explain(mind: Mind, user: str, item: int, k: int) -> list[Reason]:
    """Exact leave-one-out effects, of a shortlist that a first-order estimate picks."""
    history, taste, asked = mind.histories.of(user), mind.taste(user), np.array([item], np.int32)
    answers, rows = mind.answers(history)
    places = np.arange(len(rows))
    if len(rows) > 2 * k + 4:
        root, slopes = gaussian.covariance_root(mind.gaussian(user)), mind.directions.slopes
        own = slopes[item] if item < len(slopes) else mind.unit_vectors(asked)[0][0]
        pull = slopes[answers.items] @ (root @ (root.T @ own)).astype(np.float32)
        places = top_places(np.abs(pull * _residuals(mind, answers, taste.belief)), 2 * k + 4)
    everything = np.arange(len(rows))
    rests = (Answers(*(column[everything != at] for column in answers)) for at in places)
    beliefs = [taste.belief, *(mind.belief(user, rest, taste.kept) for rest in rests)]
    moments = np.hstack([mind.moments(belief, asked) for belief in beliefs])
    now, *without = report(mind.posterior.output.link, moments)[0].tolist()
    ids = mind.catalogue.ids.ids
    reasons = (
        Reason(
            ids[history.items[row]], said(history.values.item(row), history.kinds[row]), now - mean
        )
        for row, mean in zip(rows[places].tolist(), without, strict=True)
        if abs(now - mean) > 1e-7
    )
    return sorted(reasons, key=lambda reason: -abs(reason.effect))[:k]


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
        answers, rows = mind.answers(history)
        belief = mind.belief(str(histories.users.ids[row]), answers, 1.0)
        residuals = _residuals(mind, answers, belief)
        moods = _moods(history.times[rows], residuals, history.times[rows], leave_out=True)
        # A residual's neighbours lean against it, since the fit saw them all. The longest span soaks that up.
        gram, pull = gram + moods.T @ moods, pull + moods.T @ residuals
    return np.linalg.solve(gram, pull)


def mood(mind: Mind, user: str, moments: Array) -> Array:
    """How much higher than their taste explains a user rated around each moment."""
    if mind.mood_weights is None:
        mind.mood_weights = _mood_weights(mind)
    history = mind.histories.of(user)
    answers, rows = mind.answers(history)
    residuals = _residuals(mind, answers, mind.taste(user).belief)
    blocks = np.array_split(moments, 1 + len(moments) // 4096)
    return np.concatenate(
        [_moods(history.times[rows], residuals, block) @ mind.mood_weights for block in blocks]
    )
