"""What is erased stays erased."""

import contextlib

import pytest
from serving import ADMIN, answers, in_process, post, user_url

import palate
from palate.store.database import Store


@pytest.mark.parametrize("user", ["only recent", 3])
@pytest.mark.parametrize("change", ["forget", "merge"])
def test_a_snapshot_in_progress_undoes_nothing(likes, user, change):
    likes.observe(user, 1, 5)
    finish = likes.begin_state()
    if change == "merge":
        likes.merge_users(user, "other")
    likes.forget(user)
    likes.observe(user, 2, 4)
    finish()
    for rec in (likes, likes.copy()):
        assert [(answer.item, answer.value) for answer in rec.history(user)] == [(2, 4)]
        assert rec.history("other") == []


def test_a_retry_does_not_bring_an_answer_back(serve):
    said = {"user": "ana", "item": 1, "value": 5, "event_id": "e1"}
    with serve() as client:
        post(client, "feedback", **said)
        client.delete("/v1/users/ana", headers=ADMIN).raise_for_status()
    with serve() as client:
        assert post(client, "feedback", **said) == {"accepted": 0, "duplicates": 1}
        post(client, "feedback", **{**said, "item": 2})
        assert answers(client, "ana") == {2: 5}


def test_the_names_of_attributes_go_too(world, tmp_path):
    people = {
        user: {"age": user % 40, "secret_group": "ab"[user % 2] if user < 8 else None}
        for user in range(300)
    }
    rec = palate.Recommender().fit(world.log, users=people)
    rec.add_users({"visitor": {"secret_illness": "yes", "secret_blank": None, "age": 3}})
    rec.merge_users("visitor", "ana")
    for user in ("ana", *range(8)):
        rec.forget(user)
    rec.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    rec.add_users({"bo": {"secret_group": [1.5, 2], "age": 5}})
    assert len(rec.recommend("bo")) == len(rec.refit().recommend("bo")) == 10


@pytest.mark.parametrize("id", ["a\nb", "a\r\nb/\n/c", "a\tb", "a\u2028b", "日本"])
def test_any_id_that_takes_feedback_can_be_read_and_erased(serve, id):
    with serve() as client:
        post(client, "items", ADMIN, items=[{"item": id}])
        post(client, "feedback", user=id, item=id, value=5)
        client.put(user_url(id), json={"attributes": {"age": 3}}).raise_for_status()
        assert answers(client, id) == {id: 5}
        for url in (user_url(id), user_url(id).replace("users", "items")):
            client.delete(url, headers=ADMIN).raise_for_status()
        assert (answers(client, id), client.get("/v1/status").json()["new_count"]) == ({}, 0)


def test_another_replicas_unwritten_slate_does_not_outlive_an_erasure(model, postgres):
    url = postgres.database()
    with contextlib.ExitStack() as stack:
        first, second = (stack.enter_context(in_process(model, url)) for _ in range(2))
        for turn in range(10):
            post(first, "recommend", user=f"secret-{turn}")
            second.delete(f"/v1/users/secret-{turn}", headers=ADMIN).raise_for_status()
    assert list(Store(url).decisions()) == []


def test_forgetting_leaves_no_earlier_or_refused_attribute(likes, tmp_path):
    for email in ("first-secret", "second-secret"):
        likes.add_users({"ana": {"email": email, "age": 30}})
    with pytest.raises(palate.InputError):
        likes.add_users({"bo": {"email": "refused-secret", "age": "old"}})
    likes.forget("ana")
    likes.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
