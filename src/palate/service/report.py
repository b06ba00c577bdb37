"""What was served and earned in a window of time, from the store's tallies. See docs/guides/dashboard.md."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from palate.bandit.bandit import Bandit
from palate.service.timeline import ERRORS, GROUPS, Outcomes, Timeline
from palate.store.database import Store
from palate.store.schema import Sums
from palate.store.windows import WINDOWS, Window

_MOST_REFITS = 20


def report(
    store: Store, model: Any, name: str, k: int, now: float, errors: Mapping[tuple[float, str], int]
) -> dict[str, Any]:
    """`errors` are those that this process has not been able to store."""
    window = WINDOWS[name]
    sums = _by_period(store, window, now, errors)
    if isinstance(model, Bandit):
        arms, unknown, ids = model.decisions.waiting(now)
        timeline = Timeline(window, now, sums, model.default_reward, unknown, -math.inf)
        arms, unknown = arms[: timeline.silent], unknown[: timeline.silent]
        by_arm = dict(zip(map(str, ids), np.bincount(arms, unknown, len(ids)), strict=True))
        own = {"arms": _arms(store, model, window, k, by_arm, timeline.whole), "waiting": len(arms)}
    else:
        timeline = Timeline(window, now, sums, 0.0, np.zeros(0), 0.0)
        own = _items(store, model, window, k)
    return {
        "window": name,
        **timeline.over(slice(None)),
        "gain": timeline.gain(),
        **own,
        "refits": [refit._asdict() for refit in store.refits(window.start(now), _MOST_REFITS)],
        "latest_decision": store.latest_decision(),
        "stale_since": store.counting.stale_since(now),
        "seconds": window.span,
        "periods": [timeline.over(slice(at, at + 1)) for at in range(window.periods)],
        "control": timeline.control(),
    }


def _by_period(
    store: Store, window: Window, now: float, errors: Mapping[tuple[float, str], int]
) -> dict[str, Sums]:
    """For each group of decisions and each kind of error, sums that are arrays over the periods."""
    found = {name: np.zeros((window.periods, len(Sums._fields))) for name in (*GROUPS, *ERRORS)}
    unsaved = [(time, name, Sums(count)) for (time, name), count in errors.items()]
    for time, name, sums in (*store.counting.periods(window, now), *unsaved):
        if (at := int(time - window.start(now)) // window.span) >= 0:
            found[name][min(at, window.periods - 1)] += sums  # another clock may be ahead
    return {name: Sums(*table.T) for name, table in found.items()}


def _arms(
    store: Store,
    bandit: Bandit,
    window: Window,
    k: int,
    unknown: Mapping[str, float],
    whole: Outcomes,
) -> list[dict[str, Any]]:
    found, _ = store.counting.top_items(window, "number", k)
    played = set(map(str, found))
    found |= {arm: Sums() for arm in bandit.arms[: 2 * k] if str(arm) not in played}
    return [
        {"arm": arm}
        | Outcomes.of(sums, bandit.default_reward, unknown.get(str(arm), 0)).earned(
            whole, -math.inf
        )
        for arm, sums in list(found.items())[:k]
    ]


def _items(store: Store, rec: Any, window: Window, k: int) -> dict[str, Any]:
    found, shown = store.counting.top_items(window, "reward", k)
    items = [
        (rec.label(item) if rec.has_item(item) else {"item": item})
        | (own := Outcomes.of(sums, 0.0)).earned(own, 0.0)
        for item, sums in found.items()
    ]
    return {"items": items, "shown": shown, "offered": len(rec.items)}
