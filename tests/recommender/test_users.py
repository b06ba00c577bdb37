"""Merging users."""

import pytest
from numpy.testing import assert_allclose

import palate


@pytest.mark.parametrize("has_answered", [False, True])
def test_a_fitted_user_is_the_same_under_a_new_id(rec, has_answered):
    rec.add_items(["new"])
    rec.observe(3, "new", 5)
    same = rec.copy()
    if has_answered:
        rec.observe("login", 119, 2)
        same.observe(3, 119, 2)
    rec.merge_users(3, "login")
    for change in (lambda one: one, palate.Recommender.copy, palate.Recommender.refit):
        ours, theirs = (change(one).predict(3, one.items).mean for one in (rec, same))
        assert_allclose(ours, theirs, atol=1e-4)


def test_a_merge_keeps_the_visitors_attributes(world):
    favourite = world.genres[(world.appeal - world.appeal.mean(axis=0)).argmax(axis=1)]
    rec = palate.Recommender().fit(world.log, users={"user": range(300), "favourite": favourite})
    rec.add_users({name: {"favourite": "Horror"} for name in ("visitor", "twin")})
    rec.merge_users("visitor", "ana")
    assert (
        rec.recommend("ana").items == rec.recommend("twin").items != rec.recommend("stranger").items
    )
    rec.add_users({name: {"favourite": "Crime"} for name in ("visitor", "twin")})
    assert rec.recommend("ana").items == rec.recommend("twin").items


def test_merge_and_forget(rec, tmp_path):
    for user, item, value in (
        ("visitor-17", 1, 1),
        ("login-ana", 1, 5),
        ("visitor-17", 2, 4),
        ("both", 1, 5),
        ("both", 2, 4),
    ):
        rec.observe(user, item, value)
    for _ in range(2):
        rec.merge_users("visitor-17", "login-ana")
    assert_allclose(
        [means(rec, "login-ana"), means(rec, "visitor-17")], [means(rec, "both")] * 2, atol=1e-6
    )
    rec.add_users({"login-ana": {"town": "Secretville"}})
    rec.refit().forget("visitor-17")
    rec.save(tmp_path / "model")
    assert_allclose(means(rec, "login-ana"), means(rec, "stranger"))
    assert not any(
        trace in (tmp_path / "model").read_bytes()
        for trace in (b"visitor-17", b"login-ana", b"Secretville")
    )


def means(rec, user):
    return rec.predict(user, rec.items).mean


def test_a_forgotten_user_leaves_no_entry_in_the_list(likes):
    likes.add_users({3: {"age": 30}})
    likes.forget(3)
    assert likes.copy().users == likes.users == [user for user in likes.refit().users if user != 3]
    assert len(likes.users) == 299
