"""Protocols in which held-out users respond to one recommendation at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.compute.cluster import each
from palate.compute.processes import forked
from palate.data.ids import Id
from palate.data.log import Log
from palate.data.scale import Outcome
from palate.evaluate import baselines, metrics
from palate.evaluate.splits import Split, Truth, is_dated
from palate.policies import Policy, resolve
from palate.policies.picks import is_builtin
from palate.policies.scores import top_places
from palate.recommender.recommender import Recommender
from palate.reports.comparison import judge, leading
from palate.reports.results import Cell, Figure, Plot, Section, Series

BASELINES = (
    *("popularity", "recent popularity", "own frequency", "item mean", "random order"),
    *("EASE (tuned)", "item-kNN", "item-kNN (tuned)", "ALS", "ALS × recent popularity"),
)
NEWCOMER = "held-out user"
type Policies = Mapping[str, str | Policy]


def map_for(rec: Recommender, policies: Iterable[str | Policy]) -> Any:
    """Someone's own code may use a library that does not survive a fork."""
    return forked if all(map(is_builtin, [rec.model, *map(resolve, policies)])) else map


def under_each[T](
    task: str, rec: Recommender, policies: Policies, play: Callable[[Recommender], T]
) -> dict[str, T]:
    """Each policy plays on a copy of its own, so no result depends on the others or on where it ran."""
    jobs = list(policies.values())
    results = each(task, lambda policy: play(rec.copy(policy)), jobs, map_for(rec, jobs))
    return dict(zip(policies, results, strict=True))


def responder(rec: Recommender, log: Log, user: Id, truth: Truth) -> Callable[[Id, int], None]:
    """A function that gives a user's true feedback on an item, and a skip where they have none."""
    truths = dict(
        zip(
            truth.items.tolist(),
            zip(truth.ratings.tolist(), truth.outcomes, strict=True),
            strict=True,
        )
    )
    events = {strength: name for name, strength in log.scale.strengths.items()}

    def respond(item: Id, row: int) -> None:
        value, kind = truths.get(row, (0.0, Outcome.MISSED))
        if kind == Outcome.MISSED:
            rec.skip(user, item)
        elif log.scale.values == "events":
            rec.observe(user, item, event=events[value])
        else:
            rec.observe(user, item, float(value > 0) if log.scale.impressions else value)

    return respond


def session(
    rec: Recommender, log: Log, truth: Truth, length: int, among: list[Id] | None = None
) -> Iterator[tuple[int, float]]:
    """Each pick's row and predicted mean, yielded after the feedback. The user is then forgotten."""
    respond, rows = responder(rec, log, NEWCOMER, truth), log.item_ids.rows
    # A view leaves an item on offer, but the protocols show nothing twice.
    shown: list[Id] | None = [] if log.scale.values == "events" else None
    for _ in range(length):
        slate = rec.recommend(NEWCOMER, 1, candidates=among, exclude=shown)
        (item,) = slate.items
        respond(item, rows[str(item)])
        if shown is not None:
            shown.append(item)
        yield rows[str(item)], slate.mean[0]
    rec.forget(NEWCOMER)


def hits_of(picks: Array, truths: list[Truth]) -> Array:
    return np.array([np.isin(row, t.items[t.liked]) for row, t in zip(picks, truths, strict=True)])


def ranking_cells(hits: Array, relevant: Array) -> dict[str, Cell]:
    k = hits.shape[1]
    return {
        f"precision@{k}": Figure.of(metrics.precision(hits)),
        f"recall@{k}": Figure.of(metrics.recall(hits, relevant)),
        f"mAP@{k}": Figure.of(metrics.average_precision(hits, relevant)),
        f"NDCG@{k}": Figure.of(metrics.ndcg(hits, relevant)),
    }


