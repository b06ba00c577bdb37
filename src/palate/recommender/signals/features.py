"""The signals side by side: a row of features for each of one user's candidates."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel, prefetch, span
from palate.compute.sorting import largest
from palate.recommender.signals import (
    content,
    history,
    neighbours,
    order,
    regression,
    repeats,
    trend,
)
from palate.recommender.signals.candidates import (
    BARRED,
    BY_SUM,
    ELIGIBLE,
    GIVEN,
    MOST,
    REFERENCE,
    Filter,
    Popularity,
    choose,
    mark,
    passes,
)
from palate.recommender.signals.links import LANES, Links, Sums, clear_up_to
from palate.recommender.signals.neighbours import ITEM_COLUMNS
from palate.recommender.signals.taste import RECENT_COLUMNS, Taste, fetch, recent, taste_of

_WIDTHS = {
    "taste": 2,
    "recency": RECENT_COLUMNS,
    "regression": regression.COLUMNS,
    "neighbours": 1 + neighbours.COLUMNS,
    "baskets": LANES,
    "order": order.COLUMNS + 1,
    "custom": LANES,
    "content": content.COLUMNS,
    "repeats": repeats.COLUMNS + 1,
    "popularity": ITEM_COLUMNS,
    "trend": trend.COLUMNS,
    "user": 7,
}
_EDGES = [0, *itertools.accumulate(_WIDTHS.values())]
COLUMNS = {name: slice(*_EDGES[at : at + 2]) for at, name in enumerate(_WIDTHS)}
(
    TASTE,
    _RECENT,
    _REGRESSION,
    _TOP_NEIGHBOUR,
    _,
    _,
    _CUSTOM,
    _CONTENT,
    _REPEATS,
    _POPULARITY,
    _TREND,
    USER,
    WIDTH,
) = _EDGES
# The built-in lanes of the sums lie between the highest values of two of them.
_LINKS, _TOP_AFTER = _TOP_NEIGHBOUR + 1, _CUSTOM - 1
_BUILT_IN = (_TOP_AFTER - _LINKS) // LANES  # tables of lanes, after which comes any custom one
_N_LANES = LANES * (_BUILT_IN + 1)
# What is the same for all of a user's candidates.
ONE, LIKES, _MISSES, VISITS, ABSENCE, LATELY, TOP_TASTE = range(USER, WIDTH)


class Tables(NamedTuple):
    """What the kernel reads. A signal that is not in use has empty ones."""

    vectors: Array
    taste_table: Array
    regression: regression.Regression
    neighbours: neighbours.Neighbours
    order: order.Order
    custom: Links
    content: content.Vectors
    repeat_rates: Array
    trend_counts: Array
    trend_typical: Array
    popularity: Popularity
    most_links: int


@inline
def squash(share: Any) -> Any:
    """Spreads out the small shares, which most candidates have."""
    return np.float32(3) * np.copysign(np.sqrt(np.abs(share)), share)


@kernel
def features_of(
    boxed_tables: list[Tables],
    knots: Array,
    now: int,
    timeline: Array,
    belief: Array,
    allowed: Array,
    barred: Array,
    given: Array,
    groups: Array,
    n_groups: int,
    breadth: int,
) -> tuple[Array, Array, Array]:
    """Candidates, their kinds and their features. A `breadth` of 0 looks for no eligible ones.

    Each of the items' `groups`, if there are any, has candidates of its own.
    """
    tables = boxed_tables[0]
    n_items, weights = len(tables.vectors), np.empty(belief.shape[1], np.float32)
    for factor in range(len(weights)):
        weights[factor] = belief[-1, factor]
    taste = Taste(tables.vectors, tables.taste_table, weights)
    sums = _room(tables, timeline, len(given) + len(barred) + (1 + breadth * n_groups) * MOST)
    own = history.read(timeline, tables.order.visit_gap, sums)
    # Where there is an order, the latest likes say most.
    sources = largest(own.ranks, neighbours.MOST_SOURCES // (3 if own.visits > 1 else 1))
    clear_up_to(sums, own.size)
    size = neighbours.add(tables.neighbours, own, sources, sums)
    size = order.add(tables.order, own, sums, neighbours.COLUMNS // LANES, size)
    if len(tables.custom.packed):
        size = neighbours.first_step(
            tables.custom, tables.neighbours.damping, own, sources, sums, _BUILT_IN, size
        )
    tops, merits = _merits(sums, tables.popularity.prominence, own.met, size)
    totals = regression.predicted(tables.regression, own, sums)
    if len(totals) > 1:
        regression.add_to_merits(
            tables.regression, totals, sums, merits, own.met, LANES * len(sums.lanes)
        )
    habits = np.empty((0, repeats.COLUMNS), np.float32)
    if len(tables.repeat_rates):
        habits = repeats.own_columns(timeline, own, sums, knots)
        for slot in range(own.met):
            merits[slot] = habits[slot, repeats.FADED]

    kinds, popularity = np.zeros(len(sums.items), np.uint8), tables.popularity
    everything = Filter(allowed[:0], groups, 0)
    size = choose(merits, taste, popularity, sums, kinds, REFERENCE, everything, own.met, 1, size)
    for item in barred:
        if item < n_items:
            size = mark(sums, kinds, item, BARRED, size)
    for group in range(n_groups if breadth else 0):
        filter, habitual = Filter(allowed, groups, group), np.zeros(own.met, np.float32)
        if breadth * n_groups > 1 or not _mark_reference_eligible(sums, kinds, filter, size):
            size = choose(
                merits, taste, popularity, sums, kinds, ELIGIBLE, filter, own.met, breadth, size
            )
        for slot in range(1, own.met):
            habitual[slot] = (merits[slot] + 1e-9) * passes(filter, sums, kinds, sums.items[slot])
        for slot in largest(habitual, breadth * BY_SUM):
            kinds[slot] |= ELIGIBLE
    for item in given:
        size = mark(sums, kinds, item, GIVEN, size)

    clear_up_to(sums, size)
    items, found = np.empty(size, np.int32), 0
    for slot in span(1, size):
        if kinds[slot] & (BARRED - 1):
            items[found], kinds[found] = sums.items[slot], kinds[slot] & (BARRED - 1)
            found += 1
    items, kinds = items[:found], kinds[:found]
    for item in items:
        fetch(taste, item)
        prefetch(tables.neighbours.columns, item * ITEM_COLUMNS, (item + 1) * ITEM_COLUMNS)
    features = _rows(tables, sums, tops, habits, items)
    for lane, values in enumerate(recent(taste, own, sums, sources, items)):
        _put_shares(features, _RECENT + lane, values, kinds, 2)
    if len(totals) > 1:
        _put_shares(
            features,
            _REGRESSION + 1,
            regression.of_items(tables.regression, totals, items),
            kinds,
            1,
        )
    if tables.content.n_terms or tables.content.dense.size:
        _add_content(tables.content, timeline, own, items, kinds, features)
    tastes = np.empty(len(items), np.float32)
    for row in range(len(items)):
        tastes[row] = taste_of(taste, items[row])
    top_taste = _put_shares(features, TASTE + 1, tastes, kinds, 1)
    absence = max(now - trend.tick_of(knots, timeline[-1]["time"]), 0) if len(timeline) else 0
    shared = np.ones(WIDTH, np.float32)
    shared[LIKES], shared[VISITS] = np.log1p(own.likes), np.log1p(own.visits)
    shared[_MISSES], shared[ABSENCE] = np.log1p(len(timeline) - own.likes), np.log1p(absence / 8)
    shared[LATELY] = np.log1p(trend.count_lately(knots, now, timeline))
    shared[TOP_TASTE], top_neighbour = np.log(top_taste), np.log(tops[0] + 1e-3)
    top_after = np.log(tops[LANES * _BUILT_IN - order.COLUMNS + 1] + 1e-3)
    for row in range(len(features)):
        for column in (TASTE, _REGRESSION):
            features[row, column] = squash(features[row, column + 1])
        features[row, _TOP_NEIGHBOUR], features[row, _TOP_AFTER] = top_neighbour, top_after
        for column in span(USER, WIDTH):
            features[row, column] = shared[column]
    return items, kinds, features


@kernel
def _room(tables: Tables, timeline: Array, spare: int) -> Sums:
    """Slots for all that a timeline could reach."""
    liked, has_order = 0, len(tables.order.after.packed) + len(tables.order.together.packed) > 0
    for entry in timeline:
        liked += entry["strength"] > 0
    sources = min(liked, neighbours.MOST_SOURCES) + neighbours.SECOND_STEPS
    sources += 2 * min(liked, order.MOST_SOURCES) * has_order
    n_tables = _BUILT_IN if has_order else neighbours.COLUMNS // LANES
    if len(tables.custom.packed):
        sources, n_tables = sources + min(liked, neighbours.MOST_SOURCES), _BUILT_IN + 1
    spare += len(timeline) + 2 * len(tables.popularity.rising)
    size = 2 + min(len(tables.vectors), sources * tables.most_links + spare)
    lanes = np.empty((n_tables, size, LANES), np.float32)
    return Sums(
        np.zeros(len(tables.vectors), np.int32),
        np.empty(size, np.int32),
        lanes,
        np.zeros(1, np.int64),
    )


@kernel
def _merits(sums: Sums, prominence: Array, met: int, size: int) -> tuple[Array, Array]:
    """Each lane's highest value among items new to the user, and each slot's sum of its shares of those."""
    tops, merits = np.zeros(_N_LANES, np.float32), np.zeros(size, np.float32)
    for slot in span(1, size):
        merits[slot] = prominence[np.uint32(sums.items[slot])]
    for table in range(len(sums.lanes)):
        # Positive floats are in the order of their bits, and a maximum of integers vectorises.
        values, own = sums.lanes[table].reshape(-1), tops[LANES * table : LANES * (table + 1)]
        bits, a, b, c, d = values.view(np.int32), np.int32(0), np.int32(0), np.int32(0), np.int32(0)
        for slot in span(met, size):
            at = LANES * np.int64(slot)
            a, b = max(a, bits[np.uint64(at)]), max(b, bits[np.uint64(at + 1)])
            c, d = max(c, bits[np.uint64(at + 2)]), max(d, bits[np.uint64(at + 3)])
        for lane, top in enumerate((a, b, c, d)):
            own.view(np.int32)[lane] = top
        scales = np.zeros(LANES, np.float32)
        for lane in range(LANES):
            scales[lane] = 1 / (own[lane] + 1e-12) if own[lane] else 0
        for slot in span(1, size):
            total = merits[slot]
            for lane in range(LANES):
                total += values[np.uint64(LANES * np.int64(slot) + lane)] * scales[lane]
            merits[slot] = total
    return tops, merits


@inline
def _mark_reference_eligible(sums: Sums, kinds: Array, filter: Filter, size: int) -> bool:
    """If all of it is, there is no need to look for others."""
    for slot in span(1, size):
        if kinds[slot] & REFERENCE and not passes(filter, sums, kinds, sums.items[slot]):
            return False
    for slot in span(1, size):
        kinds[slot] |= ELIGIBLE * (kinds[slot] & REFERENCE)
    return True


@kernel
def _rows(tables: Tables, sums: Sums, tops: Array, habits: Array, items: Array) -> Array:
    features, scales = np.zeros((len(items), WIDTH), np.float32), np.empty(_N_LANES, np.float32)
    for lane in range(_N_LANES):
        scales[lane] = 1 / tops[lane] if tops[lane] > 1e-12 else 0
    # The roots are taken in one long run, which vectorises.
    shares = np.empty((len(items), len(sums.lanes) * LANES), np.float32)
    for row, item in enumerate(items):
        slot = np.uint32(sums.slots[item])
        for table in range(len(sums.lanes)):
            for lane in range(LANES):
                cell = np.uint64(LANES * table + lane)
                shares[row, cell] = sums.lanes[table, slot, lane] * scales[cell]
    flat = shares.reshape(-1)
    for at in span(0, len(flat)):
        flat[at] = squash(min(flat[at], np.float32(4)))
    for row, item in enumerate(items):
        slot, cells = np.uint32(sums.slots[item]), features[row]
        for table in range(len(sums.lanes)):
            first = _CUSTOM if table == _BUILT_IN else _LINKS + LANES * table
            for lane in range(LANES):
                cells[np.uint64(first + lane)] = shares[row, np.uint64(LANES * table + lane)]
        for column in range(repeats.COLUMNS if slot < len(habits) else 0):
            cells[_REPEATS + column] = habits[slot, column]
        if len(habits):
            cells[_POPULARITY - 1] = tables.repeat_rates[item]
        for column in range(ITEM_COLUMNS):
            cells[_POPULARITY + column] = tables.neighbours.columns[item, column]
        for column in range(len(tables.trend_typical)):
            lately = np.float32(tables.trend_counts[item, column] / tables.trend_typical[column])
            cells[_TREND + column] = 4 * np.sqrt(np.sqrt(np.sqrt(lately + np.float32(0.05))))
    return features


@kernel
def _put_shares(features: Array, column: int, values: Array, kinds: Array, scale: int) -> float:
    """Fill a column with values over the highest in the reference, and return that."""
    top = 1e-3
    for row in span(0, len(values)):
        top = max(top, values[row] * (kinds[row] & REFERENCE))
    for row in span(0, len(values)):
        features[row, column] = scale * min(max(values[row] / top, -1), 4)
    return top


@kernel
def _add_content(
    vectors: content.Vectors,
    timeline: Array,
    own: history.History,
    items: Array,
    kinds: Array,
    features: Array,
) -> None:
    first = max(len(timeline) - content.MOST_EVENTS, 0)
    liked, weights = (
        np.empty(len(timeline) - first, np.int32),
        np.empty(len(timeline) - first, np.float32),
    )
    for column in range(_CONTENT, _REPEATS):
        for at, entry in enumerate(timeline[first:]):
            fade = 1 if column == _CONTENT else own.fades[1, first + at]
            liked[at], weights[at] = (
                entry["item"],
                entry["strength"] * entry["met"] * fade * (fade > 1e-3),
            )
        cosines = content.cosines(vectors, content.profile(vectors, liked, weights), items)
        _put_shares(features, column, cosines, kinds, 2)
