"""Logs and histories keep every event, and clicks are attributed alike everywhere."""

import numpy as np
import pytest
from click_logs import click_log, held
from hypothesis import given
from hypothesis import strategies as st
from serving import in_process, items, post

import palate
from palate.data.interactions import Interaction
from palate.factor import Likes
from palate.recommender import state
from palate.recommender.histories import HistoryTable, PackedHistories

MILK = {
    "user": ["ana"] * 6 + ["bo"],
    "item": ["milk"] * 5 + ["tea", "milk"],
    "time": 1e9 + np.arange(7.0),
    "order": ["a", "b", "c", "d", "e", "e", None],
}


def test_five_purchases_are_one_row_and_five_events():
    log = palate.read(MILK, basket="order")
    assert (len(log), log.items.tolist(), len(log.events)) == (3, ["milk", "tea", "milk"], 7)
    baskets = log.events.baskets
    assert (len(set(baskets[:5])), baskets[4] == baskets[5], baskets[6]) == (5, True, 0)
    for part, events in (
        (log[log.users == "bo"], 1),
        (log[log.items == "milk"], 6),
        (log[::-1], 7),
    ):
        assert len(part.events) == events
        assert {*zip(part.events.users, part.events.items, strict=True)} == {
            *zip(part.users, part.items, strict=True)
        }


def test_a_model_is_given_the_events():
    given = []

    class Watching(Likes):
        def fit(self, evidence, previous=None):
            given.append((evidence.n_interactions, np.diff(evidence.events[0]).tolist()))
            return super().fit(evidence)

    rec = palate.Recommender(model=Watching()).fit(MILK)
    rec.observe("bo", "milk", event="purchase")
    rec.copy().refit()
    assert given == [(3, [6, 1]), (3, [6, 2])]


def test_a_live_count_replaces_a_logged_total_only_if_it_is_later():
    rec = palate.Recommender().fit(
        {"user": [1, 1, 2], "item": [1, 1, 1], "plays": [30, 4, 1], "time": [1e9, 1e9 + 9, 1e9]}
    )
    for time, total in ((1e9 + 5, 34), (1e9 + 9, 7)):
        rec.observe(1, 1, 7, time=time)
        assert rec.history(1)[0].value == total


def test_a_superseded_or_backdated_event_does_not_age_a_user(world):
    rows = {"user": world.log.users, "item": world.log.items, "rating": world.log.ratings}
    rows["time"] = np.full(len(world.log), 1e9)
    repeated = {
        name: np.append(column, 1e8 if name == "time" else column[0])
        for name, column in rows.items()
    }
    plain, other = (
        palate.Recommender(model="likes", half_life=1e6).fit(log) for log in (rows, repeated)
    )
    other.observe(user := rows["user"][0], 119, 3, time=1e8)
    assert other.predict(user, range(100)).mean == pytest.approx(
        plain.predict(user, range(100)).mean, abs=1e-4
    )


CALLS = st.one_of(
    st.tuples(st.just("append"), st.sampled_from("abc"), st.integers(0, 2)),
    st.tuples(st.just("erase"), st.sampled_from("abc"), st.sampled_from([None, [0], [1, 2]])),
    st.tuples(st.just("rename"), st.sampled_from("abc"), st.sampled_from("abc")),
    st.tuples(st.sampled_from(["scan", "finish", "finish"]), st.none(), st.sampled_from([0, -1])),
)


@given(st.lists(CALLS, min_size=30, max_size=80))
def test_packed_histories_agree_with_lists(calls):
    histories, lists, scans = (
        PackedHistories(HistoryTable.empty()),
        {user: [] for user in "abc"},
        [],
    )
    for time, (call, user, what) in enumerate(calls):
        if call == "append":
            histories.append(user, event := Interaction(what, 1.0, float(time), 3))
            lists[user] = [*lists[user], event]
        elif call == "erase":
            histories.erase(user, what)
            lists[user] = [event for event in lists[user] if what and event.item not in what]
        elif call == "rename" and user != what:
            histories.erase(what)
            histories.rename(user, what)
            lists[what], lists[user] = lists[user], []
        elif call == "scan":
            scans.append((histories.scan(), dict(lists)))
        elif call == "finish" and scans:
            (table,), then = scans.pop(what)
            found = {
                id: table.of(row).rows()
                for row, id in enumerate(table.users.ids)
                if table.counts[row]
            }
            assert found == {user: events for user, events in then.items() if events}
        assert {user: histories.get(user).rows() for user in lists} == lists


def test_endless_repeats_take_bounded_room_and_all_count(rng, monkeypatch):
    monkeypatch.setattr(state, "_MOST_REPEATS", 500)
    rec = palate.Recommender().fit(click_log(rng))
    for turn in range(6000):
        rec.observe("bot", 1, turn % 2)
    assert rec._state.users.histories.get("bot").size < 1500
    assert held(rec, "bot")[1][:2] == pytest.approx((0.5, 6000))


def test_the_library_and_the_service_attribute_a_click_alike(likes, model, tmp_path):
    slate = likes.recommend("ana", 5)
    rec = likes.copy()
    rec.observe("bo", slate.items[3], 5, decision=slate.id)
    rec.observe("ana", slate.items[4], event="impression", decision=slate.id)
    rec.observe("ana", slate.items[2], 5, decision=slate.id)
    missed = [entry.item for entry in rec.history("ana") if entry.kind == "missed"]
    assert (set(missed), len(rec.history("bo"))) == ({*slate.items[:2], slate.items[4]}, 1)
    with in_process(model, tmp_path / "db", random_share=0) as client:
        decision = post(client, "recommend", user="ana", k=5)["decision"]
        post(
            client,
            "feedback",
            user="ana",
            item=slate.items[4],
            event="impression",
            decision=decision,
        )
        post(client, "feedback", user="ana", item=slate.items[2], value=5, decision=decision)
        served = post(client, "recommend", user="ana", preview=True)
    assert items(served) == rec.recommend("ana").items
    assert [entry["mean"] for entry in served["items"]] == pytest.approx(rec.recommend("ana").mean)


def test_forgetting_takes_the_remembered_slates(likes, tmp_path):
    likes.recommend("hush-visitor")
    likes.merge_users("hush-visitor", "ana")
    likes.forget("ana")
    likes.save(tmp_path / "model")
    assert b"hush" not in (tmp_path / "model").read_bytes()
