"""`palate.load`."""

import os
from typing import Any

from palate.bandit import Bandit
from palate.errors import InputError
from palate.recommender import Recommender
from palate.store import files


def load(path: str | os.PathLike[str], *, model: Any = None, policy: Any = None) -> Any:
    """What `save` wrote. `policy` replaces the saved one; `model` supplies one of your own."""
    state = files.read(path)
    try:
        return restore(state, model, policy)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def restore(state: dict[str, Any], model: Any = None, policy: Any = None) -> Any:
    return (Bandit if state["kind"] == "bandit" else Recommender).restore(state, model, policy)
