"""Replaying a store's events onto a model file that may be newer than some of them."""

from collections.abc import Callable
from typing import Any

from palate.catalogue import Catalogue
from palate.changes import ANSWERS, answer_of
from palate.data.attributes import Records
from palate.errors import InputError
from palate.events import Event
from palate.history import Answer
from palate.mind import Mind


class Rebase:
    """Applies each event as far as it can be, but leaves standing what the file has that is later."""

    def __init__(self, mind: Mind, apply: Callable[[Event], None]) -> None:
        self._mind, self._apply = mind, apply
        # The file as it came, less the impressions that have been matched to events.
        self._items, self._people = mind.catalogue.frozen(), mind.people.frozen()
        self._histories = mind.histories.frozen()

    def __call__(self, event: Event) -> None:
        mind = self._mind
        if event.kind in ANSWERS and mind.reading.scale.counts_impressions:
            self._withdraw_its_copy(event)
        elif event.kind == "retract":
            return self._retract(event)
        elif event.kind == "forget":
            for name in mind.names(mind.owner(event.user)):
                self._histories.erase(name)
                self._people.erase(name)
        elif event.kind in ("remove_items", "shown"):
            event = event._replace(value=[id for id in event.value if id in mind.catalogue.ids])
        elif event.kind in ("add_items", "put_items", "update_items", "add_users"):
            return self._describe(event)
        return self._apply(event)

    def _logged_since(self, event: Event, item: int) -> dict[str, Answer]:
        """The file's answers to the pair, under each of the user's names, that are no older."""
        histories, found = self._histories, {}
        for name in self._mind.names(self._mind.owner(event.user)):
            answer = histories.get(name, histories.row(name), item)
            # A log may have cut its times to seconds or milliseconds.
            if answer and event.time < answer.time + (1 if answer.time % 1 == 0 else 1e-3):
                found[name] = answer
        return found

    def _withdraw_its_copy(self, event: Event) -> None:
        """Impressions add up, so one that the file's log has as well must be taken off first."""
        mind = self._mind
        user, item, answer = answer_of(mind, event)
        if event.kind == "miss" and mind.exposures.has(user, str(event.decision), item):
            return
        held = mind.histories.get(user, mind.histories.row(user), item)
        for name, logged in self._logged_since(event, item).items():
            if held and self._includes(held, answer) and self._includes(logged, answer):
                self._histories.put(name, item, _without(logged, answer))
                mind.histories.put(user, item, _without(held, answer))
                mind.refresh([user])
                return

    def _includes(self, total: Answer, one: Answer) -> bool:
        if self._mind.reading.scale.values != "binary":
            return not (total.is_taken_up or one.is_taken_up)
        return total.weight * (total.value if one.value else 1 - total.value) > 0.5

    def _retract(self, event: Event) -> None:
        self._apply(event)
        item = self._mind.catalogue.row(event.item)
        for answer in self._logged_since(event, item).values():
            if answer.time > event.time:
                self._mind.answer(self._mind.owner(event.user), item, answer)

    def _describe(self, event: Event) -> None:
        ids, cells = Records(*event.value)
        file = self._people if event.kind == "add_users" else self._items
        newer = {
            place: row
            for place, row in enumerate(file.ids.find(ids).tolist())
            if row >= 0 and file.is_newer(row, event.time)
        }
        if event.kind == "update_items":
            kept = [place for place, id in enumerate(ids) if id in self._mind.catalogue.ids]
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


def _without(total: Answer, one: Answer) -> Answer | None:
    if (weight := total.weight - 1) < 0.5:
        return None
    rate = (total.value * total.weight - one.value) / weight
    return total._replace(value=min(max(rate, 0.0), 1.0), weight=weight)
