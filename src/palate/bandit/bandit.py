"""`Bandit`: the public class for contexts. It checks input and takes the lock."""

import datetime
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from palate import policies
from palate.bandit.arms import Given, Offer, pairs
from palate.bandit.changes import checked_reward, prepare
from palate.bandit.choice import Choice
from palate.bandit.deciding import Decider
from palate.bandit.lookups import Lookups
from palate.bandit.state import BanditState, Settings
from palate.base import DecisionMaker
from palate.compute import Array, forking
from palate.contextual import MODELS, Hierarchical
from palate.contextual.batches import Contexts, checked_batch, is_batch
from palate.contextual.contexts import Features, all_finite, checked
from palate.contextual.model import Recipe
from palate.data.ids import Id, as_list, key
from palate.errors import InputError, finite, whole
from palate.events import Event, Time, duration, stamp
from palate.policies import Policy

if TYPE_CHECKING:
    from palate.bandit.report import BanditReport

_PROGRESS = ("sequence", "version", "_fitted_until")


class Bandit(DecisionMaker):
    """Chooses among arms for a context, and learns from the reward.

    `arms` is a list of ids, or a dict from id to features. A decision with no reward after `wait`
    seconds earns `default_reward`, or is dropped if that is None. With `forgetting`, each decision
    shrinks the weight of all earlier ones by that share. Every method is safe from any thread.
    """

    def __init__(
        self,
        arms: Given = (),
        *,
        model: str | Recipe | Hierarchical = "hierarchical",
        policy: str | Policy | None = None,
        forgetting: float = 0.0,
        wait: float | datetime.timedelta = 3600.0,
        default_reward: float | None = 0.0,
        seed: int = 0,
    ) -> None:
        if not 0 <= finite(forgetting, "forgetting") < 0.5:
            raise InputError(
                f"forgetting is the share lost at each decision, such as 0.0001, not {forgetting!r}"
            )
        self.model = MODELS.resolve(model)
        self.policy = policy or (
            "hopeful" if isinstance(self.model, Hierarchical) else "growing-ucb"
        )
        self.forgetting, self.seed = float(forgetting), whole(seed, "seed", 0)
        self.wait = duration(wait, "wait") or 3600.0
        self.default_reward = (
            None if default_reward is None else checked_reward(default_reward, "default_reward")
        )
        self.sequence = self.version = 0
        self._fitted_until = 0.0
        self._take(BanditState(self.model, self._settings))
        self._lock = threading.RLock()
        forking.register(self)
        for arm, features in pairs(arms):
            prepare(self, Event("add_arm", 0.0, item=arm, value=features))()

    @property
    def _settings(self) -> Settings:
        return Settings(*(getattr(self, name) for name in Settings._fields))

    def _take(self, state: BanditState, numbered: int = 0) -> None:
        self._state, self._decider = state, Decider(state, self.seed, self.model.warmup, numbered)

    @property
    def arms(self) -> list[Id]:
        """Those on offer, unless a request brings its own."""
        with self._lock:
            return [self._state.arms.ids.ids[row] for row in self._state.arms.standing]

    @property
    def waiting(self) -> int:
        """How many decisions have no reward yet."""
        return self._state.pending.waiting

    @property
    def lapsed(self) -> int:
        """How many decisions got no reward within their wait."""
        return self._state.pending.lapsed

    def on_offer(self, arms: Given | None = None) -> Offer:
        """The arms that a request would be among."""
        with self._lock:
            return self._state.arms.offer(arms)

    def names(self, user: Id | None = None) -> list[str]:
        """The ids that a user's decisions are kept under; with no user, those of all users."""
        with self._lock:
            return list(self._state.pending.users) if user is None else [key(user, "user")]

    def knows(self, user: Id) -> bool:
        return key(user, "user") in self._state.pending.users

    @property
    def decisions(self) -> Lookups:
        return Lookups(self._decider, self._lock)

    # Deciding

    def choose(
        self,
        context: Any = None,
        *,
        arms: Given | None = None,
        id: Any = None,
        user: Any = None,
        time: Time = None,
    ) -> Any:
        """A `Choice` for a context; or a list of them for a frame, a matrix or a list of contexts.

        `arms` are the ones on offer this time, known or not. `id` names the decision. A `user` gets
        their last decision again for as long as it waits. A batch takes a list of each.
        """
        if (type(context) is not np.ndarray or context.ndim == 2) and is_batch(context):
            return self._choose_each(checked_batch(context), arms, id, user, time)
        if user is not None:
            ids = None if id is None else [id]
            return self.rank(context, 1, arms=arms, id=ids, user=user, time=time)[0]
        features, state = checked(context), self._state
        with self._lock:
            now, name = stamp(time, state.now), None if id is None else self._decider.unused(id)
            offer = self._begin(features, arms, now)
            choice, place = self._decider.choose(
                state.slots.row(features), offer, name, self._policy
            )
            state.open(choice.id, now, self.wait, features, offer, place)
            return choice

    def rank(
        self,
        context: Any = None,
        k: int = 3,
        *,
        arms: Given | None = None,
        id: Any = None,
        user: Id | None = None,
        time: Time = None,
    ) -> list[Choice]:
        """A choice for each of k slots, best first, or for as many as there are arms.

        Each is a decision of its own. `id` is a list of their ids, or text that a slot's number is added to.
        """
        features, state = checked(context), self._state
        name = None if user is None else key(user, "user")
        with self._lock:
            now, ids = stamp(time, state.now), self._decider.unused_for_slots(id, k)
            offer = self._begin(features, arms, now)
            choices = self._decider.propose(features, offer, ids, name, now, self._policy, k)
            if choices[0].is_repeat:
                self._decider.rename(choices, ids)
                return choices
            for choice in choices:
                place = offer.ids.index(choice.arm)
                state.open(choice.id, now, self.wait, features, offer, place, choice.slot)
            if name:
                state.pending.assign(name, [choice.id for choice in choices])
            return choices

    def _choose_each(
        self, contexts: Contexts, arms: Given | None, ids: Any, users: Any, time: Time
    ) -> list[Choice]:
        size, state = contexts.size, self._state
        if users is not None:
            users = [None if user is None else key(user, "user") for user in as_list(users, "user")]
            if len(users) != size:
                raise InputError(
                    f"a batch of {size} contexts needs as many users, not {len(users)}"
                )
        with self._lock:
            now, names = stamp(time, state.now), self._decider.unused_each(ids, size)
            if not size:
                return []
            offer = self._begin(contexts.form, arms, now, size)
            if users is None:
                return self._decider.choose_each(
                    contexts, offer, names, self._policy, now, self.wait
                )
            return self._decider.choose_for_users(
                contexts, offer, names, users, self._policy, now, self.wait
            )

    def _begin(self, context: Features, arms: Given | None, now: float, size: int = 1) -> Offer:
        """Check a request, and then catch up with its time."""
        state = self._state
        offer = state.arms.usual if arms is None else state.arms.offer(arms)
        state.check(context, offer, size)
        if arms is not None:
            state.meet(offer)
        state.advance(now)
        state.learn(lazily=True)
        self.sequence += size
        return offer

    def propose(
        self,
        context: Any,
        arms: Given | None,
        id: Any,
        policy: Policy | None = None,
        warming: bool = True,
        *,
        k: int = 1,
        user: Id | None = None,
    ) -> list[Choice]:
        """What `rank` would return, with no decision opened: that takes a "choose" event.

        Without `warming`, every arm on offer is scored, whether or not it has been tried.
        """
        features, name = checked(context), None if user is None else key(user, "user")
        with self._lock:
            ids, offer = self._decider.unused_for_slots(id, k), self._state.arms.offer(arms)
            self._state.check(features, offer)
            self._state.learn(lazily=True)
            now = stamp(None, self._state.now) if name else 0.0
            return self._decider.propose(
                features, offer, ids, name, now, policy or self._policy, k, warming
            )

    def predict(self, context: Any = None, *, arms: Given | None = None) -> Any:
        """Each arm's expected reward and its standard deviation, in a dict; or a list of them for a batch."""
        slots, batch = self._state.slots, checked_batch(context) if is_batch(context) else None
        features = batch.form if batch else checked(context)
        with self._lock:
            offer = self._state.arms.offer(arms)
            self._state.check(features, offer, batch.size if batch else 1)
            self._state.learn()
            if batch and not batch.size:
                return []
            rows = slots.rows(batch) if batch else slots.row(features)[None]
            found = self._state.forecasts(rows, offer).reported(
                slice(None), np.arange(len(offer.ids))
            )
        each = (zip(*moments.tolist(), strict=True) for moments in found.transpose(2, 1, 0))
        guesses = [dict(zip(offer.ids, row, strict=True)) for row in zip(*each, strict=True)]
        return guesses if batch else guesses[0]

    def report(self, arms: Iterable[Id] | None = None) -> BanditReport:
        """How each arm does, which is best and for whom, and what choosing has gained.

        With `arms`, it compares only those, on the visitors who got one of them.
        """
        from palate.bandit.report import report_on

        with self._lock:
            saved = self._state.state()
        return report_on(BanditState(self.model, self._settings, saved), self._settings, arms)

    # Changing

    def observe(self, decision: Any, reward: Any, *, add: bool = False, time: Time = None) -> Any:
        """Learn from a decision's reward. False if that very reward was counted before.

        With `add`, it is added to any that the decision has. Several decisions take a reward each,
        or one for all, and give a list; if any is refused, none is learned.
        """
        if isinstance(decision, Choice):
            decision = decision.id
        elif not isinstance(decision, str | bytes) and isinstance(decision, Iterable):
            return self._observe_each(list(decision), reward, add, time)
        id, value, state = key(decision, "the decision"), checked_reward(reward), self._state
        with self._lock:
            now = stamp(time, state.now)
            is_due = state.pending.is_due(id, value, now, self._decider.numbered, add)
            state.advance(now)
            self.sequence += 1
            return is_due and state.pending.reward(id, value, now)

    def _observe_each(
        self, decisions: list[Any], rewards: Any, add: bool, time: Time
    ) -> list[bool]:
        ids = [one.id if isinstance(one, Choice) else key(one, "a decision") for one in decisions]
        values = _rewards(rewards if isinstance(rewards, Iterable) else [rewards] * len(ids))
        if len(values) != len(ids):
            raise InputError(f"{len(ids)} decisions need as many rewards, not {len(values)}")
        with self._lock:
            now = stamp(time, self._state.now)
            are_due = self._state.pending.reward_each(ids, values, now, self._decider.numbered, add)
            self._state.advance(now)
            self.sequence += len(ids)
            return are_due

    def fit(
        self,
        contexts: Any,
        arms: Iterable[Id] | None = None,
        rewards: Iterable[float] | None = None,
    ) -> Bandit:
        """Learn from every row of a log, in whatever order, on top of what is known.

        In place of the three columns, give a path or anything else that `read_decisions` takes.
        If no arm is on offer yet, the log's go on offer, unless they have features.
        """
        offered, until = None, 0.0
        if arms is None and rewards is None:
            from palate.bandit.logs import read_decisions

            log = read_decisions(contexts, need_propensities=False).unweighted()
            contexts, arms, rewards = log.contexts, log.arms, log.rewards
            offered, until = log.offered, log.until
        if arms is None or not isinstance(rewards, Iterable):
            raise InputError("fit takes contexts, arms and rewards, or one log")
        rows, chosen, earned = checked_batch(contexts), as_list(arms, "arms"), _rewards(rewards)
        if not rows.size == len(chosen) == len(earned) > 0:
            sizes = f"{rows.size} contexts, {len(chosen)} arms and {len(earned)} rewards"
            raise InputError(f"fit needs one of each a row, not {sizes}")
        with self._lock:
            state, known = self._state, self._state.arms
            offer, places, features = known.of_log(chosen, offered)
            is_new = not known.standing and not features
            state.check(rows.form, offer._replace(fresh=[], ids=offer.ids[:1]))
            width = state.slots.width + rows.vectors.shape[1] * (state.slots.length is None)
            state.check_size(width, len(offer.ids) if is_new else 1, bool(features))
            if offer.fresh:
                known.meet(offer.fresh)
            for arm in offer.ids if is_new else ():
                self.add_arm(arm)
            self._fitted_until = max(self._fitted_until, until)
            state.fit(rows, offer.rows[places], features, earned)
        return self

    def add_arm(self, arm: Id, features: Any = None) -> None:
        """Put an arm on offer."""
        self.apply(Event("add_arm", self._state.now, item=arm, value=features))

    def remove_arm(self, arm: Id) -> None:
        """Stop offering an arm. Rewards still due for it are accepted."""
        self.apply(Event("remove_arm", self._state.now, item=arm))

    def forget(self, user: Id) -> None:
        """Erase the decisions that were made for a user, with their contexts and rewards."""
        self.apply(Event("forget", self._state.now, user))

    def check(self, event: Event) -> None:
        """Raise as `apply` would, and change nothing."""
        with self._lock:
            prepare(self, event)

    def apply(self, event: Event) -> object:
        with self._lock:
            change = prepare(self, event)
            if event.kind == "choose":
                self._state.learn(lazily=True)  # as it had when the decision was proposed
            outcome = change()
            self._state.advance(event.time)
            self.sequence = event.sequence or self.sequence + 1
            return outcome

    # Keeping

    def begin_state(self) -> Callable[[], dict[str, Any]]:
        with self._lock:
            state = {
                "kind": "bandit",
                "model": MODELS.to_json(self.model),
                "policy": policies.to_json(self.policy),
                "settings": self._settings._asdict(),
                "progress": {name: getattr(self, name) for name in _PROGRESS},
                "numbered": self._decider.numbered,
                "state": self._state.state(),
            }
        return lambda: state

    @classmethod
    def restore(
        cls, state: dict[str, Any], model: Recipe | None = None, policy: str | Policy | None = None
    ) -> Self:
        bandit = cls(
            model=model or MODELS.from_json(state["model"]),
            policy=policy or policies.from_json(state["policy"]),
            **state["settings"],
        )
        vars(bandit).update({name: state["progress"][name] for name in _PROGRESS})
        bandit._take(BanditState(bandit.model, bandit._settings, state["state"]), state["numbered"])
        bandit._state.reopen(state.get("undecoded", []))
        return bandit


def _rewards(rewards: Any) -> Array:
    given = rewards.to_numpy() if hasattr(rewards, "to_numpy") else rewards
    is_plain = isinstance(given, np.ndarray) and given.dtype.kind in "biuf" and given.ndim == 1
    if is_plain and all_finite(values := given.astype(float)):
        return values
    return np.array([checked_reward(one, f"reward {at}") for at, one in enumerate(given, 1)], float)
