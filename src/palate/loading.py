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


def load_for_command(path: str | os.PathLike[str], policy: str | None = None) -> Any:
    """A file with someone's own policy opens without it, until something must be picked."""
    state = files.read(path)
    return _named(path, state, None, from_command_line(policy) if policy else stand_in(state))


def stand_in(state: dict[str, Any]) -> Policy | None:
    return None if state["policy"] else absent


def _named(path: object, state: dict[str, Any], model: Any, policy: Any) -> Any:
    try:
        return restore(state, model, policy)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def restore(state: dict[str, Any], model: Any = None, policy: Any = None) -> Any:
    return (Bandit if state["kind"] == "bandit" else Recommender).restore(state, model, policy)
