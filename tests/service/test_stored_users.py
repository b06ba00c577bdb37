"""Users who stay in the store behave as those of a recommender that holds them all."""

import contextlib
import itertools
import json
import re
import sqlite3
import time
import uuid
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from serving import ADMIN, answers, in_process, post, served

import palate
from palate.recommender.stored import cache
from palate.service import stored_model
from palate.service.context import row
from palate.service.replica import Replica
from palate.service.settings import Settings
from palate.store import files, generations
from palate.store.database import Store
from palate.store.replay import digest, events_of


@contextlib.contextmanager
def replica_of(model, location, **settings):
    with contextlib.closing(Store(str(location))) as store:
        yield Replica(Settings(str(model), str(location), refit_every=0, **settings), store)


def commit(replica, *events, erase=()):
    return replica.commit(list(events), [], list(erase), beat=False)


def erase(replica, user):
    names = replica.model.names(user)
    commit(replica, row("forget", digests=list(map(digest, names))), erase=names)


def assert_alike(first, second, users):
    assert sorted(map(str, first.users)) == sorted(map(str, second.users))
    for user in users:
        assert (first.history(user), first.names(user)) == (
            second.history(user),
            second.names(user),
        )
        assert_allclose(*(rec.predict(user, rec.items).mean for rec in (first, second)), atol=1e-4)


@pytest.fixture(scope="module")
def people(world):
    return {user: {"age": user % 40, "club": "abc"[user % 3]} for user in range(300)}


@pytest.mark.parametrize("objective", ["like", "rating"])
def test_any_events_checkpoints_and_restarts_agree_with_the_library(
    objective, world, people, store, rng, tmp_path, monkeypatch
):
    monkeypatch.setattr(cache, "CACHE_BYTES", 5000)
    plain = palate.Recommender(objective).fit(world.log, users=people)
    plain.add_items(["new", "newer"])
    plain.observe(5, "new", 5)
    plain.save(tmp_path / "model")
    plain.trending()
    users, items = [*map(str, range(6)), *"abcdef"], ["new", "newer", *map(str, range(1, 9))]

    def any_event():
        (user, other), item, chance = (
            rng.choice(users, 2).tolist(),
            str(rng.choice(items)),
            rng.random(),
        )
        if chance < 0.7:
            return row("rate", user, item, float(rng.integers(1, 6)))
        if chance < 0.8:
            return row("retract", user, item)
        if chance < 0.95:
            cells = {"Club": [str(rng.choice(list("abz")))]} if chance < 0.9 else {"age": [30]}
            return row("add_users", user, said=[[user], cells])
        return row("merge", user, said=other)

    for turn in range(6):
        with replica_of(tmp_path / "model", store, snapshot_every=1) as replica:
            for _ in range(4):
                for event in (any_event() for _ in range(10)):
                    if commit(replica, event) == [True]:
                        plain.apply(next(events_of(event)))
                if rng.random() < 0.5:
                    replica.upkeep()
            assert_alike(replica.model, plain, users)
            erase(replica, users[2 * turn])
            plain.forget(users[2 * turn])
            replica.upkeep()
            assert replica.model.new_items == plain.new_items
            assert_allclose(replica.model.trending().score, plain.trending().score)
            assert set(replica.model.audience(9, 20)) == set(plain.audience(9, 20))
    whole = served(store)
    assert_alike(whole, plain, [20, 21])
    assert [whole._state.users.attributes(user).get("age") for user in users] == [
        plain._state.users.attributes(user).get("age") for user in users
    ]


@pytest.mark.parametrize(
    "name", ["gibbs", "likes-drifting", "no-log", "nnmf", "svi-pmf", "svi-pmf-finetune"]
)
def test_every_kind_of_fit_is_served_as_it_is(name, tmp_path):
    path = Path(__file__).parents[1] / f"released/0.1.0/{name}.palate"
    plain = palate.load(path)
    with replica_of(path, tmp_path / "db") as replica:
        assert replica.holds_users == (name == "svi-pmf-finetune")
        assert replica.model.users == plain.users
        assert_alike(replica.model, plain, plain.users[:2])


def test_many_slates_at_once_are_the_librarys(likes, model, tmp_path):
    users = [*likes.users, "stranger"]
    with replica_of(model, tmp_path / "db") as replica:
        slates = [[one.items for one in rec.recommend(users)] for rec in (likes, replica.model)]
    assert slates[0] == slates[1]


def test_ids_keep_their_types_and_order(store, tmp_path):
    ids = [9, "007", uuid.UUID(int=5), "a\0b", "語" * 1000]
    rec = palate.Recommender()
    rec.add_items([1])
    rec.add_users({id: {"age": 3} for id in ids})
    rec.save(tmp_path / "model")
    with replica_of(tmp_path / "model", store) as replica:
        commit(replica, *(row("rate", user, 1, 1.0) for user in "zay"))
        assert replica.model.users == [*rec.users, *"zay"]


def test_the_snapshot_holds_nothing_of_any_user(world, store, tmp_path):
    people = {user: {"email": f"secret{user}", "secret rarity": user or None} for user in range(2)}
    rec = palate.Recommender().fit(world.log, users=people)
    rec.add_items(["new"])
    rec.observe("secret-visitor", "new", 5)
    rec.merge_users("secret-visitor", "secret-login")
    rec.recommend("secret-login")
    rec.save(tmp_path / "model")
    with replica_of(tmp_path / "model", store, snapshot_every=1) as replica:
        commit(replica, row("add_users", "secret", said=[["secret"], {"secret_name": ["secret"]}]))
        replica.upkeep()
        stored = replica.store.generations
        assert stored.head().sequence == 1
        assert b"secret" not in stored.snapshot() + stored.checkpoint()
        assert files.from_bytes(stored.snapshot(), "")["histories"][0] == []
        with pytest.raises(palate.InputError, match="holds numbers"):
            replica.model.add_users({"bo": {"Secret Rarity": "a word"}})


