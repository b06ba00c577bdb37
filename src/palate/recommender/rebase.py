"""Replaying a store's events onto a model file that may be newer than some of them."""

from collections.abc import Callable
from typing import Any

from palate.data.attributes import Records
from palate.data.catalogue import Catalogue
from palate.data.interactions import Interaction, Interactions, to_bytes
from palate.data.scale import MISSED
from palate.errors import InputError
from palate.events import Event
from palate.recommender.changes import INTERACTIONS, TABLES, interactions_of
from palate.recommender.state import ModelState
from palate.recommender.users import packed


class Rebase:
    """Applies each event as far as it can be, but leaves standing what the file has that is later."""

    def __init__(self, state: ModelState, apply: Callable[[Event], None]) -> None:
        self._state, self._apply = state, apply
        # The file as it came.
        self._items, self._profiles = state.catalogue.copy(), packed(state.users).profiles.copy()
        self._last_time = state.user_decay.now
        # A live count is a new total, and no copy of any one logged row.
        self._has_copies = state.fitted.encoding.scale.values != "counts"

    def __call__(self, event: Event) -> None:
        state = self._state
        if event.kind in INTERACTIONS and self._has_copies and event.time < self._last_time + 1:
            for one in interactions_of(state, event):
                self._withdraw_its_copy(state.users.owner(event.user), one)
        elif event.kind == "retract" and event.time < self._last_time:
            return self._retract(event)
        elif event.kind == "forget":
            for name in state.users.names(state.users.owner(event.user)):
                self._profiles.erase(name)
        elif event.kind == "remove_items":
            event = event._replace(value=[id for id in event.value if id in state.catalogue.ids])
        elif event.kind in TABLES:
            return self._describe(event)
        return self._apply(event)

    def _events(self, user: str, item: int) -> Interactions:
        events = self._state.users.histories.get(user)
        return events.select(events.items == item)

    def _withdraw_its_copy(self, user: str, event: Interaction) -> None:
        """The earliest logged row that is no older than an event, and says the same, is that event."""
        pair = self._events(user, event.item)
        is_counted = (pair.decisions == event.decision) & (pair.times < event.time)
        if event.decision and event.outcome == MISSED and is_counted.any():
            return  # a second word on one impression
        rows = sorted(pair.rows(), key=lambda row: row.time)
        for place, row in enumerate(rows):
            # A log may have cut its times to seconds or milliseconds.
            is_no_older = event.time < row.time + (1 if row.time % 1 == 0 else 1e-3)
            is_copy = is_no_older if row.logged else row.time == event.time <= self._last_time
            if is_copy and (rest := _without(row, event)) is not None:
                rows[place : place + 1] = rest
                self._state.retract(user, event.item)
                self._state.restore_events(user, Interactions.from_bytes(to_bytes(rows)))
                return

    def _retract(self, event: Event) -> None:
        user = self._state.users.owner(event.user)
        pair = self._events(user, self._state.catalogue.row(event.item))
        self._apply(event)
        self._state.restore_events(user, pair.select(pair.times > event.time))

    def _describe(self, event: Event) -> None:
        ids, cells = Records(*event.value)
        file = self._profiles if event.kind == "add_users" else self._items
        newer = {
            place: row
            for place, row in enumerate(file.ids.find(ids).tolist())
            if row >= 0 and file.is_newer(row, event.time)
        }
        if event.kind == "update_items":
            kept = [place for place, id in enumerate(ids) if id in self._state.catalogue.ids]
        else:
            kept = [at for at in range(len(ids)) if at not in newer or file.available[newer[at]]]
        ids = [ids[place] for place in kept]
        cells = {
            name: [None if _has(file, newer.get(place), name) else column[place] for place in kept]
            for name, column in cells.items()
        }
        kind = "put_items" if event.kind == "add_items" else event.kind

        def apply(some: dict[str, Any]) -> InputError | None:
            try:
                return self._apply(event._replace(kind=kind, value=Records(ids, some)))
            except InputError as error:
                return error

        # One attribute of another sort than the file's must not cost the rest, or the items.
        if apply(cells) and (
            errors := list(filter(None, [apply({}), *(apply({n: c}) for n, c in cells.items())]))
        ):
            raise errors[0]


def _has(file: Catalogue, row: int | None, name: str) -> bool:
    column = file.attributes.columns.get(file.attributes.own_name(name))
    return row is not None and column is not None and bool(column.cell(row))


def _without(row: Interaction, event: Interaction) -> list[Interaction] | None:
    """What is left of a row, which may total many impressions; or None if it lacks the event."""
    if row.weight < 1.5:
        return [] if row.value == event.value else None
    if row.weight * (row.value if event.value else 1 - row.value) < 0.5:
        return None
    rate = (row.value * row.weight - event.value) / (row.weight - 1)
    return [row._replace(value=min(max(rate, 0.0), 1.0), weight=row.weight - 1)]
