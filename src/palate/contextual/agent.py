"""Between a bandit and its model: remembers rewards, scales them and their features, and refits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array, cached_property, kernel
from palate.contextual.contexts import LARGEST, OF_ARM, Features, Slots
from palate.contextual.model import MAX_BYTES, Batch, Learner, Recipe, check_size
from palate.contextual.scaling import fit_scaling, scaled
from palate.gaussian import normal_cdf
from palate.policies.scores import Bonus, Scores
from palate.serialising import APART

_MOST_REMEMBERED, _FEWEST_REMEMBERED = 20_000, 2_000
_CROSSED, _NAMED_ARMS = 16, 64
_STRAY = 5.0  # times the range of the rewards so far
_OUTLIER = 20.0  # standard deviations, past which a reward's scale is fitted anew


class ArmScores(Scores):
    """What is learned about an arm serves every visitor, so all its variance is the item's share."""

    def __init__(
        self,
        arms: Array,
        moments: Array,
        scale: tuple[bool, float, float],  # whether a score is a probit; rewards' centre and unit
        root: Callable[[], Array | None] | None = None,
    ) -> None:
        self.items, self.table, self._scale, self._find_root = arms, moments, scale, root

    def reported(self, places: Array) -> list[tuple[float, float]]:
        """Some scores as an expected reward and its standard deviation."""
        return _reported(self.table, places, *self._scale)

    mean = cached_property(lambda self: self.table[0])
    item_var = cached_property(lambda self: self.table[1])
    user_var = cached_property(lambda self: np.zeros(len(self.items)))
    new = cached_property(lambda self: np.ones(len(self.items), bool))

    @cached_property
    def _root(self) -> Array | None:
        root = self._find_root and self._find_root()
        return (
            None if root is None else root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-150)
        )

    def draw(self, rng: np.random.Generator) -> Array:
        if self._root is None:
            return super().draw(rng)
        return self.mean + self.std * (self._root @ rng.standard_normal(self._root.shape[1]))

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        if k > 1 or bonus.log:
            return super().best(k, bonus)
        place = _highest(self.table, bonus.new)
        return self.items[place : place + 1]


@kernel
def _highest(moments: Array, optimism: float) -> int:
    best, highest = 0, -np.inf
    for place in range(moments.shape[1]):
        value = moments[0, place] + optimism * math.sqrt(moments[1, place])
        if value > highest:
            best, highest = place, value
    return best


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
def _reported(
    moments: Array, places: Array, binary: bool, centre: float, unit: float
) -> list[tuple[float, float]]:
    found = []
    for place in places:
        mean, sd = moments[0, place], math.sqrt(moments[1, place])
        if binary:
            spread = (normal_cdf(mean + sd) - normal_cdf(mean - sd)) / 2
            mean, sd = normal_cdf(mean / math.sqrt(1 + sd * sd)), spread
        found.append((centre + unit * mean, unit * sd))
    return found


@kernel
def _write(memory: Array, at: int, arm: int, reward: float, row: Array) -> None:
    memory[at, 0], memory[at, 1] = arm, reward
    for column in range(len(row)):
        memory[at, 2 + column] = row[column]


