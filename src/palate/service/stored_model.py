"""A model out of a store, brought up to date with its events, and back in."""

import contextlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from palate import loading
from palate.bandit.bandit import Bandit
from palate.errors import InputError
from palate.events import Event
from palate.recommender.recommender import Recommender
from palate.recommender.stored.cache import RecordCache
from palate.recommender.stored.record import Record
from palate.recommender.stored.served import ServedRecommender, parted
from palate.store import files
from palate.store.backends import Unavailable
from palate.store.database import Store
from palate.store.generations import Head
from palate.store.replay import digest, digests_in, events_of
from palate.store.schema import EventRow, user_key

_log = logging.getLogger("palate.service")
_AT_A_TIME = 2000  # events, whose users are read together
_TRIES = 5


def restored(state: dict[str, Any]) -> Any:
    return _for_serving(loading.restore(state, policy=loading.stand_in(state)))


def _for_serving(model: Any) -> Any:
    model.auto_refit = model.remembers_slates = False
    return model


def read(store: Store) -> tuple[Head, Any]:
    """As of its checkpoint. It is read again if another replica writes one meanwhile."""
    generations = store.generations
    if not store.is_current:
        raise InputError(
            f"{store.name}: is from an earlier Palate; serve it once, which migrates it"
        )
    while True:
        head, snapshot, data = generations.head(), generations.snapshot(), generations.checkpoint()
        if not head or head != generations.head():
            continue
        state = files.from_bytes(snapshot, "the store's snapshot")
        if not (data and head.generation):
            return head, restored(state)
        checkpoint = files.from_bytes(data, "the store's checkpoint")
        records = RecordCache(generations[head.generation], head.sequence)
        answering = list(map(Record.of_row, records.generation.with_terms()))
        if all(record.sequence <= head.sequence for record in answering):
            policy = loading.stand_in(state)
            rec = ServedRecommender.of(state, checkpoint, records, answering, policy)
            return head, _for_serving(rec)


def publish(store: Store, replacing: Head | None, model: Any, origin: str) -> None:
    """A model that holds all its users, and that nothing else is changing."""
    head = Head(model.version, origin, None, model.sequence)
    if parts := isinstance(model, Recommender) and parted(model):
        pages = (map(Record.to_row, page) for page in parts.pages)
        snapshot, checkpoint = map(files.to_bytes, parts[:2])
        store.generations.publish(replacing, head, snapshot, checkpoint, pages)
    else:
        store.generations.publish(replacing, head, files.to_bytes(model.state()))


def begin_checkpoint(store: Store, head: Head, model: Any) -> Callable[[], int]:
    """Quickly fix a moment, and return the slow work of storing it, which gives its size but for users' rows."""
    generations, sequence = store.generations, model.sequence
    if not isinstance(model, ServedRecommender):
        state = model.begin_state()

        def save_whole() -> int:
            data = files.to_bytes(state())
            generations.publish(head, head._replace(sequence=sequence), data)
            return len(data)

        return save_whole
    tree, changed = model.checkpoint(head.sequence)

    def save() -> int:
        rows = [record.to_row() for record in changed if not record.is_blank]
        gone = [user_key(str(record.id)) for record in changed if record.is_blank]
        generations.save_checkpoint(
            head, sequence, data := files.to_bytes(tree), sorted(rows), gone
        )
        return len(data)

    return save


def catch_up(
    model: Any,
    rows: Iterable[EventRow],
    apply: Callable[[Event], object] | None = None,
    erasing: Sequence[str] = (),
) -> dict[int, InputError]:
    """Apply the rows that follow the model's last. Returns those refused, alike on every replica.

    An erasure names its users only by digest. `erasing` saves searching for them.
    """
    refused, apply = {}, apply or model.apply
    records = model.records if isinstance(model, ServedRecommender) else None
    names, has_searched = {digest(name): name for name in erasing}, False
    for some in itertools.batched(rows, _AT_A_TIME, strict=False):
        users, erased = set(_users_in(some)), [one for row in some for one in digests_in(row)]
        if records and erased:
            records.distrust_loads()
        if has_searched:
            names |= {digest(name): name for name in users}
        elif not all(one in names for one in erased):
            names |= {digest(name): name for name in (*model.names(), *users)}
            has_searched = not records  # with records, requests go on loading other users
        if records:
            records.hold([*users, *(names[one] for one in erased if one in names)])
        for row in some:
            for event in events_of(row, names):
                if error := _refusal(apply, event):
                    refused[row.sequence] = error
            model.sequence = row.sequence
    return refused


def _users_in(rows: Iterable[EventRow]) -> Iterator[str]:
    for row in rows:
        if row.user:
            yield row.user
        if row.kind == "merge":
            yield json.loads(row.detail or "")["value"]


def _refusal(apply: Callable[[Event], object], event: Event) -> InputError | None:
    try:
        # A replica that has not yet taken up a new file may have found an item new.
        apply(event._replace(kind="put_items") if event.kind == "add_items" else event)
    except InputError as error:
        return error
    except Exception:
        # A stored event must never be able to stop every later start.
        _log.exception("Event %d could not be applied", event.sequence)
        return InputError("the event could not be applied")
    return None


def whole(store: Store) -> tuple[Head, Any]:
    """With all its users in memory, and every event applied."""
    with store.readers.lease():
        for _ in range(_TRIES):
            head, model = read(store)
            if not isinstance(model, ServedRecommender):
                break
            model = model.whole()
            if store.generations.head() == head:  # or else some rows were ahead of the rest
                break
        else:
            raise Unavailable("the store's users keep changing as they are read")
    catch_up(model, store.events(model.sequence))
    return head, model


def load_bandit(location: str) -> Bandit:
    """The one that a store's service has, in any schema."""
    with contextlib.closing(Store(location, create=False)) as store:
        state = files.from_bytes(store.generations.snapshot(), store.name)
        loading.check_kind(store.name, state, Bandit)
        catch_up(bandit := restored(state), store.events(bandit.sequence))
        return bandit
