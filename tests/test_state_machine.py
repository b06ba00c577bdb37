"""Any interleaving of changes, saves, refits, restarts and new files agrees with plain dicts."""

import contextlib
import functools
import itertools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from serving import ADMIN, in_process, items, post, user_url

import palate
from palate.recommender import training
from palate.store.database import Store
from palate.store.export import export

USERS, ITEMS = ["0", "1", "ana", "bo"], ["0", "1", "x", "y"]  # the first two of each are in the log
users, any_items, prices = st.sampled_from(USERS), st.sampled_from(ITEMS), st.integers(1, 99)
some_items = st.lists(any_items, min_size=1, max_size=2, unique=True)


@functools.cache
def log_rows(clicks):
    rng = np.random.default_rng(0)
    who, what = np.nonzero((rng.random((30, 8)) < 0.6) | (np.add.outer(range(30), range(8)) < 2))
    values = rng.integers(0, 2, len(who)) if clicks else rng.integers(1, 6, len(who))
    columns = {"user": who.astype(str), "item": what.astype(str), "value": values * 1.0}
    return pl.DataFrame({**columns, "time": 1e9 + np.arange(len(who))})


def fit(rows, clicks):
    values = "binary" if clicks else "ratings"
    return palate.Recommender().fit(
        palate.read(rows, rating="value", values=values, impressions=clicks)
    )


class Dicts:
    """A pair keeps every value that it was given, with its turn. None is a skip."""

    def __init__(self, clicks):
        self.clicks, self.turns, self.owners, self.prices = clicks, itertools.count(), {}, {}
        self.answers = {user: {} for user in USERS}
        self.known = {*map(str, range(8))}
        self.offered = set(self.known)
        for user, item, value, _ in log_rows(clicks).filter(pl.col("user").is_in(USERS)).rows():
            self.observe(user, item, value)

    def owner(self, user):
        return self.owners.get(user, user)

    def observe(self, user, item, value):
        self.answers[self.owner(user)].setdefault(item, []).append((next(self.turns), value))

    def merge(self, visitor, user):
        if visitor != (user := self.owner(user)) and visitor not in self.owners:
            for item, values in self.answers[visitor].items():
                self.answers[user].setdefault(item, []).extend(values)
            self.answers[visitor] = {}
            self.owners |= {name: user for name in USERS if self.owner(name) == visitor}

    def forget(self, user):
        self.answers[user := self.owner(user)] = {}
        self.owners = {name: owner for name, owner in self.owners.items() if owner != user}

    def history(self, user):
        def summary(values):
            said = [value for _, value in sorted(values) if value is not None]
            if self.clicks:
                return round(sum(said) / len(values), 4) if any(said) else None
            return said[-1] if said else None

        return {item: summary(values) for item, values in self.answers[self.owner(user)].items()}


class Shop(RuleBasedStateMachine):
    """The rules that the library and the service share. A subclass carries them out."""

    def __init__(self, clicks):
        super().__init__()
        self.clicks, self.dicts, self.stack = clicks, Dicts(clicks), contextlib.ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    def teardown(self):
        self.stack.close()

    @rule(user=users, item=any_items, stars=st.sampled_from([1, 3, 5, None]))
    def observe(self, user, item, stars):
        value = stars and (int(stars > 1) if self.clicks else stars)
        assert self.send_answer(user, item, value) == (item in self.dicts.known)
        if item in self.dicts.known:
            self.dicts.observe(user, item, value)

    @rule(user=users, item=any_items)
    def retract(self, user, item):
        assert self.send_retraction(user, item) == (item in self.dicts.known)
        self.dicts.answers[self.dicts.owner(user)].pop(item, None)

    @rule(visitor=users, user=users)
    def merge(self, visitor, user):
        is_free = self.dicts.owners.get(visitor) in (None, self.dicts.owner(user))
        assert self.send_merge(visitor, user) == is_free
        self.dicts.merge(visitor, user)

    @rule(user=users)
    def forget(self, user):
        self.send_erasure(user)
        self.dicts.forget(user)

    @rule(how=st.sampled_from(["POST", "PUT", "PATCH"]), ids=some_items, price=prices)
    def describe_items(self, how, ids, price):
        dicts = self.dicts
        is_good = {"POST": dicts.offered.isdisjoint(ids), "PATCH": dicts.known >= {*ids}}.get(
            how, True
        )
        assert self.send_items(how, ids, price) == is_good
        if is_good:
            dicts.prices |= dict.fromkeys(ids, price)
            dicts.known |= {*ids}
            dicts.offered |= {*ids} if how != "PATCH" else set()

    @rule(item=any_items)
    def remove_item(self, item):
        assert self.send_removal(item) == (item in self.dicts.known)
        self.dicts.offered.discard(item)

    @invariant()
    def agrees(self):
        dicts = self.dicts
        for user in USERS:
            history = self.history(user)
            values = {str(item): value and round(value, 4) for item, value, _ in history}
            assert values == dicts.history(user)
            done = {str(item) for item, _, kind in history if kind in ("taken", "skipped")}
            assert self.offered(user) == dicts.offered - done
        for item, price in dicts.prices.items():
            assert item not in dicts.offered or item in self.offered(
                "stranger", where={"price": price}
            )


