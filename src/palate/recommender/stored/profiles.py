"""What users' attributes have in common, where each user's own are in their record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.compute import Array
from palate.data.attributes import Attributes, Records, bare, check_count
from palate.data.column import Column
from palate.data.features import Regression
from palate.data.ids import Vocabulary
from palate.store.replay import digest

_LABELS = 0  # in place of a width


@dataclass(eq=False)
class ProfileSchema:
    """A name or a label can say much about one user, so it holds only those that the prior reads."""

    widths: dict[str, int]  # by a hash of each attribute's name
    labels: dict[str, list[Any]]  # those that the prior's codes stand for
    prior: Regression | None

    @classmethod
    def of(cls, attributes: Attributes, prior: Regression | None) -> ProfileSchema:
        labels, parts = {}, []
        for part in prior.parts if prior else ():
            if known := attributes.columns[part["name"]].labels:
                labels[part["name"]] = [known.ids[code] for code in part["codes"].tolist()]
                part = part | {"codes": np.arange(len(part["codes"]))}
            parts.append(part)
        return cls(_widths(attributes), labels, prior and prior._replace(parts=parts))

    def is_new(self, name: str) -> bool:
        return _hashed(name) not in self.widths

    def _table(self, names: list[str]) -> Attributes:
        """With a first row that gives each known attribute its sort."""
        columns = {}
        for name in names:
            if width := self.widths.get(_hashed(name)):
                columns[name] = Column(np.zeros((1, width)), None)
            elif width == _LABELS:
                labels = Vocabulary(self.labels.get(name, [""]))
                columns[name] = Column(np.zeros((1, 1), np.int32), labels)
        return Attributes(columns)

    def for_prior(self) -> Attributes:
        """A table in which the prior's codes hold. Its first row is nobody's."""
        return self._table([part["name"] for part in self.prior.parts] if self.prior else [])

    def checking(self, table: Records) -> Callable[[], list[dict[str, Any]]]:
        """Check cells against their attributes' sorts. The change notes new ones, and gives each row."""
        check_count(len(self.widths) + sum(map(self.is_new, table.cells)))
        parsed, rows = self._table(list(table.cells)), 1 + np.arange(len(table.ids))
        parsed.setting(rows, table.cells)()
        parsed.drop_blank(table.cells)

        def note() -> list[dict[str, Any]]:
            self.widths |= _widths(parsed)
            return list(map(parsed.row, rows.tolist()))

        return note

    def prior_mean(self, attributes: Mapping[str, Any] | None) -> Array | None:
        if not (self.prior and attributes):
            return None
        table, row = self.for_prior(), np.array([1])
        table.setting(row, {name: [cell] for name, cell in attributes.items()})()
        return self.prior.predict(table, row)[0] - self.prior.mean


def _hashed(name: str) -> str:
    return digest(bare(name))[:16]


def _widths(attributes: Attributes) -> dict[str, int]:
    return {
        _hashed(name): column.width if column.labels is None else _LABELS
        for name, column in attributes.columns.items()
    }
