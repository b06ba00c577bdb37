"""Between a bandit and a model that learns a reward at a time: scales its inputs, and refits it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array, kernel
from palate.contextual.contexts import LARGEST
from palate.contextual.crossing import CROSSED, NAMED_ARMS, Crossing
from palate.contextual.forecasts import Forecasts
from palate.contextual.model import MAX_BYTES, Batch, Learner, Recipe
from palate.contextual.rewards import RewardScale
from palate.contextual.scaling import fit_scaling, scaled
from palate.contextual.slots import Slots
from palate.contextual.trials import ARM, VALUE, Trials
from palate.gaussian import normal_cdf
from palate.serialising import APART, from_state, to_state

_MOST_REFITTED, _FEWEST_REFITTED = 20_000, 2_000  # rows
_IDLE_BYTES = 16 << 20  # that the heads of arms no longer on offer may take
_TEMPER = (
    0.15  # these models keep each arm apart, so their variances overstate the doubt in a choice
)
_FEW = 32  # rows, too few to be worth shuffling
_OUTLIER = 20.0  # standard deviations, past which a reward's scale is fitted anew


@kernel
def _cap(moments: Array, ceiling: float) -> None:
    """A highest reward that keeps recurring is the top of a scale: no hope lies above it."""
    for place in range(moments.shape[1]):
        mean, sd = moments[0, place], math.sqrt(moments[1, place])
        if mean + sd > ceiling:
            low = min(mean - sd, ceiling - 0.01 * sd)
            # Among arms at the top, the surest comes first.
            moments[0, place] = (ceiling + low) / 2 - 0.01 * sd / (1 + max(mean - ceiling, 0))
            moments[1, place] = ((ceiling - low) / 2) ** 2


@kernel
def _reported(tables: Array, places: Array, binary: bool, centre: float, unit: float) -> Array:
    found = np.empty((len(tables), 2, len(places)))
    for at in range(len(tables)):
        for column, place in enumerate(places):
            mean, sd = tables[at, 0, place], math.sqrt(tables[at, 1, place])
            if binary:
                spread = (normal_cdf(mean + sd) - normal_cdf(mean - sd)) / 2
                mean, sd = normal_cdf(mean / math.sqrt(1 + sd * sd)), spread
            found[at, 0, column], found[at, 1, column] = centre + unit * mean, unit * sd
    return found


@dataclass(eq=False)
class Agent:
    """Each arm has a head of its own, until arms come with features: then they share one."""

    patience = 0  # how many changed rows may wait to be learned

    recipe: Recipe = field(metadata=APART)
    learner: Learner = field(metadata=APART)
    trials: Trials = field(metadata=APART)
    slots: Slots = field(metadata=APART)
    forgetting: float
    heads: dict[int, int] = field(default_factory=dict)  # by arm; the next is a spare for the rest
    widest_offer: int = 0
    seen: Array = field(default_factory=lambda: np.zeros(0, bool))  # of the trials' rows
    rewards: int = 0
    revised: int = 0  # since the last fit; the learner still holds what they were before
    scale: RewardScale = field(default_factory=RewardScale)
    ceiling: float = -LARGEST
    at_ceiling: int = 0  # how often the highest reward came
    # As of the last fit.
    at_last_fit: int = 0
    scaling: Array | None = None
    centre: float = 0.0
    unit: float = 1.0
    binary: bool = False
    arrangement: Any = None  # of a shared head's inputs: the arms' columns, and how many are named

    def __post_init__(self) -> None:
        self._width = 0 if self.scaling is None else self.scaling.shape[1]
        self._crossing = self.arrangement and Crossing(self._width, *self.arrangement)
        self._looked_up: tuple[Any, Any] = None, None  # the last offer's arms, and their heads
        # A fit's work grows with the square of the width, so wide rows get a shorter memory.
        self._memory = int(np.clip(4e8 / (self._width + 40) ** 2, _FEWEST_REFITTED, _MOST_REFITTED))

    def size(self, width: int, offered: int, with_features: bool) -> int:
        """The bytes that the belief would take."""
        if with_features or self.arrangement:
            return self.recipe.size(width + 1 + NAMED_ARMS + CROSSED**2, 1)
        return self.recipe.size(width + 1, max(offered, self.widest_offer))

    def offered(self, count: int) -> None:
        """Note how many arms a decision was among."""
        self.widest_offer = max(self.widest_offer, count)

    def _most_heads(self) -> int:
        if self.slots.of_arms():
            return NAMED_ARMS
        each = max(self.recipe.size(self.trials.width + 1, 64) // 64, 1)
        roomy = min(max(2 * self.widest_offer, _IDLE_BYTES // each), MAX_BYTES // each)
        return max(roomy, self.widest_offer, 2)

    # Forecasting

    def _heads_of(self, arms: Array) -> Array:
        if arms is self._looked_up[0]:
            return self._looked_up[1]
        spare = len(self.heads)
        heads = np.array([self.heads.get(arm, spare) for arm in arms.tolist()], np.int32)
        if not self._crossing and not self.learner.add_heads(int(heads.max()) + 1):
            self._fit()
            return self._heads_of(arms)
        self._looked_up = arms, heads
        return heads

    def forecasts(self, contexts: Array, arms: Array, features: Array | None) -> Forecasts:
        """`contexts` and each arm's `features` are rows in the slots' columns. `arms` ascend."""
        if self.scaling is None:
            return self.untaught(len(contexts), arms, True)
        heads = self._heads_of(arms)
        if contexts.shape[1] != self._width:
            contexts = np.ascontiguousarray(contexts[:, : self._width])
        if self._crossing or len(contexts) > 1:
            return self._each(contexts, heads, features)
        inputs, scale = scaled(self.scaling, contexts, False), (self.binary, self.centre, self.unit)
        tables = self._moments(inputs, heads)[None]
        return Forecasts(
            tables,
            lambda some, places: _reported(tables, places, *scale),
            lambda _: self.learner.root(inputs, heads),
            _TEMPER,
        )

    def _moments(self, inputs: Array, heads: Array) -> Array:
        table = self.learner.moments(inputs, heads)
        if not self.binary and self.at_ceiling >= 3:
            _cap(table, (self.ceiling - self.centre) / self.unit)
        return table

    def _each(self, contexts: Array, heads: Array, features: Array | None) -> Forecasts:
        scaling: Any = self.scaling
        crossing, plain = self._crossing, scaled(scaling, contexts, False)
        own = np.zeros((len(heads), 1)) if features is None else features[:, : self._width]
        asked, scale = heads * (not crossing), (self.binary, self.centre, self.unit)

        def inputs(at: int) -> Array:
            if crossing:
                return crossing(scaled(scaling, contexts[at] + own, False), heads)
            return plain[at : at + 1]

        tables = np.array([self._moments(inputs(at), asked) for at in range(len(contexts))])
        return Forecasts(
            tables,
            lambda some, places: _reported(tables[some], places, *scale),
            lambda at: self.learner.root(inputs(at), asked),
            _TEMPER,
        )

    def untaught(self, size: int, arms: Array, with_waiting: bool) -> Forecasts:
        """Until two rewards differ, all that is known is which arms have been tried least of late."""
        start = max(self.trials.size - 100 * len(arms), 0)
        rows = np.arange(start, self.trials.size) if with_waiting else self.trials.counted(start)
        tries = np.bincount(self.trials.arms(rows), minlength=arms.item(-1) + 1)[arms]
        tables, centre = np.tile([0.0 * tries, 1 / (1 + tries)], (size, 1, 1)), self.centre
        return Forecasts(
            tables,
            lambda some, places: _reported(tables[some], places, False, centre, 1.0),
            None,
            _TEMPER,
        )

    # Learning

    def learn(self, rows: list[int]) -> dict[int, float]:
        """From rows whose value is new or has changed. Returns the squared errors of its forecasts."""
        if len(self.seen) < self.trials.size:
            self.seen = np.pad(self.seen, (0, len(self.trials.facts) - len(self.seen)))
        # So that it does not matter in what order they came.
        order = sorted(set(rows))
        if len(order) > _FEW:
            np.random.default_rng(self.rewards).shuffle(order)
        return {row: self._learn(row) for row in order}

    def fit(self, rows: Array, passes: int) -> None:
        """Start from these rows all at once."""
        self.seen, self.rewards = np.isin(np.arange(self.trials.size), rows), len(rows)
        self.scale = self._rescaled()
        for _ in range(passes * (self.scale.levels > 1)):
            self._fit()

    def _learn(self, row: int) -> float:
        trials, error = self.trials, math.nan
        reward, arm = trials.facts.item(row, VALUE), int(trials.facts.item(row, ARM))
        is_counted, was_seen = reward == reward, self.seen.item(row)
        self.seen[row] = is_counted
        self.rewards += is_counted - was_seen
        self.revised += was_seen
        stale = self.revised > 5 + self.rewards / 20 or trials.features.shape[1] > self._width
        if is_counted:
            if not self.scale.holds(reward):
                before, self.scale = self.scale, self._rescaled()
                reward = self.scale.tamed(np.array(reward)).item()
                stale = stale or before.levels != self.scale.levels
            if reward >= self.ceiling:
                self.at_ceiling, self.ceiling = (
                    1 + self.at_ceiling * (reward == self.ceiling),
                    reward,
                )
            if self.scale.levels < 2:
                self.centre = reward
                return error
            target = (reward - self.centre) / self.unit
            if abs(target) > _OUTLIER:
                stale, target = stale or self.rewards <= self._memory, min(max(target, -1e4), 1e4)
            if stale or (arm not in self.heads and not self._give_head(arm)):
                stale = True
            else:
                inputs = scaled(self.scaling, trials.features[row : row + 1], True)  # type: ignore[arg-type]
                head = self.heads.get(arm, -1)
                if self._crossing:
                    inputs, head = self._crossing(inputs, np.array([head])), 0
                error = (self.learner.update(inputs, head, target) or 0.0) * self.unit**2
        if self.scale.levels > 1 and (stale or self._is_due()):
            self._fit()
        return error

    def _is_due(self) -> bool:
        if self.learner.due(self.rewards, self.at_last_fit, self.rewards > self._memory):
            return True
        since = self.rewards - self.at_last_fit
        return self.forgetting > 0 and since >= min(
            max(16, 0.25 / self.forgetting), 10 * self._memory
        )

    def _give_head(self, arm: int) -> bool:
        """False if only a fit can make room."""
        if len(self.heads) >= (self.arrangement[1] if self._crossing else self._most_heads()):
            # A shared head can do without for a while, which spares a fit for each new arm.
            return bool(self._crossing) and self.rewards - self.at_last_fit < self._memory // 10
        if not self._crossing and (
            self.slots.of_arms() or not self.learner.add_heads(len(self.heads) + 1)
        ):
            return False
        self.heads[arm], self._looked_up = len(self.heads), (None, None)
        return True

    def _remembered(self) -> Array:
        seen = self.seen[: self.trials.size]
        return np.flatnonzero(seen & ~np.isnan(self.trials[VALUE][: len(seen)]))[-self._memory :]

    def _rescaled(self) -> RewardScale:
        earlier = self.scale if self.rewards > self._memory else None
        rows = self._remembered()
        return RewardScale.of(self.trials[VALUE][rows], self.trials.arms(rows), earlier)

    def _share_out_heads(self, arms: Array) -> None:
        """When there are too many arms, those played last get half of the heads."""
        latest = list(dict.fromkeys(arms[::-1].tolist()))
        known, most = list(dict.fromkeys([*self.heads, *sorted(latest)])), self._most_heads()
        kept = (
            known if len(known) <= most else latest[: max(most // 2, min(self.widest_offer, most))]
        )
        self.heads = {arm: head for head, arm in enumerate(kept if self.heads else sorted(kept))}

    def _fit(self) -> None:
        trials, rows, arm_columns = self.trials, self._remembered(), self.slots.of_arms()
        rows = rows[trials.weights(rows, self.forgetting) > 0.01]
        self.at_last_fit, self.revised = self.rewards, 0
        if not len(rows):
            self.scaling, self.scale = None, RewardScale()
            return
        self._share_out_heads(trials.arms(rows))
        heads = np.array([self.heads.get(arm, -1) for arm in trials.arms(rows).tolist()], np.int32)
        if not arm_columns:
            rows, heads = rows[heads >= 0], heads[heads >= 0]
        scale = self.scale = max(self._rescaled(), self.scale, key=lambda scale: scale.levels > 1)
        rewards, raw = scale.tamed(trials[VALUE][rows]), trials.features[rows]
        self.binary = self.recipe.clicks and scale.levels == 2
        self.centre = scale.low if self.binary else float(rewards.mean())
        unit = scale.high - scale.low if self.binary or not np.ptp(rewards) else rewards.std()
        self.unit, self.scaling = max(float(unit), 1 / LARGEST), fit_scaling(raw)
        named = min(NAMED_ARMS, 8 * (max(len(self.heads), self.widest_offer) // 8 + 1))
        self.arrangement = (arm_columns, named) if arm_columns else None
        self.__post_init__()
        inputs, n_heads = (
            scaled(self.scaling, raw, False),
            max(len(self.heads) + 1, self.widest_offer),
        )
        if self._crossing:
            inputs, heads, n_heads = self._crossing(inputs, heads), np.zeros_like(heads), 1
        targets, weights = (
            (rewards - self.centre) / self.unit,
            trials.weights(rows, self.forgetting),
        )
        self.learner.fit(Batch(inputs, heads, targets, weights, n_heads, self.binary))

    def settle(self) -> None:
        """It leaves no row for later."""

    def erase(self) -> None:
        """Leave no trace of what rows were before they changed, unless that would lose older ones."""
        if self.revised and self.scaling is not None and self.rewards <= self._memory:
            self._fit()

    def keep(self, kept: Array) -> None:
        """As the trials drop rows."""
        self.seen = self.seen[: len(kept)][kept[: len(self.seen)]]

    def state(self) -> dict[str, Any]:
        return {"learner": self.learner.state(), **to_state(self)}

    @classmethod
    def start(
        cls, recipe: Any, trials: Trials, slots: Slots, forgetting: float, seed: int
    ) -> Agent:
        return cls(recipe, recipe.start(seed), trials, slots, forgetting)

    @classmethod
    def restore(cls, state: dict[str, Any], recipe: Any, trials: Trials, slots: Slots) -> Agent:
        learner = recipe.restore(state["learner"])
        return from_state(cls, state, recipe=recipe, learner=learner, trials=trials, slots=slots)
