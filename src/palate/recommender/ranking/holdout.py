"""Which events the ranker learns from, and the requests that they answer. Both imitate use."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.ids import Id
from palate.data.log import is_guest
from palate.factor.factors import Factors
from palate.factor.model import NO_ROWS, Pool
from palate.policies.scores import Bonus
from palate.recommender.histories import HistoryTable
from palate.recommender.ranking.examples import Query, belief_of
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import ENTRY, LEAST_LIKE, NO_ENTRIES, Timelines

# Those whom a fit knows; others who have only liked; who have also passed things over; and who have liked nothing.
KNOWN, NEWCOMER, RESPONDER, STRANGER = "known", "newcomer", "responder", "stranger"
_LATEST_SHARE, _RANDOM_SHARE = 0.1, 0.2
_MOST_QUERIES = {KNOWN: 8000, NEWCOMER: 1500, STRANGER: 400}
_MOST_EVENTS = 1_000_000  # in the histories of known users' queries
_WHOLE_USERS = 600
_QUERIES_A_NEWCOMER = 6
_FADE = 0.5  # of a like's gain, for each visit that comes first
_SESSION = 40  # the most answers of an imagined session
_SHOWN_FROM = 500  # of the most prominent items


class Holdout(NamedTuple):
    """The latest tenth of a dated log. Of another, some users whole and a fifth of others' items."""

    held: Array  # for each event
    cut: float | None  # the first time that is held
    users: Array  # who has any

    @classmethod
    def of(cls, events: HistoryTable, knots: Array, rng: np.random.Generator) -> "Holdout":
        owners, n_users = events.owners, len(events.counts)
        if len(knots):
            cut = max(knots[int((1 - _LATEST_SHARE) * len(knots))], knots[knots > knots[0]][0])
            held = events.rows.times >= cut
            return cls(held, float(cut), np.flatnonzero(np.bincount(owners[held])))
        users, whole = rng.permutation(np.flatnonzero(events.counts)), np.zeros(n_users)
        n_whole = min(len(users) // 6, _WHOLE_USERS)
        users = users[: n_whole + _MOST_QUERIES[KNOWN]]
        whole[users], whole[users[:n_whole]] = _RANDOM_SHARE, 1
        # By pair, so that no event gives away another.
        by_user, by_item = rng.random(n_users), rng.random(events.rows.items.max() + 1)
        draws = by_user[owners] * by_item[events.rows.items] * 1e9 % 1
        return cls(draws < whole[owners], None, users)


class Requests:
    """`whole` has every event. `later` has those that are held out, which all the rest lack."""

    def __init__(
        self,
        holdout: Holdout,
        whole: Timelines,
        earlier: Timelines,
        later: Timelines,
        factors: Factors,
        signals: Signals,
        knots: Array,
        rng: np.random.Generator,
    ) -> None:
        self.holdout, self.whole, self.earlier, self.rng = holdout, whole, earlier, rng
        self.later, self.factors, self.signals, self.knots = later, factors, signals, knots
        self.repeats, self.is_dated = len(signals.repeat_rates) > 0, holdout.cut is not None
        self.had_events = np.diff(earlier.starts) > 0
        # The factors give everyone in the log the same prior.
        self.known_row = int(factors.known.argmax())

    def _query(
        self,
        user: int,
        row: int,
        timeline: Array,
        later: Array,
        now: int,
        repeats: bool,
        weight: float = 1.0,
    ) -> Query:
        later = later[later["liked"] & (later["strength"] > 0)]
        gains = later["strength"].copy()
        if self.is_dated and len(later) > 1:
            gains[1:] *= _FADE ** np.cumsum(
                np.diff(later["time"]) > self.signals.order.visit_gap
            ).clip(0, 50)
        return Query(user, row, timeline, now, later["item"].copy(), gains, repeats, weight)

    def _sample(self, users: Array, most: int) -> tuple[list[int], float]:
        """Some of them, and how many each stands for."""
        some = self.rng.permutation(users)[:most].tolist()
        return some, len(users) / max(len(some), 1)

    def of(self, stage: str, names: list[Id]) -> list[Query]:
        if stage == STRANGER:
            return list(self._strangers())
        queries = self._known(names) if stage == KNOWN else self._newcomers()
        return [one for one in queries if one.timeline["strength"].max(initial=0) > LEAST_LIKE]

    def _known(self, names: list[Id]) -> Iterator[Query]:
        """Each user at the cut; then, to make up numbers, users just before a later visit."""
        users, now = self.holdout.users, len(self.signals.knots)
        most = min(
            _MOST_QUERIES[KNOWN], int(_MOST_EVENTS / np.diff(self.whole.starts)[users].mean()) + 500
        )
        groups = [(users[self.had_events[users]], most)]
        if self.is_dated:
            groups.append((np.setdiff1d(np.flatnonzero(self.had_events), users), most // 4))
        for group, size in groups:
            some, weight = self._sample(group, size)
            for user in some:
                if not is_guest(names[user]):
                    yield self._query(
                        user,
                        self.known_row,
                        self.earlier[user],
                        self.later[user],
                        now,
                        self.repeats,
                        weight,
                    )
        spare = max(most // 2 - len(groups[0][0]), min(len(users), most // 8))
        for user, at in self._visits(spare, first=False):
            yield self._before(user, self.known_row, 0, at)._replace(weight=0.0)

    def _visits(self, most: int, first: bool) -> list[tuple[int, int]]:
        """Users, and places in their timelines where a held visit follows another: held too, unless `first`."""
        if not self.is_dated:
            return []
        times, starts, gap = (
            self.whole.entries["time"],
            self.whole.starts,
            self.signals.order.visit_gap,
        )
        places = (
            np.flatnonzero(times[slice(1, None) if first else slice(-1)] >= self.holdout.cut) + 1
        )
        places = places[times[places] - times[places - 1] > gap]
        users = starts.searchsorted(places, "right") - 1
        chosen = self.rng.permutation(np.flatnonzero(places > starts[users]))[:most]
        return list(
            zip(users[chosen].tolist(), (places - starts[users])[chosen].tolist(), strict=True)
        )

    def _before(self, user: int, row: int, start: int, stop: int) -> Query:
        own = self.whole[user]
        now = int(self.knots.searchsorted(own["time"][stop], "right"))
        return self._query(user, row, own[start:stop], own[stop:], now, self.repeats)

    def _length(self, most: int) -> int:
        """From 1 to `most`, and more often short."""
        return min(int((most + 1) ** self.rng.random()), most)

    def _newcomers(self) -> Iterator[Query]:
        """The last few events before a visit; a part of a basket, or of a history; or a session of slates."""
        users = (
            self.holdout.users
            if self.is_dated
            else self.holdout.users[~self.had_events[self.holdout.users]]
        )
        most = min(_MOST_QUERIES[NEWCOMER], _QUERIES_A_NEWCOMER * len(users))
        for user, at in (visits := self._visits(most // 2, first=True)):
            yield self._before(user, -1, at - self._length(min(at, 100)), at)
        for turn, user in enumerate(self.rng.choice(users, most - len(visits)).tolist()):
            later = self.later[user]
            if len(later) < 2:
                continue
            later = later[self.rng.permutation(len(later))]
            if turn % 4 == 0 and later["basket"][0]:
                later = later[later["basket"] == later["basket"][0]]
            if turn % 2:
                timeline = self._session(later, turn % 8 == 1 or len(later) < 10)
            else:
                timeline = later[: self._length(min(len(later) * 4 // 5, 200))].copy()
            yield self._at_once(user, timeline, later)

    def _strangers(self) -> Iterator[Query]:
        """Without times, taste has all that is known of them."""
        users = self.holdout.users
        arrived, most = users[~self.had_events[users]], _MOST_QUERIES[STRANGER]
        for turn, user in enumerate(
            self._sample(arrived if len(arrived) >= most else users, most * self.is_dated)[0]
        ):
            later = self.later[user]
            shown = self._session(later, False) if turn % 2 else NO_ENTRIES
            yield self._at_once(user, shown[np.cumsum(shown["strength"] > LEAST_LIKE) == 0], later)

    def _at_once(self, user: int, timeline: Array, later: Array) -> Query:
        timeline["time"] = self.holdout.cut or 0
        later = later[(later["item"][:, None] != timeline["item"]).all(axis=1)]
        later["time"] = 0
        return self._query(user, -1, timeline, later, len(self.signals.knots), False)

    def _session(self, later: Array, starts_with_a_like: bool) -> Array:
        """What a user would say to taste's picks, a few at a time."""
        factors, answers = (
            self.factors,
            dict(zip(later["item"].tolist(), later["strength"].tolist(), strict=True)),
        )
        pool = Pool(
            np.ones(factors.n_items, bool),
            NO_ROWS,
            np.sort(self.signals.by_prominence[:_SHOWN_FROM]),
        )
        session, length = (
            later[: int(starts_with_a_like)].copy(),
            int(self.rng.integers(1, _SESSION + 1)),
        )
        for size in (1 + length // 6, length // 3, length // 2):
            scores = factors.scores(
                belief_of(factors, -1, session, False), pool._replace(barred=session["item"].copy())
            )
            picks = scores.best(max(size, 1), Bonus()).tolist()
            said = np.array(
                [(item, answers.get(item, 0), 0, 0, True, False) for item in picks], ENTRY
            )
            session = np.concatenate([session, said], dtype=ENTRY)
        return session
