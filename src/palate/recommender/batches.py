"""Plain slates for many users at once, each in one kernel from start to end."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from palate.compute import Array, cores, kernel, serial_blas, spread
from palate.data.scale import SKIPPED
from palate.factor import search
from palate.factor.factors import Factors, belief_given
from palate.factor.output import report
from palate.policies import Balanced, Greedy, Policy
from palate.recommender.ranking.chances import assess, link_of, variances
from palate.recommender.ranking.scores import breadth_of, places_of, score
from palate.recommender.ranking.stages import KNOWN
from palate.recommender.rules import Rules
from palate.recommender.signals.candidates import NO_GROUPS
from palate.recommender.signals.timeline import ENTRY, LEAST_LIKE, Timelines
from palate.recommender.state import ModelState

BLOCK = 2048  # users, between which others may take the lock
MANY = 200  # users, who are worth compiling for, and whose slates are worth making small


def is_plain(state: ModelState, k: int, rules: Rules, policy: Policy) -> bool:
    """Whether a slate is just the ranker's best."""
    return bool(
        state.ranking
        and (type(policy) is Greedy or (type(policy) is Balanced and policy.user == 0))
        and not (rules.is_stable or rules.boosts or len(rules.pins) or rules.caps)
        and rules.candidates is None
        and rules.repeats != "only"
        and not (state.cold and _offer(state, k, rules).cold)
    )


def suits(state: ModelState, n_users: int, k: int, rules: Rules, policy: Policy) -> bool:
    """Whether `best_for` can stand in for users' beliefs."""
    has_ranker = state.ranking is not None and KNOWN in state.ranking.rankers
    is_small = n_users < MANY or k > len(state.catalogue.ids)
    return (
        has_ranker
        and not (is_small or state.user_decay.half_life)
        and is_plain(state, k, rules, policy)
    )


def _offer(state: ModelState, k: int, rules: Rules) -> Any:
    return state.scoring.offer(
        "", state.beliefs[""], state.cold, rules.excluded, None, rules.among, k
    )


def best_for(
    state: ModelState, users: list[str], k: int, rules: Rules
) -> Iterator[tuple[Array, Array] | None]:
    """Each user's rows, and their means over their standard deviations; or None if theirs is no plain case."""
    fitted, ranking, histories = state.fitted, state.ranking, state.users.histories
    assert ranking and isinstance(fitted.posterior, Factors)
    events, (factors, rows) = histories.gather(users), state.users.in_fit(fitted.posterior, users)
    pairs, decay = events.merged(fitted.encoding.scale, len(state.catalogue.ids)), state.user_decay
    timelines = Timelines.of(
        events, pairs, fitted.encoding, decay, ranking.horizon, factors.n_items
    )
    observed = fitted.encoding.rows(pairs, decay)

    is_usual = np.array(list(map(factors.knows, rows)))
    is_usual[pairs.owners[~fitted.is_seen(pairs.rows.items)]] = False
    is_usual &= np.bincount(pairs.owners, observed.targets > LEAST_LIKE, len(users)) > 0
    outcomes, ranker = pairs.rows.outcomes, ranking.rankers[KNOWN]
    barred = pairs.select(outcomes == SKIPPED if rules.repeats else outcomes >= SKIPPED)
    picks, reported = np.full((len(users), k), -1, np.int32), np.empty((len(users), 2, k))
    shared: Any = (
        (ranker.network, ranker.curve, ranker.root, ranking.tables(KNOWN), ranking.signals.knots),
        (factors.vectors, factors.table, 1 + factors.known_precision, factors.information),
        (np.array(rows), timelines.starts, timelines.entries, barred.starts, barred.rows.items),
        (observed.starts, observed.columns, observed.targets, observed.weights),
        (state.scoring.allowed(state.cold, rules.among), rules.excluded, picks, reported),
    )
    parts = np.array_split(np.flatnonzero(is_usual), 4 * cores())
    with serial_blas():
        spread(lambda part: _rank(part, *itertools.chain(*shared)), parts)
    for is_full, best, figures in zip((picks[:, -1] >= 0).tolist(), picks, reported, strict=True):
        yield (best, figures) if is_full else None


