"""Every method, command and route

Each figure is a median, for a small and then a large real input, on which no speed was tuned. For likes
these are ml-latest-small (101,000 rows, 9,700 films) and the grocery log (1.5 million rows, 92,000 products, and
about 600 rows a household), each with its item table. For ratings they are ml-latest-small and ml-1m. Bandits
have had 2,000 rewards, with 10 or 1,000 arms, and contexts from shuttle (9 numbers) or MNIST (784, or 200 in a
dict). Commands are whole processes, and routes are one request at a time. Where a peer or the bare arithmetic
does the same job, it is timed on the large input, and stands in place of a target.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
from serving import ADMIN, Server
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import DATA, Row, alone, als, command, log
from palate.data import tasks

PACKAGES = ("implicit", "polars")
_turns = itertools.count()


def timed(work, budget=0.4, most=300):
    """`work` takes a number that it has not had before. A quick first call counts as warming up."""
    times = []
    while sum(times[1:]) < budget and len(times) < most and sum(times[1:]) < 3:
        turn, start = next(_turns), time.perf_counter()
        work(turn)
        times.append(time.perf_counter() - start)
        if times[0] > 15:
            break
    return float(np.median(times[1:] or times))


def show(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


class Shop(NamedTuple):
    folder: Path
    users: list  # of rows drawn at random, like the next
    items: list
    busiest: object
    category: str  # the commonest
    ratings: palate.Log
    value: float  # of a like

    def user(self, turn):
        return self.users[turn % len(self.users)]

    def item(self, turn):
        return self.items[turn % len(self.items)]

    @classmethod
    def written(cls, folder, is_large):
        if is_large:
            lines = pl.read_parquet(DATA / "grocery/transactions.parquet").filter(
                pl.col("quantity") > 0
            )
            names = {"household_id": "user", "product_id": "item", "basket_id": "basket"}
            rows = lines.rename(names).select(*names.values(), time="transaction_timestamp")
            table = pl.read_parquet(DATA / "grocery/products.parquet").select(
                item="product_id", title="product_type", category="department", brand="brand"
            )
            rows = rows.filter(pl.col("item").is_in(table["item"].to_list()))
        else:
            rows = pl.read_csv(
                DATA / "ml-latest-small/ratings.csv", new_columns=["user", "item", "rating", "time"]
            )
            table = pl.read_csv(
                DATA / "ml-latest-small/movies.csv", new_columns=["item", "title", "category"]
            )
        rows.write_csv(folder / "log.csv")
        table.with_row_index("shelf").write_csv(folder / "items.csv")
        users, items = (
            rows[name].sample(10_000, seed=at).to_list() for at, name in enumerate(("user", "item"))
        )
        commonest = rows["user"].mode()[0], table["category"].mode()[0]
        ratings = log("ml-1m" if is_large else "ml-latest-small")
        return cls(folder, users, items, *commonest, ratings, 1 if is_large else 5)


def library(shop):
    folder, user, item, busiest, value = shop.folder, shop.user, shop.item, shop.busiest, shop.value
    rows, table = palate.read(folder / "log.csv"), folder / "items.csv"
    rec, stars = palate.Recommender().fit(rows, items=table), palate.Recommender("rating")
    rec.save(folder / "model")
    rec.recommend(rec.users, 1, candidates=shop.items[:1])  # so that all beliefs are cached
    raters, rated = pairs_of(shop.ratings)
    stars.fit(shop.ratings)
    within, many = {"category": shop.category}, (rec.users * 2)[:1000]

    def asking(**options):
        return lambda turn: rec.recommend(user(turn), **options)

    yield from {
        "`read`, CSV": lambda _: palate.read(folder / "log.csv"),
        "`fit`, likes": lambda _: palate.Recommender().fit(rows),
        "`fit`, with the item table": lambda _: palate.Recommender().fit(rows, items=table),
        "`fit`, ratings": lambda _: palate.Recommender("rating").fit(shop.ratings),
        "`recommend`, a known user": asking(),
        "`recommend`, a stranger": lambda turn: rec.recommend(f"new{turn}"),
        "`recommend`, the longest history": lambda _: rec.recommend(busiest),
        "`recommend`, 1,000 users": lambda _: rec.recommend(many),
        "`recommend`, 500 candidates": asking(candidates=shop.items[:500]),
        "`recommend`, a filter": asking(where=within),
        "`recommend`, a new filter each time": lambda t: rec.recommend(
            user(t), where={"shelf": {"min": t % 999}}
        ),
        "`recommend`, a cart of three": lambda t: rec.recommend(
            None, given=[item(t + at) for at in range(3)]
        ),
        "`recommend`, only repeats": asking(repeats="only"),
        "`recommend`, a boost, a pin and a cap": asking(
            boost=[{"where": within, "by": 1.5}], pin=shop.items[:1], at_most={"category": 3}
        ),
        "`recommend`, the third stable page": asking(offset=20),
        "`recommend`, with variety": asking(variety=0.5),
        "`recommend`, `ucb`": asking(policy="ucb"),
        "`recommend`, `thompson`": asking(policy="thompson"),
        "… and its propensities": lambda t: rec.recommend(user(t), policy="thompson").propensity,
        "… and those of ratings": lambda t: (
            stars.recommend(raters[t % 9999], policy="thompson").propensity
        ),
        "`predict`, one rating": lambda turn: stars.predict(raters[turn % 99], rated[turn % 9999]),
        "`predict`, 10,000 ratings": lambda _: stars.predict(raters, rated),
        "`predict`, one like": lambda turn: rec.predict(user(turn), item(turn)),
        "`predict`, 10,000 likes": lambda _: rec.predict(shop.users, shop.items),
        "`similar`": lambda turn: rec.similar(item(turn)),
        "`explain`": lambda turn: rec.explain(user(turn), item(turn)),
        "`explain`, the longest history": lambda turn: rec.explain(busiest, item(turn)),
        "`trending`": lambda _: rec.trending(),
        "`search`": lambda turn: rec.search(rec.title(item(turn))[:6]),
        "`audience`": lambda turn: rec.audience(item(turn)),
        "`write_slates`": lambda _: rec.write_slates(folder / "slates.parquet"),
        "`users`": lambda _: rec.users,
        "`history`, the longest": lambda _: rec.history(busiest),
        "`belief`": lambda turn: rec.belief(user(turn)),
        "`observe`": lambda turn: rec.observe(user(turn), item(turn), value),
        "`skip`": lambda turn: rec.skip(user(turn), item(turn)),
        "`observe` and `recommend`, the longest history": lambda turn: (
            rec.observe(busiest, item(turn), value),
            rec.recommend(busiest),
        ),
        "`retract`": lambda turn: rec.retract(user(turn), item(turn)),
        "`merge_users`": lambda turn: (
            rec.observe(f"v{turn}", item(turn), value),
            rec.merge_users(f"v{turn}", user(turn)),
        ),
        "`add_users`, one": lambda turn: rec.add_users({f"new{turn}": {"age": 30}}),
        "`add_items`, one": lambda turn: rec.add_items([f"n{turn}"], {"category": [shop.category]}),
        "`update_items`, one": lambda turn: rec.update_items({item(turn): {"shelf": 9}}),
        "`remove_items`, one": lambda turn: rec.remove_items([item(turn)]),
        "`recommend`, with new items": asking(),
        "`refit`": lambda _: rec.refit(),
        "`save`": lambda _: rec.save(folder / "other"),
        "`load`": lambda _: palate.load(folder / "model"),
        "`forget`": lambda turn: rec.forget(many[turn % 600]),
    }.items()


def pairs_of(ratings):
    rows = np.random.default_rng(0).choice(len(ratings), 10_000)
    return ratings.users[rows].tolist(), ratings.items[rows].tolist()


def peers(shop):
    rows = palate.read(shop.folder / "log.csv")
    likes = scipy.sparse.csr_matrix((rows.liked * np.float32(1), (rows.user_rows, rows.item_rows)))
    start, model, some = time.perf_counter(), als(likes), np.arange(1000)
    found = {"`fit`, likes": ("implicit", time.perf_counter() - start)}
    # The mean and the variance of a rating, at rank 32, with ids looked up.
    (raters, rated), rng = pairs_of(shop.ratings), np.random.default_rng(0)
    users, items = shop.ratings.user_ids, shop.ratings.item_ids
    roots, vectors = (
        rng.random((len(users), 33, 32), np.float32),
        rng.random((len(items), 32, 1), np.float32),
    )

    def moments(raters, rated):
        products = roots[users.find(raters)] @ vectors[items.find(rated)]
        return products[:, -1], np.sqrt((products[:, :-1] ** 2).sum(axis=1))

    jobs = {
        "`read`, CSV": (
            "Polars",
            lambda _: pl.read_csv(shop.folder / "log.csv", try_parse_dates=True),
        ),
        "`recommend`, a known user": (
            "implicit",
            lambda t: model.recommend(t % 999, likes[t % 999]),
        ),
        "`recommend`, 1,000 users": ("implicit", lambda _: model.recommend(some, likes[some])),
        "`predict`, one rating": ("NumPy", lambda _: moments(raters[:1], rated[:1])),
        "`predict`, 10,000 ratings": ("NumPy", lambda _: moments(raters, rated)),
        "`similar`": ("implicit", lambda turn: model.similar_items(turn % 1000)),
        "`explain`": ("implicit", lambda turn: model.explain(turn % 999, likes, 1)),
    }
    with threadpool_limits(1, "blas"):
        return found | {name: (peer, timed(work)) for name, (peer, work) in jobs.items()}


def commands(shop):
    model, rows, table = (shop.folder / name for name in ("copy", "log.csv", "items.csv"))
    user, item = shop.user(0), shop.item(0)
    lines = {
        "inspect": [rows],
        "fit": [rows, "--items", table, "-o", model],
        "init": [table, "-o", shop.folder / "other"],
        "recommend": [model, user],
        "recommend --all": [model, "-o", shop.folder / "slates.csv"],
        "trending": [model],
        "search": [model, "milk"],
        "audience": [model, item],
        "users": [model],
        "observe": [model, user, item, shop.value],
        "similar": [model, item],
        "explain": [model, user, item],
        "history": [model, user],
        "retract": [model, user, item],
        "merge": [model, "visitor", user],
        "forget": [model, shop.user(1)],
        "add-items --update": [model, table],
        "remove-items": [model, item],
        "refit": [model],
        "evaluate": [rows, "-o", shop.folder / "report.html"],
    }
    for name, arguments in lines.items():
        yield f"`palate {name}`", lambda _: command(*name.split(), *arguments)
    opening = f"import palate; palate.load({str(model)!r}).recommend({user!r})"
    yield "A new process, to its first slate", lambda _: alone(opening)


def routes(shop):
    def pair(turn):
        return {"user": shop.user(turn), "item": shop.item(turn)}

    def listed(item):
        return {"items": [{"item": item, "attributes": {"shelf": 5}}]}

    bodies = {
        "GET /health": None,
        "GET /metrics": None,
        "GET /v1/status": None,
        "GET /v1/report": None,
        "GET /v1/items/{item}": None,
        "POST /v1/recommend": lambda turn: {"user": shop.user(turn)},
        "POST /v1/recommend explain": lambda turn: {"user": shop.user(turn), "explain": True},
        "POST /v1/recommend/batch of 500": lambda _: {"users": shop.users[:500]},
        "POST /v1/trending": lambda _: {},
        "POST /v1/search": lambda _: {"query": "milk"},
        "POST /v1/audience": lambda turn: {"item": shop.item(turn)},
        "POST /v1/feedback": lambda turn: {**pair(turn), "value": shop.value},
        "POST /v1/feedback/batch of 100": lambda turn: {
            "events": [{**pair(100 * turn + at), "value": shop.value} for at in range(100)]
        },
        "POST /v1/retract": pair,
        "POST /v1/explain": pair,
        "POST /v1/similar": lambda turn: {"item": shop.item(turn)},
        "POST /v1/merge": lambda turn: {"visitor": f"v{turn}", "user": shop.user(turn)},
        "GET /v1/users": None,
        "GET /v1/users/{user}": None,
        "PUT /v1/users/{user}": lambda _: {"attributes": {"age": 30}},
        "POST /v1/items": lambda turn: listed(f"n{turn}"),
        "PATCH /v1/items": lambda turn: listed(shop.item(turn)),
        "DELETE /v1/items/{item}": None,
        "POST /v1/refit": None,
        "DELETE /v1/users/{user}": None,
    }
    store = shop.folder / "db"
    with Server(shop.folder / "model", "--store", store, "--refit-every", 0) as server:
        for name, make in bodies.items():
            method, path = name.split()[:2]

            def send(turn):
                url, body = path.format(**pair(turn)), make and make(turn)
                server.client.request(method, url, json=body, headers=ADMIN).raise_for_status()

            yield f"`{name}`", send
    yield "`palate export`", lambda _: command("export", store, "-o", shop.folder / "e.parquet")


def bandits(shop):
    rng, folder, is_large = np.random.default_rng(7), shop.folder, shop.value == 1
    narrow = tasks.labelled(next((DATA / "shuttle").iterdir())).contexts[:2000]
    contexts = tasks.mnist(DATA / "mnist").contexts[:2000] if is_large else narrow
    arms, middle = 1000 if is_large else 10, contexts[:, 300:500] if is_large else narrow
    named = [{f"f{at}": value for at, value in enumerate(row)} for row in middle.tolist()]
    stories = {f"s{at}": {"age": rng.random(), "section": f"k{at % 7}"} for at in range(arms)}
    cases = {
        "many arms": (palate.Bandit(range(arms)), narrow),
        "a wide vector": (palate.Bandit(range(5)), contexts),
        "a wide dict": (palate.Bandit(range(5)), named),
        "arms with features": (palate.Bandit(stories), narrow),
    }
    for name, (bandit, rows) in cases.items():
        bandit.fit(rows, rng.choice(bandit.arms, 2000), rng.random(2000).round())

        def step(turn, bandit=bandit, rows=rows, **options):
            bandit.observe(bandit.choose(rows[turn % 2000], **options), turn % 3 == 0)

        yield f"`choose` and `observe`, {name}", step
    yield "… that come with the request", lambda turn: step(turn, arms=stories)
    bandit, rows = cases["many arms"]
    chosen, rewards = rng.integers(0, arms, 2000), rng.random(2000).round()
    chances = np.full((2000, arms), 1 / arms)
    yield from {
        "A choice's propensity, many arms": lambda turn: (
            bandit.choose(rows[turn % 2000]).propensity
        ),
        "`choose` and `observe`, 2,000 at once": lambda _: bandit.observe(
            bandit.choose(rows), rewards
        ),
        "`rank`": lambda turn: bandit.rank(rows[turn % 2000]),
        "`Bandit.predict`": lambda turn: bandit.predict(rows[turn % 2000]),
        "`Bandit.report`": lambda _: bandit.report(),
        "`Bandit.fit`, 2,000 rows": lambda _: palate.Bandit().fit(rows, chosen, rewards),
        "`Bandit.save`": lambda _: bandit.save(folder / "bandit"),
        "`add_arm` and `remove_arm`": lambda t: (bandit.add_arm(-t), bandit.remove_arm(-t)),
        "`estimate`, `dr` on 2,000 rows": lambda _: palate.estimate(
            rewards, 1 / arms, method="dr", contexts=rows, arms=chosen, target=chances
        ),
    }.items()
    with Server(folder / "bandit", "--store", folder / "bandit.db") as server:
        made = []

        def asking(route):
            return lambda turn: server.post(route, context=rows[turn % 2000].tolist())

        yield from ((f"`POST /v1/{name}`", asking(name)) for name in ("choose", "rank", "predict"))
        made += [asking("choose")(turn)["decision"] for turn in range(300)]
        yield (
            "`POST /v1/reward`",
            lambda t: server.post("reward", decision=made.pop(), reward=t % 2),
        )
        yield "`POST /v1/arms`", lambda turn: server.post("arms", ADMIN, arm=f"n{turn}")
    for name in ("estimate", "report"):
        yield (
            f"`palate {name}`",
            lambda _: command(name, folder / "bandit.db", "-o", folder / "report.html"),
        )


def first_calls(shop):
    """With nothing compiled, as after installing."""
    model, rows = str(shop.folder / "model"), str(shop.folder / "log.csv")
    for name, call in (
        ("slate", f"load({model!r})"),
        ("fit and slate", f"Recommender().fit({rows!r})"),
    ):
        with tempfile.TemporaryDirectory() as empty:
            start, code = (
                time.perf_counter(),
                f"import palate; palate.{call}.recommend({shop.busiest!r}).mean",
            )
            subprocess.run(
                [sys.executable, "-c", code],
                check=True,
                env=os.environ | {"NUMBA_CACHE_DIR": empty},
            )
            yield Row(f"The first {name} after installing", "", show(time.perf_counter() - start))


def sizes(shop):
    model = str(shop.folder / "model")
    opening = f"import palate; rec = palate.load({model!r}); rec.recommend({shop.busiest!r})"
    opening += f"; items = {shop.items[:999]}"
    answering = (
        f"\nfor n in range(500_000): rec.observe(f'v{{n // 10}}', items[n % 999], {shop.value})"
    )
    resident = "\nprint(open('/proc/self/status').read().split('VmRSS:')[1].split()[0])"
    before, after, _ = alone(opening + resident + answering + resident)
    yield "A process with the model loaded", f"{before / 1e3:.0f} MB"
    yield "… more for each new interaction, at ten a user", f"{(after - before) / 500:.0f} bytes"
    yield "The model file", f"{Path(model).stat().st_size / 1e6:.3g} MB"


def run():
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        small, large = Shop.written(Path(few), False), Shop.written(Path(many), True)
        for shop in (small, large):
            for part in (library, commands, routes, bandits):
                for measure, work in part(shop):
                    found[measure].append(show(timed(work)))
            for measure, figure in sizes(shop):
                found[measure].append(figure)
        others = peers(large)
        for measure, times in found.items():
            peer = f"{others[measure][0]} {show(others[measure][1])}" if measure in others else ""
            yield Row(measure, peer, "; ".join(times))
        yield from first_calls(small)
