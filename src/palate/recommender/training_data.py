"""What a fit starts from: a log, or a state with all that it has learned."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from palate.compute import Array
from palate.data.attributes import Records
from palate.data.catalogue import Catalogue
from palate.data.decision_log import DecisionLog
from palate.data.log import Log
from palate.errors import InputError
from palate.factor.model import Feedback
from palate.factor.rows import Rows
from palate.recommender.attribution import Shown
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.histories import HistoryTable
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.state import ModelState
from palate.recommender.targets import TargetEncoding
from palate.recommender.users import packed

if TYPE_CHECKING:
    from palate.recommender.shards import Shards

_A_DAY = 86_400
type HalfLives = tuple[float | None, float | None]  # of users and of items


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What a fit starts from. Nothing else changes these, so a fit needs no lock."""

    encoding: TargetEncoding
    events: HistoryTable
    pairs: HistoryTable  # the events, merged
    catalogue: Catalogue
    profiles: Catalogue
    user_decay: TimeDecay
    item_decay: TimeDecay
    uses_item_features: bool = False
    rows: Rows | None = None  # the pairs' targets, if a cluster has them in blocks already
    # The rest is what a refit carries over.
    aliases: dict[str, str] = field(default_factory=dict)
    previous: FittedModel | None = None
    previous_ranking: Ranking | None = None
    ignored: dict[int, float] = field(default_factory=dict)  # showings, for each item that was cold
    shown: DecisionLog[Shown] = field(default_factory=DecisionLog)  # which the fit does not read

    @property
    def has_log(self) -> bool:
        return bool(self.events.rows.logged.any())

    def with_events(self, keep: Array) -> TrainingData:
        events = self.events.select(keep)
        is_merged = self.pairs is self.events
        pairs = events if is_merged else events.merged(self.encoding.scale, len(self.catalogue.ids))
        return replace(self, events=events, pairs=pairs, rows=None)


def from_state(state: ModelState) -> Callable[[], TrainingData]:
    """Quickly fix a moment, and return the slow remainder."""
    fitted, cold, users = state.fitted, state.cold, packed(state.users)
    scan = users.histories.scan()
    data = TrainingData(
        fitted.encoding,
        HistoryTable.empty(),
        HistoryTable.empty(),
        state.catalogue.copy(),
        users.profiles.copy(),
        replace(state.user_decay),
        replace(state.item_decay),
        fitted.uses_item_features,
        aliases=dict(users.aliases),
        previous=fitted if fitted.n_interactions else None,
        previous_ranking=state.ranking and state.ranking.copy(),
        ignored=dict(zip(cold.rows.tolist(), cold.ignored.tolist(), strict=True)) if cold else {},
        shown=state.shown,
    )

    def finish() -> TrainingData:
        events = HistoryTable.whole(scan)
        pairs = events.merged(data.encoding.scale, len(data.catalogue.ids))
        return replace(
            data, encoding=data.encoding.bounded_for(pairs.rows), events=events, pairs=pairs
        )

    return finish


def from_log(
    log: Log | Shards,
    encoding: TargetEncoding,
    items: Records | None,
    users: Records | None,
    half_lives: HalfLives,
    now: float,
) -> TrainingData:
    if not len(log):
        raise InputError("the log has no rows")
    if encoding.feedback is Feedback.RATINGS and encoding.scale.values not in ("ratings", "binary"):
        raise InputError(
            f"objective='rating' needs ratings, and this log has {encoding.scale.describe()}"
        )
    if encoding.scale.values == "none" and (encoding.scale.like_at or 0) > 1:
        raise InputError("like_at= needs values, and this log has none; name them with rating=")
    if isinstance(log, Log):
        pairs = HistoryTable.of_log(log)
        events = pairs if log.events is log else HistoryTable.of_log(log.events)
    else:
        pairs, events = log.pairs, log.events
    encoding, latest = encoding.bounded_for(pairs.rows), _latest(events.rows.times, now)
    if any(half_lives) and not latest:
        raise InputError("a half-life needs times, and this log has none; name them with time=")
    user_decay, item_decay = (TimeDecay(half_life, latest) for half_life in half_lives)
    return TrainingData(
        encoding,
        events,
        pairs,
        Catalogue.of(log.item_ids.ids, items or log.item_table, items is not None, now),
        Catalogue.of([], users, True, now),
        user_decay,
        item_decay,
        uses_item_features=items is not None,
        rows=None if isinstance(log, Log) else log.rows(encoding, item_decay),
    )


def _latest(times: Array, now: float) -> float:
    """A few rows from the future are mistakes. A log that is all there is a simulation."""
    latest = float(times.max())
    if latest > now + _A_DAY and np.mean(is_past := times <= now + _A_DAY) > 0.99:
        return float(times.max(where=is_past, initial=0))
    return latest
