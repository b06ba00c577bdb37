"""`palate.load`."""

import os
from typing import Any

from palate.bandit.bandit import Bandit
from palate.errors import InputError
from palate.policies import Policy, absent, from_command_line
from palate.recommender.recommender import Recommender
from palate.store import files


def load(path: str | os.PathLike[str], *, model: Any = None, policy: Any = None) -> Any:
    """What `save` wrote. `policy` replaces the saved one; `model` supplies one of your own."""
    return _named(path, files.read(path), model, policy)


def load_for_command(
    path: str | os.PathLike[str], policy: str | None = None, kind: type | None = None
) -> Any:
    """A file with someone's own policy opens without it, until something must be picked."""
    state = files.read(path)
    chosen = from_command_line(policy) if policy else stand_in(state)
    check_kind(path, state, kind)
    return _named(path, state, None, chosen)


def check_kind(source: object, state: dict[str, Any], kind: type | None) -> None:
    if kind and (needed := kind.__name__.lower()) != state["kind"]:
        raise InputError(f"{source}: holds a {state['kind']}, and this command needs a {needed}")


def stand_in(state: dict[str, Any]) -> Policy | None:
    return None if state["policy"] else absent


def _named(path: object, state: dict[str, Any], model: Any, policy: Any) -> Any:
    try:
        return restore(state, model, policy)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def restore(state: dict[str, Any], model: Any = None, policy: Any = None) -> Any:
    return (Bandit if state["kind"] == "bandit" else Recommender).restore(state, model, policy)
