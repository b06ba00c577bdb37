"""`hierarchical`, the default: the hierarchical model decides, unless the filter forecasts better."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array
from palate.contextual.agent import Agent
from palate.contextual.filter import Filter
from palate.contextual.forecasts import Forecasts
from palate.contextual.hierarchy.hurdle import Hurdle
from palate.contextual.slots import Slots
from palate.contextual.trials import Trials
from palate.serialising import from_state, to_state

# The filter's lead, in nats of log-likelihood. It starts ahead, since where context decides nearly
# everything the first steps are the costly ones, and where clicks are rare they hardly matter.
_HEAD_START, _MOST_LEAD = 6.0, 30.0
_RENT = 0.005  # for each row, so that it does not stay ahead by merely keeping level
_FILTER_BYTES = 256 << 20
_FIRST_ROWS = 200
_TRIAL_ROWS = 4000  # on which a filter that has fallen behind is tried again
_STEP_WORK = 20_000  # the products of a solve that each row pays for


@dataclass(frozen=True)
class Hierarchical:
    """`hidden` is the filter's."""

    name = "hierarchical"
    warmup = 1
    hidden: int = 32

    def start(
        self, trials: Trials, slots: Slots, forgetting: float, default: float, seed: int
    ) -> Ensemble:
        ensemble = Ensemble(self, Hurdle(trials, slots, forgetting, default), Progress(seed))
        ensemble.filter = ensemble.new_filter()
        return ensemble

    def restore(self, state: dict[str, Any], trials: Trials, slots: Slots) -> Ensemble:
        hurdle = from_state(Hurdle, state["hurdle"], trials=trials, slots=slots)
        leader = state["filter"] and Agent.restore(
            state["filter"], Filter(self.hidden), trials, slots
        )
        return Ensemble(self, hurdle, from_state(Progress, state["progress"]), leader)


@dataclass
class Progress:
    seed: int
    lead: float = _HEAD_START
    noise: float = 0.0  # the recent mean squared error
    # Rows that the hierarchical model has yet to learn, with the filter's squared errors.
    backlog: dict[int, float] = field(default_factory=dict)
    period: int = 1  # how long the backlog may grow
    widest_offer: int = 0
    at_trial: int = 0
    patience: int = 0  # how many changed rows may wait to be learned


