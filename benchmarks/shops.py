"""Real catalogues

Sparse catalogues are fitted on their published training split, and give each user 20 items. Three
likes: 1,000 citeulike users are held out whole, observe three items and get ten. Next item: each
user's last event is held out. In shops, the fit has purchases before a date, and a top ten is scored
on what known users buy in the next 14 days. Discovery counts only items new to the user, and its
baseline is implicit's ALS (64 factors, regularisation 10, alpha 3) times the root of each item's buyers in
the last 14 days. Again allows repeats, and its baseline is the user's purchases, with a half-life of
60 days. New
products are those first sold in the 45 days after the date, added with only their titles. A step is
a top ten and an answer, against implicit's `recommend(recalculate_user=True)` on one BLAS thread.
"""

import datetime
import functools
import itertools
import re
import tempfile
import time

import numpy as np
import polars as pl
import scipy.sparse
from serving import ADMIN, in_process, items, post
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import DATA, SEEDS, Row, als, seconds
from palate.evaluate import baselines
from palate.policies.scores import top_places

PACKAGES = ("implicit",)
DAY = 86_400
CUTS = (("online-retail", "2011-06-01"), ("online-retail", "2011-11-25"), ("grocery", "2017-12-01"))


@functools.cache
def purchases(name):
    if name == "grocery":
        lines = pl.read_parquet(DATA / name / "transactions.parquet").filter(pl.col("quantity") > 0)
        return lines.select(
            user="household_id", item="product_id", time="transaction_timestamp", order="basket_id"
        )
    texts = {"InvoiceNo": pl.String, "StockCode": pl.String}
    lines = pl.read_csv(
        DATA / name / "online_retail.csv.gz", schema_overrides=texts, try_parse_dates=True
    )
    lines = lines.filter(
        pl.col("Quantity") > 0, pl.col("UnitPrice") > 0, pl.col("StockCode").str.contains(r"^\d{5}")
    )
    user = pl.col("CustomerID").cast(pl.Int64)
    return lines.select(
        user=user, item="StockCode", time="InvoiceDate", order="InvoiceNo", title="Description"
    )


def before(name, cut):
    return purchases(name).filter(pl.col("time") < datetime.datetime.fromisoformat(cut))


def after(name, cut, days):
    start = datetime.datetime.fromisoformat(cut)
    return purchases(name).filter(
        pl.col("time").is_between(start, start + datetime.timedelta(days), "left")
    )


def by_user(lines, known=None):
    groups = lines.drop_nulls("user").group_by("user", maintain_order=True).agg("item").rows()
    return {user: set(items) for user, items in groups if known is None or user in known}


def score(lists, truths, k=10):
    """Mean NDCG and recall, for a function from a user to their list."""
    discounts, found = 1 / np.log2(np.arange(k) + 2), []
    for user, truth in truths.items():
        hits = np.array([item in truth for item in lists(user)], float)
        found.append(
            (hits @ discounts[: len(hits)] / discounts[: len(truth)].sum(), hits.sum() / len(truth))
        )
    return np.mean(found, axis=0)


def best(scores, ids, barred=(), k=10):
    ranked = (ids[row] for row in top_places(scores, k + len(barred)).tolist())
    return [item for item in ranked if item not in barred][:k]


def fits(train, text=None, **tables):
    return [palate.Recommender(seed=seed, text=text).fit(train, **tables) for seed in SEEDS]


def ours(recs, truths, k=10, **options):
    return np.mean(
        [score(lambda user, rec=rec: rec.recommend(user, k, **options), truths, k) for rec in recs],
        axis=0,
    )


def over(measure, goal, mine, theirs):
    return Row(
        measure,
        f"≥ {goal}×",
        f"{mine / theirs:.2f}×: {mine:.4f} against {theirs:.4f}",
        mine >= goal * theirs,
    )


