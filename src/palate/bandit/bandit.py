"""`Bandit`: the public class for contexts. It checks input, takes the lock, and matches rewards."""

import datetime
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from palate import policies
from palate.bandit.arms import Arms, Given, Offer, features_of, pairs
from palate.bandit.choice import Choice
from palate.bandit.pending import Pending, PendingDecisions
from palate.base import DecisionMaker
from palate.compute import forking, steps
from palate.contextual import MODELS
from palate.contextual.agent import Agent
from palate.contextual.contexts import LARGEST, Features, checked, checked_rows
from palate.contextual.model import Recipe
from palate.data.ids import Id, as_list, key, plain
from palate.errors import InputError, choose, finite, whole
from palate.events import Event, Time, duration, stamp
from palate.policies import Policy, Turn
from palate.policies.picks import pick, snapshot_of
from palate.serialising import from_state, to_state

_SETTINGS = ("forgetting", "wait", "default_reward", "seed")
_PROGRESS = ("sequence", "version", "_decisions", "_now", "_fitted_until")


class Bandit(DecisionMaker):
    """Chooses among arms for a context, and learns from the reward.

    `arms` is a list of ids, or a dict from id to features. A decision with no reward after `wait`
    seconds earns `default_reward`, or is dropped if that is None. With `forgetting`, each reward
    shrinks the weight of all earlier ones by that share. Every method is safe from any thread.
    """

    def __init__(
        self,
        arms: Given = (),
        *,
        model: str | Recipe = "filter",
        policy: str | Policy = "growing-ucb",
        forgetting: float = 0.0,
        wait: float | datetime.timedelta = 3600.0,
        default_reward: float | None = 0.0,
        seed: int = 0,
    ) -> None:
        if not 0 <= finite(forgetting, "forgetting") < 0.5:
            raise InputError(
                f"forgetting is the share lost at each reward, such as 0.001, not {forgetting!r}"
            )
        self.model, self.policy = MODELS.resolve(model), policy
        self.forgetting, self.seed = float(forgetting), whole(seed, "seed", 0)
        self.wait = duration(wait, "wait") or 3600.0
        self.default_reward = (
            None if default_reward is None else finite(default_reward, "default_reward")
        )
        self.sequence = self.version = self._decisions = 0
        self._now = self._fitted_until = 0.0
        self._agent = Agent(self.model, self.model.start(self.seed), self.forgetting)
        self._arms = Arms()
        self._pending = PendingDecisions(
            self._agent.learn, self.default_reward, default_reward is None
        )
        self._lock = threading.RLock()
        forking.register(self)
        for arm, features in pairs(arms):
            self._prepare(Event("add_arm", 0.0, item=arm, value=features))()

    @property
    def arms(self) -> list[Id]:
        """Those on offer, unless a request brings its own."""
        with self._lock:
            return [self._arms.ids.ids[row] for row in self._arms.standing]

    @property
    def waiting(self) -> int:
        """How many decisions have no reward yet."""
        return len(self._pending.waiting)

    @property
    def lapsed(self) -> int:
        """How many decisions got no reward within their wait."""
        return self._pending.lapsed

    def waiting_since(self, decision: str) -> float | None:
        made = self._pending.waiting.get(key(decision))
        return made.time if made else None

    def on_offer(self, arms: Given | None = None) -> Offer:
        """The arms that a request would be among."""
        with self._lock:
            return self._arms.offer(arms)

    # Deciding

    def choose(
        self,
        context: Any = None,
        *,
        arms: Given | None = None,
        id: str | None = None,
        time: Time = None,
    ) -> Any:
        """A `Choice` for a context; or a list of them for a matrix or a list of contexts.

        `arms` are the ones on offer this time, known or not. `id` names the decision.
        """
        if (type(context) is not np.ndarray or context.ndim == 2) and _is_batch(context):
            return self._choose_each(checked_rows(context), arms, id, time)
        features = checked(context)
        with self._lock:
            now = stamp(time, self._now)
            name = None if id is None else self._unused(id)
            return self._choose(features, self._offer(features, arms), name, now)

    def _choose_each(
        self, contexts: list[Features], arms: Given | None, ids: Any, time: Time
    ) -> list[Choice]:
        with self._lock:
            now, size = stamp(time, self._now), len(contexts)
            names = [None] * size if ids is None else list(map(self._unused, as_list(ids, "id")))
            if ids is not None and not len(set(names)) == len(names) == size:
                raise InputError(f"a batch of {size} contexts needs as many distinct ids")
            offer = self._offer(contexts[0], arms)
            return [
                self._choose(x, offer, name, now) for x, name in zip(contexts, names, strict=True)
            ]

    def _choose(self, context: Features, offer: Offer, id: str | None, now: float) -> Choice:
        self._meet(offer)
        self._lapse(now)
        choice, place = self._decide(context, offer, id, self._policy, self.model.warmup)
        self._open(choice.id, now, self.wait, context, offer, place)
        self.sequence += 1
        return choice

    def propose(
        self,
        context: Any,
        arms: Given | None,
        id: str,
        policy: Policy | None = None,
        warming: bool = True,
    ) -> Choice:
        """What `choose` would return, with no decision opened: that takes a "choose" event.

        Without `warming`, every arm on offer is scored, whether or not it has been tried.
        """
        features, warmup = checked(context), warming * self.model.warmup
        with self._lock:
            name, offer = self._unused(id), self._offer(features, arms)
            return self._decide(features, offer, name, policy or self._policy, warmup)[0]

    def predict(
        self, context: Any = None, *, arms: Given | None = None
    ) -> dict[Id, tuple[float, float]]:
        """Each arm's expected reward, and its standard deviation."""
        features = checked(context)
        with self._lock:
            offer = self._offer(features, arms)
            scores = self._agent.scores(features, offer.rows, offer.features, self._arms.tries)
            return dict(zip(offer.ids, scores.reported(np.arange(len(offer.ids))), strict=True))

    def _unused(self, id: Any) -> str:
        name = key(id, "the decision's id")
        if name in self._pending:
            raise InputError(f"decision {name!r} already exists; each needs an id of its own")
        return name

    def _check(self, context: Features, offer: Offer) -> None:
        if not offer.ids:
            raise InputError(
                "there are no arms to choose from; add some, or give them with the request"
            )
        self._agent.check(context, len(self._arms.tries) + len(offer.fresh), bool(offer.features))

    def _meet(self, offer: Offer) -> None:
        if offer.fresh and str(offer.fresh[0]) not in self._arms.ids.rows:
            self._arms.meet(offer.fresh)
            self._agent.count_arms(len(self._arms.tries))

    def _offer(self, context: Features, arms: Given | None) -> Offer:
        """Check a request."""
        offer = self._arms.usual if arms is None else self._arms.offer(arms)
        self._check(context, offer)
        return offer

    def _decide(
        self, context: Features, offer: Offer, id: str | None, policy: Policy, warmup: int
    ) -> tuple[Choice, int]:
        agent, tries = self._agent, self._arms.tries
        rows = offer.rows if offer.features else self._arms.warming(offer.rows, warmup)
        scores = agent.scores(context, rows, offer.features, tries)
        while id is None and str(self._decisions) in self._pending:
            self._decisions += 1
        turn = Turn(self.seed, self._decisions if id is None else id, agent.rewards)
        before, picks = snapshot_of(policy), pick(policy, scores, 1, turn)
        row = picks.item(0)
        self._decisions += id is None
        place = (
            row
            if len(offer.ids) == len(tries) and not offer.fresh
            else int(offer.rows.searchsorted(row))
        )
        return Choice(str(turn.key), offer.ids[place], (before, scores, picks, turn)), place

    def _open(
        self, id: str, time: float, wait: float, context: Features, offer: Offer, place: int
    ) -> None:
        row, features = offer.rows.item(place), offer.features[place] if offer.features else None
        self._agent.slots.settle(context)
        self._arms.tries[row] += 1
        self._pending.open(id, Pending(time, context, row, features, time + wait))

    # Changing

    def observe(self, decision: str | Choice, reward: float, *, time: Time = None) -> bool:
        """Learn from a decision's reward. False if that very reward was counted before."""
        name = decision.id if isinstance(decision, Choice) else decision
        return bool(self.apply(Event("reward", stamp(time, self._now), None, None, reward, name)))

    def fit(
        self,
        contexts: Any,
        arms: Iterable[Id] | None = None,
        rewards: Iterable[float] | None = None,
    ) -> "Bandit":
        """Learn from a log, on top of what is known.

        In place of the three columns, give a path or anything else that `read_decisions` takes.
        If no arm is on offer yet, the log's go on offer, unless they have features.
        """
        offered, until = None, 0.0
        if arms is None and rewards is None:
            from palate.bandit.logs import read_decisions

            log = read_decisions(contexts, need_propensities=False)
            contexts, arms, rewards = log.contexts, log.arms, log.rewards
            offered, until = log.offered, log.until
        if arms is None or not isinstance(rewards, Iterable):
            raise InputError("fit takes contexts, arms and rewards, or one log")
        rows, chosen = checked_rows(contexts), [plain(arm) for arm in as_list(arms, "arms")]
        earned = [_reward(reward, f"reward {at}") for at, reward in enumerate(rewards, 1)]
        if not len(rows) == len(chosen) == len(earned) > 0:
            sizes = f"{len(rows)} contexts, {len(chosen)} arms and {len(earned)} rewards"
            raise InputError(f"fit needs one of each a row, not {sizes}")
        features = [
            features_of(arm, given.get(str(arm)) if isinstance(given, Mapping) else None)
            for arm, given in zip(chosen, offered or [None] * len(chosen), strict=True)
        ]
        with self._lock:
            known, described = self._arms, any(features)
            offer = known.offer({str(arm): arm for arm in chosen}.values())
            self._check(rows[0], offer._replace(features=list(features)) if described else offer)
            self._meet(offer)
            for arm in [] if known.standing or described else offer.ids:
                self.add_arm(arm)
            self._agent.slots.settle(rows[0])
            self._fitted_until = max(self._fitted_until, until)
            for block in steps("Fitting the bandit", -(-len(rows) // 1000)):
                for at in range(1000 * block, min(1000 * block + 1000, len(rows))):
                    row = known.ids.rows[str(chosen[at])]
                    known.tries[row] += 1
                    own = features[at] or known.standing.get(row)
                    self._agent.learn(rows[at], row, own, earned[at])
        return self

    def add_arm(self, arm: Id, features: Any = None) -> None:
        """Put an arm on offer."""
        self.apply(Event("add_arm", self._now, item=arm, value=features))

    def remove_arm(self, arm: Id) -> None:
        """Stop offering an arm. Rewards still due for it are accepted."""
        self.apply(Event("remove_arm", self._now, item=arm))

    def check(self, event: Event) -> None:
        """Raise as `apply` would, and change nothing."""
        with self._lock:
            self._prepare(event)

    def apply(self, event: Event) -> object:
        with self._lock:
            change = self._prepare(event)
            self._lapse(event.time)
            self.sequence = event.sequence or self.sequence + 1
            return change()

    def _prepare(self, event: Event) -> Callable[[], object]:
        """Check an event, and return the change that it makes."""
        kind = event.kind
        if kind == "reward":
            reward, id = _reward(event.value, "the reward"), key(event.decision, "the decision")
            is_due = self._pending.is_due(id, reward, event.time, self._decisions)
            return lambda: is_due and self._pending.reward(id, reward)
        choose(dict.fromkeys(("choose", "meet", "add_arm", "remove_arm")), kind, "kind of event")
        if kind in ("add_arm", "remove_arm"):
            return self._prepare_arm(plain(event.item), event.value, kind == "add_arm")
        context = checked(event.value["context"])
        if kind == "meet":
            self._check(context, offer := self._arms.offer(event.value["arms"]))
            return lambda: self._meet(offer)
        if event.time <= self._fitted_until:
            raise InputError(
                f"decision {event.decision!r} was in the store that this bandit was fitted on"
            )
        offer = self._arms.offer({plain(event.item): event.value.get("features")})
        self._check(context, offer)
        name = self._unused(event.decision)

        def reopen() -> None:
            self._meet(offer)
            # A decision keeps the wait that it was made with, whatever model replays it.
            self._open(name, event.time, event.value.get("wait", self.wait), context, offer, 0)

        return reopen

    def _prepare_arm(self, arm: Id, features: Any, adding: bool) -> Callable[[], None]:
        arms = self._arms
        if adding == (arms.ids.rows.get(str(arm)) in arms.standing):
            raise InputError(f"arm {arm!r} is {'already' if adding else 'not'} on offer")
        offer = arms.offer({arm: features})
        self._agent.check_arms(len(arms.tries) + len(offer.fresh), bool(offer.features))

        def change() -> None:
            self._meet(offer)
            arms.toggle(offer)

        return change

    def _lapse(self, time: float) -> None:
        if time > self._now:
            self._now = time
        self._pending.lapse(time)

    # Keeping

    def begin_state(self) -> Callable[[], dict[str, Any]]:
        with self._lock:
            state = {
                "kind": "bandit",
                "model": MODELS.to_json(self.model),
                "policy": policies.to_json(self.policy),
                "settings": {name: getattr(self, name) for name in _SETTINGS},
                "progress": {name: getattr(self, name) for name in _PROGRESS},
                "learner": self._agent.learner.state(),
                **to_state({"agent": self._agent, "arms": self._arms, "pending": self._pending}),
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
        learner = bandit.model.restore(state["learner"])
        bandit._agent = from_state(Agent, state["agent"], recipe=bandit.model, learner=learner)
        bandit._arms = from_state(Arms, state["arms"])
        bandit._pending = from_state(PendingDecisions, state["pending"], learn=bandit._agent.learn)
        return bandit


def _is_batch(context: Any) -> bool:
    if isinstance(context, np.ndarray):
        return context.ndim == 2
    return (
        isinstance(context, list)
        and bool(context)
        and isinstance(context[0], Mapping | list | np.ndarray)
    )


def _reward(reward: Any, what: str) -> float:
    if abs(value := finite(reward, what)) >= LARGEST:
        raise InputError(f"{what} must be below {LARGEST:g}")
    return value
