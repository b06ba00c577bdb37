"""What the hybrid model adds to its factors: the signals, and a ranker for each stage of user."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palate.compute import Array, cached_property
from palate.data.attributes import Attributes
from palate.data.interactions import Interaction, Interactions
from palate.factor.factors import Factors
from palate.factor.model import Observations
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.ranking import arrivals
from palate.recommender.ranking.arrivals import Arrivals
from palate.recommender.ranking.ranker import Ranker
from palate.recommender.ranking.scores import Request
from palate.recommender.signals.features import Tables
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import ENTRY, LEAST_LIKE, Timelines, timeline


@dataclass(eq=False)
class Ranking:
    signals: Signals
    rankers: dict[str, Ranker]  # a stage that has none is ranked by taste alone
    arrivals: Arrivals
    period: float | None  # the seconds that a known user's chances are for
    horizon: float  # no logged event counts as later

    def attach(self, fitted: FittedModel) -> None:
        """To the fit whose factors are its taste."""
        assert isinstance(fitted.posterior, Factors)
        self._fitted, self._factors, self._tables = fitted, fitted.posterior, dict[str, Tables]()
        self._look_alikes = functools.lru_cache(50_000)(
            lambda item: arrivals.look_alikes(self.signals.content, item, self._seen)
        )

    @cached_property
    def follows_trends(self) -> bool:
        """Whether what is new and what is in season change which items are worth offering."""
        return any(ranker.worth.get("trend", 0) > 0.05 for ranker in self.rankers.values())

    def copy(self) -> "Ranking":
        """One that live events leave alone, but for its trend."""
        arrivals = replace(self.arrivals, added=dict(self.arrivals.added))
        return replace(self, arrivals=arrivals)

    @cached_property
    def _seen(self) -> Array:
        order = self.signals.by_prominence
        return order[self._fitted.seen[order]]

    def request(self, stage: str, timeline: Array, belief: Array) -> Request | None:
        if (ranker := self.rankers.get(stage)) is None:
            return None
        if (tables := self._tables.get(stage)) is None:
            tables = self._tables[stage] = self.signals.tables(self._factors, ranker.worth)
        return Request(ranker, self._factors, tables, self.signals.knots, timeline, belief)

    def add_items(self, rows: Array, attributes: Attributes) -> None:
        self.arrivals.added.update(dict.fromkeys(rows.tolist(), self.arrivals.visitors))
        self.signals.content.describe(attributes, int(rows[-1]) + 1)

    # Histories

    def is_described(self, item: int) -> bool:
        starts = self.signals.content.vectors.starts
        return bool(starts[item + 1] > starts[item])

    def timeline(self, events: Interactions, pairs: Interactions, decay: TimeDecay) -> Array:
        """An item that the fit never saw is followed by its look-alikes, or left out if it has no description."""
        entries = timeline(events, pairs, self._fitted.encoding, decay, self.horizon)
        unseen = np.flatnonzero(~self._fitted.is_seen(entries["item"])).tolist()
        if not unseen:
            return entries
        parts, start = [], 0
        for at in unseen:
            items, shares = self._look_alikes(int(entries["item"][at]))
            alike = np.repeat(entries[at : at + 1], len(items))
            alike["item"], alike["strength"], alike["met"] = (
                items,
                alike["strength"] * shares,
                False,
            )
            parts += [entries[start : at + self.is_described(entries["item"][at])], alike]
            start = at + 1
        return np.concatenate([*parts, entries[start:]], dtype=ENTRY)

    def observations(
        self, own: Observations, pairs: Interactions, decay: TimeDecay
    ) -> Observations:
        """With the same look-alikes, so that an answer about a new item informs the taste at once."""
        fitted = self._fitted
        if not len((unseen := pairs.select(~fitted.is_seen(pairs.items))).items):
            return own
        targets, weights = (
            fitted.encoding.targets(unseen.values, unseen.outcomes)[0],
            fitted.encoding.weights(unseen, decay),
        )
        items, shares = zip(*map(self._look_alikes, unseen.items.tolist()), strict=True)
        own, sizes = own.select(fitted.seen[own.items]), list(map(len, items))
        return own._replace(
            items=np.concatenate([own.items, *items]),
            targets=np.append(own.targets, np.repeat(targets, sizes)),
            weights=np.append(own.weights, np.repeat(weights, sizes) * np.concatenate(shares)),
        )

    # Live events

    def count(self, event: Interaction) -> None:
        """A user's first event with an item."""
        warm, strength = (
            self._fitted.warm,
            self._fitted.encoding.target(event.value, event.outcome) or 0.0,
        )
        if strength > LEAST_LIKE and self.signals.trend:
            self.signals.trend.add(event.item, event.time)
        if event.item < len(warm) and warm[event.item]:
            self.arrivals.visitors += self._visitors(strength > LEAST_LIKE, event.decision)

    def _visitors(self, liked: Any, decisions: Any) -> Any:
        """A like that answers no slate is a part of a visit. Whoever reports misses has none to imply."""
        return (liked * (1 + (decisions == 0)) - 1) / self.arrivals.likes_a_user

    def recount(self, old: Interactions, new: Interactions) -> None:
        """Some of a user's events have become others."""
        likes, fitted = [], self._fitted
        for events, sign in ((old, -1), (new, 1)):
            pairs = fitted.merged(events)
            live = pairs.select(~pairs.logged & fitted.is_warm(pairs.items))
            liked = fitted.encoding.targets(live.values, live.outcomes)[0] > LEAST_LIKE
            self.arrivals.visitors += sign * float(self._visitors(liked, live.decisions).sum())
            entries = timeline(events, pairs, fitted.encoding, None, self.horizon)
            likes.append(Timelines(np.array([0, len(entries)]), entries, 0))
        if trend := self.signals.trend:
            before, after = (int(np.sum(x.likes.times > self.horizon)) for x in likes)
            trend.advance(after - before, new.times.max() if after > before else trend.previous)
            trend.change(*(x.distinct_likes for x in likes))
