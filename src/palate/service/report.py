"""What was served and earned in a window of time, from the store's tallies. See docs/guides/dashboard.md."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.bandit.bandit import Bandit
from palate.compute import Array
from palate.reports.results import Figure
from palate.service.slate_routes import named
from palate.store.database import Store
from palate.store.schema import Sums
from palate.store.windows import WINDOWS, Window

_GROUPS = ("policy", "random")
_POOLED = 6  # periods in a step of the control
_MOST_REFITS = 20


class Outcomes(NamedTuple):
    decisions: float
    known: float  # how many have an outcome
    reward: float
    squares: float

    @classmethod
    def of(cls, sums: Sums, default: float | None, unknown: float = 0.0) -> Outcomes:
        """Decisions with no reward earn the default, but for those whose outcome is still `unknown`."""
        reward, squares = (sums.reward, sums.squares) if sums.rewarded else (0.0, 0.0)
        if default is None:
            return cls(sums.number, sums.rewarded, reward, squares)
        silent = max(sums.number - sums.rewarded - unknown, 0)
        reward, squares = reward + silent * default, squares + silent * default**2
        return cls(sums.number, sums.rewarded + silent, reward, squares)

    @classmethod
    def pooled(cls, parts: Iterable[Outcomes]) -> Outcomes:
        return cls(*map(math.fsum, zip(*parts, strict=True)))

    @property
    def figure(self) -> Figure | None:
        return Figure.of_sums(self.known, self.reward, self.squares) if self.known >= 1 else None

    def earned(self, floor: float) -> dict[str, Any]:
        mean, low, high = vars(self.figure).values() if self.figure else (None, None, None)
        low = None if low is None else max(low, floor)
        return {"decisions": round(self.decisions), "reward": mean, "low": low, "high": high}


def report(
    store: Store, model: Any, name: str, k: int, now: float, errors: Mapping[tuple[float, str], int]
) -> dict[str, Any]:
    """`errors` are those that this process has not been able to store."""
    window, is_bandit = WINDOWS[name], isinstance(model, Bandit)
    starts = range(window.start(now), int(now) + 1, window.span)
    sums = _by_period(store, window, now, errors)
    default, floor = (model.default_reward, -math.inf) if is_bandit else (0.0, 0.0)
    silent = sum(sums[group][:, 0] - sums[group][:, 3] for group in _GROUPS)
    if is_bandit:
        arms, unknown, ids = model.decisions.waiting(now)
        arms, unknown = arms[: int(np.sum(silent))], unknown[: int(np.sum(silent))]
        by_arm = dict(zip(map(str, ids), np.bincount(arms, unknown, len(ids)), strict=True))
        own = _arms(store, model, window, k, by_arm) | {"waiting": len(arms)}
    else:
        own, unknown = _items(store, model, window, k), np.zeros(0)
    shares = _unknown_shares(np.asarray(silent), unknown).tolist()
    outcomes = {
        group: [
            Outcomes.of(one, default, share * (one.number - one.rewarded))
            for one, share in zip(map(Sums._make, sums[group].tolist()), shares, strict=True)
        ]
        for group in _GROUPS
    }

    def over(part: slice) -> dict[str, Any]:
        groups = {group: Outcomes.pooled(outcomes[group][part]) for group in _GROUPS}
        traffic = Sums(*sum(sums[group][part] for group in _GROUPS).sum(axis=0))  # type: ignore[union-attr]
        return {
            "start": starts[part][0],
            **Outcomes.pooled(groups.values()).earned(floor),
            **{group: found.earned(floor) for group, found in groups.items()},
            "exploring": traffic.explored / traffic.slots if traffic.slots else None,
            **{error: int(sums[error][part, 0].sum()) for error in ("failed", "refused")},
        }

    policy, random = (Outcomes.pooled(outcomes[group]).figure for group in _GROUPS)
    control = [
        {"start": starts[at], "end": starts[at] + _POOLED * window.span}
        | Outcomes.pooled(outcomes["random"][at : at + _POOLED]).earned(floor)
        for at in range(0, window.periods, _POOLED)
    ]
    gain = policy.less(random) if policy and random else None
    return {
        "window": name,
        **over(slice(None)),
        "gain": gain if gain and math.isfinite(gain.high) else None,
        **own,
        "refits": [refit._asdict() for refit in store.refits(starts[0], _MOST_REFITS)],
        "latest_decision": store.latest_decision(),
        "stale_since": store.counting.stale_since(now),
        "seconds": window.span,
        "periods": [over(slice(at, at + 1)) for at in range(window.periods)],
        "control": control,
    }


def _by_period(
    store: Store, window: Window, now: float, errors: Mapping[tuple[float, str], int]
) -> Mapping[str, Array]:
    """For each group of decisions and each kind of error, its sums as (periods, sums)."""
    found = defaultdict[str, Array](lambda: np.zeros((window.periods, len(Sums._fields))))
    unsaved = [(time, name, Sums(count)) for (time, name), count in errors.items()]
    for time, name, sums in (*store.counting.periods(window, now), *unsaved):
        if (at := int(time - window.start(now)) // window.span) >= 0:
            found[name][min(at, window.periods - 1)] += sums  # another clock may be ahead
    return found


def _unknown_shares(silent: Array, unknown: Array) -> Array:
    """For each period, how much of its silence is too early to mean anything.

    The decisions that wait, which `unknown` lists from the latest, are the latest silent ones.
    """
    totals = np.append(0, unknown.cumsum())
    reached = totals[silent[::-1].cumsum().astype(int).clip(0, len(unknown))]
    return np.diff(reached, prepend=0)[::-1] / silent.clip(1)


def _arms(
    store: Store, bandit: Bandit, window: Window, k: int, unknown: Mapping[str, float]
) -> dict[str, Any]:
    found, _ = store.counting.top_items(window, "number", k)
    played = set(map(str, found))
    found |= {arm: Sums() for arm in bandit.arms[: 2 * k] if str(arm) not in played}
    arms = [
        {"arm": arm}
        | Outcomes.of(sums, bandit.default_reward, unknown.get(str(arm), 0)).earned(-math.inf)
        for arm, sums in found.items()
    ]
    return {"arms": arms[:k]}


def _items(store: Store, rec: Any, window: Window, k: int) -> dict[str, Any]:
    found, shown = store.counting.top_items(window, "reward", k)
    items = [
        (named(rec, item) if rec.has_item(item) else {"item": item})
        | Outcomes.of(sums, 0.0).earned(0.0)
        for item, sums in found.items()
    ]
    return {"items": items, "shown": shown, "offered": len(rec.items)}
