"""Who is who: users' histories, aliases and attributes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.attributes import Records
from palate.data.catalogue import Catalogue
from palate.data.features import Regression
from palate.data.ids import Id, key
from palate.data.log import is_guest
from palate.errors import InputError
from palate.recommender.histories import Histories
from palate.serialising import APART

MAX_OWN_ATTRIBUTES = 100


@dataclass(eq=False)
class Users:
    histories: Histories = field(metadata=APART)
    profiles: Catalogue  # the users who have attributes
    aliases: dict[str, str]
    prior: Regression | None = None  # from attributes to weights

    def __post_init__(self) -> None:
        self._aliases_of: dict[str, list[str]] = {}
        for alias, user in self.aliases.items():
            self._aliases_of.setdefault(user, []).append(alias)
        self._drop_blank_attributes()

    def owner(self, user: Any) -> str:
        """The user whom an id stands for."""
        name = key(user, "the user")
        return self.aliases.get(name, name)

    def names(self, user: str) -> list[str]:
        return [user, *self._aliases_of.get(user, ())]

    def everyone(self) -> list[str]:
        return [*map(str, self.histories.users()), *self.profiles.ids.rows, *self._aliases_of]

    def listed(self) -> list[Id]:
        """Those with a history or attributes, but for guests."""
        found = [user for user in self.histories.users() if not is_guest(user)]
        known, ids = set(map(str, found)) if self.profiles.ids.rows else (), self.profiles.ids.ids
        return found + [
            ids[row] for name, row in self.profiles.ids.rows.items() if name not in known
        ]

    def attributes(self, user: str) -> dict[str, Any]:
        row = self.profiles.ids.rows.get(user)
        return {} if row is None else self.profiles.attributes.row(row)

    def prior_mean(self, user: str) -> Array | None:
        """Of the user's weights, if their attributes suggest one."""
        if self.prior is None or (row := self.profiles.ids.rows.get(user)) is None:
            return None
        return self.prior.predict(self.profiles.attributes, np.array([row]))[0] - self.prior.mean

    def check_share(self, table: Records) -> None:
        """Users share the names of their attributes, so no single one may use them up."""
        attributes = self.profiles.attributes
        names = set(map(attributes.own_name, table.cells))
        if len(table.ids) == 1 and any(name not in attributes.columns for name in names):
            names.update(self.attributes(self.owner(table.ids[0])))
            if len(names) > MAX_OWN_ATTRIBUTES:
                raise InputError(
                    f"a user who brings a new attribute can have at most {MAX_OWN_ATTRIBUTES} in all"
                )

    def describing(self, table: Records, time: float) -> Callable[[], list[str]]:
        """Check attributes, and return the change that sets them and says whose they are."""
        owners = list(map(self.owner, table.ids))
        if len(set(owners)) < len(owners):
            raise InputError("a user is listed twice, under two of their ids")
        set_cells = self.profiles.adding(Records(list(owners), table.cells), time, again=True)

        def describe() -> list[str]:
            set_cells()
            self.profiles.attributes.drop_blank(table.cells)
            return owners

        return describe

    def make_alias(self, visitor: str, user: str, time: float) -> None:
        """The user takes the visitor's names, and those of their attributes that they lack and have room for."""
        names, own = self.names(visitor), self.attributes(user)
        lacking = [
            (name, [cell]) for name, cell in self.attributes(visitor).items() if name not in own
        ]
        if cells := dict(lacking[: max(MAX_OWN_ATTRIBUTES - len(own), 0)]):
            self.describing(Records([user], cells), time)()
        self.erase_identity(visitor)
        self.aliases.update(dict.fromkeys(names, user))
        self._aliases_of.setdefault(user, []).extend(names)

    def erase_identity(self, user: str) -> None:
        """All but the history."""
        if described := self.profiles.ids.rows.keys() & self.names(user):
            for name in described:
                self.profiles.erase(name)
            self._drop_blank_attributes()
        for alias in self._aliases_of.pop(user, []):
            del self.aliases[alias]

    def _drop_blank_attributes(self) -> None:
        """The name of an attribute can say as much about a user as its value."""
        attributes = self.profiles.attributes
        attributes.drop_blank(attributes.columns)
        self.prior = self.prior and self.prior.within(attributes)