def calibration(
    predicted: Array, observed: Array, title: str, what: str, name: str = "Palate"
) -> Plot:
    bins = np.array_split(np.argsort(predicted), int(np.clip(len(predicted) // 40, 1, 10)))
    x, y = ([float(values[rows].mean()) for rows in bins] for values in (predicted, observed))
    return Plot(title, f"predicted {what}", f"observed {what}", [Series(name, x, y)], "calibration")


def _ease_sessions(split: Split, length: int) -> Array:
    """EASE at the penalty that does best on these very users, which flatters it."""
    tries, popular = [], baselines.popularity(split.train)
    everyone = np.arange(len(split.truths))
    targets = np.zeros((len(everyone), len(popular)), np.float32)
    for own, truth in zip(targets, split.truths, strict=True):
        own[truth.items] = split.train.scale.liking(truth.ratings, truth.outcomes)
    for items, weights in baselines.ease(split.train):
        likes = targets[:, items]
        scores, picks = np.tile(1e-9 * popular[items], (len(likes), 1)), []
        for _ in range(length):
            pick = scores.argmax(axis=1)
            scores[everyone, pick] = -np.inf
            scores += likes[everyone, pick][:, None] * weights[pick]
            picks.append(items[pick])
        tries.append(np.transpose(picks))
    return max(tries, key=lambda picks: hits_of(picks, split.truths).sum())


def open_catalogue(rec: Recommender, split: Split, policies: Policies, length: int = 40) -> Section:
    """`rec` is fitted on `split.train`, for likes."""
    train, truths, _ = split
    n_items, rng = len(train.item_ids), np.random.default_rng(rec.seed)
    length = min(length, max(1, n_items // 2))

    def play(own: Recommender) -> Array:
        return np.array([list(session(own, train, truth, length)) for truth in truths])

    played = under_each("Open catalogue", rec, policies, play)
    picks = {name: sessions[..., 0].astype(int) for name, sessions in played.items()}
    means = {name: sessions[..., 1] for name, sessions in played.items()}
    picks["popularity"] = np.tile(top_places(baselines.popularity(train), length), (len(truths), 1))
    if is_dated(train):
        picks["recent popularity"] = np.tile(
            top_places(baselines.lately(train), length), (len(truths), 1)
        )
    picks["EASE (tuned)"] = _ease_sessions(split, length)
    picks["random order"] = np.array([rng.choice(n_items, length, replace=False) for _ in truths])

    hits = {name: hits_of(rows, truths) for name, rows in picks.items()}
    relevant, early = np.array([truth.liked.sum() for truth in truths]), min(10, length)
    section = Section(
        "open_catalogue",
        "New users, open catalogue",
        f"{len(truths)} held-out users each get {length} recommendations, one at a time, from all "
        f"{n_items:,} items. They give their real feedback, or skip an item that they never took up.",
    )
    for name, hit in hits.items():
        section.rows[name] = {
            **{f"likes at {at}": Figure.of(hit[:, :at].sum(axis=1)) for at in (early, length)},
            **ranking_cells(hit[:, :early], relevant),
            "coverage": len(np.unique(picks[name])) / n_items,
            f"chance said, first {early}": float(means[name][:, :early].mean())
            if name in means
            else None,
        }
    gains = [
        Series.of(name, (hit.astype(int) - hits["popularity"]).cumsum(axis=1), name in BASELINES)
        for name, hit in hits.items()
        if hit.sum() > hits["popularity"].sum() / 2
    ]
    curves = [Series.of(name, hit.cumsum(axis=1), name in BASELINES) for name, hit in hits.items()]
    first = next(iter(policies))
    section.plots = [
        Plot("Likes so far", "recommendations", "likes a user", leading(curves)),
        *(
            [Plot("Likes beyond popularity's", "recommendations", "gain a user", leading(gains))]
            if gains
            else []
        ),
        calibration(
            means[first].ravel(),
            hits[first].ravel(),
            f"Calibration of {first}",
            "chance of a like",
            first,
        ),
    ]
    likes = {name: hit.sum(axis=1) for name, hit in hits.items()}
    return judge(section, likes, f"likes at {length}", baselines=BASELINES)


class Replay(NamedTuple):
    truths: list[Truth]
    length: int

    @classmethod
    def of(cls, split: Split, length: int = 50) -> Replay:
        """Rated items only, and as many picks as most users can fill."""
        truths = []
        for truth in split.truths:
            rated = split.train.scale.is_rated(truth.ratings, truth.outcomes)
            truths.append(Truth(truth.user, *(column[rated] for column in truth[1:])))
        length = min(length, max(1, int(np.quantile([len(truth.items) for truth in truths], 0.25))))
        return cls([truth for truth in truths if len(truth.items) >= length], length)

    def by_policy(
        self,
        rec: Recommender,
        log: Log,
        after_each: Callable[[Truth, list[int]], None] | None = None,
    ) -> list[Array]:
        """Each user's picks, as places in their truth."""
        orders = []
        for truth in self.truths:
            among = [log.item_ids.ids[row] for row in truth.items.tolist()]
            places, order = {row: at for at, row in enumerate(truth.items.tolist())}, []
            for row, _ in session(rec, log, truth, self.length, among):
                order.append(places[row])
                if after_each:
                    after_each(truth, order)
            orders.append(np.array(order))
        return orders

    def by_score(self, score: Callable[[Truth], Array]) -> list[Array]:
        return [top_places(score(truth), self.length) for truth in self.truths]

    def regrets(self, orders: list[Array]) -> Array:
        return np.array(
            [metrics.regrets(t.ratings, o) for t, o in zip(self.truths, orders, strict=True)]
        )

    def discounted(self, orders: list[Array]) -> Array:
        pairs = zip(self.truths, orders, strict=True)
        return np.array([metrics.discounted_regret(truth.ratings, order) for truth, order in pairs])

    def hits(self, orders: list[Array]) -> tuple[Array, Array]:
        """Likes among the first ten picks, and how many each user had to find."""
        hits = [truth.liked[order[:10]] for truth, order in zip(self.truths, orders, strict=True)]
        return np.array(hits), np.array([truth.liked.sum() for truth in self.truths])


def rated_replay(rec: Recommender, split: Split, policies: Policies) -> Section:
    """`rec` is fitted on `split.train`, for ratings."""
    replay, rng = Replay.of(split), np.random.default_rng(rec.seed)
    section = Section(
        "rated_replay",
        "New users, among items that they rated",
        f"{len(replay.truths)} held-out users each get {replay.length} picks from the items that they "
        "rated. Regret sums the best rating still available minus the one received; lower is better.",
    )
    if not replay.truths:
        return section
    orders = under_each("Rated replay", rec, policies, lambda r: replay.by_policy(r, split.train))
    means, popular = baselines.item_mean(split.train), baselines.popularity(split.train)
    orders["item mean"] = replay.by_score(lambda truth: means[truth.items])
    orders["popularity"] = replay.by_score(lambda truth: popular[truth.items])
    orders["random order"] = replay.by_score(lambda truth: rng.random(len(truth.items)))
    regrets = {name: replay.regrets(order) for name, order in orders.items()}
    for name, order in orders.items():
        section.rows[name] = {
            "regret": Figure.of(regrets[name].sum(axis=1)),
            "discounted regret": Figure.of(replay.discounted(order)),
            **ranking_cells(*replay.hits(order)),
        }
    curves = [Series.of(name, r.cumsum(axis=1), name in BASELINES) for name, r in regrets.items()]
    section.plots = [Plot("Regret so far", "picks", "regret a user", leading(curves, False))]
    return judge(
        section, {name: r.sum(axis=1) for name, r in regrets.items()}, "regret", False, BASELINES
    )
