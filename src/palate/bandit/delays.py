"""How much a decision's silence says, given how late rewards come. See docs/models/hierarchical.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.compute import Array

_GAP = 1.0  # seconds without a reward that end a round
_TICK = (
    1e-9  # seconds that each later decision adds to an age, so that equal times keep their order
)


@dataclass
class Rounds:
    """Rewards come in rounds, with no decision between them: one each, or an hour's upload.

    Silence is known only up to the latest round, and a reward may date from any time since the one before.
    """

    time: float = 0.0
    made: int = 0  # decisions so far
    time_before: float = 0.0
    made_before: int = 0

    def hear(self, time: float, made: int) -> None:
        if made != self.made or time - self.time > _GAP:
            self.time_before, self.made_before = self.time, self.made
        self.time, self.made = time, made

    def delays(self, times: Any, numbers: Any) -> Any:
        """Of this round's rewards, at the least, from their decisions' times and numbers."""
        return _since(times, numbers, self.time_before, self.made_before)

    def ages(self, times: Array, numbers: Array) -> Array:
        return _since(times, numbers, self.time, self.made)


def _since(times: Any, numbers: Any, time: float, made: int) -> Any:
    return (numbers < made) * ((time > times) * (time - times) + _TICK * (made - numbers))


def silence_weights(ages: Array, delays: Array, earned: Array) -> Array:
    """For each decision that has no reward, how far it counts as the default reward.

    `delays` are of the decisions that have one, and `earned` marks those above or below the default.
    The weights make misses as complete as those rewards are at the same age, whether misses are
    reported always, never or sometimes.
    """
    if not earned.any():
        return np.zeros(len(ages))
    # Aalen and Johansen's estimate of the share of decisions that have had each kind of reward by then.
    order = np.argsort(delays)
    delays, earned = delays[order], earned[order]
    at_risk = (
        np.arange(len(delays), 0, -1) + len(ages) - np.sort(ages).searchsorted(delays, "right") + 1
    )
    silent = np.append(1, np.cumprod(1 - 1 / at_risk))
    hits = np.append(0, np.cumsum(silent[:-1] / at_risk * earned))
    misses_due = (1 - hits[-1]) * hits / hits[-1]
    weights = (misses_due - (1 - silent - hits)) / silent
    return weights.clip(0, 1)[delays.searchsorted(ages)]
