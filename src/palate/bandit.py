"""`Bandit`: the front door for contexts. It checks input, takes the lock, and matches rewards."""

import datetime
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate import policies
from palate.compute import Array, steps
from palate.contextual import MODELS
from palate.contextual.agent import Agent
from palate.contextual.contexts import LARGEST, OF_ARM, Features, as_rows, checked, flatten
from palate.contextual.model import Recipe
from palate.data.ids import Id, Vocabulary, as_list, key, plain
from palate.errors import InputError, choose, finite, whole
from palate.events import Event, duration, stamp
from palate.ledger import Ledger
from palate.policies import Policy, Turn
from palate.slate import Choice
from palate.store import files

# Optimism grows with the evidence: a short run cannot repay much exploring, and in a long one an
# arm with an unlucky start must get another chance.
DEFAULT_POLICY = policies.UCB(policies.Decay(0.5, half_life=2000, floor=2.0, shape="inverse"))
_PROGRESS = ("sequence", "version", "_decisions", "_now", "_fitted_until")
Time = float | datetime.datetime | None
Arms = Iterable[Id] | Mapping[Id, Any]


class _Offer(NamedTuple):
    """Arms in the order of their rows. Rows from the end of the vocabulary on are for `fresh` ids."""

    rows: Array
    features: list[Features] | None
    fresh: list[Id]


