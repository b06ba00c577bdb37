"""Protocols on what comes next: a user's next item, their next period, and the rest of a cart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from palate.compute.sorting import group
from palate.data.log import Log
from palate.errors import InputError
from palate.evaluate import baselines, splits
from palate.evaluate.list_baselines import Baselines, fixed
from palate.evaluate.lists import MOST_CASES, Case, compare, known_cases
from palate.evaluate.new_users import Policies
from palate.recommender.reasons import period_in_words
from palate.recommender.recommender import Recommender
from palate.reports.results import Section

type Fit = Callable[[Log], Recommender]
PERIOD_SHARE = 0.05  # of the events
_GIVEN, _CART_SIZES = 3, (5, 60)


def next_item(fit: Fit, log: Log, policies: Policies, seed: int) -> list[Section]:
    split = splits.last_visits(log)
    cases, simple = known_cases(split, seed), Baselines(split.train, seed)
    method = (
        f"Each user's last visit is held out. {len(cases):,} who then liked something new get a top "
        "ten of the items that they have not had. The fit sees other users' later events."
    )
    rivals: Any = {
        "recent popularity": fixed(simple.lately),
        "item-kNN (tuned)": [simple.item_knn(half_life=events) for events in (None, 1, 5)],
        "ALS": simple.als(),
    }
    section = Section("next_item", "The next item", method)
    return [compare(section, fit(split.train), split.train, cases, policies, rivals)]


def next_period(fit: Fit, log: Log, policies: Policies, seed: int) -> list[Section]:
    """Discoveries; and then, if the log has repeats, everything."""
    split = splits.by_row(log, PERIOD_SHARE, seed, by_time=True)
    train, rec, simple = split.train, fit(split.train), Baselines(split.train, seed)
    times: Any = split.test.events.times, train.times
    period = period_in_words(np.quantile(times[0], 0.999) - times[1].max())
    rivals = {
        "recent popularity": fixed(simple.lately),
        "item-kNN": simple.item_knn(),
        "ALS": simple.als(),
        "ALS × recent popularity": simple.als(lately=True),
    }
    cases = known_cases(split, seed)
    method = f"The last {period} are held out. {len(cases):,} known users get a top ten of items that are new to them."
    sections = [
        compare(
            Section("discovery", "The next period: discovery", method),
            rec,
            train,
            cases,
            policies,
            rivals,
        )
    ]
    if train.unmerged:
        cases, rivals = (
            known_cases(split, seed, repeats=True),
            {"own frequency": simple.own_frequency(), **rivals},
        )
        method = f"The same {period}. {len(cases):,} known users get a top ten that may repeat what they have had."
        sections.append(
            compare(
                Section("again", "The next period: again", method),
                rec,
                train,
                cases,
                policies,
                rivals,
            )
        )
    return sections


def carts(log: Log, train: Log, seed: int) -> list[Case]:
    """Of a log's baskets, by the training log's rows."""
    events, rng = log.events, np.random.default_rng(seed)
    rows = train.item_ids.find(events.item_ids.ids)[events.item_rows]
    baskets: Any = events.baskets
    usable = (rows >= 0) & events.liked & (baskets > 0)
    keys, owners = np.unique(
        ((events.user_rows.astype(np.int64) << 32) + baskets)[usable], return_inverse=True
    )
    (starts, order), rows, cases = group(owners, len(keys)), rows[usable], list[Case]()
    for basket in rng.permutation(len(keys)).tolist():
        items = rng.permutation(np.unique(rows[order[starts[basket] : starts[basket + 1]]]))
        if _CART_SIZES[0] <= len(items) <= _CART_SIZES[1] and len(cases) < MOST_CASES:
            cases.append(Case(-1, items[:_GIVEN], items[_GIVEN:]))
    return cases


def cart(fit: Fit, log: Log, policies: Policies, seed: int) -> list[Section]:
    if log.baskets is None:
        raise InputError("the cart protocol needs a basket column; name it with basket=")
    split = splits.by_basket(log, PERIOD_SHARE, seed)
    train, cases, simple = (
        split.train,
        carts(split.test, split.train, seed),
        Baselines(split.train, seed),
    )
    method = (
        f"{len(cases):,} held-out baskets of {_CART_SIZES[0]} to {_CART_SIZES[1]} items. A stranger puts "
        f"{_GIVEN} of one's items in a cart, and a top ten is scored on the rest."
    )
    popular = (
        {"recent popularity": fixed(simple.lately)}
        if splits.is_dated(train)
        else {"popularity": fixed(baselines.popularity(train))}
    )
    rivals = {**popular, "item-kNN": simple.item_knn(by_basket=True), "ALS": simple.als()}
    return [
        compare(
            Section("cart", "The rest of a cart", method),
            fit(train),
            train,
            cases,
            policies,
            rivals,
        )
    ]
