"""Who is who, over records."""

from collections.abc import Callable
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.attributes import Records, bare
from palate.data.ids import Id
from palate.data.log import is_guest
from palate.factor.model import Posterior, UserPriors
from palate.recommender.stored.cache import RecordCache
from palate.recommender.stored.histories import StoredHistories
from palate.recommender.stored.profiles import ProfileSchema
from palate.recommender.stored.record import Record
from palate.recommender.users import Users


class StoredUsers(Users):
    def __init__(self, records: RecordCache, schema: ProfileSchema, usual_prior: Array) -> None:
        self.histories, self._records = StoredHistories(records), records
        self.schema, self.usual_prior = schema, usual_prior

    def resolve(self, name: str) -> str:
        return self._records[name].owner or name

    def names(self, user: str) -> list[str]:
        return [user, *self._records[user].aliases]

    def in_memory(self) -> list[str]:
        return self._records.names()

    def listing(self) -> Callable[[], list[Id]]:
        scan = self._records.scan()

        def listed() -> list[Id]:
            ids, numbers = list[Id](), [np.empty(0, int)]
            for page in scan:
                page = [one for one in page if one.is_listed and not is_guest(one.id)]
                ids += [one.id for one in page]
                numbers.append(np.array([one.number for one in page], int))
            return np.array(ids, object)[np.concatenate(numbers).argsort()].tolist()

        return listed

    def attributes(self, user: str) -> dict[str, Any]:
        return dict(self._records[user].attributes or ())

    def prior_mean(self, user: str) -> Array | None:
        return self.schema.prior_mean(self._records[user].attributes)

    def in_fit[P: Posterior](self, posterior: P, users: list[str]) -> tuple[P, list[int]]:
        records = list(map(self._records.__getitem__, users))
        if all(record.prior is None for record in records):
            return posterior, [-1] * len(users)
        priors = priors_of([record.prior for record in records], self.usual_prior)
        return posterior.with_user_priors(priors), list(range(len(users)))

    def erase_identity(self, user: str) -> None:
        for alias in self._records[user].aliases:
            self._records.replace(Record(alias))
        self._records.replace(self._records[user]._replace(aliases=(), attributes=None))

    def _is_new(self, attribute: str) -> bool:
        return self.schema.is_new(attribute)

    def _setting(self, table: Records, time: float) -> Callable[[], None]:
        parsed = self.schema.checking(table)

        def set_cells() -> None:
            for user, new in zip(map(str, table.ids), parsed(), strict=True):
                cells = [*self.attributes(user).items(), *new.items()]
                latest = {bare(name): (name, cell) for name, cell in cells}
                self._records.change(user, attributes=dict(latest.values()))

        return set_cells

    def _add_aliases(self, user: str, names: list[str]) -> None:
        self._records.change(user, aliases=(*self._records[user].aliases, *names))
        for name in names:
            self._records.replace(Record(name, owner=user))


def priors_of(stored: list[bytes | None], usual: Array) -> UserPriors:
    known = np.array([prior is not None for prior in stored], bool)
    if not any(stored):
        return UserPriors(known, usual[None])
    otherwise = usual.tobytes()
    rows = np.frombuffer(b"".join(prior or otherwise for prior in stored), usual.dtype)
    return UserPriors(known, rows.reshape(len(stored), -1))
