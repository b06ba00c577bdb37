"""The study in Uncertainty Guided Recommendation with Bandits (Baccas et al.)."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from palate.compute import Array, steps
from palate.compute.cluster import each
from palate.data.log import Log
from palate.errors import InputError
from palate.evaluate import baselines, metrics, splits
from palate.evaluate.new_users import NEWCOMER, Replay, under_each
from palate.evaluate.splits import Split, Truth
from palate.factor.svi import NNMF, SVINNMF, SVIPMF
from palate.policies import UCB, Decay
from palate.recommender.recommender import Recommender
from palate.reports.comparison import leading
from palate.reports.report import Recommendation, Report
from palate.reports.results import Cell, Figure, Lead, Plot, Section, Series

# Each policy's defaults are the paper's: α = λ = 0.5 and ε = τ = 0.1.
_HEURISTIC = {"exploit": "greedy", "ε-greedy": "epsilon-greedy", "Boltzmann": "boltzmann"}
_GUIDED = {"UCB": "ucb", "Thompson": "thompson", "Entropy": "entropy"}
_FUTURE: dict[str, Any] = {
    "Bayes-UCB": "bayes-ucb",
    "KL-UCB": "kl-ucb",
    "UCB, decaying from 1": UCB(Decay(1.0)),
}
_DEFAULT = "Palate's default"

_PUBLISHED_STARS = {
    "Full": (6110, 11370, 27145, 34174, 21201),
    "Dense": (883, 2025, 4173, 3791, 1386),
}
_PUBLISHED_SIZES = {"Full": (943, 1682), "Dense": (231, 135)}
_PUBLISHED_MSE = {"svi-pmf": 0.958, "svi-nnmf": 0.918, "nnmf": 0.919}
_COLUMNS = ("mean running precision@10", "recall@10", "optimal regret", "CIR")
_PUBLISHED_RANKING = {
    "Dense": {
        "Best": (1.0, 1.0, 0.0, 0),
        "exploit": (0.8220, 0.795, 86.92, 1450),
        "ε-greedy": (0.8170, 0.775, 93.64, 1424),
        "Boltzmann": (0.7774, 0.780, 86.60, 1343),
        "UCB": (0.8305, 0.780, 83.71, 1391),
        "Thompson": (0.7653, 0.735, 103.34, 1433),
        "Entropy": (0.8183, 0.805, 86.11, 1406),
        "Random": (0.7974, 0.745, 102.48, 1654),
        "Worst": (0.0661, 0.080, 159.92, 2198),
    },
    "Full": {
        "Best": (1.0, 1.0, 0.0, 0),
        "exploit": (0.7919, 0.810, 101.72, 1122),
        "ε-greedy": (0.7902, 0.805, 100.35, 1126),
        "Boltzmann": (0.8363, 0.810, 103.44, 1128),
        "UCB": (0.8205, 0.815, 99.55, 1182),
        "Thompson": (0.8400, 0.815, 110.45, 1303),
        "Entropy": (0.8339, 0.830, 97.32, 1205),
        "Random": (0.8694, 0.820, 102.53, 1472),
        "Worst": (0.0108, 0.020, 105.07, 2857),
    },
}


def study(log: Log, finetune: bool = False, iterations: int = 2000, seed: int = 0) -> Report:
    """Every table and figure, with the published values and Palate's default beside them."""
    log = dataclasses.replace(log, scale=log.scale.with_like_at(3))
    sets = {"Dense": dense_subset(log), "Full": log}
    linear, network = SVIPMF(iterations=iterations), SVINNMF(iterations=iterations)
    sections = [_data(sets), _accuracy(log, [linear, network, NNMF(iterations=iterations)], seed)]
    sections += _adaptation(log, (linear, network), finetune, seed)
    for (name, data), figures in zip(sets.items(), ((5, 6, 9, 10), (7, 8, 11, 12)), strict=True):
        sections.append(_twenty_users(name, data, linear, figures, seed))
    sections += [_everyone(name, data, linear, seed) for name, data in sets.items()]
    about = (
        "Baccas, Du, Lin, Soon and Teoh's study, rerun on MovieLens (GroupLens). A positive is a "
        f"rating of 3 or more. Intervals are 95%, over users. Seed {seed}."
    )
    lead: Any = sections[-1].lead
    advice = Recommendation(
        f"With the paper's model, use {lead.ours if lead.gap.low > 0 else lead.rival}",
        lead.is_clear,
        f"Of the policies that explore, {lead.ours} did best on the full data. {lead}",
    )
    return Report(
        "Uncertainty Guided Recommendation with Bandits", about, sections, recommendation=advice
    )


