"""Palate learns each person's taste from their first swipe, and knows how sure it is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from palate import evaluate, factor, policies
    from palate.bandit.bandit import Bandit
    from palate.bandit.logs import read_decisions
    from palate.compute import watch
    from palate.compute.cluster import connect
    from palate.data import datasets, synthetic
    from palate.data.log import Log
    from palate.data.reading.logs import read
    from palate.errors import InputError, LateReward
    from palate.evaluate.off_policy import estimate, replay
    from palate.events import Event
    from palate.loading import load
    from palate.recommender.recommender import Recommender
    from palate.recommender.shards import read_shards

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "Bandit": "bandit.bandit:Bandit",
    "LateReward": "errors:LateReward",
    "Event": "events:Event",
    "InputError": "errors:InputError",
    "Log": "data.log:Log",
    "Recommender": "recommender.recommender:Recommender",
    "connect": "compute.cluster:connect",
    "read_shards": "recommender.shards:read_shards",
    "datasets": "data.datasets",
    "estimate": "evaluate.off_policy:estimate",
    "evaluate": "evaluate",
    "factor": "factor",
    "read_decisions": "bandit.logs:read_decisions",
    "replay": "evaluate.off_policy:replay",
    "load": "loading:load",
    "policies": "policies",
    "read": "data.reading.logs:read",
    "synthetic": "data.synthetic",
    "watch": "compute:watch",
}
__all__ = [
    "Bandit",
    "Event",
    "InputError",
    "LateReward",
    "Log",
    "Recommender",
    "connect",
    "datasets",
    "estimate",
    "evaluate",
    "factor",
    "load",
    "policies",
    "read",
    "read_decisions",
    "read_shards",
    "replay",
    "synthetic",
    "watch",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'palate' has no attribute {name!r}")
    module, _, member = _HOMES[name].partition(":")
    home = importlib.import_module(f"palate.{module}")
    globals()[name] = getattr(home, member) if member else home
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
