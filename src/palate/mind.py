"""One fit and all that has been learned since. It trusts its input and takes no lock."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from palate.catalogue import Catalogue
from palate.compute import Array
from palate.data.attributes import Records
from palate.data.features import Regression
from palate.data.ids import distinct, key
from palate.data.scale import Kind, Scale
from palate.errors import InputError
from palate.exposures import Exposures
from palate.factor.directions import Directions
from palate.factor.model import NO_ROWS, Answers, Model, Pool, Posterior
from palate.factor.rates import Rates
from palate.factor.young import MixedScores, Young, item_prior, with_rates
from palate.forking import cached_property
from palate.history import Answer, Histories, History, combine
from palate.reading import Drift, Reading
from palate.scores import Scores

CACHE_BYTES = 256 << 20
_SKIPPED = int(Kind.SKIPPED)


class Taste:
    """A user's cached belief, and the items that they are done with."""

    __slots__ = ("answers", "belief", "done", "kept", "n_done", "row")

    def __init__(self, row: int, belief: Any, done: Array, answers: int, kept: float) -> None:
        self.row, self.belief, self.answers, self.kept = row, belief, answers, kept
        self.done, self.n_done = done, len(done)

    def close(self, item: int) -> None:
        """Only ever appends, so the part that an earlier slate holds stays as it was."""
        if self.n_done == len(self.done):
            self.done = np.concatenate([self.done, np.empty(64 + self.n_done // 2, np.int32)])
        self.done[self.n_done] = item
        self.n_done += 1


@dataclasses.dataclass(eq=False)
class Mind:
    reading: Reading
    posterior: Posterior
    catalogue: Catalogue
    histories: Histories
    people: Catalogue  # the users who have attributes
    drift: Drift
    item_drift: Drift
    settled: Array  # bool, for each of the posterior's items: fitted, and frozen until the next fit
    young: Young | None = None
    rates: Rates | None = None  # where the fit was on answers to what was shown
    user_prior: Regression | None = None
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    exposures: Exposures = dataclasses.field(default_factory=Exposures)
    item_features: bool = False  # whether the fit takes the items' attributes as features
    fitted_answers: int = 0
    new_answers: int = 0

    def __post_init__(self) -> None:
        self._aliases_of: dict[str, list[str]] = {}
        for alias, user in self.aliases.items():
            self._aliases_of.setdefault(user, []).append(alias)
        self._drop_blank_attributes()
        self.mood_weights: Array | None = None
        self._cache: OrderedDict[str, Taste] = OrderedDict()
        self._stranger = self._build("", History.of([]))
        self._capacity = max(16, CACHE_BYTES // (_bytes(self._stranger.belief) + 2048))
        self._on_offer: tuple[Array | None, Array] = None, NO_ROWS
        if self.young and self.item_drift.half_life:
            self.young.fade = self.item_drift
            self.young.rebuild_all()

    def owner(self, user: Any) -> str:
        """The user whom an id stands for."""
        name = key(user, "the user")
        return self.aliases.get(name, name)

    def names(self, user: str) -> list[str]:
        return [user, *self._aliases_of.get(user, ())]

    def taste(self, user: str) -> Taste:
        taste = self._cache.get(user)
        if taste is not None:
            self._cache.move_to_end(user)
            return taste
        histories = self.histories
        if (
            user not in histories.recent
            and histories.row(user) < 0
            and user not in self.people.ids.rows
        ):
            return self._stranger
        return self._remember(user, self._build(user, histories.of(user)))

    def _remember(self, user: str, taste: Taste) -> Taste:
        self._cache[user] = taste
        if len(self._cache) > self._capacity:
            self._cache.popitem(last=False)
        return taste

    def _build(self, user: str, history: History) -> Taste:
        row, kept = self.histories.row(user), 1.0
        if self.drift.half_life and row >= 0:
            times = self.histories.packed.times[slice(*self.histories.starts[row : row + 2])]
            kept = float(self.drift(times.min(initial=self.drift.now)))
        done = history.items[history.kinds >= _SKIPPED]
        belief = self.belief(user, self.answers(history)[0], kept)
        return Taste(row, belief, done, len(history.items), kept)

    def answers(self, history: History) -> tuple[Answers, Array]:
        """The answers that inform a user's belief, and where they stand in the history."""
        targets, informative = self.reading.targets(history.values, history.kinds)
        (rows,) = (informative & (history.items < len(self.settled))).nonzero()
        weights = self.reading.weights(history.values[rows], history.weights[rows])
        if self.drift.half_life:
            weights *= self.drift(history.times[rows])
        return Answers(history.items[rows], targets[rows], weights), rows

    def belief(self, user: str, answers: Answers, kept: float) -> Any:
        row = self.histories.row(user)
        lean = None
        if self.user_prior and user in self.people.ids.rows and not self.posterior.knows(row):
            rows = np.array([self.people.ids.rows[user]])
            lean = self.user_prior.predict(self.people.attributes, rows)[0] - self.user_prior.mean
        return self.posterior.belief(row, answers, kept, lean)

    def gaussian(self, user: str) -> Array:
        return self.posterior.gaussian(self.taste(user).belief)

    def scores(
        self, belief: Any, barred: Array, candidates: Array | None, among: Array | None
    ) -> Scores:
        """`among` is a mask over the catalogue. Without one, what is available is on offer."""
        if among is None:
            among = self.catalogue.available
            if self._on_offer[0] is not among:
                self._on_offer = among, among[: len(self.settled)] & self.settled
            allowed = self._on_offer[1]
        else:
            allowed = among[: len(self.settled)] & self.settled
        pool = Pool(allowed, barred, candidates)
        if self.young and len(places := self.young.places(Pool(among, barred, candidates))):
            young = self.young.scores(self.posterior.gaussian(belief), places)
            return MixedScores(self.posterior, belief, pool, young)
        return self.posterior.scores(belief, pool)

    def moments(self, belief: Any, items: Array) -> Array:
        """Mean and variance of any items, on offer or not. Row -1 is an item like any new one."""
        if (
            len(items) == 1
            and 0 <= (item := items.item()) < len(self.settled)
            and self.settled[item]
        ):
            return self.posterior.scores(belief, Pool(self.settled, NO_ROWS, items)).moments(items)
        found = np.empty((2, len(items)))
        settled = (items >= 0) & (items < len(self.settled))
        settled[settled] = self.settled[items[settled]]
        if settled.any():
            pool = Pool(self.settled, NO_ROWS, distinct(items[settled]))
            found[:, settled] = self.posterior.scores(belief, pool).moments(items[settled])
        for young, chosen in ((self.young, ~settled & (items >= 0)), (None, items < 0)):
            if chosen.any():
                young = young or self._unknown_item
                places = distinct(young.rows.searchsorted(items[chosen]))
                found[:, chosen] = young.scores(self.posterior.gaussian(belief), places).moments(
                    items[chosen]
                )
        return found

    @cached_property
    def directions(self) -> Directions:
        return Directions(self.posterior, shown=not self.reading.self_selected)

    def unit_vectors(self, items: Array) -> tuple[Array, Array]:
        """Items as vectors of length near 1 (less, if little is known), and which are young."""
        young = items >= len(self.settled)
        young[~young] = ~self.settled[items[~young]]
        slopes = np.zeros((len(items), self.directions.slopes.shape[1]), np.float32)
        slopes[~young] = self.directions.slopes[items[~young]]
        if self.young:
            own = self.young.means[self.young.rows.searchsorted(items[young]), 1:]
            slopes[young, : own.shape[1]] = own
        return self.directions.unit(slopes), young

    def nursery(self) -> Young:
        # Not the settled items alone: under exploration, those are the winners.
        size = len(self.settled)
        answered = np.zeros(max(size, len(self.catalogue.ids)), bool)
        answered[self.histories.packed.items] = True
        answered = answered[:size] | self.settled
        prior = item_prior(self.posterior, self.catalogue.attributes, np.flatnonzero(answered))
        if self.rates:
            young = Young(with_rates(prior, self.rates), self.rates.noise)
        else:
            young = Young(prior, self.posterior.output.noise)
        young.fade = self.item_drift if self.item_drift.half_life else None
        return young

    @cached_property
    def _unknown_item(self) -> Young:
        young = self.nursery()
        young.prior = young.prior._replace(parts=[])
        young.add(np.array([-1]), self.catalogue.attributes)
        return young

    def welcome(self, rows: Array) -> None:
        if len(rows):
            self.young = self.young or self.nursery()
            self.young.add(rows, self.catalogue.attributes)

    def advance(self, time: float) -> None:
        if time > self.drift.now:
            if self.drift.advance(time):
                self._cache.clear()
            if self.item_drift.advance(time) and self.young:
                self.young.rebuild_all()

    def answer(self, user: str, item: int, answer: Answer, decision: str | None = None) -> None:
        """Record an answer, and condition the user's belief, and a young item's, on it."""
        histories, taste, counted = self.histories, self._cache.get(user), None
        old = histories.get(user, taste.row if taste else histories.row(user), item)
        if decision is not None and self.reading.scale.counts_impressions:
            counted = self.exposures.note(user, str(decision), item, float(answer.value > 0))
        if old is not None:
            answer = combine(old, answer, self.reading.scale, counted)
            if answer is old:
                return
            taste = None
            self._cache.pop(user, None)
        target = self.reading.target(answer.value, answer.kind)
        if self.young and (place := self.young.place(item)) >= 0:
            # The item meets the user as they were before this answer.
            self.teach(place, user, target, answer)
        histories.put(user, item, answer)
        self.new_answers += 1
        if taste is None or answer.weight != 1:
            self._cache.pop(user, None)
            return
        taste.answers += 1
        if answer.kind >= _SKIPPED:
            taste.close(item)
        if target is not None and item < len(self.settled):
            weight = float(self.drift(answer.time)) if self.drift.half_life else 1.0
            belief = self.posterior.update(
                taste.belief, taste.row, item, target, weight, taste.kept
            )
            if belief is None or (self.drift.half_life and taste.row >= 0):
                del self._cache[user]
            else:
                taste.belief = belief

    def teach(self, place: int, user: str, target: float | None, answer: Answer) -> None:
        assert self.young
        if target is None:
            self.young.unlearn(int(self.young.rows[place]), user)
            return
        score = float(self.posterior.output.scores_of(np.array([target]))[0])
        weight = float(self.reading.weights(answer.value, answer.weight))
        term = self.young.term(place, self.gaussian(user), score, weight, answer.time)
        self.young.learn(place, user, term)

    def retract(self, user: str, item: int) -> None:
        if self.histories.get(user, self.histories.row(user), item):
            self.histories.put(user, item, None)
            self.exposures.retract(user, item)
            self._cache.pop(user, None)
            if self.young:
                self.young.unlearn(item, user)

    def describing(self, users: Records, time: float) -> Callable[[], None]:
        """Check users' attributes, and return the change that sets them."""
        owners = [self.aliases.get(str(id), id) for id in users.ids]
        if len(set(map(str, owners))) < len(owners):
            raise InputError("a user is listed twice, under two of their ids")
        set_cells = self.people.adding(users._replace(ids=owners), time, again=True)

        def describe() -> None:
            set_cells()
            self.people.attributes.drop_blank(users.cells)
            self.refresh(owners)

        return describe

    def merge(self, visitor: str, user: str, time: float) -> None:
        if visitor == user or visitor in self.aliases:
            return
        names, attributes = self.names(visitor), self.attributes_of(visitor)
        attributes = {n: [cell] for n, cell in (attributes | self.attributes_of(user)).items()}
        if attributes:
            self.describing(Records([user], attributes), time)()
        exposures = self.exposures.erase(user) + self.exposures.erase(visitor)
        histories, knows = self.histories, self.posterior.knows
        if knows(histories.row(visitor)) and not knows(histories.row(user)):
            # What the fit learned of the visitor stays, under the user's name.
            moved = histories.of(user)
            self._drop_answers(user)
            histories.rename(visitor, user)
            for item in histories.of(user).items.tolist() if self.young else ():
                self.young.rename(item, visitor, user)  # type: ignore[union-attr]
        else:
            moved = histories.of(visitor)
        self.forget(visitor)
        self.aliases.update(dict.fromkeys(names, user))
        self._aliases_of.setdefault(user, []).extend(names)
        for row, item in enumerate(moved.items.tolist()):
            self.answer(user, item, moved.answer(row))
        for impression in exposures:
            self.exposures.note(user, *impression)

    def attributes_of(self, user: str) -> dict[str, Any]:
        row = self.people.ids.rows.get(user)
        return {} if row is None else self.people.attributes.row(row)

    def _drop_answers(self, user: str) -> None:
        if self.young:
            for item in self.histories.of(user).items.tolist():
                self.young.unlearn(item, user)
        self.posterior.forget(self.histories.row(user))
        self.histories.erase(user)
        self.exposures.erase(user)
        self._cache.pop(user, None)

    def forget(self, user: str) -> None:
        self._drop_answers(user)
        if described := self.people.ids.rows.keys() & self.names(user):
            for name in described:
                self.people.erase(name)
            self._drop_blank_attributes()
        for alias in self._aliases_of.pop(user, []):
            del self.aliases[alias]

    def _drop_blank_attributes(self) -> None:
        """The name of an attribute can say as much about a user as its value."""
        self.people.attributes.drop_blank(self.people.attributes.columns)
        self.user_prior = self.user_prior and self.user_prior.within(self.people.attributes)

    def adopt(self, frozen: Histories, packed: Histories) -> None:
        if self.histories.adopt(frozen, packed):
            for user in frozen.recent.keys() & self._cache.keys():
                self._cache[user].row = self.histories.row(user)

    def refresh(self, users: list[Any]) -> None:
        for user in users:
            self._cache.pop(str(user), None)

    def state(self) -> dict[str, Any]:
        """All but the histories, which take long enough to pack that it is done off the lock."""
        return {
            **{name: getattr(self, name) for name in _PLAIN},
            "aliases": list(self.aliases.items()),
            "reading": dataclasses.asdict(self.reading),
            "drifts": [dataclasses.asdict(drift) for drift in (self.drift, self.item_drift)],
            "exposures": self.exposures.state(),
            "rates": self.rates and self.rates._asdict(),
            "user_prior": self.user_prior and self.user_prior._asdict(),
            **{name: (part := getattr(self, name)) and part.state() for name in _PARTS},
        }

    @classmethod
    def restore(cls, state: dict[str, Any], model: Model) -> "Mind":
        scale = state["reading"]["scale"]
        return cls(
            Reading(
                **{
                    **state["reading"],
                    "scale": Scale(**{**scale, "levels": tuple(scale["levels"])}),
                }
            ),
            model.restore(state["posterior"]),
            Catalogue.restore(state["catalogue"]),
            Histories.restore(state["histories"]),
            Catalogue.restore(state["people"]),
            Drift(**state["drifts"][0]),
            Drift(**state["drifts"][1]),
            young=state["young"] and Young.restore(state["young"]),
            rates=state["rates"] and Rates(**state["rates"]),
            user_prior=state["user_prior"] and Regression(**state["user_prior"]),
            aliases=dict(state["aliases"]),
            exposures=Exposures.restore(state["exposures"]),
            **{name: state[name] for name in _PLAIN},
        )


def _bytes(belief: Any) -> int:
    return sum(map(_bytes, belief)) if isinstance(belief, tuple) else getattr(belief, "nbytes", 0)


_PLAIN = ("settled", "item_features", "fitted_answers", "new_answers")
_PARTS = ("posterior", "catalogue", "people", "young")
