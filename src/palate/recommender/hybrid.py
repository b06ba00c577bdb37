"""Fitting the hybrid model's signals, and training its rankers on what is held out from them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from palate.compute import Array, steps
from palate.factor.factors import Factors
from palate.recommender.ranking import ranker
from palate.recommender.ranking.arrivals import Arrivals
from palate.recommender.ranking.examples import Query, rows_of
from palate.recommender.ranking.holdout import (
    KNOWN,
    NEWCOMER,
    RESPONDER,
    STRANGER,
    Holdout,
    Requests,
)
from palate.recommender.ranking.ranker import Ranker
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.signals.content import Content
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import LEAST_LIKE, Timelines
from palate.recommender.signals.trend import knots_of
from palate.recommender.training_data import TrainingData

_MOST_EVENTS = 30_000_000  # of a larger log, the signals see a sample of users
# Imagined sessions use up taste's best picks and not the ranker's, which flatters the ranker.
_SESSION_MARGIN = 1.15
FitTaste = Callable[[TrainingData], Factors]


def fit_ranking(data: TrainingData, seen: Array, fit_taste: FitTaste, seed: int) -> Ranking | None:
    """None if nothing was liked."""
    if (stride := 1 + data.events.rows.size // _MOST_EVENTS) > 1:
        sampled = np.arange(len(data.events.counts)) % stride == 0
        data = data.with_events(np.repeat(sampled, data.events.counts))
    rng, old = np.random.default_rng([seed, 1]), data.previous_ranking
    horizon = old.horizon if old else data.user_decay.now
    whole = _timelines(data, horizon)
    if not len(whole.likes.items):
        return None
    knots = knots_of(whole.likes.times)
    content = Content.fit(data.catalogue.attributes, whole.n_items)
    rankers, period = dict[str, Ranker](), None
    if np.count_nonzero(data.events.counts) >= ranker.FEWEST_USERS:
        rankers, period = _rankers(data, whole, knots, content, horizon, fit_taste, rng)

    added = dict(old.arrivals.added) if old else {}
    unsold = [
        row for row in np.flatnonzero(~seen & data.catalogue.available).tolist() if row not in added
    ]
    arrivals = Arrivals.fit(whole, content, len(unsold), rng)
    visitors = old.arrivals.visitors if old else 0.0
    # A cold item that is not dormant counts as added now.
    awake = [row for row in data.ignored if seen[row]] + (
        unsold if arrivals.new_chance == 1 else []
    )
    arrivals = replace(arrivals, visitors=visitors, added=dict.fromkeys(awake, visitors) | added)
    used = {name for one in rankers.values() for name in one.worth}
    return Ranking(Signals.fit(whole, knots, content, used), rankers, arrivals, period, horizon)


def _timelines(data: TrainingData, horizon: float) -> Timelines:
    return Timelines.of(
        data.events, data.pairs, data.encoding, data.item_decay, horizon, len(data.catalogue.ids)
    )


def _rankers(
    data: TrainingData,
    whole: Timelines,
    knots: Array,
    content: Content,
    horizon: float,
    fit_taste: FitTaste,
    rng: np.random.Generator,
) -> tuple[dict[str, Ranker], float | None]:
    """And the period that was held out."""
    holdout = Holdout.of(data.events, knots, rng)
    rest = data.with_events(~holdout.held)
    earlier, period = _timelines(rest, horizon), None
    if not len(earlier.likes.items) or len(holdout.users) < ranker.FEWEST_USERS:
        return {}, None
    earlier_knots = knots
    if holdout.cut is not None:
        earlier_knots = knots[knots < holdout.cut]
        period = float(knots[-1] - (earlier.likes.times.max() or holdout.cut))
    later = _timelines(data.with_events(holdout.held), horizon)
    factors, signals = fit_taste(rest), Signals.fit(earlier, earlier_knots, content)
    requests, tables = (
        Requests(holdout, whole, earlier, later, factors, signals, knots, rng),
        signals.tables(factors),
    )
    stages: list[tuple[str, Iterable[Query]]] = [
        (KNOWN, requests.known(data.events.users.ids.__getitem__)),
        (NEWCOMER, requests.newcomers()),
        (STRANGER, requests.strangers()),
    ]
    rankers: dict[str, Ranker] = {}
    for _, (stage, asked) in zip(steps("Training the ranker", len(stages)), stages, strict=True):
        queries = [
            q
            for q in asked
            if stage == STRANGER or q.timeline["strength"].max(initial=0) > LEAST_LIKE
        ]
        if len(queries) >= ranker.FEWEST_USERS:
            seed = int(rng.integers(2**31))
            rows = rows_of(queries, factors, tables, knots, seed)
            # Taste's own chances are a newcomer's, so known users always need a ranker.
            found = ranker.learn(
                queries,
                rows,
                -1 if stage == KNOWN else 1,
                stage == KNOWN,
                seed,
            )
            rankers |= {stage: found} if found else {}
    if NEWCOMER in rankers and rankers[NEWCOMER].gain > _SESSION_MARGIN:
        rankers[RESPONDER] = rankers[NEWCOMER]
    return rankers, period