def sparse_catalogues():
    for name, goal in (("gowalla", 0.188), ("citeulike", 0.315)):
        truths = by_user(pl.read_csv(DATA / name / "test.csv.gz"))
        ndcg, recall = ours(fits(DATA / name / "train.csv.gz"), truths, 20)
        yield Row(
            f"Recall@20, {name}", f"≥ {goal}", f"{recall:.4f}; NDCG@20 {ndcg:.4f}", recall >= goal
        )


def three_likes():
    from implicit.nearest_neighbours import BM25Recommender

    lines, found = (
        pl.concat(pl.read_csv(DATA / "citeulike" / f"{part}.csv.gz") for part in ("train", "test")),
        [],
    )
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        is_held = pl.col("user").is_in(
            rng.choice(lines["user"].unique().sort(), 1000, replace=False).tolist()
        )
        train, held = palate.read(lines.filter(~is_held)), by_user(lines.filter(is_held))
        rec, peer = palate.Recommender(seed=seed).fit(train), BM25Recommender(K=200)
        peer.fit(
            scipy.sparse.csr_matrix(baselines.target_matrix(train), dtype=float),
            show_progress=False,
        )
        given = {
            u: rng.permutation(sorted(i for i in items if i in train.item_ids))[:3].tolist()
            for u, items in held.items()
        }

        def mine(user, rec=rec, given=given):
            for item in given[user]:
                rec.observe(user, item, 1)
            return rec.recommend(user)

        def theirs(user, peer=peer, given=given, ids=train.item_ids):
            return best(peer.similarity[ids.find(given[user])].sum(axis=0).A1, ids.ids, given[user])

        truths = {user: items - set(given[user]) for user, items in held.items()}
        found.append([score(lists, truths)[0] for lists in (mine, theirs)])
    yield over("Three likes, over implicit's BM25", 1.05, *np.mean(found, axis=0))


def next_item():
    for name, goal in (("beauty", 0.067), ("sports", 0.039)):
        events, is_last = (
            pl.read_csv(DATA / name / "events.csv.gz"),
            pl.col("user").is_last_distinct(),
        )
        train, truths = palate.read(events.filter(~is_last)), by_user(events.filter(is_last))
        plain, tagged = (
            ours(fits(train, items=items), truths) for items in (None, DATA / name / "items.csv.gz")
        )
        figures = f"{plain[0]:.4f}, and {tagged[0]:.4f} with tags; hit rates {plain[1]:.4f} and {tagged[1]:.4f}"
        yield Row(
            f"Next item, NDCG@10, {name}",
            f"≥ {goal}; higher with tags",
            figures,
            tagged[0] > plain[0] >= goal,
        )


def shop(name, cut):
    train = palate.read(before(name, cut).drop("title", strict=False))
    recs, events, ids, rows = fits(train), train.events, train.item_ids.ids, train.user_ids.rows
    bought, had = by_user(after(name, cut, 14), train.user_ids), by_user(before(name, cut))
    ages = (events.times.max() - events.times) / DAY

    def matrix(weights):
        return scipy.sparse.csr_array(
            (weights, (events.user_rows, events.item_rows)), dtype=np.float32
        )

    peer = als(
        baselines.target_matrix(train), factors=64, regularization=10, alpha=3, random_state=0
    )
    lately, faded = np.sqrt((matrix(ages <= 14) > 0).sum(axis=0)), matrix(np.exp2(-ages / 60))
    new = {user: items - had[user] for user, items in bought.items() if items - had[user]}
    theirs = score(
        lambda u: best(peer.item_factors @ peer.user_factors[rows[str(u)]] * lately, ids, had[u]),
        new,
    )
    is_retail = name == "online-retail"
    yield over(f"Discovery, {name}, {cut}", 1.15 if is_retail else 1, ours(recs, new)[0], theirs[0])
    yield chances(name, cut, recs, had, "discovery")

    for rec in recs:
        rec.repeats = True
    theirs = score(lambda user: best(faded[[rows[str(user)]]].toarray()[0], ids), bought)
    yield over(f"Again, {name}, {cut}", 1.08 if is_retail else 1, ours(recs, bought)[0], theirs[0])
    yield chances(name, cut, recs, had, "again")


