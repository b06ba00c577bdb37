"""`Recommender`: the public class for ids. It checks input, takes the lock, and makes events."""

import copy
import datetime
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from palate import policies
from palate.base import DecisionMaker
from palate.compute import Array, cluster, forking
from palate.data.attributes import Records
from palate.data.ids import Id, as_list, key, plain
from palate.data.log import Log, describe_dropped
from palate.data.reading.records import looks_like_table, read_records, table_for, with_features
from palate.data.scale import Scale
from palate.data.text import checked_source, embedded, embeddings, is_embedding, text_attributes
from palate.data.titles import TitleIndex
from palate.errors import InputError, choose, finite, whole
from palate.events import Event, Time, duration, stamp
from palate.factor import MODELS
from palate.factor.model import Feedback, Model, feedback_for, handled_by
from palate.factor.output import Prediction
from palate.policies import Policy
from palate.policies.picks import name_of
from palate.recommender import batches, saving, training, training_data
from palate.recommender.attribution import Shown, passed_over
from palate.recommender.audience import Audience, audience
from palate.recommender.changes import ITEM_TABLES, prepare
from palate.recommender.deciding import decide
from palate.recommender.explanations import Reason, explain
from palate.recommender.inspection import Belief, HistoryEntry, belief_of, history_of
from palate.recommender.lookups import Found, indexed, search, titles_of, trending
from palate.recommender.predictions import predict
from palate.recommender.rebase import Rebase
from palate.recommender.refit_guard import would_be_worse
from palate.recommender.rules import Rules, checked_repeats, given_rows
from palate.recommender.similarity import Similar, similar
from palate.recommender.slate import Slate
from palate.recommender.summary import summarise, unmatched
from palate.recommender.targets import TargetEncoding

_log = logging.getLogger("palate")
_SLOTS_REMEMBERED = 200_000
_UNKEPT = "given"  # the id of a decision that is not remembered
_DEFAULT_MODELS = {"like": "hybrid", "rating": "pmf"}
type Duration = float | datetime.timedelta | None


