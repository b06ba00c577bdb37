"""A recommender as a service runs it: parted into a fit, what events change, and users' records."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data import attributes
from palate.data.catalogue import Catalogue
from palate.data.decision_log import DecisionLog
from palate.data.ids import Id, Vocabulary
from palate.data.interactions import RECORD_BYTES
from palate.events import Event
from palate.factor.model import UserPriors
from palate.policies import Policy
from palate.recommender import batches
from palate.recommender.cold_items import Terms
from palate.recommender.histories import HistoryTable, PackedHistories
from palate.recommender.recommender import Recommender
from palate.recommender.rules import Rules
from palate.recommender.state import ModelState
from palate.recommender.stored.cache import RecordCache
from palate.recommender.stored.profiles import ProfileSchema
from palate.recommender.stored.record import Record
from palate.recommender.stored.users import StoredUsers, priors_of
from palate.recommender.users import PackedUsers, packed
from palate.serialising import from_state, to_state
from palate.store.generations import PAGE
from palate.store.schema import user_key

type Tree = dict[str, Any]


class Parts(NamedTuple):
    snapshot: Tree  # a model file with no users
    checkpoint: Tree
    pages: Iterator[list[Record]]  # in the order of their keys, which a store writes fastest


def parted(rec: Recommender) -> Parts | None:
    """None if its fit cannot do without its users."""
    state, users = rec._state, packed(rec._state.users)
    if (priors := state.fitted.posterior.user_priors()) is None:
        return None
    state.trend()  # while every history is at hand
    usual = _usual(priors)
    posterior = state.fitted.posterior.with_user_priors(UserPriors(np.zeros(1, bool), usual[None]))
    (bare := copy.copy(rec))._state = replace(
        state,
        fitted=replace(state.fitted, posterior=posterior),
        users=PackedUsers(PackedHistories(HistoryTable.empty()), Catalogue.of([]), {}),
        cold=state.cold and replace(state.cold, terms=Terms()),
        ranking=state.ranking and state.ranking.copy(),
        shown=DecisionLog(),
    )
    schema = ProfileSchema.of(users.profiles.attributes, users.prior)
    return Parts(bare.state(), _checkpoint(rec, schema, usual), _pages(state, priors, usual))


def _usual(priors: UserPriors) -> Array:
    """The prior that all share, or else one that is nobody's."""
    is_shared = len(priors.rows) == 1 < len(priors.known)
    return priors.rows[0] if is_shared else np.zeros(priors.rows.shape[1], priors.rows.dtype)


