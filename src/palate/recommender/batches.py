"""Plain slates for many known users at once, in one kernel on every core."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from palate.compute import Array, cores, kernel, serial_blas, spread
from palate.data.scale import SKIPPED
from palate.factor import search
from palate.factor.factors import Factors, belief_given
from palate.factor.output import report
from palate.policies import Balanced, Greedy, Policy
from palate.recommender.ranking.chances import assess, link_of, variances
from palate.recommender.ranking.scores import SLOTS_A_BREADTH, places_of, score
from palate.recommender.ranking.stages import KNOWN
from palate.recommender.rules import Rules
from palate.recommender.signals.candidates import NO_GROUPS
from palate.recommender.signals.timeline import LEAST_LIKE, Timelines
from palate.recommender.state import ModelState

BLOCK = 2048  # users, between which others may take the lock
MANY = 200  # users, who are worth compiling for, and whose slates are worth making small


def suits(state: ModelState, n_users: int, k: int, rules: Rules, policy: Policy) -> bool:
    """Whether a slate is just the ranker's best."""
    return bool(
        n_users >= MANY
        and k <= SLOTS_A_BREADTH
        and state.ranking
        and KNOWN in state.ranking.rankers
        and not state.user_decay.half_life
        and (policy == Greedy() or (type(policy) is Balanced and policy.user == 0))
        and not (rules.is_stable or rules.boosts or len(rules.pins) or rules.caps)
        and rules.candidates is None
        and rules.repeats != "only"
        and not _offer(state, k, rules).cold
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

    is_plain = np.array(list(map(factors.knows, rows)))
    is_plain[pairs.owners[~fitted.is_seen(pairs.rows.items)]] = False
    is_plain &= np.bincount(pairs.owners, observed.targets > LEAST_LIKE, len(users)) > 0
    outcomes, ranker = pairs.rows.outcomes, ranking.rankers[KNOWN]
    barred = pairs.select(outcomes == SKIPPED if rules.repeats else outcomes >= SKIPPED)
    picks, reported = np.full((len(users), k), -1, np.int32), np.empty((len(users), 2, k))
    shared: Any = (
        (ranker.network, ranker.curve, ranker.root, ranking.tables(KNOWN), ranking.signals.knots),
        (factors.vectors, factors.table, 1 + factors.known_precision, factors.information),
        (np.array(rows), timelines.starts, timelines.entries, barred.starts, barred.rows.items),
        (observed.starts, observed.columns, observed.targets, observed.weights),
        (_offer(state, k, rules).pool.allowed, rules.excluded, picks, reported),
    )
    parts = np.array_split(np.flatnonzero(is_plain), 4 * cores())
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
    k = picks.shape[1]
    one = min(k, 1)  # as a literal, it would have `score` compiled again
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
        scored, kinds, features, units, scores, best = score(
            network,
            tables,
            knots,
            timeline,
            belief,
            allowed,
            out,
            out[:0],
            NO_GROUPS.copy(),
            one,
            one,
            k,
        )
        means, slopes, doubts, unit = assess(
            network, curve, root, kinds, features, units, scores, places_of(scored, best)
        )
        moments = search.moments(vectors, table, best, belief)
        total = variances(slopes, doubts, moments[1])
        for at in range(len(best)):
            moments[0, at], moments[1, at] = means[at], total[at]
        mean, std = report(link_of(unit), moments)
        for at in range(len(best)):
            picks[user, at], reported[user, 0, at], reported[user, 1, at] = (
                best[at],
                mean[at],
                std[at],
            )