class Recommender(DecisionMaker):
    """Learns each user's taste from their feedback, and knows how sure it is.

    `objective` is "like" (rank by the chance that the user takes an item up and likes it) or
    "rating" (predict the rating); it is "like" unless `model` names a rating model. `like_at`
    overrides the lowest value that counts as a like. With `repeats`, rated and bought items are
    offered again. `half_life` and `item_half_life`, in seconds, let tastes and items drift.
    `text` names a sentence model on Hugging Face, or its folder, for titles and descriptions.
    Every method is safe to call from any thread.
    """

    def __init__(
        self,
        objective: str | None = None,
        *,
        model: str | Model | None = None,
        policy: str | Policy = "balanced",
        like_at: float | None = None,
        repeats: bool | str = False,
        half_life: Duration = None,
        item_half_life: Duration = None,
        text: str | os.PathLike[str] | None = None,
        seed: int = 0,
    ) -> None:
        default = choose(_DEFAULT_MODELS, objective or "like", "objective")
        self.model = MODELS.resolve(model or default)
        takes_ratings = Feedback.RATINGS in handled_by(self.model)
        self.objective = objective or ("rating" if takes_ratings else "like")
        if self.objective == "rating" and not takes_ratings:
            raise InputError(
                f"the {name_of(self.model)} model predicts no ratings; use objective='like'"
            )
        self.policy = policy
        self.like_at = None if like_at is None else finite(like_at, "like_at")
        self.repeats = repeats if repeats == "only" else bool(repeats)
        self.text, self.seed = checked_source(text), whole(seed, "seed", 0)
        self._half_lives = (
            duration(half_life, "half_life"),
            duration(item_half_life, "item_half_life"),
        )
        self.summary = "Not fitted."
        self.version = self.sequence = 0
        self.auto_refit = True
        self.remembers_slates = True  # a service remembers them itself, across its replicas
        self._decisions, self._title_indexes = 0, dict[str, TitleIndex]()
        self._state = training.blank(self.objective, self.like_at, self._half_lives)
        self._lock, self._fit_lock = threading.RLock(), threading.Lock()
        self._during_refit: list[Event] | None = None
        forking.register(self)

    def _after_fork(self) -> None:
        self._fit_lock, self._during_refit = threading.Lock(), None

    @property
    def scale(self) -> Scale:
        return self._state.fitted.encoding.scale

    @property
    def items(self) -> list[Id]:
        """The items on offer."""
        with self._lock:
            catalogue = self._state.catalogue
            return [catalogue.ids.ids[row] for row in np.flatnonzero(catalogue.available).tolist()]

    @property
    def users(self) -> list[Id]:
        """Everyone with a history or attributes, but for guests."""
        with self._lock:
            listing = self._state.users.listing()
        return listing()

    @property
    def new_items(self) -> dict[Id, int]:
        """The cold items on offer, and how many users each has learned from."""
        with self._lock:
            cold, catalogue = self._state.cold, self._state.catalogue
            if cold is None:
                return {}
            rows = cold.rows[catalogue.available[cold.rows]].tolist()
            return {catalogue.ids.ids[row]: len(cold.terms.get(row, ())) for row in rows}

    @property
    def signals(self) -> dict[str, dict[str, float]]:
        """For each kind of user who has a ranker: the signals that it kept, and their worth in nats."""
        rankers = self._state.ranking.rankers if self._state.ranking else {}
        return {stage: dict(ranker.worth) for stage, ranker in rankers.items()}

    def new_among(self, items: list[Id]) -> list[Id]:
        cold, row = self._state.cold, self._state.catalogue.row
        return [item for item in items if cold.place(row(item)) >= 0] if cold else []

    def has_item(self, item: Id) -> bool:
        """Whether it is in the catalogue, on offer or not."""
        return key(item, "the item") in self._state.catalogue.ids.rows

    def names(self, user: Id | None = None) -> list[str]:
        """A user's id and its aliases; or, with no user, every id that this process holds anything about."""
        with self._lock:
            users = self._state.users
            if user is None:
                return self._state.names()
            return users.names(users.owner(user))

    def knows(self, user: Id) -> bool:
        with self._lock:
            return self._state.users.knows(self._state.users.owner(user))

    def attributes(self, item: Id) -> dict[str, Any]:
        catalogue = self._state.catalogue
        cells = catalogue.attributes.row(catalogue.row(item))
        return {name: cell for name, cell in cells.items() if not is_embedding(name)}

    def title(self, item: Id) -> str:
        """Its title or name, or else its id."""
        return self._state.catalogue.title(item)

    def label(self, item: Id) -> dict[str, Any]:
        """Its id as `item`, and its `title` if it has one."""
        catalogue = self._state.catalogue
        return catalogue.label(catalogue.row(item)) | {"item": item}

    # Fitting

    def fit(self, log: Any, *, items: Any = None, users: Any = None) -> Recommender:
        """Start afresh from a log, or anything that `palate.read` takes, and tables of features."""
        if not isinstance(log, Log):
            from palate.data.reading.logs import read
            from palate.recommender.shards import Shards, read_shards

            if not isinstance(log, Shards):
                log = read_shards(log) if cluster.current() else read(log)
        items = table_for(items, "item", log.item_ids)
        users = table_for(users, "user", log.user_ids)
        notes = describe_dropped(log.dropped)
        notes += unmatched("item", items, log.item_ids) + unmatched("user", users, log.user_ids)
        if self.text:
            items = items or log.item_table
            if not (items and text_attributes(items.cells)):
                raise InputError(
                    "a sentence model needs an item table with a title or a description"
                )
            items = embedded(self.text, items)
        scale = log.scale.with_like_at(self.like_at)
        encoding = TargetEncoding(
            feedback_for(self.model, self.objective, scale.impressions), scale
        )
        data = training_data.from_log(log, encoding, items, users, self._half_lives, stamp(None, 0))
        with self._fit_lock:
            state = training.learn(self.model, data, self.seed)
            summary, is_odd = summarise(state, data, notes)
            with self._lock:
                self._state, self.summary, self.auto_refit = state, summary, False
                self.version += 1
        _log.log(logging.WARNING if is_odd else logging.INFO, summary)
        return self

    def refit(self, cautious: bool = False) -> Recommender:
        """Fit again on the log and all feedback since. Other threads carry on meanwhile.

        If `cautious`, a fit that is clearly worse on the latest feedback is thrown away, and
        `version` stays as it was.
        """
        with self._fit_lock:
            self._refit(cautious)
        return self

    def _refit(self, cautious: bool = False) -> None:
        with self._lock:
            finish, self._during_refit = training_data.from_state(self._state), []
            self.postpone_refit()
        try:
            data = finish()
            if cautious and would_be_worse(self.model, data, self.seed):
                return
            state = training.learn(self.model, data, self.seed)
            summary, _ = summarise(state, data, [])
            with self._lock:
                self._state, self.summary = state, summary
                for event in self._during_refit:
                    prepare(state, event)()
                self.version += 1
        finally:
            with self._lock:
                self._during_refit = None

    # Deciding

    @overload
    def recommend(self, user: Id | None = ..., k: int = ..., **options: Any) -> Slate: ...
    @overload
    def recommend(self, user: Iterable[Id], k: int = ..., **options: Any) -> list[Slate]: ...  # type: ignore[overload-cannot-match,unused-ignore]

    def recommend(  # type: ignore[misc]
        self,
        user: Any = None,
        k: int = 10,
        *,
        given: Iterable[Id] | None = None,
        repeats: bool | str | None = None,
        candidates: Iterable[Id] | None = None,
        exclude: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        boost: Sequence[Mapping[str, Any]] | None = None,
        pin: Iterable[Id] | None = None,
        at_most: Mapping[str, int] | None = None,
        offset: int | None = None,
        skip_unknown: bool = False,
        variety: float = 0.0,
        policy: str | Policy | None = None,
        id: str | None = None,
    ) -> Slate | list[Slate]:
        """Up to k items for a user, or a slate each for a list of users. See docs/guides/shop.md.

        `given` is a cart or a session, with or without a user. `repeats` may be "only". `boost` multiplies
        some items' odds, `pin` puts items first, and `at_most` caps those that share a value. With `offset`
        or `given`, the page is the same each time. `variety`, from 0 to 1, trades rank for items unlike
        those above them. `policy` stands in for the usual one. `id` names the decision and seeds its
        randomness; by default decisions are numbered.
        """
        if type(k) is not int or k < 1:
            k = whole(k, "k")
        policy = self._policy if policy is None else policies.resolve(policy)
        repeats = self.repeats if repeats is None else repeats
        options: Any = (
            repeats,
            given,
            candidates,
            exclude,
            where,
            boost,
            pin,
            at_most,
            offset,
            skip_unknown,
        )
        if type(user) is str or not isinstance(user, Iterable) or isinstance(user, str | bytes):
            if user is None and given is None:
                raise InputError("name a user, who may be new, or the items that are given")
            name = "" if user is None else key(user, "the user")
            with self._lock:
                rules = Rules.of(self._state.catalogue, *options)
                return self._slate(name, k, rules, policy, variety, id)
        options = _reusable(options)
        users, slates = [key(one, "each user") for one in as_list(user, "the users")], list[Slate]()
        for start in range(0, len(users) or 1, batches.BLOCK):
            block = users[start : start + batches.BLOCK]
            ids = [None if id is None else f"{id}-{start + at}" for at in range(len(block))]
            self._state.users.histories.fetch(block)
            with self._lock:
                rules = Rules.of(self._state.catalogue, *options)
                slates += self._slates(block, k, rules, policy, variety, ids)
        return slates

    def _slates(
        self,
        users: list[str],
        k: int,
        rules: Rules,
        policy: Policy,
        variety: float,
        ids: list[str | None],
    ) -> Iterator[Slate]:
        state = self._state
        found: Iterable[Any] = [None] * len(users)
        if not variety and batches.suits(state, len(users), k, rules, policy):
            found = batches.best_for(state, list(map(state.users.owner, users)), k, rules)
        for user, id, best in zip(users, ids, found, strict=True):
            slate = self._slate(user, k, rules, policy, variety, id, best)
            yield slate.settled() if best is None and len(users) >= batches.MANY else slate

    def _slate(
        self,
        user: str,
        k: int,
        rules: Rules,
        policy: Policy,
        variety: float,
        id: str | None,
        best: Any = None,
    ) -> Slate:
        """`best` is what a batch has found for it."""
        state, is_kept = self._state, rules.given is None
        name = (self._decisions if is_kept else _UNKEPT) if id is None else id
        if best is None:
            owner = user and state.users.owner(user)
            slate = decide(state, owner, k, rules, policy, variety, self.seed, name)
        else:
            ids = state.catalogue.ids.ids
            slate = Slate.certain(str(name), [ids[row] for row in best[0].tolist()], rules, *best)
        if is_kept:
            self._decisions += id is None
            if len(rows := slate.rows.tolist()) > 1 and self.remembers_slates:
                state.shown.add(
                    slate.id, Shown(user, 0.0, rows), 1 + _SLOTS_REMEMBERED // max(len(rows), 10)
                )
        return slate

    def write_slates(
        self,
        path: str | os.PathLike[str],
        k: int = 10,
        *,
        users: Iterable[Id] | None = None,
        **options: Any,
    ) -> int:
        """Write a slate for each of `users`, or for everyone, as CSV or Parquet. Returns the number of rows.

        It takes the options of `recommend`, and uses all cores. The slates are not remembered.
        """
        from palate.recommender import slate_files

        listed = self.users if users is None else list(map(plain, as_list(users, "the users")))
        k, batch = whole(k, "k"), copy.copy(self)  # which shares the state and its lock
        batch.remembers_slates = False
        options = dict(zip(options, _reusable(options.values()), strict=True))

        def slates(part: slice) -> list[Slate]:
            found = batch.recommend(listed[part], k, **{"id": f"batch-{part.start}", **options})
            with self._lock:
                self._state.beliefs.drop(*map(str, listed[part]))
            return found

        return slate_files.write(
            Path(path).expanduser(),
            listed,
            k,
            self._state.catalogue,
            slates,
            1 + (options.get("offset") or 0),
        )

    def trending(self, k: int = 10, *, where: Mapping[str, Any] | None = None) -> Found:
        """The items on offer that most users have liked lately."""
        with self._lock:
            return trending(self._state, whole(k, "k"), where)

    def search(self, query: str, k: int = 10, *, where: Mapping[str, Any] | None = None) -> Found:
        """The items on offer whose titles have these words, or parts of words, in any case or accents."""
        with self._lock:
            titles = titles_of(self._state.catalogue)
        self._title_indexes = indexes = indexed(titles, self._title_indexes)  # which can be slow
        with self._lock:
            return search(self._state, indexes, query, whole(k, "k"), where)

    def audience(self, item: Id, k: int = 100, *, repeats: bool | str | None = None) -> Audience:
        """The users with the highest mean for an item, of those to whom it could be recommended."""
        state, repeats = self._state, checked_repeats(self.repeats if repeats is None else repeats)
        return audience(state, self._lock, state.catalogue.row(item), whole(k, "k"), repeats)

    def predict(self, users: Any, items: Any, times: Any = None) -> Prediction:
        """Expected feedback for pairs. One user or one item is paired with each of the other.

        With `times`, in seconds, a rating allows for how the user rated around that moment.
        """
        with self._lock:
            return predict(self._state, users, items, times)

    def similar(self, item: Id, k: int = 10, *, where: Mapping[str, Any] | None = None) -> Similar:
        """The items on offer that are most like this one, by who likes them and by description."""
        with self._lock:
            return similar(self._state, self._state.catalogue.row(item), whole(k, "k"), where)

    def explain(
        self, user: Id | None, item: Id, k: int = 3, *, given: Iterable[Id] | None = None
    ) -> list[Reason]:
        """The interactions, given items or trend without which the user's mean for it would differ most."""
        with self._lock:
            state, catalogue = self._state, self._state.catalogue
            owner = "" if user is None and given is not None else state.users.owner(user)
            cart = None if given is None else given_rows(catalogue.rows(given, "given"))
            return explain(state, owner, catalogue.row(item), whole(k, "k"), cart)

    def belief(self, user: Id) -> Belief:
        """A user's taste as a Gaussian, in a basis where a new user's is N(0, I)."""
        with self._lock:
            if not self._state.fitted.factors:
                raise InputError(f"the {name_of(self.model)} model has no Gaussian belief")
            return belief_of(self._state, self._state.users.owner(user))

    def history(self, user: Id) -> list[HistoryEntry]:
        """One entry for each item that a user has met, oldest first."""
        with self._lock:
            return history_of(self._state, self._state.users.owner(user))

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
        basket: Id | None = None,
        skip_unknown: bool = False,
    ) -> bool:
        """Learn from a value on the log's own scale, or from a named event.

        With the `decision` of a recent slate, the items above a click count as misses. Returns False, and learns
        nothing, for an event that reading ignores, such as a refund; and with `skip_unknown`, for an unknown item.
        """
        if value is not None and event is not None:
            raise InputError("give a value or an event, not both")
        if (event is not None and self.scale.ignores(event)) or (
            skip_unknown and not self.has_item(item)
        ):
            return False
        with self._lock:
            self._state.users.check_spelling(key(user, "the user"))
        kind, said = ("rate", value) if event is None else ("event", event)
        change = Event(
            kind,
            stamp(time, self._state.user_decay.now),
            user,
            item,
            said,
            decision,
            None,
            (),
            basket,
        )
        self.apply(change if decision is None else self._attributed(change))
        return True

    def _attributed(self, event: Event) -> Event:
        with self._lock:
            state, owner = self._state, self._state.users.owner
            shown = state.shown.get(str(event.decision))
            if shown is None or owner(shown.user) != owner(event.user):
                return event
            self.check(event)
            slate = [state.catalogue.ids.ids[row] for row in shown.items]
            return event._replace(
                above=passed_over(slate, key(event.item), event.value, self.scale)
            )

    def skip(self, user: Id, item: Id, *, decision: str | None = None, time: Time = None) -> None:
        """The user saw the item and passed. It is not offered to them again."""
        self.apply(
            Event("skip", stamp(time, self._state.user_decay.now), user, item, None, decision)
        )

    def retract(self, user: Id, item: Id) -> None:
        """Take back all that a user did with an item."""
        self._apply_now("retract", user, item)

    def merge_users(self, visitor: Id, user: Id) -> None:
        """Give a visitor's history to a user. The visitor's id then stands for that user."""
        self._apply_now("merge", visitor, value=user)

    def forget(self, user: Id) -> None:
        """Erase a user's history, belief, attributes and aliases."""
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
        event = self._embedded(event) if event.kind in ITEM_TABLES else event
        with self._lock:
            if event.user is not None:
                self._state.users.check_spelling(key(event.user, "the user"))
            prepare(self._state, event)

    def _embedded(self, event: Event) -> Event:
        """Outside the lock, since it is slow."""
        return event._replace(
            value=embedded(self.text, Records(*event.value), self._state.catalogue)
        )

    def embeddings(self, table: Records) -> dict[str, Array]:
        """What `apply` would add to a table of items, so that a service can store it with them."""
        return embeddings(self.text, table, self._state.catalogue) if self.text else {}

    def apply(self, event: Event) -> None:
        """The one way in which anything but a fit changes a recommender."""
        event = self._embedded(event) if event.kind in ITEM_TABLES else event
        with self._lock:
            prepare(self._state, event)()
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
        return Rebase(self._state, self.apply)

    @property
    def refit_due(self) -> bool:
        """Whether the evidence has grown by a quarter since the last fit, or less where trends matter."""
        state = self._state
        share = 1 / 32 if state.ranking and state.ranking.follows_trends else 1 / 4
        return state.new_interactions >= max(200, share * state.fitted.n_interactions)

    def postpone_refit(self) -> None:
        """Until the evidence has grown as much again."""
        self._state.new_interactions = 0

    # Keeping

    def begin_state(self) -> Callable[[], dict[str, Any]]:
        with self._lock:
            own = {
                "kind": "recommender",
                "model": MODELS.to_json(self.model),
                "policy": policies.to_json(self.policy),
                "settings": {name: getattr(self, name) for name in _SETTINGS},
                "progress": {name: getattr(self, name) for name in _PROGRESS},
            }
            return saving.begin(self._state, own)

    @classmethod
    def restore(
        cls, state: dict[str, Any], model: Model | None = None, policy: str | Policy | None = None
    ) -> Self:
        model = MODELS.resolve(model) if model else MODELS.from_json(state["model"])
        own = saving.restore(state, model)
        rec = cls(
            model=model,
            policy=policy or policies.from_json(state["policy"]),
            half_life=own.user_decay.half_life,
            item_half_life=own.item_decay.half_life,
            **state["settings"],
        )
        vars(rec).update({name: state["progress"][name] for name in _PROGRESS})
        rec._state = own
        return rec


def _reusable(options: Iterable[Any]) -> list[Any]:
    return [list(option) if isinstance(option, Iterator) else option for option in options]


_SETTINGS = ("objective", "like_at", "repeats", "text", "seed")
_PROGRESS = ("summary", "version", "sequence", "auto_refit", "_decisions")
