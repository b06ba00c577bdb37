"""Refitting on live feedback."""

import dataclasses
import threading

import numpy as np
import pytest

import palate
from palate.factor import Likes
from palate.recommender import training


def test_a_refit_on_own_feedback_ranks_by_rate(likes, rng):
    often, seldom = likes.recommend("ana", 30).items[::29]
    for item, rate, shown in ((often, 0.15, 1500), (seldom, 0.5, 80)):
        for visitor in range(shown):
            likes.skip(f"v{visitor}", 0 if 0 not in (often, seldom) else 1)
            likes.observe(f"v{visitor}", item, 5) if rng.random() < rate else likes.skip(
                f"v{visitor}", item
            )
    assert likes.refit().recommend("ana", candidates=[often, seldom]).items == [seldom, often]


def test_a_refit_keeps_histories_and_a_live_users_scores(rec, world):
    for item in range(12):
        rec.observe("ana", item, 5) if world.genres[item] == "Horror" else rec.skip("ana", item)
    history, before = rec.history("ana") + rec.history(3), rec.recommend("ana").mean.mean()
    rec.refit()
    assert rec.history("ana") + rec.history(3) == history
    assert rec.recommend("ana").mean.mean() == pytest.approx(before, rel=0.2)
    assert rec.scale.like_at == 4


def test_feedback_during_a_refit_is_kept(likes, monkeypatch):
    learn = training.learn

    def slow(*arguments):
        other = threading.Thread(
            target=lambda: (
                likes.add_items(["late"]),
                likes.observe("ana", "late", 5),
                likes.forget(3),
            )
        )
        other.start()
        other.join()
        return learn(*arguments)

    monkeypatch.setattr(training, "learn", slow)
    likes.refit()
    assert ([answer.item for answer in likes.history("ana")], likes.history(3)) == (["late"], [])


def test_a_cautious_refit_refuses_a_worse_model(world):
    rec, rest = palate.Recommender().fit(world.log[world.log.user_rows < 200]), range(200, 300)
    liked = set(
        zip(world.log.users[world.log.liked], world.log.items[world.log.liked], strict=True)
    )
    for _ in range(25):
        for user in rest:
            (item,) = rec.recommend(user, 1).items
            rec.observe(user, item, 5) if (user, item) in liked else rec.skip(user, item)

    class Upended(Likes):
        def fit(self, evidence, previous=None):
            fit = super().fit(evidence)
            return dataclasses.replace(
                fit,
                vectors=fit.vectors[::-1].copy(),
                table=fit.table * np.float32([-1, 1, 1, 1, 1]),
            )

    good, rec.model = rec.model, Upended()
    assert rec.refit(cautious=True).version == 1
    rec.model = good
    assert rec.refit(cautious=True).version == 2
