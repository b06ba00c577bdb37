"""Fitting the hybrid model's signals, and training its rankers on what is held out from them."""

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from palate.compute import Array, steps, together
from palate.errors import InputError
from palate.factor.factors import Factors
from palate.factor.likes import Hybrid
from palate.recommender.ranking import ranker
from palate.recommender.ranking.arrivals import Arrivals
from palate.recommender.ranking.examples import rows_of
from palate.recommender.ranking.holdout import Holdout
from palate.recommender.ranking.queries import Queries
from palate.recommender.ranking.ranker import Ranker
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.ranking.stages import KNOWN, STAGES
from palate.recommender.signals import custom
from palate.recommender.signals.content import Content
from palate.recommender.signals.links import MOST_ITEMS
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import Timelines
from palate.recommender.signals.trend import knots_of
from palate.recommender.training_data import TrainingData

# Of a larger log, the signals see a sample of users. Times double their cost, so count twice.
_MOST_EVENTS = 30_000_000
_MOST_EVENTS_AT_ONCE = (
    5_000_000  # past this, building two sets of signals at once takes much memory
)
type FitTaste = Callable[[TrainingData], Factors]


def fit_ranking(
    data: TrainingData, seen: Array, model: Hybrid, fit_taste: FitTaste, seed: int
) -> Ranking | None:
    """None if nothing was liked."""
    if len(data.catalogue.ids) > MOST_ITEMS:
        raise InputError(f"the hybrid model takes up to {MOST_ITEMS:,} items; use model='likes'")
    is_dated = len(knots_of(data.events.rows.times)) > 0
    if (stride := 1 + (1 + is_dated) * data.events.rows.size // _MOST_EVENTS) > 1:
        sampled = np.arange(len(data.events.counts)) % stride == 0
        data = data.with_events(np.repeat(sampled, data.events.counts))
    old = data.previous_ranking
    horizon = old.horizon if old else data.user_decay.now
    whole = _timelines(data, horizon)
    if not len(whole.likes.items):
        return None
    knots = knots_of(whole.likes.times)
    content = Content.fit(data.catalogue.attributes, whole.n_items)

    def fit_signals(timelines: Timelines, knots: Array) -> Signals:
        with one_at_a_time:  # someone's own code need not be safe in threads
            own = custom.fit(model, timelines, data.catalogue.ids.ids)
        return Signals.fit(timelines, knots, content, own)

    one_at_a_time = threading.Lock()
    jobs: list[Callable[[], Any]] = [
        lambda: _rankers(data, whole, knots, fit_signals, horizon, fit_taste, seed),
        lambda: fit_signals(whole, knots),
    ]
    is_small = data.events.rows.size < _MOST_EVENTS_AT_ONCE
    (rankers, period), signals = together(*jobs) if is_small else (job() for job in jobs)
    if not any("order" in one.worth for one in rankers.values()):
        signals = signals.without_order()
    unseen = np.flatnonzero(~seen & data.catalogue.available).tolist()
    arrivals = Arrivals.fit(
        whole,
        content,
        unseen,
        [row for row in data.ignored if seen[row]],
        old.arrivals if old else None,
        seed,
    )
    return Ranking(signals, rankers, arrivals, period, horizon)


def _timelines(data: TrainingData, horizon: float) -> Timelines:
    return Timelines.of(
        data.events, data.pairs, data.encoding, data.item_decay, horizon, len(data.catalogue.ids)
    )


def _rankers(
    data: TrainingData,
    whole: Timelines,
    knots: Array,
    fit_signals: Callable[[Timelines, Array], Signals],
    horizon: float,
    fit_taste: FitTaste,
    seed: int,
) -> tuple[dict[str, Ranker], float | None]:
    """And the period that was held out."""
    progress = steps("Training the ranker", 2)
    holdout = Holdout.of(data.events, knots, np.random.default_rng(seed))
    if len(holdout.users) < ranker.FEWEST_USERS:
        return {}, None
    rest = data.with_events(~holdout.held)
    earlier, period = _timelines(rest, horizon), None
    if not len(earlier.likes.items):
        return {}, None
    earlier_knots = knots
    if holdout.cut is not None:
        earlier_knots = knots[knots < holdout.cut]
        period = float(knots[-1] - (earlier.likes.times.max() or holdout.cut))
    next(progress)
    factors, signals, later = together(
        lambda: fit_taste(rest),
        lambda: fit_signals(earlier, earlier_knots),
        lambda: _timelines(data.with_events(holdout.held), horizon),
    )
    tables, timelines = signals.tables(factors), (whole, earlier, later)

    def learn(number: int, stage: str) -> Ranker | None:
        rng = np.random.default_rng([seed, number])
        queries = Queries(
            holdout, data.events.users.ids, knots, *timelines, factors, signals, rng
        ).of(stage)
        if len(queries) < ranker.FEWEST_USERS:
            return None
        return ranker.learn(stage, queries, rows_of(queries, factors, tables, knots, rng), rng)

    next(progress)
    found = together(*(functools.partial(learn, *one) for one in enumerate(STAGES)))
    next(progress, None)
    rankers = {stage: one for stage, one in zip(STAGES, found, strict=True) if one}
    if (known := rankers.get(KNOWN)) and period:
        growth = _typical_length(whole) - _typical_length(earlier)
        rankers[KNOWN] = replace(known, curve=known.curve.later_by(growth))
    return rankers, period


def _typical_length(timelines: Timelines) -> float:
    lengths = np.diff(timelines.starts)
    return float(np.log1p(lengths[lengths > 0]).mean())