def _pages(state: ModelState, priors: UserPriors, usual: Array) -> Iterator[list[Record]]:
    users, terms = packed(state.users), _terms_by_user(state)
    table = HistoryTable.whole(users.histories.scan())
    everyone = Vocabulary(table.users.ids)
    for id in (*users.profiles.ids.ids, *users.aliases, *users.aliases.values()):
        everyone.add(id)
    table = table._replace(
        starts=np.pad(table.starts, (0, len(everyone) - len(table.users)), "edge")
    )
    keys = np.array([user_key(str(id)) for id in everyone.ids], "S16")
    is_own = len(priors.rows) == len(priors.known)

    def record(row: int, events: bytes) -> Record:
        name, prior = str(id := everyone.ids[row]), None
        if row < len(priors.known) and priors.known[row]:
            prior = priors.rows[row].tobytes() if is_own else b""
        others = users.aliases.get(name), tuple(users.names(name)[1:]), users.attributes(name)
        return Record(id, 0, row - len(everyone), events, prior, terms.get(name), *others)

    for rows in np.array_split(keys.argsort(), 1 + len(keys) // PAGE):
        block = table.take(rows)
        data, edges = block.rows.to_bytes(), (RECORD_BYTES * block.starts).tolist()
        events = (data[start:stop] for start, stop in itertools.pairwise(edges))
        records = map(record, rows.tolist(), events, strict=True)
        yield [one for one in records if not one.is_blank]


def _terms_by_user(state: ModelState, among: set[str] | None = None) -> dict[str, bytes]:
    """For each cold item that a user has answered: its row, and then the term."""
    found: dict[str, bytes] = defaultdict(bytes)
    for item, terms in state.cold.terms.items() if state.cold else ():
        head = np.float64(item).tobytes()
        for user in terms if among is None else terms.keys() & among:
            found[user] += head + terms[user].tobytes()
    return found


def _checkpoint(rec: Recommender, schema: ProfileSchema, usual: Array) -> Tree:
    """Whatever an event can change that is no user's own, laid out as in a model file."""
    state, ranking = rec._state, rec._state.ranking
    names = "catalogue", "user_decay", "item_decay", "new_interactions", "popularity"
    live = {name: getattr(state, name) for name in names}
    live["cold"] = state.cold and replace(state.cold, terms=Terms())
    tree = {"progress": {"sequence": rec.sequence}, "state": live, "schema": schema, "usual": usual}
    if ranking:
        signals = {"content": ranking.signals.content, "trend": ranking.signals.trend}
        tree["ranking"] = {"arrivals": ranking.arrivals, "signals": signals}
    return to_state(tree)


class ServedRecommender(Recommender):
    """It cannot be fitted or saved, since it has few of its users at a time. `whole` can."""

    records: RecordCache
    _users: StoredUsers

    @classmethod
    def of(
        cls,
        snapshot: Tree,
        checkpoint: Tree,
        records: RecordCache,
        answering: list[Record],
        policy: Any,
    ) -> ServedRecommender:
        """`answering` are the users whom cold items have learned from."""
        snapshot["progress"] |= checkpoint["progress"]
        snapshot["state"] |= checkpoint["state"]
        if ranking := snapshot["state"]["ranking"]:
            ranking["arrivals"] = checkpoint["ranking"]["arrivals"]
            ranking["signals"] |= checkpoint["ranking"]["signals"]
        rec = cls.restore(snapshot, policy=policy)
        rec.records, usual, state = records, checkpoint["usual"], rec._state
        rec._users = StoredUsers(records, from_state(ProfileSchema, checkpoint["schema"]), usual)
        if cold := state.cold:
            for record in answering:
                for term in np.frombuffer(record.terms or b"").reshape(-1, cold.means.shape[1] + 4):
                    cold.terms.setdefault(int(term[0]), {})[str(record.id)] = term[1:]
            cold.rebuild_all()
        rec._replace_users(rec._users, UserPriors(np.ones(1, bool), usual[None]))
        return rec

    def _replace_users(self, users: Any, priors: UserPriors) -> None:
        fitted = self._state.fitted
        fitted = replace(fitted, posterior=fitted.posterior.with_user_priors(priors))
        self._state = replace(self._state, fitted=fitted, users=users)

    def apply(self, event: Event) -> None:
        self.records.sequence = event.sequence or self.sequence + 1
        super().apply(event)

    def rows_of(self, items: list[Id]) -> bytes:
        """As int32, of those that are in the catalogue."""
        rows = self._state.catalogue.ids.find(items)
        return rows[rows >= 0].tobytes()

    def labels(self, rows: list[int]) -> list[dict[str, Any]]:
        return list(map(self._state.catalogue.label, rows))

    def begin_plain(
        self,
        users: list[str],
        resting: list[bytes],
        k: int,
        policy: Policy,
        where: Mapping[str, Any] | None = None,
        repeats: bool | str | None = None,
    ) -> Callable[[], tuple[Array, Array]] | None:
        """`batches.begin_cached`, if these slates are just the ranker's best."""
        state, rules = self._state, Rules(self.repeats if repeats is None else repeats)
        with self._lock:
            if where is not None:
                among, notes = state.catalogue.matching(where)
                rules = rules._replace(among=among, notes=notes)
            if rules.notes or not batches.is_plain(state, k, rules, policy):
                return None
            return batches.begin_cached(
                state, list(map(state.users.owner, users)), resting, k, rules
            )

    def checkpoint(self, since: int) -> tuple[Tree, list[Record]]:
        """With the records that have changed after a sequence number."""
        with self._lock:
            tree = _checkpoint(self, self._users.schema, self._users.usual_prior)
            changed = {str(record.id): record for record in self.records.changed(since)}
            terms = _terms_by_user(self._state, set(changed))
        return tree, [
            one._replace(terms=terms.get(user)) if one.terms or user in terms else one
            for user, one in changed.items()
        ]

    def whole(self) -> Recommender:
        """With every user read into memory, a page at a time. It uses this one up."""
        blocks, numbers, priors, described = [], [np.empty(0, int)], [], []
        for page in self.records.scan():
            described += [one._replace(events=b"") for one in page if one.owner or one.attributes]
            page = [one for one in page if one.events or one.prior is not None]
            table = HistoryTable.of_records([one.events for one in page], [one.id for one in page])
            blocks.append(table._replace(rows=table.rows.compact()))
            numbers.append(np.array([one.number for one in page], int))
            priors += [one.prior for one in page]
        table, order = HistoryTable.whole(blocks), np.concatenate(numbers).argsort(kind="stable")
        del blocks
        ids = Vocabulary(map(table.users.ids.__getitem__, order.tolist()))
        histories = PackedHistories(table.take(order)._replace(users=ids))
        profiles = _profiles(sorted(described, key=lambda one: one.number), self._users.schema)
        aliases = {str(one.id): one.owner for one in described if one.owner}
        self._replace_users(
            PackedUsers(histories, profiles, aliases, self._users.schema.prior),
            priors_of([priors[at] for at in order.tolist()], self._users.usual_prior),
        )
        vars(rec := Recommender.__new__(Recommender)).update(vars(self))
        return rec


def _profiles(records: Iterable[Record], schema: ProfileSchema) -> Catalogue:
    described, spellings = [one for one in records if one.attributes], dict[str, str]()
    cells: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(described, 1):
        for name, cell in (record.attributes or {}).items():
            cells[spellings.setdefault(attributes.bare(name), name)][row] = cell
    profiles = Catalogue.of([nobody := " ", *(one.id for one in described)])
    profiles.attributes = schema.for_prior()
    for name, column in cells.items():
        profiles.attributes.setting(np.array(list(column)), {name: list(column.values())})()
    profiles.erase(nobody)
    return profiles
