"""Protocols on held-out rows of users whom the fit knows."""

import math
from typing import Any

import numpy as np

from palate.compute import Array
from palate.evaluate import baselines
from palate.evaluate.list_baselines import Baselines, fixed
from palate.evaluate.lists import compare, known_cases
from palate.evaluate.new_users import Policies, calibration
from palate.evaluate.splits import Split, is_dated
from palate.recommender.recommender import Recommender
from palate.reports.comparison import judge
from palate.reports.results import Cell, Figure, Section, half_width


def warm_ranking(rec: Recommender, split: Split, policies: Policies, k: int = 10) -> Section:
    """`rec` is fitted on `split.train`, for likes."""
    train, cases, simple = (
        split.train,
        known_cases(split, rec.seed),
        Baselines(split.train, rec.seed),
    )
    method = (
        f"A top {min(k, len(train.item_ids))} from the whole catalogue for {len(cases):,} users, "
        "leaving out their training items. A held-out like of another is a hit."
    )
    rivals: dict[str, Any] = {
        "popularity": fixed(baselines.popularity(train)),
        "random order": fixed(np.random.default_rng(rec.seed).random(len(train.item_ids))),
    }
    if is_dated(train):
        rivals["recent popularity"] = fixed(simple.lately)
    if train.scale.values == "ratings":
        rivals["item mean"] = fixed(baselines.item_mean(train))
    rivals |= {"item-kNN": simple.item_knn(), "ALS": simple.als(), "EASE (tuned)": simple.ease()}
    return compare(
        Section("warm_ranking", "Known users", method), rec, train, cases, policies, rivals, k
    )


def _by_user(values: Array, users: Array) -> Array:
    """One sample a user, whose mean is the mean over rows and whose spread allows for clustering."""
    _, owners, counts = np.unique(users, return_inverse=True, return_counts=True)
    return values.mean() + np.bincount(owners, values - values.mean()) / counts.mean()


def rating_accuracy(rec: Recommender, split: Split) -> Section:
    """`rec` is fitted on `split.train`, for ratings."""
    rows = split.test.scale.is_rated(split.test.ratings, split.test.outcomes)
    section = Section(
        "rating_accuracy",
        "Rating accuracy",
        f"Predictions for {int(rows.sum()):,} held-out ratings. An honest 90% interval holds 90% of them.",
    )
    if not rows.any():
        return section
    test, train = split.test[rows], split.train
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
    section.plots = [calibration(guess.mean, test.ratings, "Calibration", "rating")]
    # To first order, these average to the RMSE and have its spread.
    roots = {name: (e + e.mean()) / (2 * math.sqrt(e.mean()) or 1) for name, e in errors.items()}
    return judge(section, roots, "RMSE", False, list(guesses)[1:])