def chances(name, cut, recs, had, what):
    """For every known user, whether or not they came back."""
    days = int(re.search(r"next (\d+) days", recs[0].summary)[1])
    later = after(name, cut, days)
    known = min(days, (later["time"].max() - later["time"].min()).days + 1)
    bought, slates = by_user(later), [(user, rec.recommend(user)) for rec in recs for user in had]
    said = np.mean([slate.mean for _, slate in slates])
    seen = np.mean([item in bought.get(user, ()) for user, slate in slates for item in slate])
    figures = f"{said / seen:.2f}×: {said:.4f} against {seen:.4f} in {days} days"
    figures += f", of which the log has {known}" * (known < days - 1)
    return Row(
        f"… chance said over rate seen, {what}", "within 25%", figures, 0.75 <= said / seen <= 1.25
    )


def tf_idf(titles):
    words, vocabulary = [set(re.findall(r"\w+", (title or "").lower())) for title in titles], {}
    columns = [
        vocabulary.setdefault(word, len(vocabulary)) for own in words for word in sorted(own)
    ]
    counts = scipy.sparse.csr_array(
        (np.ones(len(columns)), columns, np.cumsum([0, *map(len, words)]))
    )
    weighted = (counts * (1 + np.log((1 + len(words)) / (1 + counts.sum(axis=0))))).tocsr()
    return (weighted / (np.sqrt((weighted**2).sum(axis=1))[:, None] + 1e-12)).tocsr()


def new_products(cut, goal=1, text=None):
    old, later = before("online-retail", cut), after("online-retail", cut, 45)
    later = later.filter(~pl.col("item").is_in(old["item"].unique().implode()))
    table, added = (
        lines.select("item", "title").unique("item", maintain_order=True) for lines in (old, later)
    )
    had, new, recs = (
        by_user(old),
        added["item"].to_list(),
        fits(old.drop("title"), text, items=table),
    )
    for rec in recs:
        rec.add_items(added)
    vectors, rows = (
        tf_idf([*table["title"], *added["title"]]),
        {item: at for at, item in enumerate(table["item"])},
    )
    truths = by_user(later, had)
    theirs = score(
        lambda user: best(
            vectors[len(table) :] @ vectors[[rows[item] for item in had[user]]].sum(axis=0), new
        ),
        truths,
    )
    yield over(
        f"New products, over a TF-IDF profile, {cut}" + ", with the sentence model" * bool(text),
        goal,
        ours(recs, truths, candidates=new)[0],
        theirs[0],
    )


def unsold():
    rec = palate.Recommender().fit(before(*CUTS[2]), items=DATA / "grocery" / "products.parquet")
    never = rec.new_items
    share = np.mean(
        [item in never for user in by_user(before(*CUTS[2])) for item in rec.recommend(user)]
    )
    yield Row(
        f"Slots for the grocery table's {len(never):,} unsold products",
        "far under a quarter",
        f"{share:.1%}",
        share < 0.02,
    )


def weekly(refit):
    """Twelve weeks of purchases sent to the service, each week scored before it is learned."""
    start, found = datetime.date(2011, 9, 9), []
    rec = palate.Recommender(repeats=True).fit(before("online-retail", str(start)).drop("title"))
    known, offered = set(before("online-retail", str(start))["user"]), set(rec.items)
    with tempfile.TemporaryDirectory() as folder:
        rec.save(f"{folder}/model")
        with in_process(
            f"{folder}/model", f"{folder}/store", refit_every=3600 * (refit == "own")
        ) as client:
            for week in range(12):
                lines = after(
                    "online-retail", str(start + datetime.timedelta(7 * week)), 7
                ).drop_nulls("user")
                found.append(
                    score(
                        lambda user: items(post(client, "recommend", user=user, preview=True)),
                        by_user(lines, known),
                    )[0]
                )
                if new := sorted(set(lines["item"]) - offered):
                    post(client, "items", ADMIN, items=[{"item": item} for item in new])
                events = lines.select(
                    "user", "item", value=1, time=pl.col("time").cast(pl.String), basket="order"
                )
                sent = time.time()
                for part in events.iter_slices(10_000):
                    post(client, "feedback/batch", events=part.to_dicts())
                if refit == "forced":
                    post(client, "refit", ADMIN, force=True)
                # A real week leaves time for a refit to end.
                while (
                    refit == "own"
                    and time.time() < sent + 30
                    and client.get("/v1/status").json()["last_refit"].get("time", 0) < sent
                ):
                    time.sleep(0.2)
                known, offered = known | set(lines["user"]), offered | set(new)
            return np.mean(found), client.get("/health").json()["version"] - 1