def dense_subset(log: Log) -> Log:
    log = log[(np.bincount(log.user_rows) >= 0.1 * len(log.item_ids))[log.user_rows]]
    counts = np.bincount(log.item_rows)
    positive = np.bincount(log.item_rows, log.liked) / counts
    log = log[
        ((np.abs(positive - 0.5) <= 0.3 + 1e-9) & (counts >= 0.25 * len(log.user_ids)))[
            log.item_rows
        ]
    ]
    if not len(log):
        raise InputError("no item is rated often and diversely enough for the Dense subset")
    return log


def _data(sets: dict[str, Log]) -> Section:
    section = Section(
        "data",
        "Figure 2: the data",
        "Dense keeps the users who rated 10% of all items, and then the items that 25% of them rated "
        "and that at most 80% of those agree are positive, or negative.",
    )
    shares = []
    for name, log in sets.items():
        ours = (
            (len(log.user_ids), len(log.item_ids)),
            np.bincount(log.ratings.astype(int), minlength=6)[1:],
        )
        for label, (size, stars) in (
            (name, ours),
            (f"{name}, published", (_PUBLISHED_SIZES[name], np.array(_PUBLISHED_STARS[name]))),
        ):
            cells = zip(
                ("users", "items", "ratings", *(f"{n} ★" for n in range(1, 6))),
                (*size, stars.sum(), *stars),
                strict=True,
            )
            section.rows[label] = {column: float(value) for column, value in cells}
            shares.append(
                Series(label, [f"{n} ★" for n in range(1, 6)], (stars / stars.sum()).tolist())
            )
    section.plots = [Plot("Share of ratings", "share", "", shares, "bar")]
    return section


def _accuracy(log: Log, recipes: list[Any], seed: int) -> Section:
    split = splits.by_row(log, 0.2, seed)
    test, section = (
        split.test,
        Section("mse", "Figure 3: test MSE", "On a random 20% of the ratings."),
    )
    models = [*recipes, "gibbs", "pmf"]

    def error(model: Any) -> float:
        guess = Recommender(model=model, seed=seed).fit(split.train).predict(test.users, test.items)
        return float(np.mean((guess.mean - test.ratings) ** 2))

    for model, mse in zip(models, each("Accuracy", error, models), strict=True):
        name = getattr(model, "name", model)
        section.rows[name] = {"MSE": mse, "published": _PUBLISHED_MSE.get(name)}
    return section


def _ids(log: Log, rows: Array) -> list[Any]:
    return [log.item_ids.ids[row] for row in rows.tolist()]


def _before_and_after(rec: Recommender, train: Log, truth: Truth) -> Iterator[tuple[Any, float]]:
    """Predictions for all of a user's items, and their entropy, before and after ten ratings."""
    items = _ids(train, truth.items)
    yield rec.predict(NEWCOMER, items), rec.belief(NEWCOMER).entropy
    for item, rating in zip(items[:10], truth.ratings, strict=False):
        rec.observe(NEWCOMER, item, rating)
    yield rec.predict(NEWCOMER, items), rec.belief(NEWCOMER).entropy
    rec.forget(NEWCOMER)