class Library(Shop):
    def __init__(self, clicks):
        super().__init__(clicks)
        self.rec, self.saves = fit(log_rows(clicks), clicks), []

    def takes(self, call, *arguments, **options):
        with contextlib.suppress(palate.InputError):
            call(*arguments, **options)
            return True
        return False

    def send_answer(self, user, item, value):
        if value is None:
            return self.takes(self.rec.skip, user, item)
        return self.takes(self.rec.observe, user, item, value)

    def send_retraction(self, user, item):
        return self.takes(self.rec.retract, user, item)

    def send_merge(self, visitor, user):
        return self.takes(self.rec.merge_users, visitor, user)

    def send_erasure(self, user):
        self.rec.forget(user)

    def send_items(self, how, ids, price):
        table = {id: {"price": price} for id in ids}
        if how == "PATCH":
            return self.takes(self.rec.update_items, table)
        return self.takes(self.rec.add_items, table, update=how == "PUT")

    def send_removal(self, item):
        return self.takes(self.rec.remove_items, [item])

    def history(self, user):
        return [answer[:3] for answer in self.rec.history(user)]

    def offered(self, user, **options):
        return set(map(str, self.rec.recommend(user, 100, **options)))

    @rule()
    def begin_a_save(self):
        self.saves.append((self.rec.begin_state(), list(map(self.rec.history, USERS))))

    @precondition(lambda self: self.saves)
    @rule(last=st.booleans())
    def finish_a_save(self, last):
        finish, histories = self.saves.pop(-last)
        assert list(map(palate.Recommender.restore(finish()).history, USERS)) == histories

    @rule()
    def restart(self):
        before = [self.rec.predict(user, ITEMS).mean for user in USERS]
        self.rec.save(self.folder / "model")
        self.rec = palate.load(self.folder / "model")
        after = [self.rec.predict(user, ITEMS).mean for user in USERS]
        np.testing.assert_allclose(after, before, atol=1e-5)

    @rule(user=users, other=users, item=any_items, meanwhile=st.sets(st.integers(0, 3)))
    def refit(self, user, other, item, meanwhile):
        learn = training.learn
        changes = (
            lambda: self.forget(user),
            lambda: self.describe_items("PUT", [item], 1),
            lambda: self.observe(user, item, 5),
            lambda: self.merge(user, other),
        )

        def interrupted(*arguments):
            for change in sorted(meanwhile):
                changes[change]()
            return learn(*arguments)

        with mock.patch.object(training, "learn", interrupted):
            self.rec.refit()


class Service(Shop):
    def __init__(self, clicks):
        super().__init__(clicks)
        self.sent, self.posted_prices, self.serving = (
            [],
            {},
            self.stack.enter_context(contextlib.ExitStack()),
        )
        fit(log_rows(clicks), clicks).save(self.folder / "model")
        self.restart()

    def takes(self, method, route, **body):
        reply = self.client.request(method, f"/v1/{route}", json=body or None, headers=ADMIN)
        assert reply.status_code in (200, 422)
        return reply.is_success

    def send_answer(self, user, item, value):
        said = {"skipped": True} if value is None else {"value": value}
        said |= {"user": user, "item": item, "event_id": str(len(self.sent))}
        self.sent += [said] * (was_taken := self.takes("POST", "feedback", **said))
        return was_taken

    def send_retraction(self, user, item):
        return self.takes("POST", "retract", user=user, item=item)

    def send_merge(self, visitor, user):
        return self.takes("POST", "merge", visitor=visitor, user=user)

    def send_erasure(self, user):
        assert self.takes("DELETE", f"users/{user}")

    def send_items(self, how, ids, price):
        described = [{"item": id, "attributes": {"price": price}} for id in ids]
        if was_taken := self.takes(how, "items", items=described):
            self.posted_prices |= dict.fromkeys(ids, price)
        return was_taken

    def send_removal(self, item):
        return self.takes("DELETE", f"items/{item}")

    def history(self, user):
        found = self.client.get(user_url(user)).json()
        given = [(a["item"], a["value"], a["kind"]) for a in found["feedback"]]
        return given + [(item, None, "missed") for item in found["missed"]]

    def offered(self, user, **options):
        return set(
            map(
                str,
                items(post(self.client, "recommend", user=user, k=100, preview=True, **options)),
            )
        )

    @precondition(lambda self: self.sent)
    @rule(which=st.integers(0, 100))
    def retry(self, which):
        assert post(self.client, "feedback", **self.sent[which % len(self.sent)])["accepted"] == 0

    @rule()
    def refit(self):
        post(self.client, "refit", ADMIN)

    @rule()
    def restart(self):
        self.serving.close()
        self.client = self.serving.enter_context(
            in_process(self.folder / "model", self.folder / "db")
        )

    @rule(with_export=st.booleans(), item=any_items, price=prices)
    def new_file(self, with_export, item, price):
        rows = log_rows(self.clicks)
        if with_export:
            with contextlib.closing(Store(str(self.folder / "db"))) as store:
                export(store, self.folder / "events.parquet")
            events = pl.read_parquet(self.folder / "events.parquet")
            rows = pl.concat([rows, events.select(rows.columns).drop_nulls()])
        rec, item = fit(rows, self.clicks), item if item in self.dicts.known else "0"
        rec.add_items([item], {"price": [price]}, update=True)
        rec.save(self.folder / "model")
        self.dicts.prices = self.posted_prices | {item: price}
        self.restart()


@pytest.mark.parametrize("clicks", [False, True], ids=["stars", "clicks"])
@pytest.mark.parametrize(("machine", "examples"), [(Library, 20), (Service, 5)])
def test_it_agrees_with_plain_dicts(machine, examples, clicks):
    run_state_machine_as_test(
        lambda: machine(clicks), settings=settings(max_examples=examples, stateful_step_count=40)
    )
