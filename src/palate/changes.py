"""What each kind of event does to a recommender's mind."""

from collections.abc import Callable

from palate.data.attributes import Records
from palate.data.ids import key
from palate.data.scale import Kind
from palate.errors import InputError, choose
from palate.events import Event
from palate.history import Answer
from palate.mind import Mind

_PASSES = {"skip": int(Kind.SKIPPED), "miss": int(Kind.MISSED)}


def prepare(mind: Mind, event: Event) -> Callable[[], object]:
    """Check an event, and return the change that it makes."""
    kind = event.kind
    if kind in ("rate", "event", "skip", "miss"):
        user, item = mind.owner(event.user), mind.catalogue.row(event.item)
        if kind == "rate":
            value, how = mind.reading.scale.answer(event.value)
        elif kind == "event":
            value, how = mind.reading.scale.event(event.value)
        else:
            value, how = 0.0, _PASSES[kind]
        return lambda: mind.answer(user, item, Answer(value, 1.0, event.time, how))
    if kind == "retract":
        user, item = mind.owner(event.user), mind.catalogue.row(event.item)
        return lambda: mind.retract(user, item)
    if kind == "merge":
        visitor, user = key(event.user, "the visitor"), mind.owner(event.value)
        if mind.aliases.get(visitor, user) != user:
            raise InputError(f"visitor {visitor!r} is already merged into another user")
        return lambda: mind.merge(visitor, user)
    if kind == "forget":
        user = mind.owner(event.user)
        return lambda: mind.forget(user)
    if kind == "shown":
        rows = mind.catalogue.rows(event.value).tolist()
        return lambda: mind.young.note_shown(rows) if mind.young else None
    if kind == "remove_items":
        return mind.catalogue.removing(event.value)
    choose(
        dict.fromkeys(("add_items", "put_items", "update_items", "add_users")),
        kind,
        "kind of event",
    )
    records = Records(*event.value)
    if kind == "update_items":
        return mind.catalogue.updating(records)
    if kind == "add_users":
        add_users = mind.people.adding(records, again=True)
        mind.refresh(records.ids)  # only a cache
        return add_users
    add_items = mind.catalogue.adding(records, again=kind == "put_items")
    return lambda: mind.welcome(add_items())
