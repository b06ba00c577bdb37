"""Caps on the items of a list that share an attribute's value."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.data.catalogue import Catalogue
from palate.errors import InputError, whole


class Cap(NamedTuple):
    """Item i has the values `groups[starts[i]:starts[i + 1]]`: none if blank, and several if tags."""

    starts: Array
    groups: Array
    most: int

    @classmethod
    def of(cls, catalogue: Catalogue, attribute: Any, most: Any) -> Cap:
        name, column = catalogue.attributes.named(attribute, "at_most")
        if column.labels is None and column.width > 1:
            raise InputError(f"at_most cannot count by {name!r}, which holds vectors")

        def work_out() -> tuple[Array, Array]:
            rows, values = column.entries(np.arange(size := len(catalogue.ids)))
            groups = np.unique(values.ravel(), return_inverse=True)[1]
            rows, groups = np.divmod(np.unique(rows << 32 | groups), 1 << 32)
            return rows.searchsorted(np.arange(size + 1)), groups

        found = catalogue.remembered(("at_most", name), work_out)
        return cls(*found, whole(most, f"at_most of {name!r}"))


class Tally:
    """How far a list has filled its caps."""

    def __init__(self, caps: tuple[Cap, ...]) -> None:
        self._caps = [(cap, Counter[int]()) for cap in caps]

    def take(self, item: int, regardless: bool = False) -> bool:
        """Count an item, if there is room for it."""
        found = []
        for (starts, groups, most), counts in self._caps:
            for at in range(starts.item(item), starts.item(item + 1)):
                if counts.get(group := groups.item(at), 0) >= most and not regardless:
                    return False
                found.append((counts, group))
        for counts, group in found:
            counts[group] += 1
        return True

    def full(self) -> Array | None:
        """A mask of the items that there is no room for."""
        mask = None
        for (starts, groups, most), counts in self._caps:
            if full := [group for group, count in counts.items() if count >= most]:
                mask = np.zeros(len(starts) - 1, bool) if mask is None else mask
                _mark(mask, starts, groups, np.array(full))
        return mask


@kernel
def _mark(mask: Array, starts: Array, groups: Array, full: Array) -> None:
    is_full = np.zeros(len(groups), np.bool_)
    for group in full:
        is_full[group] = True
    for item in span(0, len(mask)):
        for at in span(starts[item], starts[item + np.uint64(1)]):
            mask[item] |= is_full[np.uint64(groups[at])]
