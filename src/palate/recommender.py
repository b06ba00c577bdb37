"""`Recommender`: the front door for ids. It checks input, takes the lock, and makes events."""

import datetime
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, overload

import numpy as np

from palate import cluster, fitting, forking, gaussian, policies
from palate.changes import ANSWERS, prepare
from palate.compute import Array
from palate.data.ids import Id, as_list, distinct, key
from palate.data.log import Log, describe_dropped
from palate.data.records import looks_like_table, read_records, with_features
from palate.data.scale import Kind, Scale
from palate.door import Door, Time
from palate.errors import InputError, choose, finite, whole
from palate.events import Event, duration, stamp
from palate.factor import MODELS
from palate.factor.likes import Likes
from palate.factor.model import Model
from palate.factor.output import Prediction
from palate.history import said
from palate.insight import Reason, Similar, explain, mood, similar
from palate.mind import Mind
from palate.picking import as_it_is, pick
from palate.policies import Policy, Turn
from palate.reading import Reading
from palate.rebase import Rebase
from palate.slate import Slate
from palate.sorting import group
from palate.variety import varied

_log = logging.getLogger("palate")
_KIND_NAMES = [kind.name.lower() for kind in Kind]
_DEFAULT_MODELS = {"like": "likes", "rating": "pmf"}
Duration = float | datetime.timedelta | None


class Feedback(NamedTuple):
    item: Id
    value: float | None  # None where the item was passed over, or taken up with no rating
    kind: str  # "taken", "browsed", "skipped" or "missed"
    time: float


class Belief(NamedTuple):
    mean: Array
    covariance: Array
    entropy: float


