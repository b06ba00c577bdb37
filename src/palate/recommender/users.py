"""Who is who: users' histories, aliases and attributes."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.attributes import Records, bare
from palate.data.catalogue import Catalogue
from palate.data.features import Regression
from palate.data.ids import Id, is_erased, key
from palate.data.log import is_guest
from palate.errors import InputError
from palate.factor.model import Posterior
from palate.recommender.histories import Histories, PackedHistories
from palate.serialising import APART

MAX_OWN_ATTRIBUTES = 100


class Users(abc.ABC):
    """They are packed in memory, or else in a service's store."""

    histories: Histories

    def owner(self, user: Any) -> str:
        """The user whom an id stands for."""
        self.check_spelling(name := key(user, "the user"))
        return self.resolve(name)

    def check_spelling(self, name: str) -> None:
        """An export may write whole numbers as 17.0, which reading undoes."""
        if (
            name.endswith(".0")
            and name[:-2].isdecimal()
            and self.knows(name[:-2]) > self.knows(name)
        ):
            raise InputError(f"user {name!r} is not known, but {name[:-2]} is; leave off the '.0'")

    def knows(self, name: str) -> bool:
        return bool(self.histories.get(self.resolve(name)).size or self.attributes(name))

    @abc.abstractmethod
    def resolve(self, name: str) -> str:
        """`owner`, for an id that is checked already."""

    @abc.abstractmethod
    def names(self, user: str) -> list[str]:
        """With their aliases."""

    @abc.abstractmethod
    def in_memory(self) -> list[str]:
        """Every name that this process holds anything about."""

    @abc.abstractmethod
    def listing(self) -> Callable[[], list[Id]]:
        """Those with a history or attributes, but for guests. The function needs no lock."""

    @abc.abstractmethod
    def attributes(self, user: str) -> dict[str, Any]: ...

    @abc.abstractmethod
    def prior_mean(self, user: str) -> Array | None:
        """Of the user's weights, if their attributes suggest one."""

    @abc.abstractmethod
    def in_fit[P: Posterior](self, posterior: P, users: list[str]) -> tuple[P, list[int]]:
        """The posterior with what the fit knew of these users, and their rows in it."""

    @abc.abstractmethod
    def erase_identity(self, user: str) -> None:
        """All but the history."""

    @abc.abstractmethod
    def _is_new(self, attribute: str) -> bool: ...

    @abc.abstractmethod
    def _setting(self, table: Records, time: float) -> Callable[[], None]: ...

    @abc.abstractmethod
    def _add_aliases(self, user: str, names: list[str]) -> None: ...

    def check_share(self, table: Records) -> None:
        """Users share the names of their attributes, so no single one may use them up."""
        if len(table.ids) == 1 and any(map(self._is_new, table.cells)):
            names = [*table.cells, *self.attributes(self.owner(table.ids[0]))]
            if len(set(map(bare, names))) > MAX_OWN_ATTRIBUTES:
                raise InputError(
                    f"a user who brings a new attribute can have at most {MAX_OWN_ATTRIBUTES} in all"
                )

    def describing(self, table: Records, time: float) -> Callable[[], list[str]]:
        """Check attributes, and return the change that sets them and says whose they are."""
        owners = list(map(self.owner, table.ids))
        if len(set(owners)) < len(owners):
            raise InputError("a user is listed twice, under two of their ids")
        set_cells = self._setting(Records(list(owners), table.cells), time)

        def describe() -> list[str]:
            set_cells()
            return owners

        return describe

    def make_alias(self, visitor: str, user: str, time: float) -> None:
        """The user takes the visitor's names, and those of their attributes that they lack and have room for."""
        names, own = self.names(visitor), set(map(bare, self.attributes(user)))
        theirs = self.attributes(visitor).items()
        lacking = [(name, [cell]) for name, cell in theirs if bare(name) not in own]
        if cells := dict(lacking[: max(MAX_OWN_ATTRIBUTES - len(own), 0)]):
            self.describing(Records([user], cells), time)()
        self.erase_identity(visitor)
        self._add_aliases(user, names)


@dataclass(eq=False)
class PackedUsers(Users):
    histories: PackedHistories = field(metadata=APART)
    profiles: Catalogue  # the users who have attributes
    aliases: dict[str, str]
    prior: Regression | None = None  # from attributes to weights

    def __post_init__(self) -> None:
        self._aliases_of: dict[str, list[str]] = {}
        for alias, user in self.aliases.items():
            self._aliases_of.setdefault(user, []).append(alias)
        self._drop_blank_attributes()

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)

    def names(self, user: str) -> list[str]:
        return [user, *self._aliases_of.get(user, ())]

    def in_memory(self) -> list[str]:
        return [*map(str, self.histories.users()), *self.profiles.ids.rows, *self._aliases_of]

    def listing(self) -> Callable[[], list[Id]]:
        found = [user for user in self.histories.users() if not is_guest(user)]
        known, ids = set(map(str, found)) if self.profiles.ids.rows else (), self.profiles.ids.ids
        found += [ids[row] for name, row in self.profiles.ids.rows.items() if name not in known]
        return lambda: [user for user in found if not is_erased(user)]

    def attributes(self, user: str) -> dict[str, Any]:
        row = self.profiles.ids.rows.get(user)
        return {} if row is None else self.profiles.attributes.row(row)

    def prior_mean(self, user: str) -> Array | None:
        if self.prior is None or (row := self.profiles.ids.rows.get(user)) is None:
            return None
        return self.prior.predict(self.profiles.attributes, np.array([row]))[0] - self.prior.mean

    def in_fit[P: Posterior](self, posterior: P, users: list[str]) -> tuple[P, list[int]]:
        return posterior, list(map(self.histories.row, users))

    def erase_identity(self, user: str) -> None:
        if described := self.profiles.ids.rows.keys() & self.names(user):
            for name in described:
                self.profiles.erase(name)
            self._drop_blank_attributes()
        for alias in self._aliases_of.pop(user, []):
            del self.aliases[alias]

    def _is_new(self, attribute: str) -> bool:
        attributes = self.profiles.attributes
        return attributes.own_name(attribute) not in attributes.columns

    def _setting(self, table: Records, time: float) -> Callable[[], None]:
        add = self.profiles.adding(table, time, again=True)

        def set_cells() -> None:
            add()
            self.profiles.attributes.drop_blank(table.cells)

        return set_cells

    def _add_aliases(self, user: str, names: list[str]) -> None:
        self.aliases.update(dict.fromkeys(names, user))
        self._aliases_of.setdefault(user, []).extend(names)

    def _drop_blank_attributes(self) -> None:
        """The name of an attribute can say as much about a user as its value."""
        attributes = self.profiles.attributes
        attributes.drop_blank(attributes.columns)
        self.prior = self.prior and self.prior.within(attributes)


def packed(users: Users) -> PackedUsers:
    assert isinstance(users, PackedUsers), "a fit or a file needs every user in memory"
    return users
