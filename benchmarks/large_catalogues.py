"""Large catalogues

The median time of a top ten for a known user, from real fits, beside implicit's ALS on the same log with one BLAS
thread. No public log here has a million items. So those are 25 copies of Gowalla's fitted factors, each number
moved by 5% at random, and implicit scores the same vectors. The flat million have equal norms and offsets, which
is the worst case for the search's bounds. Lists among a million are those of `model="likes"`.
"""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import DATA, Row, als
from benchmarks.interfaces import show, timed
from benchmarks.shops import purchases
from palate.data.ids import Vocabulary
from palate.data.reading.logs import interpret
from palate.evaluate.baselines import target_matrix
from palate.factor import Likes
from palate.factor.factors import item_table
from palate.factor.search import NOISE, OFFSET, VARIANCE

PACKAGES = ("implicit",)
USERS, COPIES = 200, 25


def asking(rec, users, **options):
    for user in users:
        rec.belief(user)
    return timed(lambda turn: rec.recommend(users[turn % len(users)], **options), budget=1)


def real(name, log):
    rows = np.random.default_rng(0).choice(len(log.user_ids), USERS, replace=False)
    users, likes = [log.user_ids.ids[row] for row in rows], target_matrix(log)
    peer = als(likes)
    with threadpool_limits(1, "blas"):
        theirs = timed(
            lambda t: peer.recommend(rows[t % USERS], None, filter_already_liked_items=False)
        )
    default, factors = (
        asking(palate.Recommender(model=model).fit(log), users) for model in (None, "likes")
    )
    figures = f"default {show(default)}, `likes` {show(factors)}; implicit {show(theirs)}"
    return Row(
        f"{name}, {len(log.item_ids):,} items", "≥ 2× faster", figures, theirs >= 2 * default
    )


def million(log, is_flat):
    import implicit

    rng, fitted = np.random.default_rng(0), palate.Recommender(model="likes").fit(log)._state.fitted
    vectors, table = (
        np.tile(own, (COPIES, 1)) for own in (fitted.posterior.vectors, fitted.posterior.table)
    )
    vectors *= 1 + rng.standard_normal(vectors.shape, np.float32) / 20
    offsets = table[:, OFFSET] * (1 + rng.standard_normal(len(table)) / 20)
    if is_flat:
        vectors, offsets = (
            rng.standard_normal(vectors.shape, np.float32) / 500,
            np.full(len(table), 0.002),
        )
    table = item_table(vectors, offsets, table[:, VARIANCE], table[:, NOISE] - table[:, VARIANCE])
    factors = replace(fitted.posterior, vectors=vectors, table=table, known=np.zeros(0, bool))
    ids = np.arange(len(table), dtype=np.int32)
    stub = Vocabulary(range(1000)), Vocabulary(ids.tolist()), ids % 1000, ids
    given = type("Given", (Likes,), {"fit": lambda *_: factors})()
    rec = palate.Recommender(model=given).fit(
        palate.Log(*stub, *interpret(np.ones(len(ids)), "none"))
    )
    rec.update_items({"item": rec.items, "in_stock": rng.random(len(ids)) < 0.5})
    users = [f"u{row}" for row in rng.choice(len(log.user_ids), 60, replace=False)]
    for user in users:
        for item in log.item_rows[log.user_rows == int(user[1:])].tolist():
            rec.observe(user, item, 1)
    tastes, is_exact = np.array([rec.belief(user).mean for user in users], np.float32), True
    for user, taste in zip(users[:10], tastes, strict=False):
        scan = table[:, OFFSET] + vectors @ taste
        scan[[entry.item for entry in rec.history(user)]] = -np.inf
        is_exact &= set(np.argsort(-scan)[:10].tolist()) == set(rec.recommend(user).items)
    with threadpool_limits(1, "blas"):
        peer = implicit.als.AlternatingLeastSquares(factors=vectors.shape[1])
        peer.item_factors, peer.user_factors = vectors, tastes
        theirs = timed(lambda t: peer.recommend(t % 60, None, filter_already_liked_items=False))
    options = {}, {"where": {"in_stock": True}}, {"policy": "ucb"}, {"policy": "thompson"}
    mine, *others = (asking(rec, users, **more) for more in options)
    figures = f"{show(mine)} against {show(theirs)}; {'equal' if is_exact else 'unequal'} to a scan"
    if is_flat:
        yield Row(
            "A million flat items",
            "no slower than implicit's scan",
            figures,
            is_exact and mine <= theirs,
        )
    else:
        is_met = is_exact and mine < 2e-3 and theirs >= 5 * mine
        yield Row("A million items like Gowalla's", "< 2 ms, ≥ 5× faster", figures, is_met)
    yield Row("… with a filter; under `ucb`; under `thompson`", "", "; ".join(map(show, others)))


def run():
    gowalla = palate.read(DATA / "gowalla" / "train.csv.gz")
    yield real("Gowalla", gowalla)
    yield real("Grocery", palate.read(purchases("grocery")))
    for is_flat in (False, True):
        yield from million(gowalla, is_flat)
