"""How much a decision's silence says, given how late rewards come. See docs/models/hierarchical.md."""

from dataclasses import dataclass, field

import numpy as np

from palate.compute import Array
from palate.contextual.trials import DELAY, TIME

_GAP, _LONGEST = 1.0, 60.0  # seconds without a reward that end a round; and that it may last


@dataclass
class Rounds:
    """Rewards come in rounds, with no decision between them: one each, or an hour's upload.

    A reward is taken to be as late as the youngest of its round, since older ones only waited for
    the upload; but later than the round before. Less than a second is no delay.
    """

    time: float = 0.0  # of the latest reward
    started: float = 0.0
    before: float = 0.0  # when the round before ended
    made: int = 0  # decisions so far
    rows: list[int] = field(default_factory=list)  # whose delays may still change

    def hear(self, facts: Array, time: float, made: int) -> None:
        if made != self.made or time - self.time > _GAP or time - self.started > _LONGEST:
            self.settle(facts)
            self.before, self.started, self.made, self.rows = self.time, time, made, []
        self.time = time

    def delay(self, made: float, youngest: float) -> float:
        age = self.time - youngest
        return max(self.before - made, age if age >= _GAP else 0.0)

    def settle(self, facts: Array) -> None:
        if len(self.rows) > 1:
            made = facts[self.rows, TIME]
            facts[self.rows, DELAY] = (self.before - made).clip(self.delay(made.max(), made.max()))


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
    at_risk = np.arange(len(delays), 0, -1) + len(ages) - np.sort(ages).searchsorted(delays) + 1
    silent = np.append(1, np.cumprod(1 - 1 / at_risk))
    hits = np.append(0, np.cumsum(silent[:-1] / at_risk * earned))
    misses_due = (1 - hits[-1]) * hits / hits[-1]
    weights = (misses_due - (1 - silent - hits)) / silent
    return weights.clip(0, 1)[delays.searchsorted(ages, "right")]
