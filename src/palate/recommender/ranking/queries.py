"""Requests that held-out events answer, made up to imitate use at each stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from palate.compute import Array
from palate.data.ids import Id
from palate.data.log import is_guest
from palate.factor.factors import Factors
from palate.factor.model import NO_ROWS, Pool
from palate.policies.scores import Bonus
from palate.recommender.ranking.examples import Query, belief_of
from palate.recommender.ranking.holdout import MOST_USERS, Holdout
from palate.recommender.ranking.stages import CART, KNOWN, KNOWN_CART, NEWCOMER, RESPONDER, STRANGER
from palate.recommender.signals.order import first_in_basket
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import ENTRY, LEAST_LIKE, NO_ENTRIES, Timelines

_MOST = {NEWCOMER: 1000, RESPONDER: 500, STRANGER: 400, CART: 1000, KNOWN_CART: 400}
_MOST_EVENTS = 1_000_000  # in the histories of known users' queries
_QUERIES_A_NEWCOMER = 4
_FADE = 0.5  # of a like's gain, for each visit that comes first
_LONGEST_CART = 20
_SESSION = 40  # the most answers of an imagined session
_SHOWN_FROM = 500  # of the most prominent items


@dataclass(eq=False)
class Queries:
    """`whole` has every event, and `later` those that are held out. All the rest lack those."""

    holdout: Holdout
    names: list[Id]
    knots: Array  # of the whole log
    whole: Timelines
    earlier: Timelines
    later: Timelines
    factors: Factors
    signals: Signals
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._is_dated, self._had_events = (
            self.holdout.cut is not None,
            np.diff(self.earlier.starts) > 0,
        )
        # Without times, anyone else's held-out likes come from users who helped to make the tables.
        users = self.holdout.users
        self._arrivals = users[~self._had_events[users]]
        self._players = users if self._is_dated else self._arrivals

    def of(self, stage: str) -> list[Query]:
        makers = {
            KNOWN: self._known,
            NEWCOMER: self._newcomers,
            RESPONDER: self._responders,
            STRANGER: self._strangers,
            CART: self._carts,
            KNOWN_CART: self._known_carts,
        }
        return [
            one
            for one in makers[stage]()
            if stage == STRANGER or one.timeline["strength"].max(initial=0) > LEAST_LIKE
        ]

    def _known(self) -> Iterator[Query]:
        """Each user at the cut, whether or not they came back; then users just before a later visit."""
        users, row = self.holdout.users, int(self.factors.known.argmax())  # all have one prior
        most = min(MOST_USERS, 500 + int(_MOST_EVENTS / np.diff(self.whole.starts)[users].mean()))
        present = users[self._had_events[users]]
        absent = (
            np.setdiff1d(np.flatnonzero(self._had_events), users) if self._is_dated else users[:0]
        )
        for group, size in ((present, most), (absent, most // 4)):
            for user in self.rng.permutation(group)[:size].tolist():
                if not is_guest(self.names[user]):
                    query = self._query(user, self.earlier[user], self.later[user])
                    yield query._replace(row=row, weight=max(len(group) / size, 1))
        for user, at in self._visits(
            max(most // 2 - len(present), min(len(users), most // 8)), first=False
        ):
            yield self._before(user, 0, at)._replace(row=row, weight=0.0)

    def _newcomers(self) -> Iterator[Query]:
        """The last few events before a visit; or a part of a basket, or of all that is held out."""
        most = min(_MOST[NEWCOMER], _QUERIES_A_NEWCOMER * len(self._players))
        for user, at in (visits := self._visits(most // 2, first=True)):
            query = self._before(user, at - self._length(min(at, 100)), at)
            # Where visits are baskets, a newcomer's only visit is a cart that they are still filling.
            if np.ptp(query.timeline["time"]) >= self.signals.order.visit_gap:
                yield query
        for turn, (user, later) in enumerate(self._shuffled(most - len(visits) // 2)):
            if turn % 4 and later["basket"][0]:
                later = later[later["basket"] == later["basket"][0]]
            yield self._at_once(
                user, later[: self._length(min(len(later) * 4 // 5, 200))].copy(), later
            )

    def _responders(self) -> Iterator[Query]:
        """Sessions of slates. On a sparse log few would find a like, so some start with one."""
        most = min(_MOST[RESPONDER], _QUERIES_A_NEWCOMER * len(self._players))
        for turn, (user, later) in enumerate(self._shuffled(most)):
            start = later[: int(turn % 4 == 0 or len(later) < 10)].copy()
            yield self._at_once(user, self._session(start, later), later)

    def _strangers(self) -> Iterator[Query]:
        """Without times, taste has all that is known of them."""
        most = _MOST[STRANGER] * self._is_dated
        users = self._arrivals if len(self._arrivals) >= most else self._players
        for turn, user in enumerate(self.rng.permutation(users)[:most].tolist()):
            shown = self._session(NO_ENTRIES, self.later[user]) if turn % 2 else NO_ENTRIES
            yield self._at_once(
                user, shown[np.cumsum(shown["strength"] > LEAST_LIKE) == 0], self.later[user]
            )

    def _carts(self) -> Iterator[Query]:
        for user, _, cart, rest in self._baskets(self._players, _MOST[CART]):
            yield self._at_once(user, cart, rest)

    def _known_carts(self) -> Iterator[Query]:
        """Without times, a cart cannot be told from the history under it."""
        users, row = (
            self.holdout.users[: None if self._is_dated else 0],
            int(self.factors.known.argmax()),
        )
        for user, time, cart, rest in self._baskets(
            users[self._had_events[users]], _MOST[KNOWN_CART]
        ):
            cart["time"] = rest["time"] = time
            earlier = self.whole[user][: self.whole[user]["time"].searchsorted(time)]
            if len(earlier):
                query = self._query(user, np.concatenate([earlier, cart], dtype=ENTRY), rest)
                yield query._replace(row=row, given=cart["item"].copy())

    def _baskets(self, users: Array, most: int) -> Iterator[tuple[int, float, Array, Array]]:
        """Of some users' held-out baskets: the user, the time, a few of the items, and the rest."""
        likes, gap = self.later.likes, self.signals.order.visit_gap
        is_first = first_in_basket(likes, gap)
        starts = np.flatnonzero(is_first)
        sizes = np.diff(starts, append=len(is_first))
        # With no basket column, a few likes that share a time are no sign of baskets.
        is_basket = (likes.baskets[starts] > 0) | (self._is_dated and gap > 0)
        usable = np.flatnonzero(is_basket & (sizes > 1) & np.isin(likes.users[starts], users))
        turns = np.resize(
            self.rng.permutation(usable), min(most, _QUERIES_A_NEWCOMER * len(usable))
        )
        for start, size in zip(starts[turns].tolist(), sizes[turns].tolist(), strict=True):
            items, firsts = np.unique(likes.items[start : start + size], return_index=True)
            if len(items) > 1:
                entries = np.ones(len(items), ENTRY)
                entries["item"], entries["strength"] = items, likes.strengths[start + firsts]
                entries, length = (
                    self.rng.permutation(entries),
                    self._length(min(len(items) // 2, _LONGEST_CART)),
                )
                yield (
                    int(likes.users[start]),
                    likes.times[start],
                    entries[:length],
                    entries[length:],
                )

    def _query(self, user: int, timeline: Array, later: Array) -> Query:
        later = later[later["liked"] & (later["strength"] > 0)]
        gains, signals = later["strength"].copy(), self.signals
        if self._is_dated and len(later) > 1:
            gains[1:] *= _FADE ** np.minimum(
                np.cumsum(np.diff(later["time"]) > signals.order.visit_gap), 50
            )
        return Query(
            user,
            timeline,
            len(signals.knots),
            later["item"].copy(),
            gains,
            len(signals.repeat_rates) > 0,
        )

    def _visits(self, most: int, first: bool) -> list[tuple[int, int]]:
        """Users, and places in their timelines where a held visit follows another: held too, unless `first`."""
        if not self._is_dated:
            return []
        times, starts = self.whole.entries["time"], self.whole.starts
        places = 1 + np.flatnonzero((times[1:] if first else times[:-1]) >= self.holdout.cut)
        places = places[times[places] - times[places - 1] > self.signals.order.visit_gap]
        users = starts.searchsorted(places, "right") - 1
        places -= starts[users]
        chosen = self.rng.permutation(np.flatnonzero(places))[:most]
        return list(zip(users[chosen].tolist(), places[chosen].tolist(), strict=True))

    def _before(self, user: int, start: int, stop: int) -> Query:
        own = self.whole[user]
        now = int(self.knots.searchsorted(own["time"][stop], "right"))
        return self._query(user, own[start:stop], own[stop:])._replace(now=now)

    def _length(self, most: int) -> int:
        """From 1 to `most`, and more often short."""
        return min(int((most + 1) ** self.rng.random()), most)

    def _shuffled(self, size: int) -> Iterator[tuple[int, Array]]:
        """Users who have several held-out events, and those in no order."""
        users = self._players[np.diff(self.later.starts)[self._players] > 1]
        for user in self.rng.choice(users, size).tolist() if len(users) else ():
            yield user, self.later[user][self.rng.permutation(len(self.later[user]))]

    def _at_once(self, user: int, timeline: Array, later: Array) -> Query:
        """One visit, which the rest of `later` completes."""
        later = later[(later["item"][:, None] != timeline["item"]).all(axis=1)]
        timeline["time"] = later["time"] = self.holdout.cut or 0
        return self._query(user, timeline, later)._replace(repeats=False)

    @cached_property
    def _pool(self) -> Pool:
        prominent = np.sort(self.signals.by_prominence[:_SHOWN_FROM])
        return Pool(np.ones(self.factors.n_items, bool), NO_ROWS, prominent)

    def _session(self, session: Array, later: Array) -> Array:
        """With what the user would say to taste's picks, a few at a time."""
        answers = dict(zip(later["item"].tolist(), later["strength"].tolist(), strict=True))
        length = int(self.rng.integers(_SESSION))
        for size in (length // 6, length // 3, length // 2):
            belief, pool = (
                belief_of(self.factors, -1, session, False),
                self._pool._replace(barred=session["item"].copy()),
            )
            picks = self.factors.scores(belief, pool).best(1 + size, Bonus()).tolist()
            said = [(item, answers.get(item, 0), 0, 0, True, False) for item in picks]
            session = np.concatenate([session, np.array(said, ENTRY)], dtype=ENTRY)
        return session