@dataclass(eq=False)
class Ensemble:
    """The filter exists only while it leads, so one that is not needed costs no time."""

    recipe: Hierarchical
    hurdle: Hurdle
    progress: Progress
    filter: Agent | None = None

    @property
    def patience(self) -> int:
        return self.progress.patience

    def size(self, width: int, offered: int, with_features: bool) -> int:
        return 0

    def offered(self, count: int) -> None:
        if count > self.progress.widest_offer:
            self.progress.widest_offer = count
            if self.filter:
                self.filter.offered(count)

    def new_filter(self) -> Agent | None:
        """None for arms with features or for rankings, as it shares nothing between arms."""
        hurdle, progress = self.hurdle, self.progress
        if not self._has_room():
            return None
        about = hurdle.trials, hurdle.slots, hurdle.forgetting, progress.seed
        agent = Agent.start(Filter(self.recipe.hidden), *about)
        agent.offered(progress.widest_offer)
        return agent

    def _has_room(self) -> bool:
        size = Filter(self.recipe.hidden).size(
            self.hurdle.slots.width + 1, self.progress.widest_offer
        )
        return size <= _FILTER_BYTES and not (
            self.hurdle.slots.of_arms() or self.hurdle.slots.of_slots()
        )

    def forecasts(self, contexts: Array, arms: Array, features: Array | None) -> Forecasts:
        leader = self.filter
        if leader and features is None and leader.scaling is not None:
            return leader.forecasts(contexts, arms, None)
        forecasts = self.hurdle.forecasts(contexts, arms, features)
        if leader and features is None and 0 < self.hurdle.learned < _FIRST_ROWS:
            # While all rewards are alike, the arms that have given fewest come first.
            return leader.untaught(len(contexts), arms, False)._replace(reported=forecasts.reported)
        return forecasts

    def learn(self, rows: list[int]) -> None:
        progress, leader = self.progress, self.filter
        # Of a first large batch, held-out rows decide sooner.
        is_large = len(rows) > _FIRST_ROWS and len(rows) > self.hurdle.learned
        if leader and (is_large or (leader.scaling is None and not self._has_room())):
            self.filter = leader = None
        progress.backlog |= leader.learn(rows) if leader else dict.fromkeys(rows, math.nan)
        if len(progress.backlog) >= progress.period:
            self.settle()

    def settle(self) -> None:
        """Leave no row unlearned."""
        progress, hurdle = self.progress, self.hurdle
        if not progress.backlog:
            return
        rows, theirs = np.array(list(progress.backlog)), np.array(list(progress.backlog.values()))
        progress.backlog = {}
        ours = hurdle.learn(rows)
        if self.filter and ours is not None:
            progress.lead = min(
                progress.lead + self._lead(ours, theirs) - _RENT * len(rows), _MOST_LEAD
            )
        if self.filter and (progress.lead < 0 or not self._has_room()):
            self.filter, progress.at_trial = None, hurdle.learned
        hurdle.tune()
        since = hurdle.learned - hurdle.at_change
        if not self.filter and hurdle.learned - progress.at_trial >= min(
            max(since // 2, 16), 200_000
        ):
            self._try_filter()
        self._set_pace(since)

    def _set_pace(self, rows: int) -> None:
        """A solve waits for enough rows to pay for it, though fewer while each still teaches much."""
        hurdle = self.hurdle
        self.progress.patience = min(rows // 128, 24)
        paying = sum(part.work for part in hurdle.parts) // _STEP_WORK
        if self.filter and self.filter.scaling is not None:
            self.progress.period, hurdle.pace = min(max(rows // 2, 16), max(500, paying)), 2.0
        else:
            self.progress.period = min(max(rows // 50, paying // 4), max(paying, 32), 1000)
            hurdle.pace = min(max(30 * paying / (rows + 1), 0.1), 1.0)

    def _lead(self, ours: Array, theirs: Array) -> float:
        """The filter's log-likelihood over the hierarchical model's, from their squared errors."""
        both, progress = ~np.isnan(ours + theirs), self.progress
        if not (count := int(both.sum())):
            return 0.0
        if (scale := self.hurdle.scale).levels == 2:
            # An error is the chance that was given to the other outcome.
            chances = 1.01 - np.sqrt([theirs[both], ours[both]]).clip(0, scale.high - scale.low) / (
                scale.high - scale.low
            )
            return float(np.log(chances[0] / chances[1]).sum())
        ours, theirs = ours[both].sum(), theirs[both].sum()
        weight = count / (count + min(self.hurdle.learned, 500)) if progress.noise else 1.0
        progress.noise += weight * float((ours + theirs) / (2 * count) - progress.noise)
        return float(ours - theirs) / (2 * progress.noise + 1e-300)

    def _try_filter(self) -> None:
        """A new one takes over if it forecasts rows that both models are denied."""
        hurdle, progress = self.hurdle, self.progress
        progress.at_trial = hurdle.learned
        rows = hurdle.trials.counted(max(part.start for part in hurdle.parts))
        if len(rows) < 16 or not (rival := self.new_filter()):
            return
        rows = np.random.default_rng([progress.seed, len(rows)]).permutation(rows)
        held, known, rest = np.split(rows, [min(len(rows), _TRIAL_ROWS) // 4, _TRIAL_ROWS])
        rival.fit(known, passes=3)
        theirs, progress.noise = rival.learn(held.tolist()), 0.0
        held = np.array(list(theirs))
        lead = self._lead(
            hurdle.held_out_errors(held), np.array(list(theirs.values()))
        ) - _RENT * len(held)
        if lead > _HEAD_START / 2:
            rival.learn(rest.tolist())
            self.filter, progress.lead = rival, min(lead, _MOST_LEAD)

    def erase(self) -> None:
        self.settle()
        self.hurdle.erase()
        if self.filter:
            self.filter.erase()

    def keep(self, kept: Array) -> None:
        """As the trials drop rows, after `settle`."""
        self.hurdle.keep(kept)
        if self.filter:
            self.filter.keep(kept)

    def state(self) -> dict[str, Any]:
        own = to_state({"hurdle": self.hurdle, "progress": self.progress})
        return {**own, "filter": self.filter and self.filter.state()}
