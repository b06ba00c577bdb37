"""What each kind of event does to a recommender's state."""

from collections.abc import Callable

from palate.data.attributes import Records
from palate.data.ids import key
from palate.data.interactions import Interaction, tag
from palate.data.scale import MISSED, SKIPPED
from palate.errors import InputError, choose
from palate.events import Event
from palate.recommender.state import ModelState

INTERACTIONS = ("rate", "event", "skip", "miss")
ITEM_TABLES = ("add_items", "put_items", "update_items")
TABLES = (*ITEM_TABLES, "add_users")


def prepare(state: ModelState, event: Event) -> Callable[[], object]:
    """Check an event, and return the change that it makes."""
    kind, users, catalogue = event.kind, state.users, state.catalogue
    if kind == "event" and state.fitted.encoding.scale.ignores(event.value):
        return lambda: None
    if kind in INTERACTIONS:
        name, events = key(event.user, "the user"), interactions_of(state, event)
        is_a_part = kind == "event" and state.fitted.encoding.scale.values == "counts"
        return lambda: state.observe(
            users.resolve(name), _on_top(state, name, events) if is_a_part else events
        )
    if kind == "retract":
        user, item = users.owner(event.user), catalogue.row(event.item)
        return lambda: state.retract(user, item)
    if kind == "merge":
        visitor, user = key(event.user, "the visitor"), users.owner(event.value)
        if users.resolve(visitor) not in (visitor, user):
            raise InputError(f"visitor {visitor!r} is already merged into another user")
        return lambda: state.merge(visitor, user, event.time)
    if kind == "forget":
        user = users.owner(event.user)
        return lambda: state.forget(user)
    if kind == "shown":
        rows = catalogue.ids.find(event.value).tolist()
        return lambda: state.cold.note_shown(rows) if state.cold else None
    if kind == "remove_items":
        return catalogue.removing(event.value, event.time)
    choose(dict.fromkeys(TABLES), kind, "kind of event")
    table = Records(*event.value)
    if kind == "update_items":
        return catalogue.updating(table, event.time)
    if kind == "add_users":
        users.check_share(table)
        describe = users.describing(table, event.time)
        return lambda: state.beliefs.drop(*describe())
    add_items = catalogue.adding(table, event.time, again=kind == "put_items")
    return lambda: state.add_cold_items(add_items())


def _on_top(state: ModelState, name: str, events: list[Interaction]) -> list[Interaction]:
    """A live count is a new total, so a further purchase is the old one and more."""
    own, *misses = events
    so_far = state.pair(state.users.resolve(name), own.item).values.sum() if own.value > 0 else 0
    return [own._replace(value=own.value + max(float(so_far), 0.0)), *misses]


def interactions_of(state: ModelState, event: Event) -> list[Interaction]:
    """The event's own, and then a miss for each known item above it."""
    item, scale = state.catalogue.row(event.item), state.fitted.encoding.scale
    if event.kind == "rate":
        value, outcome = scale.number(event.value)
    elif event.kind == "event":
        value, outcome = scale.event(event.value)
    else:
        value, outcome = 0.0, SKIPPED if event.kind == "skip" else MISSED
    basket = 0 if event.basket is None else tag(key(event.basket, "the basket"))
    own = Interaction._make(
        (item, value, event.time, outcome, 1.0, False, basket, tag(event.decision))
    )
    if not event.above:
        return [own]
    above = (row for row in state.catalogue.ids.find(event.above).tolist() if row >= 0)
    return [own, *(own._replace(item=row, value=0.0, outcome=MISSED) for row in above)]
