"""How a recommender reads answers as evidence: its objective, its scale and its drift."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palate.compute import Array, spread
from palate.data.scale import Scale
from palate.factor.model import Evidence
from palate.factor.rows import Rows
from palate.forking import cached_property
from palate.history import Histories

_EPOCHS_A_HALF_LIFE = 32
# So that a bot cannot lift or sink an item, one user counts on it for at most so many typical ones.
_USERS_WORTH_OF_IMPRESSIONS, _USERS_WORTH_OF_CLICKS = 10.0, 3.0
_IN_CACHE = 1 << 17  # answers


@dataclass
class Drift:
    """Weights that halve with age. They move in small steps, so a belief stays cached between."""

    half_life: float | None = None
    now: float = 0.0
    origin: float = 0.0  # when answers with no time of their own count as given

    def _epoch(self, time: Array | float) -> Array:
        return np.maximum(time, self.origin) * _EPOCHS_A_HALF_LIFE // (self.half_life or np.inf)

    def advance(self, time: float) -> bool:
        """Move on to a later time. True if that changes the weights."""
        before, self.now = self.now, time
        if not before:
            self.origin = time
        return self.half_life is not None and bool(self._epoch(time) != self._epoch(before))

    def __call__(self, times: Array | float) -> Array:
        age = (self._epoch(self.now) - self._epoch(times)).clip(0, 60 * _EPOCHS_A_HALF_LIFE)
        return np.exp2(-age / _EPOCHS_A_HALF_LIFE).astype(np.float32)


@dataclass(frozen=True)
class Reading:
    objective: str
    scale: Scale
    self_selected: bool = False  # the log holds what people took up, and little else
    max_weight: float = _USERS_WORTH_OF_IMPRESSIONS
    max_clicks: float = _USERS_WORTH_OF_CLICKS

    def bounded_for(self, histories: Histories) -> "Reading":
        """With the bounds that suit a log, whose rows may each total many impressions."""
        if not self.scale.impressions:
            return self
        sample = histories.packed.select(slice(None, None, 1 + histories.starts[-1] // 1_000_000))
        clicks = sample.values * sample.weights
        return replace(
            self,
            max_weight=_USERS_WORTH_OF_IMPRESSIONS * _typical(sample.weights),
            max_clicks=_USERS_WORTH_OF_CLICKS * _typical(clicks[clicks > 0]),
        )

    def weights(self, values: Array | float, weights: Array | float) -> Array:
        """What answers count for."""
        most: Any = self.max_weight
        if self.scale.impressions and self.scale.values == "binary":
            most = self.max_clicks / np.maximum(values, self.max_clicks / most)
        return np.minimum(weights, most, dtype=np.float32)

    def targets(self, values: Array, kinds: Array) -> tuple[Array, Array]:
        """Each answer's target, and whether it says anything at all."""
        if self.objective == "rating":
            # Where the rating is a click, its absence is a rating too.
            informative = self.scale.answered(values, kinds) | self.scale.impressions
            return values.astype(np.float32), informative
        graded = self.self_selected or self.scale.values == "binary"
        targets = (self.scale.liking if graded else self.scale.liked)(values, kinds)
        return targets.astype(np.float32, copy=False), np.ones(len(values), bool)

    @cached_property
    def target(self) -> "functools._lru_cache_wrapper[float | None]":
        """`targets` for one answer. Few values recur, so remembering them beats NumPy."""

        def one(value: float, kind: int) -> float | None:
            target, informative = self.targets(np.array([value]), np.array([kind], np.uint8))
            return float(target[0]) if informative[0] else None

        return functools.lru_cache(4096)(one)

    def rows(self, histories: Histories, drift: Drift, first: int = 0) -> Rows:
        """The answers that say something, by user."""
        packed = histories.packed
        size = len(packed.items)
        targets, informative, liked = (np.empty(size, kind) for kind in (np.float32, bool, bool))

        def fill(start: int) -> None:
            at = slice(start, start + _IN_CACHE)
            targets[at], informative[at] = self.targets(packed.values[at], packed.kinds[at])
            liked[at] = self.scale.liked(packed.values[at], packed.kinds[at])

        spread(fill, list(range(0, size, _IN_CACHE)))
        weights = self.weights(packed.values, packed.weights)
        if drift.half_life:
            weights *= drift(packed.times)
        rows = Rows(histories.starts, packed.items, targets, weights, liked, first)
        return rows if informative.all() else rows.select(informative)

    def evidence(self, rows: Rows, n_items: int, histories: Histories, seed: int) -> Evidence:
        scale, is_rating = self.scale, self.objective == "rating"
        return Evidence(
            rows,
            n_items,
            *((scale.low, scale.high, scale.levels) if is_rating else (0.0, 1.0, ())),
            is_chance=not is_rating,
            **(_self_selection(histories) if self.self_selected else {}),
            seed=seed,
        )


def _typical(counts: Array) -> float:
    return max(1.0, float(np.median(counts))) if len(counts) else 1.0


def _self_selection(histories: Histories) -> dict[str, Any]:
    """Live answers are like the log's if their user never passed anything over."""
    packed, counts = histories.packed, np.diff(histories.starts)
    if packed.logged.all():
        return {"chosen": np.True_, "in_log": counts > 0}
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    in_log, passes = (
        np.bincount(owners[rows], minlength=len(counts)) > 0
        for rows in (packed.logged, ~packed.logged & (packed.kinds & 1 == 0))
    )
    return {"chosen": packed.logged | ~passes[owners], "in_log": in_log}
