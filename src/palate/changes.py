"""What each kind of event does to a recommender's mind."""

from collections.abc import Callable

from palate.data.attributes import Records
from palate.data.ids import key
from palate.data.scale import Kind
from palate.errors import InputError, choose
from palate.events import Event
from palate.history import Answer
from palate.mind import Mind

ANSWERS = ("rate", "event", "skip", "miss")
MAX_OWN_ATTRIBUTES = 100
_PASSES = {"skip": int(Kind.SKIPPED), "miss": int(Kind.MISSED)}


def prepare(mind: Mind, event: Event) -> Callable[[], object]:
    """Check an event, and return the change that it makes."""
    kind = event.kind
    if kind in ANSWERS:
        user, item, answer = answer_of(mind, event)
        return lambda: mind.answer(user, item, answer, event.decision)
    if kind == "retract":
        user, item = mind.owner(event.user), mind.catalogue.row(event.item)
        return lambda: mind.retract(user, item)
    if kind == "merge":
        visitor, user = key(event.user, "the visitor"), mind.owner(event.value)
        if mind.aliases.get(visitor, user) != user:
            raise InputError(f"visitor {visitor!r} is already merged into another user")
        return lambda: mind.merge(visitor, user, event.time)
    if kind == "forget":
        user = mind.owner(event.user)
        return lambda: mind.forget(user)
    if kind == "shown":
        rows = mind.catalogue.rows(event.value).tolist()
        return lambda: mind.young.note_shown(rows) if mind.young else None
    if kind == "remove_items":
        return mind.catalogue.removing(event.value, event.time)
    choose(
        dict.fromkeys(("add_items", "put_items", "update_items", "add_users")),
        kind,
        "kind of event",
    )
    records = Records(*event.value)
    if kind == "update_items":
        return mind.catalogue.updating(records, event.time)
    if kind == "add_users":
        _check_share(mind, records)
        return mind.describing(records, event.time)
    add_items = mind.catalogue.adding(records, event.time, again=kind == "put_items")
    return lambda: mind.welcome(add_items())


def answer_of(mind: Mind, event: Event) -> tuple[str, int, Answer]:
    user, item = mind.owner(event.user), mind.catalogue.row(event.item)
    if event.kind == "rate":
        value, how = mind.reading.scale.answer(event.value)
    elif event.kind == "event":
        value, how = mind.reading.scale.event(event.value)
    else:
        value, how = 0.0, _PASSES[event.kind]
    return user, item, Answer(value, 1.0, event.time, how)


def _check_share(mind: Mind, users: Records) -> None:
    """Users share the names of their attributes, so no single one may use them up."""
    attributes = mind.people.attributes
    names = set(map(attributes.own_name, users.cells))
    if len(users.ids) == 1 and any(name not in attributes.columns for name in names):
        names.update(mind.attributes_of(mind.owner(users.ids[0])))
        if len(names) > MAX_OWN_ATTRIBUTES:
            raise InputError(
                f"a user who brings a new attribute can have at most {MAX_OWN_ATTRIBUTES} in all"
            )
