"""A living catalogue

Launches are on ml-100k, unless another log is named, and items are added in a random order. With
old and new items both on offer, half of the old items' rows are kept from the fit, so that there is
something old left to like. Hindsight shows everyone the 20 most liked items. An impression log shows
up to 6,000 users a random few of up to 500 items, and a like is a click. Generated logs have long-tailed users and
items, and ratings of rank 8; a dated one gives each row a random day in three years.
Memory is the whole process's peak, the log included.
"""

import dataclasses
import logging
import time

import numpy as np

import palate
from benchmarks.common import SEEDS, Row, alone, log, rating_split, rmse
from palate.data.ids import Vocabulary
from palate.data.reading.logs import interpret
from palate.evaluate.baselines import target_matrix
from palate.evaluate.launch import Launch
from palate.policies.scores import top_places

PACKAGES = ("implicit",)


def launches():
    found = {}
    for seed in SEEDS:
        world, mixed = (Launch(log("ml-100k"), seed, hidden=share) for share in (0, 0.5))
        genres = {"genres": world.features(world.log.item_table)["genres"]}
        runs = {
            "plain": (world, None, "balanced"),
            "genres": (world, genres, "balanced"),
            "greedy": (world, None, "greedy"),
            "mixed": (mixed, None, "balanced"),
            "never": (mixed, None, palate.policies.Balanced(new_share=0)),
        }
        for name, (launch, features, policy) in runs.items():
            rec = palate.Recommender(policy=policy, seed=seed).fit(launch.train)
            rec.add_items(launch.new_ids, features)
            options = {"candidates": launch.new_ids} if launch is world else {}
            found.setdefault(name, []).append(launch.by_recommender(rec, **options).mean())
        found.setdefault("beta", []).append(world.tuned_beta_thompson().mean())
    m = {name: np.mean(values) for name, values in found.items()}
    yield Row(
        "Launch, likes a visit",
        "≥ 0.28",
        f"{m['plain']:.3f}; greedy {m['greedy']:.3f}, tuned Beta-Thompson {m['beta']:.3f}",
        m["plain"] >= 0.28,
    )
    yield Row("… with genres", "higher again", f"{m['genres']:.3f}", m["genres"] > m["plain"])
    yield Row(
        "Old and new both on offer",
        "above never showing a new item",
        f"{m['mixed']:.3f} against {m['never']:.3f}",
        m["mixed"] > m["never"],
    )


def with_no_log(name, seed):
    """Likes a visit: Palate's, tuned Beta-Thompson's, and hindsight's."""
    launch = Launch(log(name), seed, new_share=1)
    rec = palate.Recommender(seed=seed, like_at=log(name).scale.like_at)
    rec.add_items(launch.new_ids)
    rates = np.bincount(
        [item for own in launch.likes for item in own], minlength=len(launch.is_new)
    )
    hindsight = np.sort(rates[launch.new])[-launch.rounds :].mean() / len(launch.likes)
    return launch.by_recommender(rec).mean(), launch.tuned_beta_thompson().mean(), hindsight


def no_log():
    for name in ("ml-100k", "ml-1m", "ml-latest-small", "lastfm-2k", "jester"):
        runs = np.array([with_no_log(name, seed) for seed in range(13 if name == "ml-100k" else 3)])
        mine, beta, hindsight = runs[:3].mean(axis=0)
        figures = f"{mine:.3f} against {beta:.3f}; hindsight {hindsight:.3f}"
        yield Row(f"No log at all, {name}", "above tuned Beta-Thompson", figures, mine > beta)
        if name == "ml-100k":
            others = np.divide(*runs[3:, :2].mean(axis=0))
            figures = f"{mine / beta:.2f}×; {others:.2f}× over ten other seeds"
            yield Row("… as a multiple", "aim: 1.3×", figures, mine >= 1.3 * beta)


def from_impressions(name, each, seed):
    """The share of likes in five unseen items: Palate's, and those with the best rates."""
    rng, likes = np.random.default_rng(seed), target_matrix(log(name))
    likes = likes[:6000][:, rng.permutation(likes.shape[1])[:500]].toarray() > 0
    shown = rng.random(likes.shape) < each / likes.shape[1]
    users, items = shown.nonzero()
    rec = palate.Recommender(policy="greedy", seed=seed)
    rec.fit({"user": users, "item": items, "clicked": likes[shown]})
    rates = ((likes & shown).sum(axis=0) + 10 * likes[shown].mean()) / (shown.sum(axis=0) + 10)
    hits = [
        [
            own[rec.recommend(user, 5, exclude=seen.nonzero()[0]).items],
            own[top_places(rates - seen, 5)],
        ]
        for user, (own, seen) in enumerate(zip(likes, shown, strict=True))
    ]
    return np.mean(hits, axis=(0, 2))


