"""A reward as the chance of getting any, times its amount. Each is a hierarchical regression."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from palate.compute import Array, boxed
from palate.contextual.forecasts import Forecasts
from palate.contextual.hierarchy.amounts import smears
from palate.contextual.hierarchy.changes import settled_rows
from palate.contextual.hierarchy.design import Side
from palate.contextual.hierarchy.form import Form
from palate.contextual.hierarchy.posterior import RELEVANCE, Draws
from palate.contextual.hierarchy.regression import Regression, Rows
from palate.contextual.hierarchy.scoring import Scorer, score
from palate.contextual.hierarchy.statistics import Statistics
from palate.contextual.rewards import RewardScale
from palate.contextual.slots import Slots
from palate.contextual.trials import ARM, DELAY, LOGGED, TIME, VALUE, Trials
from palate.serialising import APART

_MOST_CONTEXT, _MOST_CROSSED = 64, 20  # regressors; the second on each side, if arms have features
_SAMPLE = 20_000  # rows that scalings are found from
_MOST_DRIFT = 0.25  # of logits, on average
_YOUNG = 2000  # rows, below which a change is no reason to keep the first scaling


def _no_side() -> Side:
    return Side.of(np.zeros((0, 0)), np.zeros(0, np.int64), 0)


@dataclass(eq=False)
class Hurdle:
    trials: Trials = field(metadata=APART)
    slots: Slots = field(metadata=APART)
    forgetting: float
    default: float  # the reward of a decision that earned nothing
    context: Side = field(default_factory=_no_side)
    features: Side = field(default_factory=_no_side)
    usual: Array = field(default_factory=lambda: np.zeros(0))  # in columns that have not varied
    scale: RewardScale = field(default_factory=RewardScale)
    form: Form = field(default_factory=Form)
    smears: Array = field(default_factory=lambda: np.ones(1))  # each arm's, and last a new one's
    chance: Regression | None = field(
        default_factory=lambda: Regression(True, Statistics.empty(1, 1))
    )
    amount: Regression | None = None
    learned: int = 0  # rows, counting each change of one
    at_rebuild: int = 0
    at_tuning: int = 0
    at_change: int = 0
    pace: float = 0.1  # the share by which rows grow between tunings
    faded_to: int = 0  # decisions

    @property
    def parts(self) -> list[Regression]:
        return [part for part in (self.chance, self.amount) if part]

    # Forecasting

    @cached_property
    def _scorer(self) -> Any:
        chance, amount = self.parts[0].posterior, self.parts[-1].posterior
        sides = self.context.arrays, self.features.arrays
        return boxed(
            Scorer(*sides, chance, amount, self.smears, self.form, bool(self.slots.of_slots()))
        )

    def forecasts(self, contexts: Array, arms: Array, features: Array | None) -> Forecasts:
        scorer = self._scorer
        rows = np.zeros((len(arms), contexts.shape[1])) if features is None else features
        return Forecasts(
            score(scorer, contexts, rows, arms, False),
            lambda some, places: score(scorer, contexts[some], rows[places], arms[places], True),
        )

    def sampler(self, count: int, rng: np.random.Generator) -> Callable[[Array, Array, int], Array]:
        """From contexts, an arm's features and the arm to joint draws of its expected reward in each."""
        parts = [Draws(part.posterior, count, rng) for part in self.parts]

        def draws(contexts: Array, features: Array, arm: int) -> Array:
            own = self.context.encoded(contexts, np.arange(len(contexts)))
            asked = own, self.features.encoded(features[None], np.arange(1))[0], arm
            scores = [part.scores(*asked) for part in parts]
            return self._expected(scores, arm)

        return draws

    def _expected(self, scores: list[Array], arms: Any) -> Array:
        """From each part's scores."""
        form, smears = self.form, self.smears.take(arms, mode="clip")
        chance = expit(scores[0]) if form.has_chance else 1.0
        return form.base + chance * form.amounts(scores[-1] if form.has_amount else 0.0, smears)

    def held_out_errors(self, places: Array) -> Array:
        """Squared errors on some rows, had they been left out."""
        return self._errors(places, [part.held_out(rows) for part, rows in self._rows(places)])

    def _errors(self, places: Array, scores: list[Array]) -> Array:
        rewards = self.scale.tamed(self.trials.facts[places, VALUE])
        return (rewards - self._expected(scores, self.trials.arms(places))) ** 2

    # Learning

    def _rows(self, places: Array) -> list[tuple[Regression, Rows]]:
        vars(self).pop("_scorer", None)  # they are about to change
        trials, is_timed = self.trials, self.trials.facts[places, DELAY] != LOGGED
        x, f = (side.encoded(trials.features, places) for side in (self.context, self.features))
        arms, weights = trials.arms(places), trials.weights(places, self.forgetting)
        targets = self.form.targets(self.scale.tamed(trials.facts[places, VALUE]))
        found = [
            (part, Rows(places, x, f, arms, weights, is_timed, own))
            for part, own in zip(self.parts, targets, strict=True)
        ]
        is_slot = self.context.holds(self.slots.of_slots())
        for part, rows in found:
            part.make_room(rows, trials.size, is_slot)
        return found

    def learn(self, places: Array) -> Array | None:
        """From rows whose value is new or has changed. Returns the squared errors of its forecasts."""
        self.learned += len(places)
        self._fade()
        rewards = self.trials.facts[places, VALUE]
        if self._must_rebuild(rewards[~np.isnan(rewards)]):
            self._rebuild()
            return None
        if len(self.context.columns) + len(self.features.columns) < self.slots.used:
            self._extend(self.trials.features[places])
        errors = self._errors(places, [part.learn(rows) for part, rows in self._rows(places)])
        if self.chance and self.pace <= 1:
            self._redraw(self.chance)
        self._follow_changes(64 * len(places))
        return errors

    def _redraw(self, chance: Regression) -> None:
        """A few clicks can move the scores of very many misses."""
        places = np.arange(chance.start, self.trials.size)
        if (
            len(places)
            and chance.drift(self._rows(places[:: 1 + len(places) // 64])[0][1]) > _MOST_DRIFT
        ):
            chance.learn(self._rows(places)[0][1])

    def _fade(self) -> None:
        for part in self.parts if self.forgetting else ():
            part.fade((1 - self.forgetting) ** (self.trials.made - self.faded_to))
        self.faded_to = self.trials.made

    @property
    def _may_rebuild(self) -> bool:
        """Starting again rescales the features, but loses changes, and rows that the trials have dropped."""
        return self.trials.is_whole and (self.learned < _YOUNG or not self.at_change)

    def _must_rebuild(self, rewards: Array) -> bool:
        is_due = (
            self._may_rebuild and self.learned >= (1 + max(2 * self.pace, 0.5)) * self.at_rebuild
        )
        if is_due or (not self.features.most and self.slots.of_arms()):
            return True
        if self.scale.holds(rewards) and self.form.holds(rewards, self.default):
            return False
        return self._may_rebuild or not self._adapt(rewards)

    def _adapt(self, rewards: Array) -> bool:
        """To rewards of a new kind, keeping what is known of the chance. False if that cannot be kept."""
        old, form = self.form, self._measure_rewards(places := self.trials.counted())
        if (form.has_chance, form.base) != (old.has_chance, old.base):
            return False
        if form.has_amount and not (old.has_amount and old.holds(rewards, self.default)):
            self.form, self.amount = form, self._started(None, binary=False)
            self.amount.learn(self._rows(places)[-1][1])
            self._smear()
        self.form = self.form._replace(most=max(self.form.most, form.most * form.is_skewed))
        return True

    def _measure_rewards(self, places: Array) -> Form:
        rewards, earlier = self.trials[VALUE][places], None if self.trials.is_whole else self.scale
        scale = self.scale = RewardScale.of(rewards, self.trials.arms(places), earlier)
        dropped = [scale.low, scale.high] if earlier else []
        return Form.of(np.append(scale.tamed(rewards), dropped), scale, self.default)

    def _started(self, old: Regression | None, binary: bool) -> Regression:
        priors: dict[str, Any] = {"sds": old.sds[:RELEVANCE]} if old else {}
        return Regression(binary, Statistics.empty(self.context.size, self.features.size), **priors)

    def erase(self) -> None:
        """Leave no trace of uncounted rows in the scaling either, unless that would lose others."""
        if self._may_rebuild:
            self._rebuild()

    def _rebuild(self) -> None:
        trials, places, of_arms = self.trials, self.trials.counted(), self.slots.of_arms()
        if not len(places):
            self.__dict__ = vars(Hurdle(trials, self.slots, self.forgetting, self.default))
            return
        raw = trials.features[places[:: 1 + len(places) // _SAMPLE]]
        self.usual = np.nan_to_num(np.fmax.reduce(raw))
        self.context = Side.of(raw, self._of_context(), _MOST_CROSSED if of_arms else _MOST_CONTEXT)
        self.features = Side.of(raw, np.array(of_arms, np.int64), _MOST_CROSSED * bool(of_arms))
        self.usual[self.context.columns] = self.usual[self.features.columns] = 0
        self._extend(trials.features[places])
        self.form = form = self._measure_rewards(places)
        self.chance = self._started(self.chance, binary=True) if form.has_chance else None
        self.amount = self._started(self.amount, binary=False) if form.has_amount else None
        is_leap, self.at_change = len(places) > 100 + 10 * self.at_rebuild, 0
        for part, rows in self._rows(places):
            for _ in range(1 + is_leap):
                part.learn(rows)
                part.tune()
        self.at_rebuild = self.at_tuning = self.learned
        self._smear()
        self._follow_changes(trials.size)

    def _smear(self) -> None:
        if self.amount and self.form.is_skewed and len(places := self.amount.counted()[-_SAMPLE:]):
            rows = self._rows(places)[-1][1]
            residuals = self.form.unit * (rows.targets - self.amount.scores(rows))
            is_known = ~np.isnan(residuals)
            self.smears = smears(residuals[is_known], rows.arms[is_known], len(self.amount.blocks))

    def _of_context(self) -> Array:
        return np.delete(np.arange(self.trials.width), self.slots.of_arms() + self.slots.of_slots())

    def _extend(self, raw: Array) -> None:
        self.usual = np.append(self.usual, np.zeros(raw.shape[1] - len(self.usual)))
        self.usual[slots := np.array(self.slots.of_slots(), np.int64)] = 0
        self.context.extend(raw, slots, self.usual, always=True)
        self.context.extend(raw, self._of_context(), self.usual)
        self.features.extend(raw, np.array(self.slots.of_arms(), np.int64), self.usual)

    def _follow_changes(self, reach: int) -> None:
        settled = self.trials.facts[: settled_rows(self.trials.facts, self.trials.size)]
        for at, part in enumerate(self.parts):
            if (first := part.find_change(settled[:, ARM], settled[:, TIME], reach)) >= 0:
                part.begin_anew(self._rows(np.arange(first, self.trials.size))[at][1])
                self.at_change = max(self.learned - (self.trials.size - first), 1)
                self.at_tuning = self.learned

    def tune(self) -> None:
        """If the rows since the latest change have grown enough."""
        since, trials = self.learned - self.at_tuning, self.trials
        if since < self.pace * min(self.learned - self.at_change, 50_000):
            return
        self.at_tuning = self.learned
        latest = np.arange(max(trials.size - 4 * since - 1, 0), trials.size)
        for at, (part, rows) in enumerate(self._rows(latest)):
            givers, takers = part.exchanges(rows.arms)
            if len(takers):
                theirs = np.flatnonzero(np.isin(trials[ARM], takers))
                part.pass_slopes(givers, takers, self._rows(theirs)[at][1])
            # Parabolas drawn when less was known are drawn again.
            part.learn(rows)
            part.tune()
        self._smear()
        self._follow_changes(trials.size)

    def keep(self, kept: Array) -> None:
        for part in self.parts:
            part.keep(kept)
