"""Whether a refit would do worse than the fit that is serving, on the latest live feedback."""

from dataclasses import replace

import numpy as np

from palate.compute import Array
from palate.factor.model import Feedback, Model
from palate.policies.scores import Bonus
from palate.recommender import training
from palate.recommender.state import ModelState
from palate.recommender.training_data import TrainingData
from palate.recommender.users import packed

_FEWEST_HELD, _MOST_HELD = 20, 2000
_LISTED = 30
# Live likes are of what the old fit showed, which flatters it.
_LEEWAY = 0.25


def would_be_worse(model: Model, data: TrainingData, seed: int) -> bool:
    """Whether a fit without the latest fifth of live feedback is clearly worse on it than the old."""
    old, encoding, pairs, owners = data.previous, data.encoding, data.pairs.rows, data.pairs.owners
    if old is None:
        return False
    targets, informative = encoding.targets(pairs.values, pairs.outcomes)
    fair = np.flatnonzero(informative & ~pairs.logged & (pairs.items < len(old.warm)))
    fair = fair[~np.isin(pairs.items[fair], list(data.ignored))]
    size = min(len(fair) // 5, _MOST_HELD)
    if size < _FEWEST_HELD:
        return False
    held = np.sort(fair[np.argsort(pairs.times[fair], kind="stable")][-size:])
    keys = (data.events.owners.astype(np.int64) << 32) + data.events.rows.items
    is_held = np.isin(keys, (owners[held].astype(np.int64) << 32) + pairs.items[held])
    candidate = training.learn(model, data.with_events(~is_held), seed)
    # No held-out item was cold, so neither spends a slot on those.
    all_warm = replace(candidate.fitted, warm=candidate.fitted.seen | candidate.fitted.warm)
    is_implicit = encoding.feedback is Feedback.IMPLICIT
    rival = replace(candidate, fitted=all_warm, cold=None) if is_implicit else candidate
    states = rival, _standing(candidate, data)
    liked = encoding.scale.liked(pairs.values, pairs.outcomes)
    by_user = [
        (str(data.events.users.ids[owners[rows[0]]]), rows)
        for rows in np.split(held, np.flatnonzero(np.diff(owners[held])) + 1)
    ]
    if is_implicit:
        new, standing = (
            np.array([_ndcg(state, user, pairs.items[rows[liked[rows]]]) for user, rows in by_user])
            for state in states
        )
        losses = (1 - _LEEWAY) * standing - new
    else:
        # Of ratings, and of what was shown, every outcome is known and so every error is.
        truth = targets if encoding.feedback is Feedback.RATINGS else liked
        new, standing = (
            np.concatenate(
                [
                    state.reported(state.beliefs[user], pairs.items[rows])[0]
                    for user, rows in by_user
                ]
            )
            for state in states
        )
        losses = (new - truth[held]) ** 2 - (standing - truth[held]) ** 2
    return not losses.mean() <= 2 * losses.std() / np.sqrt(len(losses))


def _standing(candidate: ModelState, data: TrainingData) -> ModelState:
    """The old fit with the candidate's histories and trend, which lack what is held out."""
    old, ranking = data.previous, data.previous_ranking
    assert old
    fitted = replace(
        candidate.fitted, posterior=old.posterior, warm=np.ones_like(old.warm), seen=old.seen
    )
    if ranking:
        signals, new = ranking.signals, candidate.ranking and candidate.ranking.signals
        trend = signals.trend and new and new.trend
        if trend:
            trend = replace(trend, counts=trend.counts.copy(), n_fitted=len(old.warm))
        ranking = replace(ranking, signals=replace(signals, trend=trend or None))
    users = replace(packed(candidate.users), prior=None)
    return replace(candidate, fitted=fitted, cold=None, ranking=ranking, users=users)


def _ndcg(state: ModelState, user: str, liked: Array) -> float:
    cached = state.beliefs[user]
    offer = state.scoring.offer(user, cached, state.cold, cached.done, None, None, _LISTED)
    listed, discounts = offer.scores().best(_LISTED, Bonus()), 1 / np.log2(np.arange(_LISTED) + 2)
    return float(
        np.isin(listed, liked) @ discounts[: len(listed)] / discounts[: max(len(liked), 1)].sum()
    )
