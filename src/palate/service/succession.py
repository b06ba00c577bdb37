"""Whether a model file may take over a store from the model that it serves."""

import json
from typing import Any

from palate.bandit.bandit import Bandit
from palate.errors import InputError
from palate.events import Event
from palate.service.settings import Settings
from palate.store.database import Store

_LEAST_SHARED = 0.1  # of the items or arms on offer
_SAMPLE = 2000


def on_offer(model: Any) -> list[Any]:
    return model.arms if isinstance(model, Bandit) else model.items


def check_kind(serving: Any, model: Any, store: Store, settings: Settings) -> None:
    if isinstance(serving, Bandit) != isinstance(model, Bandit):
        kind = type(model).__name__.lower()
        raise InputError(f"{store.name}: is not a {kind}'s store; choose another")
    if isinstance(model, Bandit) and (made := next(store.decisions(), None)):
        try:
            model.check(Event("meet", 0, value=json.loads(made.context)))
        except InputError as error:
            raise InputError(
                f"{settings.model}: does not suit the store's decisions ({error}); "
                "give it a store of its own"
            ) from None


def check_descent(
    serving: Any, model: Any, own: list[Any], origin: str, store: Store, settings: Settings
) -> None:
    """Every replica will take the model up, so a slip in one command must not get this far."""
    if store.has_served(origin):
        fault = "has moved on from this file"
    elif (share := _shared(serving, model, own)) < _LEAST_SHARED:
        fault = f"offers other {'arms' if isinstance(model, Bandit) else 'items'}: this file has {share:.0%} of them"
    else:
        return
    raise InputError(
        f"{settings.model}: the store {store.name} {fault}. Start with the file that it serves, "
        "choose another store, or pass --force to switch every replica to this file"
    )


def _shared(serving: Any, model: Any, own: list[Any]) -> float:
    """The share of what is on offer that the model has too. Two shops may number their items alike."""
    offered = on_offer(serving)
    sample, known = offered[:: 1 + len(offered) // _SAMPLE], set(map(str, own))
    shared = [id for id in sample if str(id) in known]
    if not isinstance(model, Bandit):
        shared = [id for id in shared if len({serving.title(id), model.title(id)} - {str(id)}) < 2]
    return len(shared) / len(sample) if sample else 1.0
