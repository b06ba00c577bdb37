"""What each constant is worth

Each row changes one constant or special case of a fit, and gives the change in each log's figure, in
percent, over three seeds. Above 0 is better. The noise margin, the plain variant and two of the click variants show
little here, and are kept for kinds of log that the tests generate: tasteless, with stray users, or with rare clicks.

- **Likes:** warm NDCG@10 on ml-100k, lastfm-2k, ml-latest-small, citeulike, online-retail, 5% of ml-1m, and
  40 users of ml-100k.
- **Ratings:** RMSE on ml-100k, ml-latest-small, jester, 5% of ml-1m, 40 users of ml-100k, the roots of
  lastfm-2k's plays, and online-retail's quantities.
- **Clicks:** squared error on unshown pairs, on ml-1m, jester, lastfm-2k and online-retail. Users see 4 of the
  300 most liked items in the first four figures, and 60 in the rest.
- **Live:** a new user's likes in 20 picks, after a refit on 400 visitors who report a third of their likes, on
  ml-100k, lastfm-2k, online-retail and jester.
- **Launch** and **no log:** likes a visit in 12 rounds, on the same four. On the middle two, seeds alone move
  this by 20%.

Jester is cut to 4,000 users.
"""

import functools
from unittest import mock

import numpy as np
import polars as pl

import palate
from benchmarks import common
from benchmarks.common import DATA, SEEDS, Row
from palate.evaluate import metrics, new_users, splits
from palate.evaluate.baselines import target_matrix
from palate.evaluate.launch import Launch
from palate.factor import PMF, Likes, impression_update, pmf
from palate.recommender.cold_start import COLD_START

PACKAGES = ("scipy",)
MIXED = ("ml-100k", "lastfm-2k", "online-retail", "jester")


@functools.cache
def log(name):
    if name in ("online-retail", "quantities"):
        lines = pl.read_csv(DATA / "online-retail/online_retail.csv.gz", infer_schema=False)
        bought = lines.select(
            user="CustomerID", item="StockCode", rating=pl.col("Quantity").cast(int)
        )
        bought = bought.drop_nulls().filter(pl.col("rating").is_between(1, 100))
        return palate.read(bought, values="ratings" if name == "quantities" else "none")
    if name == "plays":
        plays = log("lastfm-2k")
        return palate.read({"user": plays.users, "item": plays.items, "rating": plays.ratings**0.5})
    if name == "thin":
        return log("ml-1m")[np.random.default_rng(0).random(len(log("ml-1m"))) < 0.05]
    if name == "40 users":
        return log("ml-100k")[log("ml-100k").user_rows < 40]
    whole = common.log("citeulike/train.csv.gz" if name == "citeulike" else name)
    return whole[whole.user_rows < 4000] if name == "jester" else whole


@functools.cache
def by_row(name, seed):
    return splits.by_row(log(name), 0.2, seed)


def likes(name, seed):
    train, truths, _ = by_row(name, seed)
    truths = [truth for truth in truths if truth.liked.any() and truth.user in train.user_ids][
        :2000
    ]
    slates = (
        palate.Recommender(model="likes", seed=seed)
        .fit(train)
        .recommend([truth.user for truth in truths])
    )
    picks = [np.resize(train.item_ids.find(slate.items), 10) for slate in slates]
    relevant = np.array([truth.liked.sum() for truth in truths])
    return metrics.ndcg(new_users.hits_of(picks, truths), relevant).mean()


def ratings(name, seed):
    split = by_row(name, seed)
    test, rec = (
        split.test[:20_000],
        palate.Recommender("rating", seed=seed).fit(split.train),
    )
    return -common.rmse(rec.predict(test.users, test.items).mean, test)


@functools.cache
def most_liked(name):
    matrix = target_matrix(log(name))[:3000]
    return matrix[:, np.argsort(-matrix.sum(axis=0))[:300]].toarray() > 0


def clicks(case, seed):
    liked = most_liked(case[1])
    shown = np.random.default_rng(seed).random(liked.shape) < case[0] / liked.shape[1]
    users, items = shown.nonzero()
    rec = palate.Recommender(seed=seed).fit({"user": users, "item": items, "clicked": liked[shown]})
    unshown = (~shown[:200]).nonzero()
    return -np.mean((rec.predict(*unshown).mean - liked[unshown]) ** 2)


