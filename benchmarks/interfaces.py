"""Every method, command and route

Each figure is a median, for a small and then a large input that no setting was chosen on. The
shops have text ids, times, a product table and a long tail in which most users have under five rows:
20,000 rows of 1,000 products, and 3 million of 100,000. The long history has 300 and 20,000 interactions.
Bandits have had 2,000 rewards, with 10 or 1,000 arms, or 20 or 500 features (200 in a dict).
 Commands are whole processes, and routes are one request at a time.
Where a peer or the bare arithmetic does the same job, it is timed on the large input, and stands
in place of a target.
"""

import itertools
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse
from serving import ADMIN, Server
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import Row, alone, als, command

PACKAGES = ("implicit", "vowpalwabbit", "polars")
SHOPS = {"small": (20_000, 1000, 300), "large": (3_000_000, 100_000, 20_000)}
_turns = itertools.count()


def timed(work, budget=0.4, most=300):
    """`work` takes a number that it has not had before. A quick first call counts as warming up."""
    times = []
    while sum(times[1:]) < budget and len(times) < most and sum(times) < 3:
        turn, start = next(_turns), time.perf_counter()
        work(turn)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def show(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


def shop(folder, rows, products, longest):
    rng = np.random.default_rng(7)
    users = (rows // 6 * rng.random(rows) ** 2).astype(int)
    items = (products // 20 * rng.random(rows) ** 3).astype(int) * 20
    items += np.where(rng.random(rows) < 0.7, users % 20, rng.integers(0, 20, rows))
    users[:longest], items[:longest] = -1, rng.permutation(products)[:longest]
    log = {
        "customer_id": "c" + pl.Series(users).cast(str),
        "sku": "p" + pl.Series(items).cast(str),
        "rating": rng.choice([1, 2, 3, 4, 5], rows, p=[0.05, 0.05, 0.2, 0.3, 0.4]),
        "timestamp": pl.Series(rng.integers(1.6e15, 1.7e15, rows)).cast(pl.Datetime),
    }
    pl.DataFrame(log).write_csv(folder / "log.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    table = {
        "sku": [f"p{item}" for item in range(products)],
        "title": [f"Product {item}" for item in range(products)],
        "category": [f"k{item % 20}" for item in range(products)],
        "price": rng.lognormal(3, 1, products).round(2),
        "tags": [f"t{a}|t{b}" for a, b in rng.integers(0, 200, (products, 2))],
    }
    pl.DataFrame(table).write_csv(folder / "items.csv")


def library(folder):
    log, items, model = palate.read(folder / "log.csv"), folder / "items.csv", folder / "model"
    rec = palate.Recommender().fit(log, items=items)
    stars = palate.Recommender("rating").fit(log[:1000])
    rec.save(model)
    users, skus = log.users[-100_000:].tolist(), log.items[-100_000:].tolist()

    def user(turn):
        return users[turn % len(users)]

    def sku(turn):
        return skus[turn % len(skus)]

    cheap = {"category": "k3", "price": {"max": 20}}
    yield from {
        "`fit`, likes": lambda _: palate.Recommender().fit(log),
        "`fit`, with the product table": lambda _: palate.Recommender().fit(log, items=items),
        "`fit`, ratings": lambda _: stars.fit(log),
        "`recommend`, a known user": lambda turn: rec.recommend(user(turn)),
        "`recommend`, a stranger": lambda turn: rec.recommend(f"new{turn}"),
        "`recommend`, the long history": lambda _: rec.recommend("c-1"),
        "`recommend`, 1,000 users": lambda turn: rec.recommend(users[turn % 9 :: 9][:1000]),
        "`recommend`, 500 candidates": lambda turn: rec.recommend(
            user(turn), candidates=skus[:500]
        ),
        "`recommend`, a filter": lambda turn: rec.recommend(user(turn), where=cheap),
        "`recommend`, a new filter each time": lambda turn: rec.recommend(
            user(turn), where={"price": {"max": 20 + turn / 1e4}}
        ),
        "`recommend`, with variety": lambda turn: rec.recommend(user(turn), variety=0.5),
        "`recommend`, `ucb`": lambda turn: rec.recommend(user(turn), policy="ucb"),
        "`recommend`, `thompson`": lambda turn: rec.recommend(user(turn), policy="thompson"),
        "… and its propensities": lambda t: rec.recommend(user(t), policy="thompson").propensity,
        "`predict`, one pair": lambda turn: stars.predict(user(turn), sku(turn)),
        "`predict`, 10,000 pairs": lambda t: stars.predict(users[t % 9 :][:10_000], skus[:10_000]),
        "`similar`": lambda turn: rec.similar(sku(turn)),
        "`explain`": lambda turn: rec.explain(user(turn), sku(turn + 1)),
        "`explain`, the long history": lambda turn: rec.explain("c-1", sku(turn)),
        "`history`, the long one": lambda _: rec.history("c-1"),
        "`belief`": lambda turn: rec.belief(user(turn)),
        "`observe`": lambda turn: rec.observe(user(turn), sku(turn + 1), 5),
        "`skip`": lambda turn: rec.skip(user(turn), sku(turn + 1)),
        "`observe` and `recommend`, the long history": lambda turn: (
            rec.observe("c-1", sku(turn), 5),
            rec.recommend("c-1"),
        ),
        "`retract`": lambda turn: rec.retract(user(turn), sku(turn)),
        "`merge_users`": lambda turn: rec.merge_users(f"c{turn % 3000}", "one of many"),
        "`forget`": lambda turn: rec.forget(user(turn)),
        "`add_users`, one": lambda turn: rec.add_users({f"new{turn}": {"age": 30}}),
        "`add_items`, one": lambda turn: rec.add_items([f"n{turn}"], {"category": ["k1"]}),
        "`update_items`, one": lambda turn: rec.update_items({sku(turn): {"price": 9}}),
        "`remove_items`, one": lambda turn: rec.remove_items([sku(turn)]),
        "`recommend`, with new items": lambda turn: rec.recommend(user(turn)),
        "`refit`": lambda _: rec.refit(),
        "`save`": lambda _: rec.save(folder / "other"),
        "`load`": lambda _: palate.load(model),
    }.items()


def peers(folder):
    log = palate.read(folder / "log.csv")
    likes = scipy.sparse.csr_matrix((log.liked * np.float32(1), (log.user_rows, log.item_rows)))
    start, model, rows = time.perf_counter(), als(likes), log.user_rows[-1000:]
    found = {"`fit`, likes": ("implicit", time.perf_counter() - start)}
    jobs = {
        "`recommend`, a known user": ("implicit", lambda t: model.recommend(t, likes[t])),
        "`recommend`, 1,000 users": ("implicit", lambda _: model.recommend(rows, likes[rows])),
        "`similar`": ("implicit", lambda turn: model.similar_items(turn % 1000)),
        "`explain`": ("implicit", lambda turn: model.explain(turn, likes, 1)),
    }
    with threadpool_limits(1, "blas"):
        return found | {name: (peer, timed(work)) for name, (peer, work) in jobs.items()}


def commands(folder):
    model, log, items = (folder / name for name in ("copy", "log.csv", "items.csv"))
    yield from {
        "`palate fit`": lambda _: command("fit", log, "--items", items, "-o", model),
        "`palate init`": lambda _: command("init", items, "-o", folder / "other"),
        "`palate recommend`": lambda _: command("recommend", model, "c1"),
        "`palate observe`": lambda _: command("observe", model, "c1", "p1", 5),
        "`palate similar`": lambda _: command("similar", model, "p1"),
        "`palate explain`": lambda _: command("explain", model, "c1", "p2"),
        "`palate history`": lambda _: command("history", model, "c1"),
        "`palate retract`": lambda _: command("retract", model, "c1", "p1"),
        "`palate merge`": lambda turn: command("merge", model, f"v{turn}", "c1"),
        "`palate forget`": lambda _: command("forget", model, "c2"),
        "`palate add-items --update`": lambda _: command("add-items", model, items, "--update"),
        "`palate remove-items`": lambda _: command("remove-items", model, "p3"),
        "`palate refit`": lambda _: command("refit", model),
        "`palate evaluate`": lambda _: command("evaluate", log, "-o", folder / "report.html"),
        "A new process, to its first slate": lambda _: alone(
            f"import palate; palate.load({str(model)!r}).recommend('c1')"
        ),
    }.items()


def requests(server, routes):
    for name, make in routes.items():
        method, path = name.split()[:2]

        def send(turn, method=method, path=path, make=make):
            url = path.format(user=f"c{turn % 900}", item=f"p{turn % 900}")
            reply = server.client.request(method, url, json=make and make(turn), headers=ADMIN)
            reply.raise_for_status()

        yield f"`{name}`", send


def routes(folder):
    def pair(turn):
        return {"user": f"c{turn % 3000}", "item": f"p{turn % 997}"}

    def item(name):
        return {"items": [{"item": name, "attributes": {"price": 5}}]}

    with Server(folder / "model", "--store", folder / "db", "--refit-every", 0) as server:
        bodies = {
            "GET /health": None,
            "GET /metrics": None,
            "GET /v1/status": None,
            "GET /v1/report": None,
            "GET /v1/items/{item}": None,
            "POST /v1/recommend": lambda turn: {"user": f"c{turn % 3000}"},
            "POST /v1/recommend explain": lambda t: {"user": f"c{t % 3000}", "explain": True},
            "POST /v1/feedback": lambda turn: {**pair(turn), "value": 5},
            "POST /v1/feedback/batch of 100": lambda turn: {
                "events": [{**pair(100 * turn + at), "value": 5} for at in range(100)]
            },
            "POST /v1/retract": pair,
            "POST /v1/explain": pair,
            "POST /v1/similar": lambda turn: {"item": f"p{turn % 997}"},
            "POST /v1/merge": lambda turn: {"visitor": f"v{turn}", "user": "c5"},
            "GET /v1/users/{user}": None,
            "PUT /v1/users/{user}": lambda _: {"attributes": {"age": 30}},
            "DELETE /v1/users/{user}": None,
            "POST /v1/items": lambda turn: item(f"n{turn}"),
            "PATCH /v1/items": lambda turn: item(f"p{turn % 997}"),
            "DELETE /v1/items/{item}": None,
            "POST /v1/refit": None,
        }
        yield from requests(server, bodies)
    yield "`palate export`", lambda _: command("export", folder / "db", "-o", folder / "e.parquet")


def bandits(folder, arms, width):
    rng = np.random.default_rng(7)
    contexts = rng.normal(size=(2000, width))
    named = [{f"f{at}": value for at, value in enumerate(row[:200].tolist())} for row in contexts]
    stories = {f"s{at}": {"age": rng.random(), "section": f"k{at % 7}"} for at in range(arms)}
    cases = {
        "many arms": (palate.Bandit(range(arms)), contexts[:, :10]),
        "a wide vector": (palate.Bandit(range(5)), contexts),
        "a wide dict": (palate.Bandit(range(5)), named),
        "arms with features": (palate.Bandit(stories), contexts[:, :10]),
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
        "`Bandit.predict`, many arms": lambda turn: bandit.predict(rows[turn % 2000]),
        "`Bandit.fit`, 2,000 rows": lambda _: palate.Bandit().fit(rows, chosen, rewards),
        "`Bandit.save`": lambda _: bandit.save(folder / "bandit"),
        "`add_arm` and `remove_arm`": lambda t: (bandit.add_arm(-t), bandit.remove_arm(-t)),
        "`estimate`, `dr` on 2,000 rows": lambda _: palate.estimate(
            rewards, 1 / arms, method="dr", contexts=rows, arms=chosen, target=chances
        ),
    }.items()
    with Server(folder / "bandit", "--store", folder / "bandit.db") as server:
        made = []

        def choose(turn):
            made.append(server.post("choose", context=rows[turn % 2000].tolist())["decision"])

        yield "`POST /v1/choose`", choose
        made += [choose(turn) or made.pop() for turn in range(300)]
        yield (
            "`POST /v1/reward`",
            lambda t: server.post("reward", decision=made.pop(), reward=t % 2),
        )
        yield "`POST /v1/arms`", lambda turn: server.post("arms", ADMIN, arm=f"n{turn}")
    report = folder / "report.html"
    yield "`palate estimate`", lambda _: command("estimate", folder / "bandit.db", "-o", report)


def sizes(folder):
    model = str(folder / "model")
    opening = f"import palate; rec = palate.load({model!r}); rec.recommend('c1')"
    answering = "\nfor n in range(500_000): rec.observe(f'v{n // 10}', f'p{n % 1000}', 5)"
    resident = "\nprint(open('/proc/self/status').read().split('VmRSS:')[1].split()[0])"
    before, after, _ = alone(opening + resident + answering + resident)
    fitted = palate.load(model).summary.removeprefix("Fitted ").split(" at rank")[0]
    yield "A process with the model loaded", f"{before / 1e3:.0f} MB for {fitted}"
    yield "… more for each new interaction, at ten a user", f"{(after - before) / 500:.0f} bytes"
    yield "The model file", f"{Path(model).stat().st_size / 1e6:.3g} MB"


def run(parts=(library, commands, routes, bandits)):
    found, others = defaultdict(list), {}
    for size, arms, width in (("small", 10, 20), ("large", 1000, 500)):
        with tempfile.TemporaryDirectory() as name:
            shop(folder := Path(name), *SHOPS[size])
            for part in parts:
                for measure, work in part(folder, arms, width) if part is bandits else part(folder):
                    found[measure].append(show(timed(work)))
            for measure, figure in sizes(folder) if library in parts else ():
                found[measure].append(figure)
            others = peers(folder) if size == "large" and library in parts else {}
    for measure, times in found.items():
        peer = f"{others[measure][0]} {show(others[measure][1])}" if measure in others else ""
        yield Row(measure, peer, "; ".join(times))
