"""What a bandit's posterior says about its arms: their rates, the best, and for whom."""

from dataclasses import dataclass

import numpy as np

from palate.bandit.state import BanditState
from palate.compute import Array
from palate.contextual.contexts import label
from palate.contextual.hierarchy.hurdle import Hurdle
from palate.contextual.slots import Slots
from palate.contextual.trials import ARM, VALUE
from palate.data.ids import Id
from palate.reports.results import Figure

SURE = 0.98  # the chance of being best at which an arm is named
_DRAWS, _WORK = 2000, 3e7  # of the posterior; and draws times arms times visitors
_MOST_ARMS, _MOST_SEGMENTS, _SMALLEST_SEGMENT = 500, 60, 0.02


@dataclass(frozen=True)
class ArmResult:
    arm: Id
    decisions: int
    share: float  # of all decisions
    reward: float | None  # the plain mean of its known outcomes
    rate: float  # its expected reward, were it shown to everyone
    low: float
    high: float
    chance_best: float | None  # None if it is no longer on offer


@dataclass(frozen=True)
class Segment:
    """Visitors for whom another arm is best than the overall leader."""

    segment: str
    share: float
    winner: Id
    chance_best: float
    rate: float
    leaders_rate: float


@dataclass
class Findings:
    decisions: int
    waiting: int
    reward: float | None  # the mean of all known outcomes
    arms: list[ArmResult]  # those on offer first, and then by rate
    winner: Id | None
    segments: list[Segment]
    gain: Figure | None  # in reward a decision, over a random choice
    lift: Figure | None  # that as a share of a random choice's reward


def _figure(draws: Array) -> Figure:
    return Figure(float(draws.mean()), *np.quantile(draws, [0.025, 0.975]).tolist())


def _segments(slots: Slots, visitors: Array) -> dict[str, Array]:
    """Each common flag, and each number's lower and upper half."""
    own = {name: at for name, at in slots.columns.items() if name.startswith(".")}
    own |= {f"context[{at}]": slots.start + at for at in range(slots.length or 0)}
    found = {}
    for name, column in own.items():
        cells = visitors[:, column]
        if "=" in name:
            found[label(name).replace("=", " = ", 1)] = cells > 0
        elif len(known := cells[~np.isnan(cells)]):
            middle = min(np.median(known), known[known < known.max()].max(initial=known.min()))
            found[f"{label(name)} ≤ {middle:.4g}"] = cells <= middle
            found[f"{label(name)} > {middle:.4g}"] = cells > middle
    common = (pair for pair in found.items() if _SMALLEST_SEGMENT <= pair[1].mean() < 1)
    return dict(sorted(common, key=lambda pair: -pair[1].mean())[:_MOST_SEGMENTS])


def _latest_features(state: BanditState, arm: int, last_row: int) -> Array:
    if arm in state.arms.standing or last_row < 0:
        return state.slots.row({}, state.arms.standing.get(arm))
    return state.trials.features[last_row]


def find(state: BanditState, hurdle: Hurdle, rng: np.random.Generator) -> Findings:
    trials, ids, tries = state.trials, state.arms.ids.ids, np.array(state.arms.tries, int)
    known, sums = state.arms.outcomes(trials, np.ones(trials.size, bool))
    totals = (
        int(tries.sum()),
        state.pending.waiting,
        sums.sum() / known.sum() if known.any() else None,
    )
    rows = np.arange(max(part.start for part in hurdle.parts), trials.size)
    if not len(rows) or np.isnan(trials[VALUE]).all():
        untold = (
            ArmResult(
                ids[arm],
                int(tries[arm]),
                tries[arm] / max(totals[0], 1),
                None,
                np.nan,
                np.nan,
                np.nan,
                None,
            )
            for arm in np.flatnonzero(
                tries + np.isin(np.arange(len(ids)), list(state.arms.standing))
            )
        )
        return Findings(*totals, list(untold)[:_MOST_ARMS], None, [], None, None)

    # An arm that came with requests was on offer from its first decision to its last, as far as is known.
    played, first, last = trials[ARM].astype(int), *np.full((2, len(ids)), -1)
    last[played], first[played[::-1]] = np.arange(trials.size), np.arange(trials.size)[::-1]
    is_standing = np.isin(np.arange(len(ids)), list(state.arms.standing))
    is_current = last >= max(trials.size * 0.9 - 100, 0)
    is_current[state.arms.withdrawn] = False
    is_current |= is_standing
    promise = (sums + sums.sum() / known.sum()) / (known + 1)
    arms = np.lexsort((-promise, ~is_current))[:_MOST_ARMS]
    arms = arms[is_current[arms] | (tries[arms] > 0)]
    is_first = ~trials.features[rows[:, None], np.array(state.slots.of_slots(), int)].any(axis=1)
    wanted = is_first & np.isin(played[rows], arms)
    rows = rows[wanted] if wanted.any() else rows
    rows = rng.choice(
        rows, min(len(rows), int(np.clip(_WORK / _DRAWS / len(arms), 50, 2000))), False
    )
    was_offered = is_standing[arms, None] | (first[arms, None] <= rows) & (rows <= last[arms, None])
    visitors = trials.features[rows]
    visitors[:, state.slots.of_slots()] = 0

    segments = _segments(state.slots, visitors)
    groups = np.array([np.ones(len(rows)), *segments.values()])
    sampler, rates = hurdle.sampler(_DRAWS, rng), np.empty((len(arms), _DRAWS, len(groups)))
    chosen, at_random = np.zeros((2, _DRAWS))
    # The Bayesian bootstrap, since these rows are only a sample of the decisions.
    shares = rng.dirichlet(np.ones(len(rows)), _DRAWS)
    for at, arm in enumerate(arms.tolist()):
        draws = sampler(visitors, _latest_features(state, arm, last[arm]), arm)
        rates[at] = draws @ groups.T / groups.sum(axis=1)
        chosen += shares * draws @ (played[rows] == arm)
        at_random += shares * draws @ (was_offered[at] / was_offered.sum(axis=0).clip(1))

    # Some arm always looks best, so the chance that none differs at all must be allowed for.
    is_null = rng.random(_DRAWS) < np.prod(
        [part.chance_of_no_difference() for part in hurdle.parts]
    )
    chosen[is_null] = at_random[is_null]

    rivals = int(is_current[arms].sum()) or len(arms)
    chances = (rates[:rivals].argmax(axis=0) == np.arange(rivals)[:, None, None]).mean(axis=1)
    results = [
        ArmResult(
            ids[arm],
            int(tries[arm]),
            float(tries[arm] / tries.sum()),
            float(sums[arm] / known[arm]) if known[arm] else None,
            (rate := _figure(rates[at, :, 0])).mean,
            rate.low,
            rate.high,
            float(chances[at, 0]) if at < rivals else None,
        )
        for at, arm in enumerate(arms.tolist())
    ]
    leader, means = chances[:, 0].argmax(), rates.mean(axis=1)
    differing = [
        Segment(
            name,
            float(mask.mean()),
            results[best].arm,
            float(chances[best, at]),
            float(means[best, at]),
            float(means[leader, at]),
        )
        for at, (name, mask) in enumerate(segments.items(), 1)
        if (best := chances[:, at].argmax()) != leader and chances[best, at] >= SURE
    ]
    return Findings(
        *totals,
        sorted(results, key=lambda one: (one.chance_best is None, -one.rate)),
        results[leader].arm if rivals > 1 and chances[leader, 0] >= SURE else None,
        differing,
        _figure(chosen - at_random),
        _figure(chosen / at_random - 1) if (at_random > 0).all() else None,
    )
