"""New users, ratings and speed

The protocols are those of [`palate evaluate`](guides/evaluating.md). A gain is likes beyond
popularity's. EASE has the same graded likes, and is tuned on the very users that it is tested on.
Splits are at random, with no times or attributes. The 30-user log is a sample of ml-100k, tested on
200 other users. A like on Jester is a rating above 0. The step is that of `model="likes"`, and
implicit's is its `recommend(recalculate_user=True)` on a history that is already a sparse row.
"""

import contextlib
import dataclasses
import io
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import palate
from benchmarks.common import (
    DATA,
    SEEDS,
    Row,
    accuracy,
    alone,
    als,
    command,
    log,
    rating_split,
    rmse,
    seconds,
)
from palate.evaluate import baselines, known_users, new_users, splits

PACKAGES = ("implicit", "myfm")
DEFAULT = {"Palate": "balanced"}


def bare(name):
    """With no more than the baselines have."""
    return dataclasses.replace(log(name).undated(), item_table=None)


def means(sections):
    sections = list(sections)
    return lambda row, column: np.mean(
        [getattr(c := s.rows[row][column], "mean", c) for s in sections]
    )


def open_catalogue(name, policies=DEFAULT):
    def one(seed):
        if name == "30 users":
            whole, users = bare("ml-100k"), np.random.default_rng(seed).permutation(943)
            split = splits.hold_out(
                whole, *(np.isin(whole.user_rows, u) for u in (users[:30], users[30:230]))
            )
        else:
            split = splits.by_user(bare(name), 200, 20, seed)
        return new_users.open_catalogue(
            palate.Recommender(seed=seed).fit(split.train), split, policies
        )

    return means(map(one, SEEDS))


def quality():
    gaps = {}
    for name in ("ml-100k", "ml-1m", "lastfm-2k", "ml-latest-small", "jester", "30 users"):
        mean = open_catalogue(name)
        gaps[name] = mean("Palate", "chance said, first 10") - mean("Palate", "precision@10")
        for at, goal in ((10, 2), (40, 1.3)):
            ours, ease, popular = (
                mean(m, f"likes at {at}") for m in ("Palate", "EASE (tuned)", "popularity")
            )
            figures = f"{ours:.2f} likes; EASE {ease:.2f}, popularity {popular:.2f}"
            if name in ("ml-100k", "ml-1m"):
                ratio = (ours - popular) / (ease - popular)
                yield Row(
                    f"Gain at {at}, {name}",
                    f"≥ {goal}× EASE's",
                    f"{ratio:.2f}×: {figures}",
                    ratio >= goal,
                )
            elif at == 40:
                met = ours >= max(popular, 0.98 * ease)
                yield Row(f"Likes at 40, {name}", "≥ popularity, ≥ 0.98× EASE", figures, met)
    listed = ", ".join(f"{name} {gap:+.3f}" for name, gap in gaps.items())
    yield Row(
        "Chance said minus rate seen, first ten",
        "within 0.05",
        listed,
        max(map(abs, gaps.values())) <= 0.05,
    )
    names = ("balanced", "ucb", "entropy", "epsilon-greedy", "thompson", "boltzmann")
    mean = open_catalogue("ml-100k", {name: name for name in names})
    yield Row(
        "Likes at 40 by policy, ml-100k",
        "",
        ", ".join(f"{n} {mean(n, 'likes at 40'):.2f}" for n in names),
    )

    jester = log("jester")
    complete = jester[(np.bincount(jester.user_rows) == 100)[jester.user_rows]]
    for name, whole in (("ml-100k", log("ml-100k")), ("jester, complete users", complete)):
        held = [splits.by_user(whole, 100, 100, seed) for seed in SEEDS]
        mean = means(
            new_users.rated_replay(palate.Recommender("rating").fit(s.train), s, DEFAULT)
            for s in held
        )
        ours, theirs = mean("Palate", "regret"), mean("item mean", "regret")
        figures = f"{ours / theirs:.3f}: {ours:.1f} against {theirs:.1f}"
        yield Row(f"Replay regret, {name}", "≤ 0.90× item mean's", figures, ours <= 0.9 * theirs)
    for name, goal in (("u1", 0.885), ("ml-1m", 0.822)):
        error, covered = accuracy(name)
        yield Row(f"RMSE, {name}", f"≤ {goal}", f"{error:.4f}", error <= goal)
        yield Row(
            f"90% interval holds, {name}", "87 to 93%", f"{covered:.1%}", 0.87 <= covered <= 0.93
        )
    for name in ("ml-100k", "ml-1m", "lastfm-2k", "ml-latest-small"):
        held = [splits.by_row(bare(name), 0.2, seed) for seed in SEEDS]
        mean = means(
            known_users.warm_ranking(palate.Recommender().fit(s.train), s, DEFAULT) for s in held
        )
        ours, ease = mean("Palate", "NDCG@10"), mean("EASE (tuned)", "NDCG@10")
        figures = f"{ours / ease:.3f}×: {ours:.3f} against {ease:.3f}"
        yield Row(f"Warm NDCG@10, {name}", "≥ 1× EASE's", figures, ours >= ease)
    for share in (0.05, 0.2):
        thin = bare("ml-1m")[np.random.default_rng(0).random(len(log("ml-1m"))) < share]
        held = [splits.by_row(thin, 0.2, seed) for seed in SEEDS]
        mean = means(
            known_users.warm_ranking(palate.Recommender().fit(s.train), s, DEFAULT) for s in held
        )
        found = (mean(name, "NDCG@10") for name in ("Palate", "EASE (tuned)", "popularity"))
        figures = "{:.4f}; EASE {:.4f}, popularity {:.4f}".format(*found)
        yield Row(f"Warm NDCG@10, {share:.0%} of ml-1m's rows", "", figures)