def _adaptation(log: Log, recipes: tuple[SVIPMF, ...], finetune: bool, seed: int) -> list[Section]:
    train, truths, _ = splits.by_user(log, 100, 30, seed)
    truths = [truth for truth in truths if len(truth.items) >= 14]
    fast, tuned = {}, {}
    for recipe in recipes:
        slow = dataclasses.replace(
            recipe, feedback="finetune", finetune_iterations=recipe.iterations // 4
        )
        state = Recommender(model=slow if finetune else recipe, seed=seed).fit(train).state()
        fast[recipe.name] = tuned[f"{recipe.name}, fast"] = Recommender.restore(state, recipe)
        if finetune:
            tuned[f"{recipe.name}, fine-tuned"] = Recommender.restore(state, slow)
        if finetune and recipe.hidden:
            one_rate = dataclasses.replace(slow, learning_rate=slow.network_rate)
            batched = dataclasses.replace(one_rate, finetune_copies=100)
            tuned["… latents at the network's rate"] = Recommender.restore(state, one_rate)
            tuned["… and the user in every batch"] = Recommender.restore(state, batched)
    fast[_DEFAULT] = Recommender("rating", seed=seed).fit(train)

    def table(models: dict[str, Recommender], users: list[Truth]) -> dict[str, dict[str, Cell]]:
        rows: dict[str, dict[str, Cell]] = {}
        for _, (name, rec) in zip(steps("Adaptation", len(models)), models.items(), strict=True):
            found = np.array(
                [
                    [
                        (np.mean((guess.mean - truth.ratings)[10:] ** 2), entropy)
                        for guess, entropy in _before_and_after(rec, train, truth)
                    ]
                    for truth in users
                ]
            )
            before, after = found[:, 0], found[:, 1]
            rows[name] = {
                "MSE before": float(before[:, 0].mean()),
                "MSE after": float(after[:, 0].mean()),
                "fall, %": Figure.of(100 * (before - after)[:, 0] / before[:, 0].mean()),
                "entropy change": Figure.of((after - before)[:, 1]),
            }
        return rows

    method = "held-out users give ten ratings. MSE is on their other items, and entropy is their belief's."
    section = Section(
        "adaptation",
        "Figure 4: before and after feedback",
        f"{len(truths)} {method} The plots follow one user; the dotted line is their real rating.",
        table(fast, truths),
    )
    truth, grid = truths[0], np.linspace(0.5, 5.5, 100)
    guesses = {
        name: [guess for guess, _ in _before_and_after(fast[name], train, truth)]
        for name in (r.name for r in recipes)
    }
    for at in (0, 1, 2, 3, 10, 11, 12, 13):
        curves = [
            Series(
                f"{name}, {when}",
                grid.tolist(),
                (
                    np.exp(-(((grid - g.mean[at]) / g.std[at]) ** 2) / 2)
                    / g.std[at]
                    / np.sqrt(2 * np.pi)
                ).tolist(),
                dashed=when == "before",
            )
            for name, both in guesses.items()
            for when, g in zip(("before", "after"), both, strict=True)
        ]
        title = f"{fast[_DEFAULT].title(_ids(train, truth.items)[at])}: {'rated' if at < 10 else 'not shown'}"
        section.plots.append(
            Plot(title, "expected rating", "density", curves, marks=[float(truth.ratings[at])])
        )
    if not finetune:
        return [section]
    slow_section = Section(
        "finetune",
        "Fine-tuning against fast updates",
        f"{len(truths[:24])} {method}",
        table(tuned, truths[:24]),
    )
    replay = Replay(truths[:3], 10)
    for name in ("svi-pmf, fast", "svi-pmf, fine-tuned"):
        regrets = replay.regrets(replay.by_policy(tuned[name], train))
        slow_section.rows[name]["regret, 3 users × 10 picks"] = float(regrets.sum(axis=1).mean())
    return [section, slow_section]


def _play(
    split: Split, replay: Replay, recipe: SVIPMF, seed: int, tracing: bool = False
) -> tuple[dict[str, list[Array]], dict[str, list[Any]]]:
    """Each policy's picks; and if `tracing`, the MSE on unseen items and the entropy at each step."""

    def play(rec: Recommender) -> tuple[list[Array], list[Any]]:
        trail = []

        def trace(truth: Truth, order: list[int]) -> None:
            rest = np.delete(np.arange(len(truth.items)), order)
            guess = rec.predict(NEWCOMER, _ids(split.train, truth.items[rest]))
            error = np.mean((guess.mean - truth.ratings[rest]) ** 2) if len(rest) else np.nan
            trail.append((error, rec.belief(NEWCOMER).entropy))

        return replay.by_policy(rec, split.train, trace if tracing else None), trail

    fitted = Recommender(model=recipe, seed=seed).fit(split.train)
    played = under_each("Replay", fitted, {**_HEURISTIC, **_GUIDED, **_FUTURE}, play)
    orders = {name: order for name, (order, _) in played.items()}
    orders[_DEFAULT] = replay.by_policy(
        Recommender("rating", seed=seed).fit(split.train), split.train
    )
    means, rng = baselines.item_mean(split.train), np.random.default_rng(seed)
    orders["item mean"] = replay.by_score(lambda truth: means[truth.items])
    orders["Random"] = replay.by_score(lambda truth: rng.random(len(truth.items)))
    return orders, {name: trail for name, (_, trail) in played.items()}