class Bandit:
    """Chooses among arms for a context, and learns from the reward.

    `arms` is a list of ids, or a dict from id to features. A decision with no reward after `wait`
    seconds earns `default_reward`, or is dropped if that is None. With `forgetting`, each reward
    shrinks the weight of all earlier ones by that share. Every method is safe from any thread.
    """

    def __init__(
        self,
        arms: Arms = (),
        *,
        model: str | Recipe = "filter",
        policy: str | Policy = DEFAULT_POLICY,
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
        self._agent = Agent(self.model, self.forgetting, self.seed)
        self._ids, self._tries = Vocabulary(), list[int]()
        self._standing: dict[int, dict[str, float]] = {}  # the arms on offer by default
        self._ledger = Ledger(self.wait, self.default_reward, self._agent.learn)
        self._lock = threading.RLock()
        for arm, features in _pairs(arms):
            self._prepare(Event("add_arm", 0.0, item=arm, value=features))()

    @property
    def policy(self) -> Policy:
        return self._policy

    @policy.setter
    def policy(self, policy: str | Policy) -> None:
        self._policy = policies.resolve(policy)

    @property
    def arms(self) -> list[Id]:
        with self._lock:
            return [self._ids.ids[row] for row in self._standing]

    @property
    def waiting(self) -> int:
        """How many decisions have no reward yet."""
        return len(self._ledger.waiting)

    def waiting_since(self, decision: str) -> float | None:
        made = self._ledger.waiting.get(key(decision))
        return made[0] if made else None

    def on_offer(self, arms: Arms | None = None) -> list[Id] | dict[str, Features]:
        """The arms that a request would be among, with their features if any have some."""
        with self._lock:
            offer = self._usual_offer if arms is None else self._offer(arms)
            ids = [
                self._ids.ids[row] for row in offer.rows.tolist() if row < len(self._tries)
            ] + offer.fresh
            return dict(zip(map(str, ids), offer.features, strict=True)) if offer.features else ids

    # Deciding

    def choose(
        self,
        context: Any = None,
        *,
        arms: Arms | None = None,
        id: str | None = None,
        time: Time = None,
    ) -> Any:
        """A `Choice` for a context; or a list of them for a matrix or a list of contexts.

        `arms` are the ones on offer this time, known or not. `id` names the decision.
        """
        if (type(context) is not np.ndarray or context.ndim == 2) and _is_batch(context):
            ids = [None] * len(context) if id is None else as_list(id, "id")
            if len(ids) != len(context) or (id is not None and len(set(map(key, ids))) < len(ids)):
                raise InputError(f"a batch of {len(context)} contexts needs as many distinct ids")
            arms = arms if arms is None or isinstance(arms, Mapping) else as_list(arms, "arms")
            with self._lock:
                for one, name in zip(self.rows_of(context), ids, strict=True):
                    self._check_choice(one, arms, name)
                return [
                    self.choose(one, arms=arms, id=name, time=time)
                    for one, name in zip(context, ids, strict=True)
                ]
        features = checked(context)
        with self._lock:
            now = stamp(time, self._now)
            offer, name = self._check_choice(features, arms, id)
            self._lapse(now)
            self._admit(offer)
            choice, place = self._decide(features, offer, name)
            self._open(choice.id, now, features, offer, place)
            self.sequence += 1
        return choice

    def propose(
        self, context: Any, arms: Arms | None, id: str, policy: Policy | None = None
    ) -> Choice:
        """What `choose` would return, with no decision opened: that takes a "choose" event."""
        features = checked(context)
        with self._lock:
            offer, name = self._check_choice(features, arms, id)
            self._admit(offer)
            return self._decide(features, offer, name, policy)[0]

    def survey(self, context: Any, arms: Arms, id: str) -> tuple[Choice, list[Id]]:
        """A proposal with no warm-up, and the arms that its scores are of: for judging policies."""
        features = checked(context)
        with self._lock:
            offer, name = self._check_choice(features, arms, id)
            self._admit(offer)
            choice = self._decide(features, offer, name, policies.Greedy(), warming=False)[0]
            return choice, [self._ids.ids[row] for row in offer.rows.tolist()]

    def predict(
        self, context: Any = None, *, arms: Arms | None = None
    ) -> dict[Id, tuple[float, float]]:
        """Each arm's expected reward, and the doubt about it."""
        features = checked(context)
        with self._lock:
            offer, _ = self._check_choice(features, arms, None)
            self._admit(offer)
            scores = self._agent.scores(features, offer.rows, offer.features, self._tries)
            return {
                self._ids.ids[row]: self._agent.reported(scores, at)
                for at, row in enumerate(offer.rows.tolist())
            }

    def _check_choice(
        self, context: Features, arms: Arms | None, id: Any
    ) -> tuple[_Offer, str | None]:
        offer = self._usual_offer if arms is None else self._offer(arms)
        if not len(offer.rows):
            raise InputError("there are no arms to choose from; give some with arms= or add_arm")
        self._agent.check(
            context, len(self._tries) + len(offer.fresh), self._agent.shared or bool(offer.features)
        )
        name = None if id is None else key(id, "the decision's id")
        if name is not None and name in self._ledger:
            raise InputError(f"decision {name!r} already exists; each needs an id of its own")
        return offer, name

    def _offer(self, arms: Arms) -> _Offer:
        given: dict[int, Features] = {}
        fresh: dict[str, Id] = {}
        for arm, features in _pairs(arms):
            row = self._ids.rows.get(str(arm))
            if row is None:
                row = len(self._tries) + len(fresh)
                fresh[str(arm)] = arm
            given[row] = _arm_features(arm, features) or self._standing.get(row, {})
        rows = sorted(given)
        return _Offer(
            np.array(rows, np.int32),
            [given[row] for row in rows] if any(given.values()) else None,
            list(fresh.values()),
        )

    @functools.cached_property
    def _usual_offer(self) -> _Offer:
        return self._offer(self.arms)

    def _admit(self, offer: _Offer) -> None:
        if offer.fresh:
            for arm in offer.fresh:
                self._ids.add(arm)
                self._tries.append(0)
            self._agent.count_arms(len(self._tries))

    def _decide(
        self,
        context: Features,
        offer: _Offer,
        id: str | None,
        policy: Policy | None = None,
        warming: bool = True,
    ) -> tuple[Choice, int]:
        agent, rows, policy = self._agent, offer.rows, policy or self._policy
        if warming and not offer.features and min(self._tries) < self.model.warmup:
            untried = rows[[self._tries[row] < self.model.warmup for row in rows.tolist()]]
            rows = untried if len(untried) else rows
        while id is None and str(self._decisions) in self._ledger:
            self._decisions += 1
        scores = agent.scores(context, rows, offer.features, self._tries)
        turn = Turn(self.seed, self._decisions if id is None else id, agent.rewards)
        picks = policy(scores, 1, turn)
        row = picks.item(0) if type(picks) is np.ndarray else int(picks[0])
        self._decisions += id is None
        is_all = len(rows) == len(self._tries)
        mean, std = self._agent.reported(scores, row if is_all else int(rows.searchsorted(row)))
        choice = Choice(str(turn.key), self._ids.ids[row], mean, std, (policy, scores, picks, turn))
        return choice, row if is_all else int(offer.rows.searchsorted(row))

    def _open(self, id: str, time: float, context: Features, offer: _Offer, place: int) -> None:
        row = offer.rows.item(place)
        self._agent.slots.settle(context)
        self._tries[row] += 1
        self._ledger.waiting[id] = (
            time,
            context,
            row,
            offer.features[place] if offer.features else None,
        )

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
        """Learn from a log, on top of what is known. Its arms are put on offer if none are yet.

        In place of the three columns, give a path or anything else that `read_decisions` takes.
        """
        offered: list[Any] | None = None
        until = 0.0
        if arms is None and rewards is None:
            from palate.logged import read_decisions

            log = read_decisions(contexts, need_propensities=False)
            contexts, arms, rewards, offered, until = (
                log.contexts,
                log.arms,
                log.rewards,
                log.offered,
                log.until,
            )
        if arms is None or not isinstance(rewards, Iterable):
            raise InputError("fit takes contexts, arms and rewards, or one log")
        rows, chosen = self.rows_of(contexts), [plain(arm) for arm in as_list(arms, "arms")]
        earned = [_reward(reward, f"reward {at}") for at, reward in enumerate(rewards, 1)]
        if not len(rows) == len(chosen) == len(earned) > 0:
            raise InputError(
                f"fit needs one of each a row, not {len(rows)} contexts, {len(chosen)} arms and {len(earned)} rewards"
            )
        features = [
            _arm_features(arm, given.get(str(arm))) if isinstance(given, Mapping) else {}
            for arm, given in zip(chosen, offered or [None] * len(chosen), strict=True)
        ]
        with self._lock:
            any_features = any(features)
            distinct = list({str(arm): arm for arm in chosen}.values())
            # That one arm has features is enough for all to share a head.
            offer = {arm: {"any": 1} if any_features else None for arm in distinct}
            self._admit(self._check_choice(rows[0], offer, None)[0])
            for arm in [] if self._standing or any_features else distinct:
                self.add_arm(arm)
            self._agent.slots.settle(rows[0])
            self._fitted_until = max(self._fitted_until, until)
            for block in steps("Fitting the bandit", -(-len(rows) // 1000)):
                for at in range(1000 * block, min(1000 * block + 1000, len(rows))):
                    row = self._ids.rows[str(chosen[at])]
                    self._tries[row] += 1
                    self._agent.learn(
                        rows[at], row, features[at] or self._standing.get(row), earned[at]
                    )
        return self

    @staticmethod
    def rows_of(contexts: Any) -> list[Features]:
        """Contexts from a list, a matrix or a frame, checked."""
        rows: list[Features] = []
        for at, context in enumerate(as_rows(contexts), 1):
            try:
                rows.append(checked(context))
            except InputError as error:
                raise InputError(f"row {at}: {error}") from None
            if type(rows[-1]) is not type(rows[0]) or np.shape(rows[-1]) != np.shape(rows[0]):  # type: ignore[arg-type]
                raise InputError(f"row {at}: the context differs in length or form from the first")
        return rows

    def add_arm(self, arm: Id, features: Any = None) -> None:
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
        if event.kind == "reward":
            reward, id = _reward(event.value, "the reward"), key(event.decision, "the decision")
            was_made = (
                id not in self._ledger.waiting and id.isdecimal() and int(id[:20]) < self._decisions
            )
            is_due = self._ledger.is_due(id, reward, event.time, was_made)
            return lambda: is_due and self._ledger.reward(id, reward)
        choose(dict.fromkeys(("choose", "add_arm", "remove_arm")), event.kind, "kind of event")
        arm = plain(event.item)
        if event.kind == "choose":
            if event.time <= self._fitted_until:
                raise InputError(
                    f"decision {event.decision!r} was in the store that this bandit was fitted on"
                )
            context = checked(event.value["context"])
            offer, name = self._check_choice(
                context, {arm: event.value.get("features")}, event.decision
            )

            def reopen() -> None:
                self._admit(offer)
                self._open(str(name), event.time, context, offer, 0)

            return reopen
        standing = self._ids.rows.get(str(arm)) in self._standing
        if standing == (event.kind == "add_arm"):
            raise InputError(f"arm {arm!r} is {'already' if standing else 'not'} on offer")
        offer = self._offer({arm: event.value})
        if offer.fresh:
            self._agent.check_arms(len(self._tries) + 1, self._agent.shared or bool(offer.features))

        def change() -> None:
            self._admit(offer)
            if self._standing.pop(offer.rows.item(), None) is None:
                self._standing[offer.rows.item()] = offer.features[0] if offer.features else {}  # type: ignore[assignment]
            vars(self).pop("_usual_offer", None)

        return change

    def _lapse(self, time: float) -> None:
        if time > self._now:
            self._now = time
        if self._ledger.waiting or self._ledger.held:
            self._ledger.lapse(time)

    # Keeping

    def begin_state(self) -> Callable[[], dict[str, Any]]:
        state = self.state()
        return lambda: state

    def state(self) -> dict[str, Any]:
        with self._lock:
            return {
                "kind": "bandit",
                "model": MODELS.to_json(self.model),
                "policy": policies.to_json(self.policy),
                "settings": {
                    name: getattr(self, name)
                    for name in ("forgetting", "wait", "default_reward", "seed")
                },
                "progress": {name: getattr(self, name) for name in _PROGRESS},
                "ids": self._ids.to_json(),
                "tries": self._tries[:],
                "standing": list(self._standing.items()),
                "ledger": self._ledger.state(),
                "agent": self._agent.state(),
            }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, open decisions included, to one file."""
        files.write(path, self.state())

    @classmethod
    def restore(
        cls, state: dict[str, Any], model: Recipe | None = None, policy: str | Policy | None = None
    ) -> "Bandit":
        bandit = cls(
            model=model or MODELS.from_json(state["model"]),
            policy=policy or policies.from_json(state["policy"]),
            **state["settings"],
        )
        vars(bandit).update({name: state["progress"][name] for name in _PROGRESS})
        bandit._ids, bandit._tries = Vocabulary.from_json(state["ids"]), state["tries"]
        bandit._standing = dict(state["standing"])
        bandit._ledger.restore(state["ledger"])
        bandit._agent.restore(state["agent"])
        return bandit


def _is_batch(context: Any) -> bool:
    if isinstance(context, np.ndarray):
        return context.ndim == 2
    return (
        isinstance(context, list)
        and bool(context)
        and isinstance(context[0], Mapping | list | np.ndarray)
    )


def _pairs(arms: Arms) -> list[tuple[Id, Any]]:
    pairs = [
        (plain(arm), arms[arm] if isinstance(arms, Mapping) else None)
        for arm in as_list(arms, "arms")
    ]
    if len({str(arm) for arm, _ in pairs}) < len(pairs):
        names = [str(arm) for arm, _ in pairs]
        raise InputError(f"arm {max(names[:1000], key=names.count)!r} is listed twice")
    return pairs


def _arm_features(arm: Id, features: Any) -> dict[str, float]:
    if isinstance(features, dict) and all(str(name).startswith(OF_ARM) for name in features):
        # Already flat, as `on_offer` gives them.
        return {
            name: finite(value, f"a feature of arm {arm!r}") for name, value in features.items()
        }
    return {} if features is None else flatten(features, OF_ARM, f"arm {arm!r}")


def _reward(reward: Any, what: str) -> float:
    if abs(value := finite(reward, what)) >= LARGEST:
        raise InputError(f"{what} must be below {LARGEST:g}")
    return value