@dataclass(eq=False)
class Agent:
    """Each arm has a head of its own, until arms come with features: then they share one."""

    recipe: Recipe = field(metadata=APART)
    learner: Learner = field(metadata=APART)
    forgetting: float
    slots: Slots = field(default_factory=Slots)
    n_arms: int = 0
    shared: bool = False
    # A ring of (arm, reward, features…).
    memory: Array = field(default_factory=lambda: np.zeros((16, 2)))
    remembered: int = 0
    next_row: int = 0
    rewards: int = 0
    values: list[float] = field(default_factory=list)  # the first three distinct rewards
    floor: float = LARGEST
    ceiling: float = -LARGEST
    at_ceiling: int = 0  # how often the highest reward came
    # As of the last fit.
    at_last_fit: int = 0
    scaling: Array | None = None
    centre: float = 0.0
    unit: float = 1.0
    binary: bool = False
    fitted_shared: bool = False
    arrangement: Any = None  # of a shared head's inputs

    def __post_init__(self) -> None:
        if self.arrangement:
            self._arrange(*self.arrangement)

    def check(self, context: Features, n_arms: int, with_features: bool) -> None:
        """Refuse what would not fit in memory, before anything is allocated."""
        is_vector = not isinstance(context, dict)
        if not is_vector or len(context) != self.slots.length or n_arms != self.n_arms:
            self.slots.check(context)
            self.check_arms(n_arms, with_features, len(context) * is_vector)

    def check_arms(self, n_arms: int, with_features: bool, width: int = 0) -> None:
        if width > self.slots.width or n_arms > self.n_arms:
            shared = self.shared or with_features
            check_size(self.recipe, *self._shape(max(width, self.slots.width, 1), n_arms, shared))

    def _shape(self, width: int, n_arms: int, shared: bool) -> tuple[int, int]:
        return (width + 1 + _NAMED_ARMS + _CROSSED**2, 1) if shared else (width + 1, n_arms)

    def count_arms(self, n_arms: int) -> None:
        self.n_arms = n_arms
        if (
            self.scaling is not None
            and not self.fitted_shared
            and not self.learner.add_heads(n_arms)
        ):
            self._fit()

    def scores(
        self, context: Features, arms: Array, features: list[Features] | None, tries: list[int]
    ) -> ArmScores:
        """`arms` ascend. Those past the end of `tries` have not been met, and share a spare head."""
        heads = arms
        if arms.item(-1) >= len(tries):
            self.count_arms(max(self.n_arms, len(tries) + 1))
            heads, tries = arms.clip(0, len(tries)), [*tries, 0]
        scale = self.binary, self.centre, self.unit
        if self.scaling is None:
            # Until two rewards differ, all that is known is which arms have been tried least.
            variances = [1 / (1 + tries[arm]) for arm in heads.tolist()]
            return ArmScores(arms, np.array([np.zeros(len(arms)), variances]), scale)
        if self.fitted_shared:
            rows = np.array([self.slots.row(context, own) for own in features or [{}] * len(arms)])
            inputs, heads = (
                self._crossed(scaled(self.scaling, rows, False), heads),
                np.zeros_like(arms),
            )
        else:
            row: Any = context if self.slots.length == self.slots.width else self.slots.row(context)
            inputs = scaled(self.scaling, row[None], False)
        moments = self.learner.moments(inputs, heads)
        if self.at_ceiling >= 3 and not self.binary:
            _cap(moments, (self.ceiling - self.centre) / self.unit)
        return ArmScores(arms, moments, scale, lambda: self.learner.root(inputs, heads))

    def _crossed(self, inputs: Array, arms: Array) -> Array:
        """Adds which arm it is, and products of the context's features with the arm's."""
        of_arm, of_context = self._sides
        products = np.einsum("ra,rc->rac", inputs[:, 0, 1:] @ of_arm, inputs[:, 0, 1:] @ of_context)
        named = np.zeros((len(arms), self._named))
        named[arms < self._named, arms[arms < self._named]] = 0.5
        extra = np.hstack([named, 2 * products.reshape(len(arms), -1)])
        return np.concatenate(
            [inputs, np.stack([extra, extra * (np.arange(extra.shape[1]) < self._named)], axis=1)],
            axis=2,
        )

    def _arrange(self, arm_columns: list[int], named: int) -> None:
        """Past a few features, each side is crossed through a fixed random projection."""
        self.arrangement, self._named = (arm_columns, named), named
        is_arm = np.isin(np.arange(self.slots.width), arm_columns)
        self._sides = []
        for columns in (np.flatnonzero(is_arm), np.flatnonzero(~is_arm)):
            side = np.zeros((self.slots.width, min(len(columns), _CROSSED)))
            mixing = np.random.default_rng(0).standard_normal((len(columns), _CROSSED))
            side[columns] = (
                np.eye(len(columns)) if len(columns) <= _CROSSED else np.linalg.qr(mixing)[0]
            )
            self._sides.append(side)

    def learn(self, context: Features, arm: int, features: Features | None, reward: float) -> None:
        slots, row = self.slots, context
        if not self.floor <= reward <= self.ceiling:
            reward = self._widen(reward)
        if features or slots.length != slots.width:
            self.shared = self.shared or bool(features)
            names = [
                name for part in (context, features) if isinstance(part, dict) for name in part
            ]
            slots.admit(
                names,
                lambda width: (
                    self.recipe.size(*self._shape(width, self.n_arms, self.shared)) <= MAX_BYTES
                ),
            )
            row = slots.row(context, features or {})
        stale = self._remember(arm, reward, row) or self.shared != self.fitted_shared  # type: ignore[arg-type]
        self.at_ceiling += reward == self.ceiling
        if len(self.values) < 3 and reward not in self.values:
            self.values.append(reward)
            stale = True
        if len(self.values) < 2:
            self.centre = reward
            return
        target, since = (reward - self.centre) / self.unit, self.rewards - self.at_last_fit
        if not stale and abs(target) > _OUTLIER:
            stale, target = self.remembered == self.rewards, min(max(target, -1e4), 1e4)
        if not stale:
            inputs = scaled(self.scaling, row[None], True)  # type: ignore[index,arg-type]
            if self.shared:
                inputs, arm = self._crossed(inputs, np.array([arm])), 0
            self.learner.update(inputs, arm, target)
        if (
            stale
            or self.learner.due(self.rewards, self.at_last_fit, self.remembered < self.rewards)
            or (
                self.forgetting
                and since >= min(max(16, 0.25 / self.forgetting), 10 * self.remembered)
            )
        ):
            self._fit()

    def _widen(self, reward: float) -> float:
        """One stray reward must not set the scale, so the first far beyond all others is held in."""
        low, high = self.floor, self.ceiling
        self.floor, self.ceiling = min(low, reward), max(high, reward)
        self.at_ceiling *= reward <= high
        reach = _STRAY * (high - low) if self.rewards >= 50 and high > low else np.inf
        return min(max(reward, low - reach), high + reach)

    def _remember(self, arm: int, reward: float, row: Array) -> bool:
        """True if the row is wider than those before."""
        wider = len(row) + 2 > self.memory.shape[1]
        if wider:
            self.memory = np.pad(self.memory, ((0, 0), (0, len(row) + 2 - self.memory.shape[1])))
        if self.next_row == len(self.memory):
            # A fit's work grows with the square of the width, so wide rows get a shorter memory.
            capacity = int(
                np.clip(4e8 / (len(row) + 40) ** 2, _FEWEST_REMEMBERED, _MOST_REMEMBERED)
            )
            if self.remembered == self.rewards and len(self.memory) < capacity:
                self.memory = np.pad(
                    self.memory, ((0, min(len(self.memory), capacity - len(self.memory))), (0, 0))
                )
            else:
                self.next_row = 0
        _write(self.memory, self.next_row, arm, reward, row)
        self.next_row += 1
        self.rewards += 1
        self.remembered += self.remembered < len(self.memory)
        return wider

    def _fit(self) -> None:
        rows = np.concatenate(
            [self.memory[self.next_row : self.remembered], self.memory[: self.next_row]]
        )
        weights = (1 - self.forgetting) ** np.arange(len(rows) - 1.0, -1, -1)
        rows, weights = rows[weights > 0.01], weights[weights > 0.01]
        arms, rewards, raw = (
            rows[:, 0].astype(np.int32),
            rows[:, 1],
            np.ascontiguousarray(rows[:, 2:]),
        )
        self.binary = self.recipe.clicks and len(self.values) == 2
        if self.binary:
            self.centre, self.unit = min(self.values), max(self.values) - min(self.values)
        else:
            self.centre = float(rewards.mean())
            self.unit = (
                float(rewards.std()) if np.ptp(rewards) else max(self.values) - min(self.values)
            )
        self.unit = max(self.unit, 1 / LARGEST)
        self.scaling, self.fitted_shared, self.at_last_fit = (
            fit_scaling(raw),
            self.shared,
            self.rewards,
        )
        inputs = scaled(self.scaling, raw, False)
        if self.shared:
            columns = [
                column for name, column in self.slots.columns.items() if name.startswith(OF_ARM)
            ]
            self._arrange(columns, min(_NAMED_ARMS, 8 * (self.n_arms // 8 + 1)))
            inputs, arms = self._crossed(inputs, arms), np.zeros_like(arms)
        targets = (rewards - self.centre) / self.unit
        self.learner.fit(
            Batch(inputs, arms, targets, weights, 1 if self.shared else self.n_arms, self.binary)
        )
