"""What a bandit's posterior says about its arms: their rates, the best, and for whom."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palate.bandit.state import BanditState
from palate.compute import Array
from palate.contextual.contexts import label
from palate.contextual.hierarchy.hurdle import Hurdle
from palate.contextual.slots import Slots
from palate.contextual.trials import ARM, DELAY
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
    earned: float  # its rewards in all: for clicks, their number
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


class Sample(NamedTuple):
    """The arms to report on, and some recent decisions to average them over."""

    arms: Array
    on_offer: int  # how many of them, from the first
    features: list[Array]  # each one's latest
    visitors: Array  # contexts, in the first slot
    played: Array  # the arm that each got
    was_offered: Array  # (arms, visitors)

    @classmethod
    def of(
        cls,
        state: BanditState,
        start: int,
        promise: Array,
        among: Array | None,
        rng: np.random.Generator,
    ) -> Sample:
        """From the rows since `start`. Of too many arms, those with most `promise` are kept."""
        trials, standing, rows = state.trials, state.arms.standing, np.arange(state.trials.size)
        # An arm that came with requests was on offer from its first decision to its last, as far as is known.
        played, first, last = trials[ARM].astype(int), *np.full((2, len(promise)), -1)
        last[played], first[played[::-1]] = rows, rows[::-1]
        is_standing = np.isin(np.arange(len(promise)), list(standing))
        is_current = last >= max(trials.size * 0.9 - 100, 0)
        is_current[state.arms.withdrawn] = False
        is_current |= is_standing
        if among is not None:
            is_current = is_standing = among
        arms = np.lexsort((-promise, ~is_current))[:_MOST_ARMS]
        arms = arms[is_current[arms] | (np.array(state.arms.tries)[arms] > 0) & (among is None)]

        slots = np.array(state.slots.of_slots(), int)
        wanted = ~trials.features[rows[:, None], slots].any(axis=1) & np.isin(played, arms)
        rows = rows[start:][wanted[start:]] if wanted[start:].any() else rows[start:]
        rows = rng.choice(
            rows, min(len(rows), int(np.clip(_WORK / _DRAWS / len(arms), 50, 2000))), False
        )
        visitors = trials.features[rows]
        visitors[:, slots] = 0
        features = [
            state.slots.row({}, standing.get(arm))
            if arm in standing or last[arm] < 0
            else trials.features[last[arm]]
            for arm in arms.tolist()
        ]
        was_offered = is_standing[arms, None] | (first[arms, None] <= rows) & (
            rows <= last[arms, None]
        )
        on_offer = int(is_current[arms].sum()) or len(arms)
        return cls(arms, on_offer, features, visitors, played[rows], was_offered)


def _draw(
    sample: Sample, segments: list[Array], hurdle: Hurdle, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Draws of each arm's rate for all and in each segment; of what was chosen; and of a random choice."""
    groups, offered = np.array([np.ones(len(sample.played)), *segments]), sample.was_offered
    sampler, rates = hurdle.sampler(_DRAWS, rng), np.empty((len(sample.arms), _DRAWS, len(groups)))
    chosen, at_random = np.zeros((2, _DRAWS))
    # The Bayesian bootstrap, since these rows are only a sample of the decisions.
    shares = rng.dirichlet(np.ones(len(sample.played)), _DRAWS)
    for at, arm in enumerate(sample.arms.tolist()):
        draws = sampler(sample.visitors, sample.features[at], arm)
        rates[at] = draws @ groups.T / groups.sum(axis=1)
        chosen += shares * draws @ (sample.played == arm)
        at_random += shares * draws @ (offered[at] / offered.sum(axis=0).clip(1))
    # Some arm always looks best, so the chance that none differs at all must be allowed for.
    is_null = rng.random(_DRAWS) < np.prod(
        [part.chance_of_no_difference() for part in hurdle.parts]
    )
    return rates, np.where(is_null, at_random, chosen), at_random


def find(
    state: BanditState, hurdle: Hurdle, among: Array | None, rng: np.random.Generator
) -> Findings:
    """`among` marks the arms of one experiment, if the bandit runs several."""
    known, sums = state.arms.outcomes(state.trials, np.ones(state.trials.size, bool))
    tries, waiting = np.array(state.arms.tries, int), state.pending.waiting
    if among is not None:
        known, sums, tries = known * among, sums * among, tries * among
        waiting = int(among[state.trials[ARM][np.isnan(state.trials[DELAY])].astype(int)].sum())
    reward = sums.sum() / known.sum() if known.any() else None
    totals = int(tries.sum()), waiting, reward

    def result(arm: int, rate: Figure, chance_best: float | None) -> ArmResult:
        traffic = int(tries[arm]), float(tries[arm] / max(tries.sum(), 1))
        mean = float(sums[arm] / known[arm]) if known[arm] else None
        id = state.arms.ids.ids[arm]
        return ArmResult(
            id,
            traffic[0],
            traffic[1],
            float(sums[arm]),
            mean,
            rate.mean,
            rate.low,
            rate.high,
            chance_best,
        )

    start = max(part.start for part in hurdle.parts)
    if reward is None or start == state.trials.size:
        arms = sorted(
            {
                *np.flatnonzero(tries).tolist(),
                *(state.arms.standing if among is None else np.flatnonzero(among).tolist()),
            }
        )[:_MOST_ARMS]
        unknown = Figure(np.nan, np.nan, np.nan)
        return Findings(*totals, [result(arm, unknown, None) for arm in arms], None, [], None, None)

    sample = Sample.of(state, start, (sums + reward) / (known + 1), among, rng)
    segments = _segments(state.slots, sample.visitors)
    rates, chosen, at_random = _draw(sample, list(segments.values()), hurdle, rng)
    rivals = sample.on_offer
    chances = (rates[:rivals].argmax(axis=0) == np.arange(rivals)[:, None, None]).mean(axis=1)
    results = [
        result(arm, _figure(rates[at, :, 0]), float(chances[at, 0]) if at < rivals else None)
        for at, arm in enumerate(sample.arms.tolist())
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
