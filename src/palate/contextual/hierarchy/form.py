"""How a bandit's rewards divide into a chance and an amount."""

from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.contextual.contexts import LARGEST
from palate.contextual.hierarchy.amounts import are_log_normal
from palate.contextual.rewards import RewardScale


class Form(NamedTuple):
    """reward = base + chance × (level + unit·amount), with that bracket a logarithm if `is_skewed`.

    Clicks need no amount, and ratings no chance.
    """

    has_chance: bool = True
    has_amount: bool = False
    is_skewed: bool = False
    base: float = 0.0
    level: float = 1.0
    unit: float = 1.0
    spread: float = 1.0  # of all rewards, which a policy's scores are divided by
    most: float = 0.0  # the logarithm of the largest amount, which no mean exceeds

    @classmethod
    def of(cls, rewards: Array, scale: RewardScale, default: float) -> Form:
        """`rewards` have been tamed."""
        # A first few clicks may come before any miss.
        has_default = (rewards == default).any() or scale.low == scale.high == default + 1
        has_chance = bool(has_default or scale.levels == 2)
        base = scale.low if has_chance and not has_default else default
        gains = (rewards[rewards != base] if has_chance else rewards) - base
        if not len(gains):
            return cls(base=base)
        is_skewed, varies = are_log_normal(gains), bool(np.ptp(gains))
        amounts = np.log(gains) if is_skewed else gains
        level = float(amounts.mean() if varies else amounts[0])
        unit = max(float(amounts.std()) if varies else abs(level), 1 / LARGEST)
        spread = max(float(rewards.std()) or abs(level), 1 / LARGEST)
        return cls(
            has_chance,
            varies or not has_chance,
            is_skewed,
            base,
            level,
            unit,
            spread,
            float(amounts.max()),
        )

    def holds(self, rewards: Array, default: float) -> bool:
        """False for the first default reward, and for a loss among logarithms."""
        if not self.has_chance and (rewards == default).any():
            return False
        return not (self.is_skewed and (rewards < self.base).any())

    def targets(self, rewards: Array) -> list[Array]:
        """Those of the chance and of the amount, where it has them. NaN is no evidence."""
        gains, found = rewards - self.base, []
        if self.has_chance:
            found.append(np.abs(np.sign(gains)))
            gains = np.where(gains != 0, gains, np.nan)
        if self.has_amount:
            found.append(((np.log(gains) if self.is_skewed else gains) - self.level) / self.unit)
        return found

    def amounts(self, scores: Any, smears: Any) -> Any:
        """Their means."""
        amounts = self.level + self.unit * scores
        return (
            np.exp(np.minimum(amounts + np.log(smears), self.most)) if self.is_skewed else amounts
        )