def live(name, seed):
    whole, rng = log(name), np.random.default_rng(seed)
    logged, later, _ = np.split(rng.permutation(len(whole.user_ids)), np.cumsum([240, 700]))
    train, truths, _ = splits.hold_out(
        whole, *(np.isin(whole.user_rows, some) for some in (logged, later))
    )
    rec = palate.Recommender(model="likes", seed=seed).fit(train)
    for truth in truths[300:]:
        reported = rng.random(len(truth.items)) < 1 / 3
        quiet = splits.Truth(truth.user, *(column[reported] for column in truth[1:]))
        respond = new_users.responder(rec, train, truth.user, quiet)
        for _ in range(25):
            (item,) = rec.recommend(truth.user, 1).items
            respond(item, train.item_ids.rows[str(item)])
    rec.refit()
    picks = [[row for row, _ in new_users.session(rec, train, truth, 20)] for truth in truths[:300]]
    return new_users.hits_of(picks, truths[:300]).sum(axis=1).mean()


def launch(name, seed, new_share=0.5):
    world = Launch(log(name), seed, rounds=12, new_share=new_share)
    rec = palate.Recommender(seed=seed, like_at=log(name).scale.like_at)
    (rec if new_share == 1 else rec.fit(world.train)).add_items(world.new_ids)
    return world.by_recommender(rec, candidates=world.new_ids).mean()


def setting(owner, **changes):
    patch = functools.partial(mock.patch.dict, vars(owner)) if owner is COLD_START else None
    return {
        f"`{name}` {getattr(owner, name):g} → {value:g}": (
            patch({name: value}) if patch else mock.patch.object(owner, name, value)
        )
        for name, value in changes.items()
    }


def without_variants(*names):
    def without(place, every=pmf.variants_for):
        def fewer(*arguments):
            found = every(*arguments)
            return found[:place] + found[place + 1 :] if len(found) > 1 else found

        return mock.patch.object(pmf, "variants_for", fewer)

    return {f"no {name} variant": without(place) for place, name in enumerate(names)}


def studies():
    yield (
        "likes",
        likes,
        (
            "ml-100k",
            "lastfm-2k",
            "ml-latest-small",
            "citeulike",
            "online-retail",
            "thin",
            "40 users",
        ),
        setting(Likes, unobserved_weight=0.25, activity_power=0, oversampling=0, passes=1)
        | setting(Likes, held_out_users=10, noise_margin=1),
    )
    yield (
        "ratings",
        ratings,
        ("ml-100k", "ml-latest-small", "jester", "thin", "40 users", "plays", "quantities"),
        setting(PMF, ridge=1, prior_scatter=0.01, spectral_start=0, least_noise=0)
        | setting(PMF, trust_prior=1e6, heavy_tails=1e6, item_prior=1)
        | without_variants("plain", "regularised"),
    )
    yield (
        "clicks",
        clicks,
        [
            (each, name)
            for each in (4, 60)
            for name in ("ml-1m", "jester", "lastfm-2k", "online-retail")
        ],
        setting(PMF, least_noise=0) | without_variants("factorless", "scaled", "one-scale"),
    )
    yield (
        "live",
        live,
        MIXED,
        setting(Likes, moved_by_impressions=0) | setting(impression_update, PRIOR_LIKES=1e9),
    )
    yield "launch", launch, MIXED, setting(COLD_START, coefficients=5, widening=1)
    yield (
        "no log",
        functools.partial(launch, new_share=1),
        MIXED,
        setting(COLD_START, slope_share=1),
    )


def run():
    for fit, measure, cases, changes in studies():

        def figures():
            return np.array([np.mean([measure(case, seed) for seed in SEEDS]) for case in cases])

        usual = figures()
        for change, patch in changes.items():
            with patch:
                gains = 100 * (figures() - usual) / np.abs(usual)
            yield Row(
                f"{fit}: {change}", "", ", ".join(f"{round(gain, 1) + 0:+.1f}" for gain in gains)
            )