def test_an_erasure_during_a_refit_or_checkpoint_stands(model, postgres, monkeypatch):
    monkeypatch.setattr("palate.recommender.stored.served.PAGE", 50)
    url = postgres.database()
    with replica_of(model, url) as first, replica_of(model, url) as second:
        commit(first, row("rate", "3", 1, 5.0), row("rate", "ana", 1, 5.0))
        save = stored_model.begin_checkpoint(
            first.store, first.store.generations.head(), first.model
        )
        erase(second, "3")
        save()
        head, whole = stored_model.whole(first.store)
        erase(second, "4")
        commit(second, row("rate", "ana", 2, 5.0))
        stored_model.begin_checkpoint(second.store, head, second.model)()
        stored_model.publish(first.store, head, whole.refit(), head.origin)
        for replica in (first, second):
            replica.upkeep()
            assert replica.model.version == 2
            assert [len(replica.model.history(user)) for user in (3, 4, "ana")] == [0, 0, 2]
        for id in first.store.generations.others(None):
            kept = {
                json.loads(one.about)[0]
                for page in first.store.generations[id].pages()
                for one in page
            }
            assert len(kept) == 299 and not kept & {3, 4}


def test_a_replica_that_falls_behind_a_checkpoint_counts_nothing_twice(model, postgres):
    url = postgres.database()
    with replica_of(model, url, snapshot_every=1) as first, replica_of(model, url) as second:
        commit(first, row("rate", "ana", 1, 5.0))
        first.upkeep()
        assert commit(second, row("rate", "ana", 2, 5.0)) == [True]
        assert second.model._state.users.histories.get("ana").size == 2


def test_other_replicas_get_a_head_start_on_a_checkpoint(model, postgres, monkeypatch):
    url = postgres.database()
    with replica_of(model, url, snapshot_every=1) as first, replica_of(model, url) as second:
        before = second.model
        commit(first, row("rate", "ana", 1, 5.0))
        monkeypatch.setattr("palate.service.replica.time.sleep", lambda _: commit(second))
        first.upkeep()
        assert first.store.generations.head().sequence == 1
        commit(second, row("rate", "ana", 2, 5.0))
        assert second.model is before and len(before.history("ana")) == 2


def test_the_model_can_be_read_however_often_checkpoints_come(model, postgres, monkeypatch):
    url, items, parse = postgres.database(), itertools.count(1), files.from_bytes
    with replica_of(model, url, snapshot_every=1) as busy:

        def parse_slowly(*arguments):
            item = next(items)
            assert item < 20, "it is read again and again"
            commit(busy, row("rate", "ana", item, 5.0))
            busy.upkeep()
            return parse(*arguments)

        monkeypatch.setattr(files, "from_bytes", parse_slowly)
        with replica_of(model, url) as late:
            assert late.model.history("ana") == busy.model.history("ana")
        assert served(url).history("ana") == busy.model.history("ana")
        busy.upkeep()
        assert busy.store.generations.head().sequence == busy.model.sequence


def test_a_dead_readers_lease_lapses(model, store, monkeypatch):
    with replica_of(model, store) as replica, replica.store.readers.lease():
        assert replica.store.readers.any()
        later = time.time() + 11
        monkeypatch.setattr(time, "time", lambda: later)
        assert not replica.store.readers.any()


def test_a_replaced_fits_rows_are_dropped(model, store, monkeypatch):
    monkeypatch.setattr("palate.service.replica._GRACE", 0)
    with replica_of(model, store) as replica:
        stored = replica.store.generations
        head, whole = stored_model.whole(replica.store)
        stored_model.publish(replica.store, head, whole.refit(), head.origin)
        for _ in range(2):
            replica.upkeep()
        assert stored.others(stored.head()) == []
        with pytest.raises(generations.Outdated):
            list(stored[head.generation].pages())
        assert len(replica.model.users) == 300


def test_no_copy_of_a_row_is_left_in_sqlites_pages(model, rng, tmp_path):
    """So many rows in no order make SQLite rebuild pages, which `secure_delete` does not cover."""
    users = [f"secret-{number:05}" for number in range(3000)]
    with replica_of(model, tmp_path / "db", snapshot_every=1) as replica:
        for item in range(1, 7):
            commit(replica, *(row("skip", user, item) for user in rng.choice(users, 2500).tolist()))
            replica.upkeep()
        gone = users[::2]
        commit(replica, row("forget", digests=list(map(digest, gone))), erase=gone)
        replica.store.scrub()
    data = b"".join(path.read_bytes() for path in tmp_path.glob("db*"))
    left = set(re.findall(r"secret-\d{5}", data.decode("latin-1")))
    assert len(left) > 1400 and not left & set(gone)
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_refit_runs_on_ray(model, tmp_path):
    with in_process(model, tmp_path / "db", ray="local") as client:
        post(client, "feedback", user="ana", item=1, value=5)
        assert post(client, "refit", ADMIN)["version"] == 2
        assert answers(client, "ana") == {1: 5}