def replay():
    (forced, _), (own, kept), (never, _) = map(weekly, ("forced", "own", "never"))
    figures = f"{own / forced:.3f}×: {own:.4f} against {forced:.4f}, with {kept} refits kept; {never:.4f} with none"
    yield Row(
        "Twelve weeks of online-retail through the service, with its own refits",
        "≥ 0.97× a forced weekly refit",
        figures,
        own >= 0.97 * forced,
    )


def speed():
    gowalla, films = (
        palate.read(DATA / "gowalla" / "train.csv.gz"),
        palate.read(DATA / "ml-100k" / "u.data"),
    )
    for name, whole in (("gowalla", gowalla), ("grocery", palate.read(purchases("grocery")))):
        likes = baselines.target_matrix(whole)
        pairs = [
            (
                seconds(lambda w=whole: palate.Recommender().fit(w), 1),
                seconds(lambda x=likes: als(x), 1),
            )
            for _ in range(4)
        ]
        mine, theirs = np.min(pairs, axis=0)
        yield Row(
            f"Fit, {name}",
            "no slower than implicit's ALS",
            f"{theirs / mine:.2f}×: {mine:.1f} s against {theirs:.1f}",
            mine <= theirs,
        )
    for name, whole, goal in (
        ("gowalla", gowalla, 4),
        ("ml-100k with no times", films.undated(), 2),
        ("ml-100k", films, 2),
    ):
        yield from steps(name, whole, goal)


def steps(name, whole, goal):
    rec, likes, names = (
        palate.Recommender().fit(whole),
        scipy.sparse.csr_matrix(baselines.target_matrix(whole)),
        itertools.count(),
    )
    peer, some = (
        als(likes, iterations=2),
        np.random.default_rng(0).permutation(len(whole.user_ids))[:200],
    )

    def newcomers():
        for user in [f"new-{next(names)}" for _ in range(10)]:
            for step in range(20):
                item = rec.recommend(user).items[0]
                rec.skip(user, item) if step % 3 else rec.observe(user, item, 5)

    def known(users=tuple(whole.user_ids.ids[row] for row in some)):
        for user in users:
            rec.observe(user, rec.recommend(user).items[0], 5)

    for who, play, rows in (
        ("newcomers", newcomers, [likes[row] for row in np.argsort(np.diff(likes.indptr))[:200]]),
        ("known users", known, [likes[row] for row in some]),
    ):
        with threadpool_limits(1, "blas"):
            theirs = (
                seconds(
                    lambda r=rows: [peer.recommend(0, row, 10, recalculate_user=True) for row in r],
                    9,
                )
                * 5000
            )
        mine = seconds(play, 9) * 5000
        yield Row(
            f"A step, {name}, {who}",
            f"≥ {goal}× faster",
            f"{theirs / mine:.1f}×: {mine:.0f} µs against {theirs:.0f}",
            theirs >= goal * mine,
        )


def run():
    yield from speed()
    for part in (sparse_catalogues, three_likes, next_item):
        yield from part()
    for name, cut in CUTS:
        yield from shop(name, cut)
    for cut in ("2011-05-01", "2011-07-01", "2011-09-01"):
        yield from new_products(cut)
    yield from unsold()
    yield from replay()
