"""All that a bandit has met, decided and learned."""

import math
from typing import Any, NamedTuple

import numpy as np

from palate.bandit.arms import Arms, Offer
from palate.bandit.pending import MAX_WAITING, PendingDecisions
from palate.compute import Array, steps
from palate.contextual.agent import Agent
from palate.contextual.batches import Contexts
from palate.contextual.contexts import OF_SLOT, Features, Flat
from palate.contextual.ensemble import Ensemble, Hierarchical
from palate.contextual.forecasts import Forecasts
from palate.contextual.model import MAX_BYTES
from palate.contextual.slots import Slots
from palate.contextual.trials import VALUE, Trials
from palate.errors import InputError
from palate.serialising import from_state, to_state

_DISTINCT_SLOTS = 12  # lower ones are taken to be alike
_MOST_SCORES = 200_000_000  # contexts times arms, in one batch


class Settings(NamedTuple):
    forgetting: float
    wait: float
    default_reward: float | None
    seed: int


def in_slot(slot: int) -> Flat | None:
    """Lower slots get fewer clicks, which is no fault of the arms there."""
    return Flat({f"{OF_SLOT}{min(slot + 1, _DISTINCT_SLOTS)}": 1.0}) if slot else None


class BanditState:
    """The model learns only when it is next asked, and then from all that has come, in one go."""

    def __init__(self, model: Any, settings: Settings, saved: dict[str, Any] | None = None) -> None:
        forgetting, _, default, seed = settings
        self.agent: Agent | Ensemble
        progress: tuple[float, bool, int] = saved["progress"] if saved else (0.0, False, 0)
        self.now, self.has_news, self.tidy_at = progress
        self.arms = from_state(Arms, saved["arms"]) if saved else Arms()
        self.slots = from_state(Slots, saved["slots"]) if saved else Slots()
        self.trials = Trials.restore(saved["trials"]) if saved else Trials()
        self._name, tables = getattr(model, "name", "the model"), (self.trials, self.slots)
        self._usual_rows: tuple[Any, ...] = (None, None, None)
        if isinstance(model, Hierarchical):
            self.agent = (
                model.restore(saved["agent"], *tables)
                if saved
                else model.start(*tables, forgetting, default or 0.0, seed)
            )
        elif saved:
            self.agent = Agent.restore(saved["agent"], model, *tables)
        else:
            self.agent = Agent.start(model, *tables, forgetting, seed)
        self.pending = (
            from_state(PendingDecisions, saved["pending"], trials=self.trials)
            if saved
            else PendingDecisions(self.trials, default)
        )

    def state(self) -> dict[str, Any]:
        self.learn()
        parts = {name: getattr(self, name) for name in ("arms", "slots", "trials", "pending")}
        progress = [self.now, self.has_news, self.tidy_at]
        return {"progress": progress, "agent": self.agent.state(), **to_state(parts)}

    def check(self, context: Features, offer: Offer, size: int = 1) -> None:
        """Refuse what would not fit in memory, before anything is allocated."""
        slots, offered = self.slots, len(offer.ids)
        if not offered:
            raise InputError(
                "there are no arms to choose from; add some, or give them with the request"
            )
        if size * offered > _MOST_SCORES:
            raise InputError(
                f"with {offered:,} arms, a batch may have {_MOST_SCORES // offered:,} contexts"
            )
        is_vector = not isinstance(context, dict)
        if not is_vector or len(context) != slots.length:
            slots.check(context)
        if offer.fresh or (is_vector and slots.length is None):
            more = len(context) * (is_vector and slots.length is None)
            self.check_size(slots.width + more, offered, bool(offer.features))

    def check_size(self, width: int, offered: int, with_features: bool) -> None:
        if (size := self.agent.size(max(width, 1), offered, with_features)) > MAX_BYTES:
            raise InputError(
                f"{self._name} would need {size / 2**30:,.1f} GiB for {width} features and {offered} "
                f"arms, and the limit is {MAX_BYTES >> 30}; use fewer of either, give the arms "
                "features, or choose the default, a diagonal or a subspace model"
            )

    def advance(self, time: float) -> None:
        if time > self.now:
            self.now = time
        self.has_news = True
        if self.pending.waiting:
            self.pending.lapse(time)

    def learn(self, lazily: bool = False) -> None:
        """`lazily`, a few rows may be left for later, as learning them together is quicker."""
        if not self.has_news:
            return
        pending, is_crowded = self.pending, self.trials.size > self.tidy_at
        if pending.waiting:
            pending.weigh_silences()
        if lazily and not is_crowded and len(pending.changed) <= self.agent.patience:
            return
        self.has_news = False
        if pending.changed:
            rows, pending.changed = pending.changed, []
            self.agent.learn(rows)
        if is_crowded:
            # Until rewards differ, no score is known well enough to fix their rows' evidence for good.
            rewards = self.trials[VALUE][self.trials.counted()]
            are_alike = (
                self.trials.is_whole
                and (rewards == rewards[:1]).all()
                and self.trials.size < MAX_WAITING
            )
            if not are_alike and not (kept := pending.worth_keeping()).all():
                self._keep(kept, remembering=True)
            self.tidy_at = min(
                max(self.trials.size, self.trials.capacity) * 5 // 4, 2 * self.trials.size + 2000
            )

    def _keep(self, kept: Array, remembering: bool) -> None:
        self.agent.settle()
        self.agent.keep(kept)
        self.pending.keep(kept, remembering)
        self.arms.retire(self.trials, ~kept)
        self.trials.keep(kept)

    def erase(self, user: str) -> None:
        if user in self.pending.users:
            self.has_news = True
            self.learn()
            kept = self.pending.uncount(user)
            rows, self.pending.changed = self.pending.changed, []
            self.agent.learn(rows)
            self.agent.erase()
            for arm in self.trials.arms(np.flatnonzero(~kept)).tolist():
                self.arms.tries[arm] -= 1
            used = self.trials.features[: self.trials.size] != 0
            self.slots.blank(np.flatnonzero(used[~kept].any(axis=0) & ~used[kept].any(axis=0)))
            self._keep(kept, remembering=False)

    # Forecasting

    def rows_of(self, offer: Offer) -> Array | None:
        if offer.features is None:
            return None
        layout = self.slots.layout
        if offer is not self._usual_rows[0] or layout != self._usual_rows[1]:
            self._usual_rows = offer, layout, self.slots.of_each_arm(offer.features)
        return self._usual_rows[2]

    def forecasts(self, contexts: Array, offer: Offer) -> Forecasts:
        return self.agent.forecasts(contexts, offer.rows, offer.features and self.rows_of(offer))  # type: ignore[arg-type]

    # Recording

    def meet(self, offer: Offer) -> None:
        if offer.fresh and str(offer.fresh[0]) not in self.arms.ids.rows:
            self.arms.meet(offer.fresh)
        self.agent.offered(len(offer.ids))

    def _admit(self, names: list[str], with_features: bool) -> None:
        self.slots.admit(names, lambda width: self.agent.size(width, 1, with_features) <= MAX_BYTES)

    def open(
        self,
        id: str,
        time: float,
        wait: float,
        context: Features,
        offer: Offer,
        place: int,
        slot: int = 0,
    ) -> None:
        slots, arm, row = self.slots, offer.rows.item(place), context
        if slot or offer.features or slots.length != slots.width or isinstance(context, dict):
            slots.settle(context)
            more = offer.features[place] if offer.features else None, in_slot(slot)
            for part in filter(slots.lacks, (context, *more)):
                known = [name for name, value in part.items() if not math.isnan(value)]  # type: ignore[union-attr]
                self._admit(known, bool(offer.features))
            row = slots.row(context, *more)
        self.arms.tries[arm] += 1
        self.pending.open(id, time, wait, arm, row)  # type: ignore[arg-type]
        self.has_news = True

    def reopen(self, decisions: list[Any]) -> None:
        """Those of a format 1 file, which kept contexts as they came. Nothing is learned yet."""
        had_news = self.has_news
        for id, (time, context, arm, features, until, *_), reward in decisions:
            context = context if isinstance(context, dict) else np.array(context, float)
            self.arms.tries[arm] -= 1
            self.open(
                id,
                time,
                until - time,
                context,
                Offer(np.array([arm]), [], features and [features], []),
                0,
            )
            if reward is not None:
                self.pending.reward(id, reward, time)
        self.has_news = had_news

    def admit_batch(self, contexts: Contexts, features: list[Flat] | None) -> None:
        self.slots.settle(contexts.form)
        named = (
            name for own in features or () for name, value in own.items() if not math.isnan(value)
        )
        self._admit([*dict.fromkeys(named), *contexts.common_names()], bool(features))

    def fit(
        self, contexts: Contexts, arms: Array, features: list[Flat] | None, rewards: Array
    ) -> None:
        """In a random order, and as much at a time as the trials keep."""
        self.admit_batch(contexts, features)
        self.arms.count(arms)
        size, block = len(arms), self.trials.capacity_at(self.slots.width)
        order = np.random.default_rng(size).permutation(size)
        for at in steps("Fitting the bandit", -(-size // block)):
            some = order[at * block : (at + 1) * block]
            rows = self.slots.rows(contexts.take(some) if size > 1 else contexts)
            if features:
                rows += self.slots.of_each_arm([features[row] for row in some])
            self.pending.log(arms[some], rows, rewards[some])
            self.has_news = True
            self.learn()
        if size > 1:
            self.agent.settle()
