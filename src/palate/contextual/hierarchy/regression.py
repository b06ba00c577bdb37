"""One hierarchical regression, logistic or linear, kept in step with rows that come and change."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from palate.compute import Array, kernel
from palate.contextual.hierarchy.changes import latest_change
from palate.contextual.hierarchy.posterior import (
    CONTEXT,
    RELEVANCE,
    Posterior,
    means,
    relevances,
    solve,
)
from palate.contextual.hierarchy.statistics import Statistics, add_rows

# What is kept of each row: its parabola, the score at which that was drawn, its target, and its
# log-likelihood's slope and curvature once it had been fitted.
_PRECISION, _INFORMATION, _SCORE, _TARGET, _SLOPE, _CURVATURE = range(6)
_MOST_STEPS, _CAUTION = 12, 32
_FARTHEST = 12.0  # that a logit is taken to be from 0
_LONGEST_STEP, _CLOSE = 1.5, 0.05  # of a score, in one Newton step; and to need no other
# Arms with slopes, and the products that they may add to a solve.
_MOST_BLOCKS, _BLOCK_WORK = 256, 2e7
_WORTH = 1.0  # the precision, about one click's, at which an arm's slopes are worth solving for
# For each group of weights, the prior standard deviations that it may have, and their chances.
_SLOPES = [0, 0.1, 0.25, 0.6, 1.5, 4], [0.5, 0.15, 0.15, 0.1, 0.06, 0.04]
_EFFECTS = [0.03, 0.15, 0.5, 1.5, 4], [0.3, 0.3, 0.25, 0.1, 0.05]
_ARMS = [0.1, 0.2, 0.35, 0.6, 1.2, 2.5], [0.2, 0.3, 0.25, 0.15, 0.07, 0.03]
_NULL_ODDS = 0.5
_GROUPS = _ARMS, _EFFECTS, _SLOPES, _EFFECTS, _EFFECTS


class Rows(NamedTuple):
    places: Array  # among the trials
    contexts: Array
    features: Array
    arms: Array
    weights: Array
    is_timed: Array  # whether its place says when it came
    targets: Array  # NaN for a row that does not count

    def uncounted(self) -> Rows:
        return self._replace(targets=np.full(len(self.arms), np.nan))


@kernel
def _redraw(
    sites: Array, places: Array, targets: Array, scores: Array, weights: Array, binary: bool
) -> Array:
    """Give rows their parabolas at these scores. Returns the changes."""
    changes = np.zeros((len(places), 2))
    for at, place in enumerate(places):
        site, target, score = sites[place], targets[at], scores[at]
        precision, information = (1.0, target) if target == target else (0.0, 0.0)
        if binary and precision:
            move = score - site[_SCORE] if site[_PRECISION] else 0.0
            if site[_PRECISION] and target == site[_TARGET] and abs(move) < _CLOSE:
                continue
            score += min(max(move, -_LONGEST_STEP), _LONGEST_STEP) - move
            chance = 1 / (1 + math.exp(-min(max(score, -_FARTHEST), _FARTHEST)))
            precision = chance * (1 - chance)
            information = precision * score + target - chance
        changes[at, 0] = weights[at] * (precision - site[_PRECISION])
        changes[at, 1] = weights[at] * (information - site[_INFORMATION])
        site[_PRECISION], site[_INFORMATION] = precision, information
        site[_SCORE], site[_TARGET] = score, target
    return changes


@kernel
def _note_residuals(
    sites: Array, rows: Rows, before: Array, after: Array, binary: bool, noise: float
) -> tuple[float, float, int]:
    """Returns the farthest that a score is from its parabola, the misfit, and how many rows count."""
    farthest, misfit, count = 0.0, 0.0, 0
    for at, place in enumerate(rows.places):
        site, target = sites[place], rows.targets[at]
        site[_SLOPE] = site[_CURVATURE] = 0
        if site[_PRECISION]:
            expected = 1 / (1 + math.exp(-after[at])) if binary else after[at]
            if rows.is_timed[at]:
                site[_SLOPE] = (target - expected) / noise
                site[_CURVATURE] = expected * (1 - expected) if binary else 1 / noise
            farthest, count = max(farthest, abs(after[at] - site[_SCORE])), count + 1
            # The error before a row is fitted is too large by the factor that it is too small after.
            misfit += (target - before[at]) * (target - after[at])
    return farthest, misfit, count


@dataclass(eq=False)
class Regression:
    """Rows since the latest change are in `recent`. Those in `past` count as far as they still hold."""

    binary: bool
    recent: Statistics
    past: Statistics | None = None
    blocks: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    is_informed: Array = field(default_factory=lambda: np.zeros(0, bool))  # each arm
    is_slot: Array = field(default_factory=lambda: np.zeros(0, bool))
    sites: Array = field(default_factory=lambda: np.zeros((0, _CURVATURE + 1)))
    sds: Array = field(default_factory=lambda: np.array([np.dot(*group) for group in _GROUPS]))
    misfit: float = 3.0  # over `freedom`, the noise of a linear regression
    freedom: float = 3.0
    start: int = 0  # the first row since the latest change
    oldest: int = 0  # the first whose parabola is in `past`
    trust: float = 1.0  # the weight of `past`
    upset: float = 0.0  # the chance that the latest change did more than move all arms alike
    changes: int = 0
    upsets: float = 0.0  # among the earlier ones

    def __post_init__(self) -> None:
        self._widen()
        self._solve()

    def _widen(self) -> None:
        self.is_informed = np.pad(self.is_informed, (0, len(self.blocks) - len(self.is_informed)))
        self.is_slot = np.pad(self.is_slot, (0, self.recent.shape[0] - 1 - len(self.is_slot)))
        self.sds = np.append(
            self.sds, np.ones(RELEVANCE + self.recent.shape[0] - 1 - len(self.sds))
        )

    @property
    def _noise(self) -> float:
        return 1.0 if self.binary else max(self.misfit / self.freedom, 1e-4)

    def _sums(self) -> Statistics:
        return self.recent.plus(self.past, self.trust) if self.past else self.recent

    def _solved(self, sums: Statistics, sds: Array | None = None) -> Posterior:
        blocks = np.where(self.is_informed, self.blocks, -1)
        return solve(sums, blocks, self.is_slot, self.sds if sds is None else sds, self._noise)

    def _solve(self) -> None:
        sums = self._sums()
        # For good: slopes that explain an arm's rewards well lower its precision again.
        self.is_informed |= sums.arms[:, 0] > _WORTH * self._noise
        self.posterior = self._solved(sums)

    @property
    def work(self) -> int:
        """The products in a solve."""
        own, shared = self.posterior.own, self.posterior.shared
        return (len(own) + len(shared)) * own.shape[1] ** 2

    def counted(self) -> Array:
        return np.flatnonzero(self.sites[:, _PRECISION])

    def scores(self, rows: Rows) -> Array:
        found = means(self.posterior, rows.contexts, rows.features, rows.arms)
        return found + self.posterior.shift * (rows.places < self.start) if self.past else found

    # Learning

    def make_room(self, rows: Rows, n_rows: int, is_slot: Array) -> None:
        """For any new row, arm or column. Arms get slopes as they come, while there are any left."""
        if n_rows > len(self.sites):
            self.sites = np.pad(self.sites, ((0, n_rows + n_rows // 4 - len(self.sites)), (0, 0)))
        if (more := int(rows.arms.max()) + 1 - len(self.blocks)) > 0:
            self.blocks = np.pad(self.blocks, (0, more + len(self.blocks) // 8), constant_values=-1)
        shape, n_blocks = (rows.contexts.shape[1], rows.features.shape[1]), len(self.recent.slopes)
        if n_blocks < (most := self._most_blocks(*shape)) and self.blocks[rows.arms].min() < 0:
            met = np.flatnonzero(np.bincount(rows.arms))
            fresh = met[self.blocks[met] < 0][: most - n_blocks]
            self.blocks[fresh], n_blocks = n_blocks + np.arange(len(fresh)), n_blocks + len(fresh)
        self.is_slot = is_slot
        sizes = *shape, len(self.blocks), n_blocks
        if sizes != (*self.recent.shape, len(self.recent.arms), len(self.recent.slopes)):
            self.recent, self.past = (
                self.recent.grown(*sizes),
                self.past and self.past.grown(*sizes),
            )
            self._widen()
            self._solve()

    @staticmethod
    def _most_blocks(n_context: int, n_features: int) -> int:
        return int(min(_BLOCK_WORK / (n_context**3 * (n_features + 1) ** 2), _MOST_BLOCKS))

    def _count(self, rows: Rows, scores: Array) -> None:
        """Bring the statistics up to date with some rows."""
        changes = _redraw(self.sites, rows.places, rows.targets, scores, rows.weights, self.binary)
        regressors = self.blocks, rows.contexts, rows.features, rows.arms
        if self.past and (is_old := rows.places < self.start).any():
            is_past = is_old & (rows.places >= self.oldest)
            add_rows(self.past, *regressors, changes * is_past[:, None], 1.0)
            changes[is_old] = 0
        add_rows(self.recent, *regressors, changes, 0.0)

    def learn(self, rows: Rows) -> Array:
        """Newton's method, with all other rows' parabolas held. Returns the scores beforehand."""
        before = scores = self.scores(rows)
        if self.binary and not len(self.posterior.own):
            hits, misses = (np.count_nonzero(rows.targets == target) + 0.5 for target in (1, 0))
            scores = np.full(len(scores), math.log(hits / misses))
        for _ in range(_MOST_STEPS):
            self._count(rows, scores)
            self._solve()
            scores = self.scores(rows)
            farthest, misfit, count = _note_residuals(
                self.sites, rows, before, scores, self.binary, self._noise
            )
            if not self.binary:
                kept = 1 / (1 + count / (50 + self.recent.shared[0, 0] / 4))
                self.misfit, self.freedom = kept * self.misfit + misfit, kept * self.freedom + count
                self._solve()
            if not self.binary or farthest < 4 * _CLOSE:
                break
        return before

    def drift(self, rows: Rows) -> float:
        """How far the rows' scores are, on average, from where their parabolas were drawn."""
        sites = self.sites[rows.places]
        moves = np.abs(
            self.scores(rows).clip(-_FARTHEST, _FARTHEST)
            - sites[:, _SCORE].clip(-_FARTHEST, _FARTHEST)
        )
        return float(moves @ (counts := sites[:, _PRECISION] > 0) / max(counts.sum(), 1))

    def held_out(self, rows: Rows) -> Array:
        """The scores that rows would have without their own evidence."""
        rest, sites = self.recent.times(1.0), self.sites[rows.places]
        own = -rows.weights[:, None] * sites[:, [_PRECISION, _INFORMATION]]
        add_rows(rest, self.blocks, rows.contexts, rows.features, rows.arms, own, 0.0)
        posterior = self._solved(rest.plus(self.past, self.trust) if self.past else rest)
        return means(posterior, rows.contexts, rows.features, rows.arms)

    def fade(self, share: float) -> None:
        self.recent, self.past = self.recent.times(share), self.past and self.past.times(share)

    def tune(self) -> None:
        """Each group's prior variance becomes its mean under the marginal likelihood, given the others'."""
        n_context, n_features = self.recent.shape
        if self.past:
            self._weigh_past(self.past)
        sums, has = self._sums(), (n_context > 1, n_features > 1)
        for group in np.flatnonzero([True, has[0], has[0], has[1], all(has)]).tolist():
            sds, chances = _GROUPS[group]
            evidence = np.empty(len(sds))
            for at, self.sds[group] in enumerate(sds):
                evidence[at] = self._solved(sums).evidence
            self.sds[group] = math.sqrt(softmax(evidence + np.log(chances)) @ np.square(sds))
        self._solve()
        for _ in range(3 * (n_context > 2)):
            self.sds[RELEVANCE:] = relevances(self.posterior)
            self._solve()

    def chance_of_no_difference(self) -> float:
        """That every arm does alike for every visitor."""
        sds = self.sds * (np.arange(len(self.sds)) == CONTEXT)
        odds = self._solved(self._sums(), sds).evidence - self.posterior.evidence
        return float(expit(odds + math.log(_NULL_ODDS)))

    def exchanges(self, played: Array) -> Array:
        """Pairs of an arm that has slopes and was not played, and a busy one that has none."""
        plays = np.bincount(played, minlength=len(self.blocks))[: len(self.blocks)]
        idle = np.flatnonzero((self.blocks >= 0) & (plays == 0))
        wanting = np.flatnonzero((self.blocks < 0) & (plays > 0))
        busiest = wanting[np.argsort(-plays[wanting], kind="stable")[: len(idle)]]
        return np.array([idle[: len(busiest)], busiest])

    def pass_slopes(self, givers: Array, takers: Array, rows: Rows) -> None:
        """`rows` are all of the takers'."""
        self._count(rows.uncounted(), scores := self.scores(rows))
        for sums in filter(None, (self.recent, self.past)):
            sums.slopes[self.blocks[givers]] = 0
        self.blocks[takers], self.blocks[givers] = self.blocks[givers], -1
        self._count(rows, scores)
        self._solve()

    # Following a change

    def find_change(self, arms: Array, times: Array, reach: int) -> int:
        """Among the last `reach` of all rows, which have these arms and times."""
        first = max(self.start, len(arms) - reach)
        residuals = self.sites[first : len(arms), _SLOPE:]
        found = latest_change(residuals, arms[first:], times[first:], len(self.blocks))
        return first + found if found >= 0 else -1

    def begin_anew(self, rows: Rows) -> None:
        """These rows follow a change, and all earlier ones become the past."""
        self._count(rows.uncounted(), self.scores(rows))
        if self.past:
            self.upsets += self.upset
            self.trust, self.oldest = (1.0, self.oldest) if self.upset < 0.5 else (0.0, self.start)
            self._solve()
        self.past = self._sums().as_past(self.posterior.shift)
        self.recent, self.start = self.recent.times(0.0), int(rows.places[0])
        self.changes, self.trust = self.changes + 1, 0.0
        self._solve()
        self.learn(rows)
        self.tune()

    def _weigh_past(self, past: Statistics) -> None:
        """Traffic that is better or worse for all arms alike leaves their differences as they were."""
        kept = self._solved(self.recent.plus(past, 1.0)).evidence - self._solved(past).evidence
        prior = (self.upsets + 1) / (self.changes - self.upsets)
        self.upset = float(expit(self._solved(self.recent).evidence - kept + math.log(prior)))
        # While in doubt, the past is left weaker than the prior, or no other arm would be tried again.
        precisions = past.arms[past.arms[:, 0] > 0, 0] / self._noise
        typical = np.quantile(precisions, 0.5, method="lower") if len(precisions) else 0.0
        self.trust = (1 - self.upset) / (
            1 + _CAUTION * self.upset * self.sds[0] ** 2 * float(typical)
        )

    def keep(self, kept: Array) -> None:
        """As the trials drop rows."""
        self.sites = self.sites[: len(kept)][kept[: len(self.sites)]]
        self.start, self.oldest = int(kept[: self.start].sum()), int(kept[: self.oldest].sum())
