"""Protocols on held-out rows of users whom the fit knows."""

import math

import numpy as np

from palate.compute import Array
from palate.compute.sorting import group
from palate.data.log import Log
from palate.evaluate import baselines, metrics
from palate.evaluate.new_users import Policies, calibration, hits_of, ranking_cells, under_each
from palate.evaluate.results import Cell, Figure, Section, half_width, verdict
from palate.evaluate.splits import Split
from palate.policies.scores import top_places
from palate.recommender.recommender import Recommender

_MOST_USERS = 2000


def warm_ranking(rec: Recommender, split: Split, policies: Policies, k: int = 10) -> Section:
    """`rec` is fitted on `split.train`, for likes."""
    train, rng = split.train, np.random.default_rng(rec.seed)
    n_items, k = len(train.item_ids), min(k, len(train.item_ids))
    truths = [truth for truth in split.truths if truth.liked.any() and truth.user in train.user_ids]
    truths = [truths[at] for at in np.sort(rng.permutation(len(truths))[:_MOST_USERS])]
    section = Section(
        "warm_ranking",
        "Known users",
        f"A top {k} from the whole catalogue for {len(truths):,} users, leaving out their training "
        "items. A held-out like is a hit.",
    )
    if not truths:
        return section
    users = train.user_ids.find([truth.user for truth in truths])
    starts, order = group(train.user_rows, len(train.user_ids))
    seen = [train.item_rows[order[starts[user] : starts[user + 1]]] for user in users]

    def padded(rows: Array) -> Array:
        return np.append(rows, np.full(k - len(rows), -1))

    def ranked(scores: Array, items: Array, own: Array) -> Array:
        best = items[top_places(scores, k + len(own))]
        return padded(best[~np.isin(best, own)][:k])

    def serve(own: Recommender) -> Array:
        slates = (
            own.recommend(truth.user, k, exclude=[train.item_ids.ids[row] for row in rows.tolist()])
            for truth, rows in zip(truths, seen, strict=True)
        )
        return np.array([padded(train.item_ids.find(slate.items)) for slate in slates])

    picks = under_each("Known users", rec, policies, serve)
    everything, relevant = np.arange(n_items), np.array([truth.liked.sum() for truth in truths])
    fixed = {"popularity": baselines.popularity(train), "random order": rng.random(n_items)}
    if train.scale.values == "ratings":
        fixed["item mean"] = baselines.item_mean(train)
    for name, scores in fixed.items():
        head = top_places(scores, k + max(map(len, seen)))
        picks[name] = np.array([ranked(scores[head], everything[head], own) for own in seen])
    likes = baselines.like_matrix(train)[users]
    tries = [
        np.array(
            [
                ranked(row, items, own)
                for row, own in zip(likes[:, items] @ weights, seen, strict=True)
            ]
        )
        for items, weights in baselines.ease(train)
    ]
    picks["EASE (tuned)"] = max(
        tries, key=lambda p: metrics.ndcg(hits_of(p, truths), relevant).sum()
    )

    hits = {name: hits_of(rows, truths) for name, rows in picks.items()}
    for name, hit in hits.items():
        coverage = len(np.unique(picks[name][picks[name] >= 0])) / n_items
        section.rows[name] = {**ranking_cells(hit, relevant), "coverage": coverage}
    section.verdict = verdict({n: metrics.ndcg(h, relevant) for n, h in hits.items()}, f"NDCG@{k}")
    return section


def _by_user(values: Array, users: Array) -> Array:
    """One sample a user, whose mean is the mean over rows and whose spread allows for clustering."""
    _, owners, counts = np.unique(users, return_inverse=True, return_counts=True)
    return values.mean() + np.bincount(owners, values - values.mean()) / counts.mean()


def rating_accuracy(rec: Recommender, log: Log, split: Split) -> Section:
    """`rec` is fitted on `split.train`, for ratings."""
    rows = split.test & log.scale.is_rated(log.ratings, log.outcomes)
    section = Section(
        "rating_accuracy",
        "Rating accuracy",
        f"Predictions for {int(rows.sum()):,} held-out ratings. An honest 90% interval holds 90% of them.",
    )
    if not rows.any():
        return section
    test, train = log[rows], split.train
    guess = rec.predict(test.users, test.items)
    overall = train.ratings[train.scale.is_rated(train.ratings, train.outcomes)].mean()
    known = train.item_ids.find(test.item_ids.ids)[test.item_rows]
    guesses = {
        "Palate": guess.mean,
        "item mean": np.where(known >= 0, baselines.item_mean(train)[known], overall),
        "overall mean": np.full(len(test), overall),
    }
    errors = {
        name: _by_user((g - test.ratings) ** 2, test.user_rows) for name, g in guesses.items()
    }
    for name, error in errors.items():
        mse, reach = float(error.mean()), float(half_width(error))
        row: dict[str, Cell] = {
            "RMSE": Figure(*(math.sqrt(max(mse + x, 0)) for x in (0, -reach, reach)))
        }
        section.rows[name] = row
    low, high = guess.interval(0.9)
    inside = (low <= test.ratings) & (test.ratings <= high)
    section.rows["Palate"]["90% interval holds"] = Figure.of(
        _by_user(inside.astype(float), test.user_rows)
    )
    section.verdict = verdict(errors, "RMSE", higher_is_better=False)
    section.plots = [calibration(guess.mean, test.ratings, "Calibration", "rating")]
    return section