@kernel
def _rank(
    users: Array,
    network: Any,
    curve: Any,
    root: Array,
    tables: Any,
    knots: Array,
    vectors: Array,
    table: Array,
    prior: Array,
    information: Array,
    rows: Array,
    entry_starts: Array,
    entries: Array,
    barred_starts: Array,
    barred: Array,
    starts: Array,
    items: Array,
    targets: Array,
    weights: Array,
    allowed: Array,
    excluded: Array,
    picks: Array,
    reported: Array,
) -> None:
    for user in users:
        own, pulls = (
            slice(starts[user], starts[user + 1]),
            information[rows[user] % len(information)].astype(np.float64),
        )
        belief = belief_given(
            vectors, table, prior, pulls, 1.0, items[own], targets[own], weights[own]
        )
        timeline = entries[entry_starts[user] : entry_starts[user + 1]]
        out = np.concatenate((barred[barred_starts[user] : barred_starts[user + 1]], excluded))
        _best(
            network,
            curve,
            root,
            tables,
            knots,
            timeline,
            belief,
            allowed,
            out,
            picks[user],
            reported[user],
        )


def begin_cached(
    state: ModelState, users: list[str], resting: list[bytes], k: int, rules: Rules
) -> Callable[[], tuple[Array, Array]]:
    """Like `best_for`, but from cached beliefs, on one core, and less each user's `resting` rows.

    The function needs no lock. A user's last pick is -1 if theirs is no plain case.
    """
    ranking = state.ranking
    assert ranking
    picks, reported = np.full((len(users), k), -1, np.int32), np.empty((len(users), 2, k))
    stages, calls = defaultdict[str, list[tuple[Any, ...]]](list), []
    for place, (user, rows) in enumerate(zip(users, resting, strict=True)):
        if (own := state.beliefs[user]).stage in ranking.rankers:
            barred = (own.skipped if rules.repeats else own.done).tobytes() + rows
            stages[own.stage].append((place, own.timeline.tobytes(), own.belief.tobytes(), barred))
    allowed, like = state.scoring.allowed(state.cold, rules.among), state.beliefs[""].belief
    for stage, members in stages.items():
        places, timelines, beliefs, bars = zip(*members, strict=True)
        ranker = ranking.rankers[stage]
        shared = ranker.network, ranker.curve, ranker.root, ranking.tables(stage)
        gaussians = _joined(beliefs, like.dtype)[1].reshape(-1, *like.shape)
        own_parts = *_joined(timelines, ENTRY), gaussians, *_joined(bars, np.dtype(np.int32))
        calls.append((np.array(places), *shared, ranking.signals.knots, *own_parts, allowed))

    def rank() -> tuple[Array, Array]:
        for call in calls:
            _rank_cached(*call, picks, reported)
        return picks, reported

    return rank


def _joined(parts: Sequence[bytes], kind: np.dtype[Any]) -> tuple[Array, Array]:
    """Where each starts, and all of them. NumPy is far slower to join a few short arrays."""
    starts = np.array([0, *itertools.accumulate(map(len, parts))]) // kind.itemsize
    return starts, np.frombuffer(bytearray().join(parts), kind)


@kernel
def _rank_cached(
    places: Array,
    network: Any,
    curve: Any,
    root: Array,
    tables: Any,
    knots: Array,
    entry_starts: Array,
    entries: Array,
    beliefs: Array,
    barred_starts: Array,
    barred: Array,
    allowed: Array,
    picks: Array,
    reported: Array,
) -> None:
    for at, place in enumerate(places):
        timeline = entries[entry_starts[at] : entry_starts[at + 1]]
        out = barred[barred_starts[at] : barred_starts[at + 1]]
        _best(
            network,
            curve,
            root,
            tables,
            knots,
            timeline,
            beliefs[at],
            allowed,
            out,
            picks[place],
            reported[place],
        )


# The ranker's parts are passed one by one: as a tuple they cost a tenth of a served slate's rate.
@kernel
def _best(
    network: Any,
    curve: Any,
    root: Array,
    tables: Any,
    knots: Array,
    timeline: Array,
    belief: Array,
    allowed: Array,
    barred: Array,
    picks: Array,
    reported: Array,
) -> None:
    k = len(picks)
    one = min(k, 1)  # as a literal, it would have `score` compiled again
    scored, kinds, features, units, scores, best = score(
        network,
        tables,
        knots,
        timeline,
        belief,
        allowed,
        barred,
        barred[:0],
        NO_GROUPS.copy(),
        one,
        breadth_of(k, len(allowed)),
        k,
    )
    means, slopes, doubts, unit = assess(
        network, curve, root, kinds, features, units, scores, places_of(scored, best)
    )
    moments = search.moments(tables[0].vectors, tables[0].taste_table, best, belief)
    total = variances(slopes, doubts, moments[1])
    for at in range(len(best)):
        moments[0, at], moments[1, at] = means[at], total[at]
    mean, std = report(link_of(unit), moments)
    for at in range(len(best)):
        picks[at], reported[0, at], reported[1, at] = best[at], mean[at], std[at]
