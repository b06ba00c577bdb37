"""What a request asks of a slate, checked and in the catalogue's rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.catalogue import Catalogue
from palate.data.ids import Id, as_list, distinct
from palate.errors import InputError, whole
from palate.factor.model import NO_ROWS
from palate.recommender.boosts import Boosts
from palate.recommender.caps import Cap

MAX_GIVEN, MAX_OFFSET = 1000, 10_000


class Rules(NamedTuple):
    repeats: bool | str
    given: Array | None = None  # in their order
    candidates: Array | None = None
    excluded: Array = NO_ROWS  # with what is given
    among: Array | None = None  # a mask
    boosts: Boosts | None = None
    pins: Array = NO_ROWS
    caps: tuple[Cap, ...] = ()
    offset: int | None = None
    unknown: tuple[Id, ...] = ()  # the items that were skipped
    notes: tuple[str, ...] = ()

    @property
    def is_stable(self) -> bool:
        """Whether asking again gives the same page."""
        return self.given is not None or self.offset is not None

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        repeats: Any,
        given: Any,
        candidates: Any,
        exclude: Any,
        where: Any,
        boost: Any,
        pin: Any,
        at_most: Any,
        offset: Any,
        skip_unknown: bool,
    ) -> Rules:
        unknown: dict[Id, None] = {}

        def rows(items: Any, what: str) -> Array:
            if not skip_unknown:
                return catalogue.rows(items, what)
            found = catalogue.ids.find(items := as_list(items, what), what)
            unknown.update(dict.fromkeys(items[at] for at in np.flatnonzero(found < 0).tolist()))
            return found[found >= 0]

        excluded, among, notes = NO_ROWS, None, tuple[str, ...]()
        if exclude is not None:
            excluded = catalogue.ids.find(exclude, "exclude")
            excluded = excluded[excluded >= 0]
        if given is not None:
            given = given_rows(rows(given, "given"))
            excluded = np.concatenate([excluded, given])
        if candidates is not None:
            candidates = distinct(rows(candidates, "candidates"))
        if where is not None:
            among, notes = catalogue.matching(where)
        boosts = None if boost is None else Boosts.of(catalogue, boost)
        if offset is not None and (offset := whole(offset, "offset", 0)) > MAX_OFFSET:
            raise InputError(f"offset is {offset:,}, and the most is {MAX_OFFSET:,}")
        if not (at_most is None or isinstance(at_most, Mapping)):
            raise InputError(
                "at_most must be a dict from attribute to a count, such as {'brand': 2}"
            )
        caps = tuple(Cap.of(catalogue, *cap) for cap in at_most.items()) if at_most else ()
        pins = NO_ROWS if pin is None else _once_each(rows(pin, "pin"))
        notes += boosts.notes if boosts else ()
        parts = (
            given,
            candidates,
            excluded,
            among,
            boosts,
            pins,
            caps,
            offset,
            tuple(unknown),
            notes,
        )
        return cls(checked_repeats(repeats), *parts)


def given_rows(rows: Array) -> Array:
    if len(rows := _once_each(rows)) > MAX_GIVEN:
        raise InputError(f"given has {len(rows):,} items, and the most is {MAX_GIVEN:,}")
    return rows


def checked_repeats(repeats: Any) -> bool | str:
    if not (isinstance(repeats, bool | np.bool_) or (type(repeats) is str and repeats == "only")):
        raise InputError(f"repeats must be true, false or 'only', not {repeats!r:.60}")
    return repeats if isinstance(repeats, str) else bool(repeats)


def _once_each(rows: Array) -> Array:
    return np.array(list(dict.fromkeys(rows.tolist())), np.int32)
