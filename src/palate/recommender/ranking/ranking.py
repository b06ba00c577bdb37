"""What the hybrid model adds to its factors: the signals, and a ranker for each stage of user."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from palate.compute import Array, boxed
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
from palate.recommender.ranking.stages import CART, KNOWN, KNOWN_CART, stage_of
from palate.recommender.signals.features import Tables
from palate.recommender.signals.signals import Signals
from palate.recommender.signals.timeline import LEAST_LIKE, Timelines, joined, pack, timeline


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
        self._fitted, self._factors, self._tables = (
            fitted,
            fitted.posterior,
            dict[str, list[Tables]](),
        )
        self.stand_ins = functools.lru_cache(50_000)(self._stand_ins)

    @cached_property
    def follows_trends(self) -> bool:
        """Whether what is new and what is in season change which items are worth offering."""
        return any(ranker.worth.get("trend", 0) > 0.05 for ranker in self.rankers.values())

    def copy(self) -> Ranking:
        """One that live events leave alone, but for its trend."""
        arrivals = replace(self.arrivals, added=dict(self.arrivals.added))
        return replace(self, arrivals=arrivals)

    @cached_property
    def _seen(self) -> Array:
        order = self.signals.by_prominence
        return order[self._fitted.seen[order]]

    def tables(self, stage: str) -> list[Tables]:
        if stage not in self._tables:
            self._tables[stage] = boxed(
                self.signals.tables(self._factors, self.rankers[stage].worth)
            )
        return self._tables[stage]

    def request(self, stage: str, timeline: Array, belief: Array) -> Request | None:
        if (ranker := self.rankers.get(stage)) is None:
            return None
        return Request(
            ranker, self._factors, self.tables(stage), self.signals.knots, timeline, belief
        )

    def add_items(self, rows: Array, attributes: Attributes) -> None:
        self.arrivals.added.update(dict.fromkeys(rows.tolist(), self.arrivals.visitors))
        self.signals.content.describe(attributes, int(rows[-1]) + 1)
        if self.signals.trend:
            self.signals.trend.grow(int(rows[-1]) + 1)
        self._tables.clear()

    # Histories

    def is_described(self, item: int) -> bool:
        return self.signals.content.is_described(item)

    def _stand_ins(self, item: int) -> tuple[tuple[int, float], ...]:
        """The items that an answer about this one is taken to be about, and the share of each."""
        if item < len(self._fitted.seen) and self._fitted.seen[item]:
            return ((item, 1.0),)
        return (
            arrivals.look_alikes(self.signals.content, item, self._seen)
            if self.is_described(item)
            else ()
        )

    def _packed(self, item: int, strength: float, time: float, basket: int) -> bytes:
        """An item that the fit never saw is followed by its look-alikes, or left out if it has no description."""
        stand_ins = self.stand_ins(item)
        if not (stand_ins or self.is_described(item)):
            return b""
        own = pack(item, strength, time, basket, True)
        if stand_ins == ((item, 1.0),):
            return own
        return own + b"".join(
            pack(other, strength * share, time, basket, False) for other, share in stand_ins
        )

    def extended(self, timeline: Array, event: Interaction, strength: float) -> Array:
        return joined(timeline, self._packed(event.item, strength, event.time, event.basket))

    def with_cart(
        self, timeline: Array, is_known: bool, items: Array, strength: float, now: float
    ) -> tuple[Array, str]:
        """And its stage. The items are one more visit where visits are baskets, and else one each."""
        stage = KNOWN_CART if stage_of(timeline, is_known) == KNOWN else CART
        has_ranker, step = stage in self.rankers, float(CART not in self.rankers)
        start = max(now, timeline["time"][-1] if len(timeline) else 0) + 1
        entries = (
            self._packed(x, strength, start + step * at, 0) for at, x in enumerate(items.tolist())
        )
        timeline = joined(timeline, b"".join(entries))
        return timeline, stage if has_ranker else stage_of(timeline, is_known)

    def timeline(self, events: Interactions, pairs: Interactions, decay: TimeDecay) -> Array:
        entries = timeline(events, pairs, self._fitted.encoding, decay, self.horizon)
        if self._fitted.is_seen(entries["item"]).all():
            return entries
        return joined(entries[:0], b"".join(self._packed(*entry[:4]) for entry in entries.tolist()))

    def observations(
        self, own: Observations, pairs: Interactions, decay: TimeDecay
    ) -> Observations:
        """With stand-ins, so that an answer about a new item informs the taste at once."""
        fitted = self._fitted
        if (is_seen := fitted.is_seen(pairs.items)).all():
            return own
        unseen, own = pairs.select(~is_seen), own.select(fitted.seen[own.items])
        found = [
            (at, *one)
            for at, item in enumerate(unseen.items.tolist())
            for one in self.stand_ins(item)
        ]
        places, items, shares = np.reshape(found, (-1, 3)).T
        unseen = unseen.select(places.astype(int))
        return own._replace(
            items=np.append(own.items, items.astype(np.int32)),
            targets=np.append(
                own.targets, fitted.encoding.targets(unseen.values, unseen.outcomes)[0]
            ),
            weights=np.append(
                own.weights, fitted.encoding.weights(unseen, decay) * shares.astype(np.float32)
            ),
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
