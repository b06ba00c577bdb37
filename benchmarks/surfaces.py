"""A shop's surfaces

The cuts are those above. A cart is three random items of a later order of 5 to 60, and its baseline is
the cosine over orders, with 10 added to its divisor. A known user's cart allows repeats, and its baseline adds
that cosine to their faded purchases, each as a share of its highest. Buy again is scored on repeats alone,
against those faded purchases. An audience of 100 is scored by its share of an item's new buyers in the next 14
days, for 40 items, against the users with the most faded purchases. Trending is scored by the next week's buyers of
its top 30. These use seed 0, but for carts. The sentence model is `Xenova/all-MiniLM-L6-v2`. Times are medians, on the
grocery log with its product table, for its households and for newcomers with five likes. The million titles are
random words of real ones.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse
from serving import in_process, post
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import DATA, Row, alone, als, seconds
from benchmarks.shops import (
    CUTS,
    DAY,
    after,
    before,
    best,
    by_user,
    fits,
    new_products,
    over,
    purchases,
    score,
)
from palate.evaluate import baselines

PACKAGES = ("implicit", "onnxruntime")
RULES = {
    "where": {"department": "GROCERY"},
    "boost": [{"where": {"brand": "Private"}, "by": 1.5}],
    "at_most": {"product_category": 2},
}


def later_orders(name, cut, ids):
    lines = after(name, cut, 14).filter(pl.col("item").is_in(ids))
    orders = lines.group_by("order", maintain_order=True).agg(
        pl.col("user").first(), pl.col("item").unique(maintain_order=True)
    )
    rng, rows = (
        np.random.default_rng(0),
        orders.filter(pl.col("item").list.len().is_between(5, 60)).rows(),
    )
    return [(user, rng.permutation(np.array(items, object)).tolist()) for _, user, items in rows]


def lists(name, cut):
    train = palate.read(before(name, cut).drop("title", strict=False))
    recs, events, ids, rows = fits(train), train.events, train.item_ids.ids, train.user_ids.rows
    ages, rec = (events.times.max() - events.times) / DAY, recs[0]

    def matrix(weights, owners=events.user_rows):
        return scipy.sparse.csr_array((weights, (owners, events.item_rows)), dtype=np.float32)

    faded = matrix(np.exp2(-ages / 60))
    orders = (
        matrix(np.ones(len(events)), np.unique(events.baskets, return_inverse=True)[1]) > 0
    ).astype(float)
    by_item, sizes, carts = orders.T.tocsr(), orders.sum(axis=0), later_orders(name, cut, ids)

    def own(user):
        return faded[[rows[str(user)]]].toarray()[0]

    def by_cosine(at, with_user=False):
        user, given = carts[at][0], train.item_ids.find(carts[at][1][:3])
        found = (
            (by_item[given] @ orders).toarray() / (np.sqrt(np.outer(sizes[given], sizes)) + 10)
        ).sum(axis=0)
        found[given] = 0
        found = found / (found.max() + 1e-9) + own(user) / own(user).max() if with_user else found
        return best(found, ids, carts[at][1][:3])

    rest = {at: set(items[3:]) for at, (_, items) in enumerate(carts)}
    mine = np.mean(
        [score(lambda at: one.recommend(None, given=carts[at][1][:3]), rest)[0] for one in recs]
    )
    yield over(
        f"Cart, {name}, {cut}",
        1.03 if name == "online-retail" else 1.15,
        mine,
        score(by_cosine, rest)[0],
    )
    rest = {at: items for at, items in rest.items() if str(carts[at][0]) in rows}
    mine = score(
        lambda at: rec.recommend(carts[at][0], given=carts[at][1][:3], repeats=True), rest
    )[0]
    yield over("… a known user's", 1, mine, score(lambda at: by_cosine(at, True), rest)[0])

    had, bought = by_user(before(name, cut)), by_user(after(name, cut, 14), train.user_ids)
    again = {user: items & had[user] for user, items in bought.items() if items & had[user]}
    mine = score(lambda user: rec.recommend(user, repeats="only"), again)[0]
    yield over("… buy again", 1, mine, score(lambda user: best(own(user), ids), again)[0])

    buyers, totals = {}, faded.sum(axis=1)
    for user, items in bought.items():
        for item in items - had[user]:
            buyers.setdefault(item, set()).add(user)
    asked = sorted(item for item, users in buyers.items() if len(users) >= 4 and rec.has_item(item))
    asked, keenest = (
        asked[:: len(asked) // 40][:40],
        sorted(had, key=lambda user: -totals[rows[str(user)]]),
    )

    def reach(audience):
        return np.mean(
            [len(buyers[item].intersection(audience(item))) / len(buyers[item]) for item in asked]
        )

    yield over(
        "… audience",
        1,
        reach(rec.audience),
        reach(lambda item: [x for x in keenest if item not in had[x]][:100]),
    )
    next_week = dict(
        after(name, cut, 7)
        .drop_nulls("user")
        .group_by("item")
        .agg(pl.col("user").n_unique())
        .rows()
    )
    lately = best((matrix(ages <= 14) > 0).sum(axis=0), ids, k=30)
    mine, theirs = (
        sum(next_week.get(item, 0) for item in top) for top in (rec.trending(30), lately)
    )
    yield Row(
        "… trending, over the last 14 days' buyers",
        "",
        f"{mine / theirs:.2f}×: {mine:,} against {theirs:,}",
    )


def milliseconds(ask, inputs):
    for one in inputs:
        ask(one)
    return 1000 * np.median([seconds(lambda: ask(one), 1) for one in inputs * 3])


def under(measure, limit, taken):
    return Row(measure, f"< {limit} ms", f"{taken:.2f} ms", taken < limit)


def slates(folder):
    rec = palate.Recommender().fit(before(*CUTS[2]), items=DATA / "grocery" / "products.parquet")
    carts = [items for _, items in later_orders(*CUTS[2], rec.items)[:200]]
    for user, items in enumerate(carts):
        for item in items[:5]:
            rec.observe(f"new-{user}", item, 1)
    size, households, newcomers = f"{len(rec.items):,} items", rec.users[:200], rec.users[-200:]
    yield under(
        f"A cart among {size}", 0.5, milliseconds(lambda x: rec.recommend(given=x[:3]), carts)
    )
    for who, users in (("newcomers", newcomers), ("households", households)):
        yield under(
            f"A filter, a boost and a cap, {who}",
            0.5,
            milliseconds(lambda x: rec.recommend(x, **RULES), users),
        )
    rec.save(folder / "grocery")
    with in_process(folder / "grocery", folder / "store") as client:
        cart = milliseconds(lambda x: post(client, "recommend", given=x[:3]), carts)
        ruled = milliseconds(
            lambda x: post(client, "recommend", user=x, offset=0, **RULES), households
        )
        empty = milliseconds(lambda _: client.get("/health"), carts)
    yield Row(
        "… over HTTP: a cart; a household's page; `/health`",
        "",
        f"{cart:.2f}; {ruled:.2f}; {empty:.2f} ms",
    )
    others = milliseconds(rec.trending, [10] * 20), milliseconds(rec.audience, carts[0][:1])
    yield Row("`trending`; `audience`", "", "{:.2f}; {:.0f} ms".format(*others))


def search():
    real = pl.concat(
        [
            pl.read_csv(DATA / "ml-latest-small" / "movies.csv")["title"],
            purchases("online-retail")["title"].unique().sort(),
        ]
    )
    words, rng = (
        np.array(real.str.split(" ").explode().drop_nulls().to_list(), object),
        np.random.default_rng(0),
    )
    titles, rec = list(map(" ".join, rng.choice(words, (1_000_000, 5)))), palate.Recommender()
    rec.add_items(range(len(titles)), {"title": titles})
    first = seconds(lambda: rec.search("toy"), 1)
    queries = [
        "t",
        "the",
        "toy sto",
        "amelie",
        "a b c",
        "tory",
        "zzzq",
        *(title[:9] for title in titles[:20]),
    ]
    times = [milliseconds(rec.search, [query]) for query in queries]
    figures = (
        f"{np.median(times):.1f} ms, and {max(times):.1f} at worst; {first:.1f} s for the first"
    )
    yield Row("`search` among a million titles", "< 10 ms", figures, max(times) < 10)


def batches(folder):
    log = palate.read(DATA / "gowalla" / "train.csv.gz")
    rec, likes = (
        palate.Recommender().fit(log),
        scipy.sparse.csr_matrix(baselines.target_matrix(log)),
    )
    peer, rows = als(likes, iterations=2), np.arange(likes.shape[0])
    with threadpool_limits(1, "blas"):
        theirs = seconds(lambda: peer.recommend(rows, likes, 10))
    theirs = min(theirs, seconds(lambda: peer.recommend(rows, likes, 10)))
    for what, work in (
        ("`recommend`", lambda: rec.recommend(rec.users)),
        ("`write_slates`", lambda: rec.write_slates(folder / "all.parquet")),
    ):
        mine = seconds(work, 4)
        figures = f"{theirs / mine:.1f}×: {mine:.1f} s against {theirs:.1f}"
        yield Row(
            f"Top ten for all of gowalla's users, {what}",
            "≥ 2× faster than implicit",
            figures,
            theirs >= 2 * mine,
        )
    rec.save(folder / "gowalla")
    code = f"import palate; r = palate.load({str(folder / 'gowalla')!r}); "
    code += f"r.write_slates({str(folder / 'all.csv')!r}, users=r.users * %d)"
    start, (once,) = time.perf_counter(), alone(code % 1)
    taken, (tenfold,) = time.perf_counter() - start, alone(code % 10)
    yield Row(
        "… a whole process; its peak memory, and with each user ten times",
        "flat",
        f"{taken:.1f} s; {once:.2f} and {tenfold:.2f} GB",
        tenfold < 1.3 * once,
    )


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from slates(Path(folder))
        yield from batches(Path(folder))
    yield from search()
    for name, cut in CUTS:
        yield from lists(name, cut)
    for cut in ("2011-05-01", "2011-07-01", "2011-09-01"):
        yield from new_products(cut, 1.1, text="Xenova/all-MiniLM-L6-v2")
