"""Whether a refit would do worse than the fit that is serving."""

from dataclasses import replace

import numpy as np

from palate.compute import Array
from palate.factor.model import Feedback, Model
from palate.recommender import training
from palate.recommender.state import ModelState

_FEWEST_HELD, _MOST_HELD = 20, 2000


def would_be_worse(model: Model, data: training.TrainingData, seed: int) -> bool:
    """Whether a fit without the latest fifth of live feedback predicts it clearly worse than the old."""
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
    keys = (owners[held].astype(np.int64) << 32) + pairs.items[held]
    events, merged = (
        table.select(~np.isin((table.owners.astype(np.int64) << 32) + table.rows.items, keys))
        for table in (data.events, data.pairs)
    )
    candidate = training.learn(model, replace(data, events=events, pairs=merged), seed)
    fitted = replace(candidate.fitted, posterior=old.posterior, warm=np.ones_like(old.warm))
    standing = replace(
        candidate, fitted=fitted, cold=None, users=replace(candidate.users, prior=None)
    )
    truth = (
        targets
        if encoding.feedback is Feedback.RATINGS
        else encoding.scale.liked(pairs.values, pairs.outcomes)
    )

    def errors(state: ModelState) -> Array:
        moments = [
            state.moments(
                state.beliefs[str(events.users.ids[owner])].belief,
                pairs.items[held[owners[held] == owner]],
            )
            for owner in np.unique(owners[held])
        ]
        return (state.fitted.posterior.output.predict(np.hstack(moments)).mean - truth[held]) ** 2

    gaps = errors(candidate) - errors(standing)
    return not gaps.mean() <= 2 * gaps.std() / np.sqrt(len(gaps))
