"""`palate.load`."""

import contextlib
import os
from typing import Any

from palate.bandit.bandit import Bandit
from palate.errors import InputError
from palate.policies import Policy, absent, from_command_line
from palate.recommender.recommender import Recommender
from palate.store import files, open_store


def load(path: str | os.PathLike[str], *, model: Any = None, policy: Any = None) -> Any:
    """What `save` wrote. `policy` replaces the saved one; `model` supplies one of your own."""
    return _named(path, files.read(path), model, policy)


def load_for_command(
    path: str | os.PathLike[str], policy: str | None = None, kind: type | None = None
) -> Any:
    """A file with someone's own policy opens without it, until something must be picked."""
    state = files.read(path)
    chosen = from_command_line(policy) if policy else stand_in(state)
    return _named(path, _of_kind(path, state, kind), None, chosen)


def load_served(location: str, kind: type | None = None) -> Any:
    """The model that a store's service has: its snapshot, with every event since."""
    from palate.store.replay import events_of

    with contextlib.closing(open_store(location)) as store:
        state = _of_kind(store.name, files.from_bytes(store.snapshot_data(), store.name), kind)
        model = _named(store.name, state, None, stand_in(state))
        for row in store.events(model.sequence):
            with contextlib.suppress(InputError):  # the service refused it too
                for event in events_of(row, model):
                    model.apply(event)
    return model


def _of_kind(source: object, state: dict[str, Any], kind: type | None) -> dict[str, Any]:
    if kind and (needed := kind.__name__.lower()) != state["kind"]:
        raise InputError(f"{source}: holds a {state['kind']}, and this command needs a {needed}")
    return state


def stand_in(state: dict[str, Any]) -> Policy | None:
    return None if state["policy"] else absent


def _named(path: object, state: dict[str, Any], model: Any, policy: Any) -> Any:
    try:
        return restore(state, model, policy)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def restore(state: dict[str, Any], model: Any = None, policy: Any = None) -> Any:
    return (Bandit if state["kind"] == "bandit" else Recommender).restore(state, model, policy)