def impressions():
    for name, each in (("ml-1m", 8), ("ml-1m", 40), ("ml-1m", 150), ("jester", 20)):
        mine, plain = np.mean([from_impressions(name, each, seed) for seed in SEEDS], axis=0)
        measure = f"Likes in a top 5, from {each} impressions a user, {name}"
        yield Row(measure, "", f"{mine:.3f}; by click rate {plain:.3f}")


def with_features():
    (train, test), whole = rating_split("u1"), log("ml-100k")
    fits = [
        palate.Recommender("rating", seed=s).fit(
            train, items=whole.item_table, users=whole.user_table
        )
        for s in SEEDS
    ]
    plain, timed = (
        np.mean([rmse(rec.predict(test.users, test.items, t).mean, test) for rec in fits])
        for t in (None, test.times)
    )
    yield Row(
        "RMSE on u1 with features and times",
        "≤ 0.875",
        f"{timed:.4f}; {plain:.4f} without the times",
        timed <= 0.875,
    )


def generated(rows):
    """160,000 users and 60,000 items at 25 million rows, and in proportion below that."""
    rng, users, items = np.random.default_rng(0), rows * 160 // 25_000, rows * 60 // 25_000
    counts = rng.lognormal(0, 1, users)
    counts = (1 + counts / counts.sum() * rows).clip(0, items // 2).astype(int)
    fame, ratings, picks = np.cumsum(1 / (np.arange(items) + 50.0)), [], []
    vectors = rng.normal(0, 0.5, (items, 8))
    for count in counts:
        drawn = np.unique(fame.searchsorted(fame[-1] * rng.random(2 * count)))
        picks.append(rng.permutation(drawn)[:count].astype(np.int32))
        ratings.append(
            np.rint(
                3.5
                + vectors[picks[-1]] @ rng.normal(0, 0.5, 8)
                + rng.normal(0, 0.8, len(picks[-1]))
            ).clip(1, 5)
        )
    owners = np.repeat(np.arange(users, dtype=np.int32), list(map(len, picks)))
    columns = interpret(np.concatenate(ratings), "ratings")
    return palate.Log(
        Vocabulary(range(users)), Vocabulary(range(items)), owners, np.concatenate(picks), *columns
    )


def timed_fit(rows, what):
    from benchmarks.common import als

    logging.disable()
    data = generated(rows)
    if what == "dated":  # over three years, a visit a day
        days = np.random.default_rng(1).integers(3 * 365, size=len(data))
        data, what = dataclasses.replace(data, times=1.6e9 + 86_400.0 * days), "like"
    likes = target_matrix(data) if what == "implicit" else palate.Recommender(what).fit(data[:5000])
    start = time.perf_counter()
    als(likes) if what == "implicit" else palate.Recommender(what).fit(dataclasses.replace(data))
    print(len(data), time.perf_counter() - start)


def scale():
    def run(rows, what):
        return alone(f"from benchmarks.catalogue import timed_fit; timed_fit({rows}, {what!r})")

    _, theirs, _ = run(25_000_000, "implicit")
    for what in ("like", "dated", "rating"):
        (_, small_time, small_peak), (rows, taken, peak) = (
            run(2_500_000, what),
            run(25_000_000, what),
        )
        figures, measure = (
            f"{taken:.1f} s, {peak:.1f} GB",
            f"{what.replace('dated', 'dated like').capitalize()} fit, {rows / 1e6:.1f} million rows",
        )
        if what != "rating":
            yield Row(
                measure,
                "no slower than implicit, < 6 GB",
                f"{figures}; implicit {theirs:.1f} s",
                theirs >= taken and peak < 6,
            )
        else:
            yield Row(measure, "< 5 minutes, < 6 GB", figures, taken < 300 and peak < 6)
        growth = taken / small_time, peak / small_peak
        yield Row(
            "… against a tenth of the rows",
            "≤ 12× time and memory",
            "{:.1f}× time, {:.1f}× memory".format(*growth),
            max(growth) <= 12,
        )


def run():
    for part in (scale, launches, no_log, impressions, with_features):
        yield from part()