class Recommender(Door):
    """Learns each user's taste from their answers, and knows how sure it is.

    `objective` is "like" (rank by the chance that the user takes an item up and likes it) or
    "rating" (predict the rating); it is "like" unless `model` names a rating model. `like_at`
    overrides the lowest value that counts as a like. With `repeats`, rated and bought items are
    offered again. `half_life` and `item_half_life`, in seconds, let tastes and items drift.
    Every method is safe to call from any thread.
    """

    def __init__(
        self,
        objective: str | None = None,
        *,
        model: str | Model | None = None,
        policy: str | Policy = "balanced",
        like_at: float | None = None,
        repeats: bool = False,
        half_life: Duration = None,
        item_half_life: Duration = None,
        seed: int = 0,
    ) -> None:
        default = choose(_DEFAULT_MODELS, objective or "like", "objective")
        self.model = MODELS.resolve(model or default)
        self.objective = objective or ("like" if isinstance(self.model, Likes) else "rating")
        if self.objective == "rating" and isinstance(self.model, Likes):
            raise InputError("the likes model predicts no ratings; use objective='like'")
        self.policy = policy
        self.like_at = None if like_at is None else finite(like_at, "like_at")
        self.repeats, self.seed = bool(repeats), whole(seed, "seed", 0)
        self._half_lives = (
            duration(half_life, "half_life"),
            duration(item_half_life, "item_half_life"),
        )
        self.summary = "Not fitted."
        self.version = self.sequence = 0
        self.auto_refit = True
        self._decisions = 0
        self._mind = fitting.blank(self.objective, self.like_at, self._half_lives)
        self._lock, self._fit_lock = threading.RLock(), threading.Lock()
        self._during_refit: list[Event] | None = None
        forking.register(self)

    def _after_fork(self) -> None:
        self._fit_lock, self._during_refit = threading.Lock(), None

    @property
    def scale(self) -> Scale:
        return self._mind.reading.scale

    @property
    def items(self) -> list[Id]:
        """The items on offer."""
        with self._lock:
            catalogue = self._mind.catalogue
            return [catalogue.ids.ids[row] for row in np.flatnonzero(catalogue.available).tolist()]

    @property
    def new_items(self) -> dict[Id, int]:
        """The items that are still learning, and how many answers each has."""
        with self._lock:
            young, catalogue = self._mind.young, self._mind.catalogue
            if young is None:
                return {}
            rows = young.rows[catalogue.available[young.rows]].tolist()
            return {catalogue.ids.ids[row]: len(young.terms.get(row, ())) for row in rows}

    def new_among(self, items: list[Id]) -> list[Id]:
        young, row = self._mind.young, self._mind.catalogue.row
        return [item for item in items if young.place(row(item)) >= 0] if young else []

    def names(self, user: Id | None = None) -> list[str]:
        """A user's id and its aliases; or, with no user, every id that anything is known about."""
        with self._lock:
            mind = self._mind
            if user is None:
                return [
                    *mind.histories.users.rows,
                    *mind.histories.recent,
                    *mind.people.ids.rows,
                    *mind.aliases.values(),
                ]
            return mind.names(mind.owner(user))

    def attributes(self, item: Id) -> dict[str, Any]:
        catalogue = self._mind.catalogue
        return catalogue.attributes.row(catalogue.row(item))

    def title(self, item: Id) -> str:
        """Its title or name, or else its id."""
        return self._mind.catalogue.title(item)

    # Fitting

    def fit(self, log: Any, *, items: Any = None, users: Any = None) -> "Recommender":
        """Start afresh from a log, or anything that `palate.read` takes, and tables of features."""
        if not isinstance(log, Log):
            from palate.data.read import read
            from palate.shards import Shards, read_shards

            if not isinstance(log, Shards):
                log = read_shards(log) if cluster.current() else read(log)
        items = None if items is None else read_records(items, "item")
        users = None if users is None else read_records(users, "user")
        scale = log.scale.with_like_at(self.like_at)
        reading = Reading(
            self.objective, scale, isinstance(self.model, Likes) and not scale.impressions
        )
        material, notes = fitting.from_log(
            log, reading, items, users, self._half_lives, stamp(None, 0)
        )
        with self._fit_lock:
            mind = fitting.learn(self.model, material, self.seed)
            notes = [*describe_dropped(log.dropped), *notes]
            summary, is_odd = fitting.summarise(mind, notes)
            with self._lock:
                self._mind, self.summary, self.auto_refit = mind, summary, False
                self.version += 1
        _log.log(logging.WARNING if is_odd else logging.INFO, summary)
        return self

    def refit(self, cautious: bool = False) -> "Recommender":
        """Fit again on the log and all feedback since. Other threads carry on meanwhile.

        If `cautious`, a fit that is clearly worse on the latest feedback is thrown away, and
        `version` stays as it was.
        """
        with self._fit_lock:
            self._refit(cautious)
        return self

    def _refit(self, cautious: bool = False) -> None:
        with self._lock:
            material, self._during_refit = fitting.Material.of(self._mind), []
            self._mind.new_answers = 0
        try:
            if cautious and fitting.would_be_worse(self.model, material, self.seed):
                return
            mind = fitting.learn(self.model, material, self.seed)
            summary, _ = fitting.summarise(mind, [])
            with self._lock:
                self._mind, self.summary = mind, summary
                for event in self._during_refit:
                    self._change(event)
                self.version += 1
        finally:
            with self._lock:
                self._during_refit = None

    # Deciding

    @overload
    def recommend(self, user: Id, k: int = ..., **options: Any) -> Slate: ...
    @overload
    def recommend(self, user: Iterable[Id], k: int = ..., **options: Any) -> list[Slate]: ...  # type: ignore[overload-cannot-match,unused-ignore]

    def recommend(  # type: ignore[misc]
        self,
        user: Any,
        k: int = 10,
        *,
        candidates: Iterable[Id] | None = None,
        exclude: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        variety: float = 0.0,
        policy: str | Policy | None = None,
        id: str | None = None,
    ) -> Slate | list[Slate]:
        """Up to k items for a user, or a slate each for a list of users.

        `variety`, from 0 to 1, trades rank for items unlike those above them. `policy` stands in
        for the usual one. `id` names the decision and seeds its randomness; by default decisions are numbered.
        """
        if type(k) is not int or k < 1:
            k = whole(k, "k")
        policy = self._policy if policy is None else policies.resolve(policy)
        if variety:
            policy = varied(policy, variety, self._mind.unit_vectors)
        with self._lock:
            catalogue = self._mind.catalogue
            rows = (
                None if candidates is None else distinct(catalogue.rows(candidates, "candidates"))
            )
            excluded = None if exclude is None else catalogue.ids.find(exclude, "exclude")
            among = None if where is None else catalogue.matching(where) & catalogue.available
        if type(user) is str or not isinstance(user, Iterable) or isinstance(user, str | bytes):
            return self._slate(key(user, "the user"), k, rows, excluded, among, policy, id)
        users = [key(one, "each user") for one in as_list(user, "the users")]
        ids = [None if id is None else f"{id}-{place}" for place in range(len(users))]
        return [
            self._slate(one, k, rows, excluded, among, policy, at)
            for one, at in zip(users, ids, strict=True)
        ]

    def _slate(
        self,
        user: str,
        k: int,
        candidates: Array | None,
        excluded: Array | None,
        among: Array | None,
        policy: Policy,
        id: str | None,
    ) -> Slate:
        with self._lock:
            mind = self._mind
            taste = mind.taste(mind.aliases.get(user, user))
            barred = taste.done[: taste.n_done]
            if self.repeats:
                history = mind.histories.of(mind.aliases.get(user, user))
                barred = history.items[history.kinds == Kind.SKIPPED]
            if excluded is not None:
                barred = np.concatenate([barred, excluded[excluded >= 0]])
            if among is not None and len(among) < len(mind.catalogue.ids):
                among = np.pad(among, (0, len(mind.catalogue.ids) - len(among)))
            scores = mind.scores(taste.belief, barred, candidates, among)
            turn = Turn(self.seed, self._decisions if id is None else id, taste.answers)
            before = as_it_is(policy)
            picks = pick(policy, scores, min(k, len(mind.catalogue.available)) or 1, turn)
            self._decisions += id is None
            ids = mind.catalogue.ids.ids
            items = [ids[row] for row in picks.tolist()]
        return Slate(
            str(turn.key), items, (before, scores, picks, turn), mind.posterior.output.link
        )

    def predict(self, users: Any, items: Any, times: Any = None) -> Prediction:
        """Expected answers for pairs. One user or one item is paired with each of the other.

        With `times`, in seconds, a rating allows for how the user rated around that moment.
        """
        users, items = (
            [x] if isinstance(x, str) or not isinstance(x, Iterable) else as_list(x, "ids")
            for x in (users, items)
        )
        if len(users) != len(items) and 1 not in (len(users), len(items)):
            raise InputError(
                f"predict takes pairs, but got {len(users)} users and {len(items)} items"
            )
        numbers: dict[Any, int] = {}
        try:
            owners = np.array([numbers.setdefault(user, len(numbers)) for user in users], np.int32)
        except TypeError:
            raise InputError("each user must be text, a whole number or a UUID") from None
        names = [key(user, "each user") for user in numbers]
        with self._lock:
            mind = self._mind
            owners, rows = np.broadcast_arrays(owners, mind.catalogue.ids.find(items, "the items"))
            times = (
                None
                if times is None
                else np.array([stamp(time, np.inf) for time in as_list(times, "times")])
            )
            if times is not None and times.shape != rows.shape:
                raise InputError(f"times must be {len(rows)} finite numbers of seconds, one a pair")
            starts, order = group(owners.copy(), len(names))
            moments = np.empty((2, len(rows)))
            for name, start, stop in zip(names, starts, starts[1:], strict=False):
                own = order[start:stop]
                moments[:, own] = mind.moments(
                    mind.taste(mind.aliases.get(name, name)).belief, rows[own]
                )
                if times is not None and self.objective == "rating":
                    moments[0, own] += mood(mind, mind.aliases.get(name, name), times[own])
        return mind.posterior.output.predict(moments)

    def similar(self, item: Id, k: int = 10, *, where: Mapping[str, Any] | None = None) -> Similar:
        """The items on offer whose appeal varies most like this one's, from user to user."""
        with self._lock:
            return similar(self._mind, self._mind.catalogue.row(item), whole(k, "k"), where)

    def explain(self, user: Id, item: Id, k: int = 3) -> list[Reason]:
        """The answers without which the user's mean for this item would differ most."""
        with self._lock:
            return explain(
                self._mind, self._mind.owner(user), self._mind.catalogue.row(item), whole(k, "k")
            )

    def belief(self, user: Id) -> Belief:
        """A user's taste as a Gaussian, in a basis where a new user's is N(0, I)."""
        with self._lock:
            belief = self._mind.gaussian(self._mind.owner(user))
        root = gaussian.covariance_root(belief)
        return Belief(belief[-1].copy(), root @ root.T, gaussian.entropy(belief))

    def history(self, user: Id) -> list[Feedback]:
        """A user's answers, oldest first."""
        with self._lock:
            history, ids = (
                self._mind.histories.of(self._mind.owner(user)),
                self._mind.catalogue.ids.ids,
            )
        history = history.select(np.argsort(history.times, kind="stable"))
        columns = history.items, history.values, history.kinds, history.times
        return [
            Feedback(ids[item], said(value, kind), _KIND_NAMES[kind], time)
            for item, value, kind, time in zip(*(c.tolist() for c in columns), strict=True)
        ]

    # Changing

    def observe(
        self,
        user: Id,
        item: Id,
        value: float | None = None,
        *,
        event: str | None = None,
        decision: str | None = None,
        time: Time = None,
    ) -> None:
        """Learn from an answer: a value on the log's own scale, or a named event."""
        if value is not None and event is not None:
            raise InputError("give a value or an event, not both")
        kind, said = ("rate", value) if event is None else ("event", event)
        self.apply(Event(kind, stamp(time, self._mind.drift.now), user, item, said, decision))

    def skip(self, user: Id, item: Id, *, decision: str | None = None, time: Time = None) -> None:
        """The user saw the item and passed. It is not offered to them again."""
        self.apply(Event("skip", stamp(time, self._mind.drift.now), user, item, None, decision))

    def retract(self, user: Id, item: Id) -> None:
        """Take back a user's answer to an item, if there is one."""
        self._apply_now("retract", user, item)

    def merge_users(self, visitor: Id, user: Id) -> None:
        """Give a visitor's answers to a user. The visitor's id then stands for that user."""
        self._apply_now("merge", visitor, value=user)

    def forget(self, user: Id) -> None:
        """Erase a user's answers, belief, attributes and aliases."""
        self._apply_now("forget", user)

    def add_items(self, ids: Any, features: Any = None, *, update: bool = False) -> None:
        """Put new items on offer: a table, or ids with `features` in the same order.

        With `update`, those that are on offer already are updated, and not refused.
        """
        is_table = features is None and looks_like_table(ids)
        records = read_records(ids, "item") if is_table else with_features(ids, features, "item")
        self._apply_now("put_items" if update else "add_items", value=records)

    def update_items(self, table: Any) -> None:
        """Change attributes. A blank leaves the old value, and beliefs stay as they are."""
        self._apply_now("update_items", value=read_records(table, "item"))

    def remove_items(self, ids: Iterable[Id]) -> None:
        """Stop offering items. Late feedback on them is still accepted."""
        self._apply_now("remove_items", value=list(as_list(ids, "the items")))

    def add_users(self, table: Any) -> None:
        """Give users attributes, which set their prior if `fit` was given `users=`."""
        self._apply_now("add_users", value=read_records(table, "user"))

    def _apply_now(self, kind: str, user: Any = None, item: Any = None, value: Any = None) -> None:
        self.apply(Event(kind, stamp(None, 0), user, item, value))

    def check(self, event: Event) -> None:
        """Raise as `apply` would, and change nothing."""
        with self._lock:
            prepare(self._mind, event)

    def apply(self, event: Event) -> None:
        """The one way in which anything but a fit changes a recommender."""
        with self._lock:
            self._change(event)
            self.sequence = event.sequence or self.sequence + 1
            if self._during_refit is not None:
                self._during_refit.append(event)
        if self.auto_refit and self.refit_due and self._fit_lock.acquire(blocking=False):
            try:
                self._refit()
            except InputError as error:
                # The event itself was good, and has been applied.
                _log.warning("Did not refit: %s", error)
            finally:
                self._fit_lock.release()

    def rebasing(self) -> Callable[[Event], None]:
        """An `apply` for events that this one may postdate. It is for one thread, and no refits."""
        return Rebase(self._mind, self.apply)

    @property
    def refit_due(self) -> bool:
        """Whether the evidence has grown by a quarter since the last fit."""
        return self._mind.new_answers >= max(200, self._mind.fitted_answers / 4)

    def _change(self, event: Event) -> None:
        change = prepare(self._mind, event)
        # Only answers move time on, so that housekeeping does not age a replayed log.
        if event.kind in ANSWERS:
            self._mind.advance(event.time)
        change()

    # Keeping

    def begin_state(self) -> Callable[[], dict[str, Any]]:
        with self._lock:
            mind, frozen = self._mind, self._mind.histories.frozen()
            state: dict[str, Any] = {
                "kind": "recommender",
                "model": MODELS.to_json(self.model),
                "policy": policies.to_json(self.policy),
                "settings": {name: getattr(self, name) for name in _SETTINGS},
                "progress": {name: getattr(self, name) for name in _PROGRESS},
                "mind": mind.state(),
            }

        def finish() -> dict[str, Any]:
            packed = frozen.repacked()
            state["mind"]["histories"] = packed.state()
            if packed is not frozen:
                with self._lock:
                    mind.adopt(frozen, packed)
            return state

        return finish

    @classmethod
    def restore(
        cls, state: dict[str, Any], model: Model | None = None, policy: str | Policy | None = None
    ) -> Self:
        model = MODELS.resolve(model) if model else MODELS.from_json(state["model"])
        half_life, item_half_life = (drift["half_life"] for drift in state["mind"]["drifts"])
        rec = cls(
            model=model,
            policy=policy or policies.from_json(state["policy"]),
            half_life=half_life,
            item_half_life=item_half_life,
            **state["settings"],
        )
        vars(rec).update({name: state["progress"][name] for name in _PROGRESS})
        rec._mind = Mind.restore(state["mind"], model)
        return rec


_SETTINGS = ("objective", "like_at", "repeats", "seed")
_PROGRESS = ("summary", "version", "sequence", "auto_refit", "_decisions")