def _twenty_users(
    name: str, log: Log, recipe: SVIPMF, figures: tuple[int, ...], seed: int
) -> Section:
    split = splits.by_user(log, 20, 100 if name == "Full" else 51, seed)
    replay = Replay.of(split)
    played, traces = _play(split, replay, recipe, seed, tracing=True)
    orders = {
        "Best": replay.by_score(lambda truth: truth.ratings),
        **played,
        "Worst": replay.by_score(lambda truth: -truth.ratings),
    }
    section = Section(
        f"ranking_{name.lower()}",
        f"§6.3 and its figures: {name}",
        f"{len(replay.truths)} users and {replay.length} picks, with svi-pmf; published values are in "
        "brackets. CIR is summed over users. The paper's mAP is the mean running precision. Its first "
        "three columns are not reliable: there Random can beat every policy.",
    )
    for method, order in orders.items():
        hits, relevant = replay.hits(order)
        ours = (
            metrics.mean_running_precision(hits).mean(),
            metrics.capped_recall(hits, relevant).mean(),
            replay.discounted(order).mean(),
            replay.regrets(order).sum(),
        )
        published = _PUBLISHED_RANKING[name].get(method, (None,) * 4)
        section.rows[method] = {
            column: f"{value:.4g}" + ("" if theirs is None else f" ({theirs:g})")
            for column, value, theirs in zip(_COLUMNS, ours, published, strict=True)
        }
    groups = {"heuristic": [*_HEURISTIC], "distribution-based": ["exploit", *_GUIDED]}
    for figure, (group, methods) in zip(figures, groups.items(), strict=False):
        curves = [
            Series.of(m, replay.regrets(orders[m]).cumsum(axis=1), m == "Random")
            for m in (*methods, _DEFAULT, "Random")
        ]
        section.plots.append(
            Plot(
                f"Figure {figure}: regret of {group} policies",
                "picks",
                "regret a user",
                leading(curves, False, len(curves)),
            )
        )
    for at, measure in enumerate(("MSE on unseen items", "entropy of the user's belief")):
        values = {
            m: np.array(traces[m])[:, at].reshape(len(replay.truths), -1)
            for m in (*_HEURISTIC, *_GUIDED)
        }
        curves = [Series.of(m, v[:, ~np.isnan(v).any(axis=0)]) for m, v in values.items()]
        section.plots.append(
            Plot(
                f"Figure {figures[2 + at]}: {measure}",
                "picks",
                measure,
                [dataclasses.replace(c, reach=None) for c in curves],
            )
        )
    return section


def _everyone(name: str, log: Log, recipe: SVIPMF, seed: int, folds: int = 5) -> Section:
    """Every user with enough ratings is held out once."""
    counts = np.bincount(log.user_rows)
    length = min(50, int(np.quantile(counts, 0.4 if name == "Full" else 0.2)))
    users = np.random.default_rng(seed).permutation(np.flatnonzero(counts >= length))

    def play(fold: int) -> dict[str, Array]:
        held = np.isin(log.user_rows, users[fold::folds])
        split = splits.hold_out(log, ~held, held)
        replay = Replay([truth for truth in split.truths if len(truth.items) >= length], length)
        orders, _ = _play(split, replay, recipe, seed)
        return {method: replay.regrets(order).sum(axis=1) for method, order in orders.items()}

    parts = each("All users", play, range(folds))
    regrets = {method: np.concatenate([part[method] for part in parts]) for method in parts[0]}
    gaps = {method: np.subtract(values, regrets["exploit"]) for method, values in regrets.items()}
    explorers = [method for method in (*_HEURISTIC, *_GUIDED, *_FUTURE) if method != "exploit"]
    gains = {method: Figure.of(-gaps[method], 1 - 0.05 / len(explorers)) for method in explorers}
    better = ", ".join(method for method, gain in gains.items() if gain.low > 0)
    worse = ", ".join(method for method, gain in gains.items() if gain.high < 0)
    figures = {method: Figure.of(gap) for method, gap in gaps.items()}
    best = max(gains, key=lambda method: gains[method].mean)
    shown = {method: figures[method] for method in (*explorers, _DEFAULT, "item mean")}
    return Section(
        f"exploration_{name.lower()}",
        f"Does exploration help? {name}",
        f"All {len(gaps['exploit'])} users with {length} ratings or more, held out in "
        f"{folds} folds, for {length} picks.",
        {m: {"regret": Figure.of(regrets[m]), "beyond exploit's": figures[m]} for m in regrets},
        f"Clearly better than exploiting: {better or 'no policy'}. Clearly worse: {worse or 'none'}.",
        [Plot.of_figures("Regret beyond exploit's", "regret a user (lower is better)", shown, [0])],
        Lead(
            best,
            "exploit",
            "regret",
            gains[best],
            float(regrets["exploit"].mean()),
            len(gaps[best]),
        ),
    )