def step_time():
    rec, likes = (
        palate.Recommender(model="likes").fit(log("ml-100k")),
        scipy.sparse.csr_matrix(baselines.target_matrix(log("ml-100k"))),
    )
    users = iter(range(10**6, 10**7))

    def play(reading):
        for _ in range(100):
            user = f"new-{next(users)}"
            for step in range(40):
                slate = rec.recommend(user, 1)
                if reading:
                    slate.mean, slate.std  # noqa: B018
                rec.observe(user, slate.items[0], 1 if step % 3 else 5)

    mine, with_means = (seconds(lambda: play(reading), 9) / 4000 for reading in (False, True))
    rows = [likes[row] for row in np.argsort(np.diff(likes.indptr))[200:400]]
    yield Row(
        "`recommend` + `observe`, reading `mean` and `std` too", "", f"{with_means * 1e6:.1f} µs"
    )
    for label, settings in (("its defaults", {}), ("32 factors", {"factors": 32})):
        model = als(likes, **settings)
        with threadpool_limits(1, "blas"):
            theirs = (
                seconds(
                    lambda m=model: [m.recommend(0, row, 1, recalculate_user=True) for row in rows],
                    9,
                )
                / 200
            )
        figures = f"{theirs / mine:.1f}×: {mine * 1e6:.1f} µs against {theirs * 1e6:.0f}"
        yield Row(
            f"`recommend` + `observe`, implicit at {label}",
            "≥ 3× faster",
            figures,
            theirs >= 3 * mine,
        )


def fit_times():
    import myfm

    for name, rank in (("ml-100k", 10), ("ml-1m", 32)):
        (train, test), whole = rating_split(name), log(name)

        def one_hot(part, whole=whole):
            sides = ((whole.user_ids, part.users), (whole.item_ids, part.items))
            return scipy.sparse.hstack(
                [scipy.sparse.identity(len(v), format="csr")[v.find(i)] for v, i in sides]
            ).tocsr()

        peer, inputs = myfm.MyFMRegressor(rank=rank), one_hot(train)
        shapes = [len(whole.user_ids), len(whole.item_ids)]
        with contextlib.redirect_stderr(io.StringIO()):
            theirs = seconds(
                lambda: peer.fit(
                    inputs, train.ratings, n_iter=200, n_kept_samples=195, group_shapes=shapes
                ),
                1,
            )
        rec = palate.Recommender("rating")
        mine = seconds(lambda: rec.fit(train))
        errors = (
            rmse(rec.predict(test.users, test.items).mean, test),
            rmse(peer.predict(one_hot(test)).clip(1, 5), test),
        )
        figures = (
            f"{theirs / mine:.0f}×: {mine:.2f} s against {theirs:.1f}; RMSE {errors[0]:.4f} "
            f"against {errors[1]:.4f}"
        )
        yield Row(
            f"Rating fit, {name}",
            "≥ 10× faster than myFM, lower RMSE",
            figures,
            theirs >= 10 * mine and errors[0] < errors[1],
        )
    likes = baselines.target_matrix(log("ml-1m"))
    mine, theirs = (
        seconds(lambda: palate.Recommender(model="likes").fit(log("ml-1m"))),
        seconds(lambda: als(likes)),
    )
    yield Row(
        "Fit of `likes`, ml-1m",
        "≥ 2× faster than implicit",
        f"{theirs / mine:.1f}×: {mine:.2f} s against {theirs:.2f}",
        theirs >= 2 * mine,
    )


def commands():
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.palate"
        taken = seconds(
            lambda: command("evaluate", DATA / "ml-100k", "-o", Path(folder) / "report.html"), 1
        )
        yield Row("`palate evaluate`, ml-100k", "< 30 s", f"{taken:.1f} s", taken < 30)
        command("fit", DATA / "ml-1m", "-o", model)
        taken = seconds(lambda: command("recommend", model, 1))
        yield Row(
            "`palate recommend`, ml-1m, whole process", "< 1.5 s", f"{taken:.2f} s", taken < 1.5
        )
    for objective in ("like", "rating"):
        (peak,) = alone(
            f"import palate; palate.Recommender({objective!r}).fit({str(DATA / 'ml-1m')!r})"
        )
        yield Row(
            f"Peak memory to read and fit ml-1m, {objective}", "< 1 GB", f"{peak:.2f} GB", peak < 1
        )


def run():
    for part in (step_time, fit_times, commands, quality):
        yield from part()
