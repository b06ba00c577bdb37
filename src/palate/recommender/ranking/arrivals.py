"""What the signals add for cold items: content, trials, and who has passed them by."""

from dataclasses import dataclass, field

import numpy as np

from palate.compute import Array
from palate.data.interactions import tag
from palate.factor.search import wobbles
from palate.policies.scores import top_places
from palate.recommender.cold_items import ColdItems
from palate.recommender.cold_scores import ColdScores
from palate.recommender.signals.content import Content
from palate.recommender.signals.timeline import LEAST_LIKE, Timelines, strongest_at_latest

_TRIAL = 20  # the showings that a new item is owed
_LOOK_ALIKES = 8
_FEWEST_ARRIVALS = 50  # that any log could be expecting
_COVERED = 0.1  # a log has met its catalogue if a smaller share of its likes are an item's only one


@dataclass(eq=False)
class Arrivals:
    # A like's chance is 1 + lift × (cosine − usual_cosine) times that of an item of no description.
    lift: float
    usual_cosine: float
    likes_a_user: float
    # The chance that an item is new, if a table has it and the log does not.
    new_chance: float
    # How many users' worth of likes have come unprompted, and how many had when each item was added.
    visitors: float = 0.0
    added: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._added_by_place = np.empty(0)

    @classmethod
    def fit(
        cls,
        timelines: Timelines,
        content: Content,
        unseen: list[int],
        tried: list[int],
        old: Arrivals | None,
        seed: int,
    ) -> Arrivals:
        """`unseen` items have no interactions, and `tried` ones were cold and have some.

        By Good and Turing, a tenth as many likes again would meet a tenth as many new items as have one.
        """
        visitors, added = (old.visitors, old.added) if old else (0.0, {})
        unsold, rng = [row for row in unseen if row not in added], np.random.default_rng(seed)
        likes = timelines.distinct_likes
        singles, counts = np.count_nonzero(np.bincount(likes.items) == 1), np.bincount(likes.users)
        chance = max(int(singles) / 10, _FEWEST_ARRIVALS) / max(len(unsold), 1)
        is_known = chance < 0.5 and singles < _COVERED * len(likes.items)
        lift, usual = _lift(
            likes.items, np.append(0, counts.cumsum()), content, timelines.n_items, rng
        )
        # A cold item that is not dormant counts as added now.
        added = dict.fromkeys(tried if is_known else tried + unsold, visitors) | added
        return cls(
            lift,
            usual,
            float(counts[counts > 0].mean()),
            chance if is_known else 1.0,
            visitors,
            added,
        )

    def passed_by(self, rows: Array) -> Array:
        """How many visitors each item has had."""
        since = [self.added.get(row, self.visitors) for row in rows.tolist()]
        return (self.visitors - np.array(since)).clip(0)

    def added_at(self, cold: ColdItems) -> Array:
        """For each cold item. NaN for a dormant one: in the table for long, and never liked."""
        if len(self._added_by_place) < len(cold.rows):
            rows = cold.rows[len(self._added_by_place) :].tolist()
            otherwise = np.nan if self.new_chance < 1 else 0.0
            self._added_by_place = np.append(
                self._added_by_place, [self.added.get(row, otherwise) for row in rows]
            )
        return self._added_by_place

    def adjust(
        self, scores: ColdScores, cold: ColdItems, places: Array, content: Content, timeline: Array
    ) -> None:
        since = self.added_at(cold)[places]
        is_dormant, shift = np.isnan(since), 0.0
        weights = timeline["strength"] * timeline["met"]
        if not content.vectors.is_empty and (weights > LEAST_LIKE).any():
            # An item counts once, and the latest twice as much as the first.
            items, weights = (
                timeline["item"].copy(),
                weights * (1 + np.arange(len(weights), dtype=np.float32) / len(weights)),
            )
            weights = strongest_at_latest(np.zeros_like(items), items, weights)
            cosines = content.similarity(items, weights, scores.items)
            # Feedback on the item itself takes over from its description.
            unknown = cold.covariances[cold.slots[places], 0, 0] / cold.covariances[0, 0, 0]
            cosines -= self.usual_cosine * content.is_familiar(scores.items)
            shift = abs(cold.prior.mean[0]) * self.lift * cosines * unknown
        # A shop reports purchases alone. Each visitor who did not buy is one more Kalman step, on a miss.
        kept = 1 / (1 + np.fmax(self.visitors - since, 0) * scores.item_var / cold.noise)
        scores.adjust(shift, kept * np.where(is_dormant, self.new_chance, 1))

    def trial(self, user: str, cold: ColdItems, places: Array) -> int | None:
        """An item that is still owed showings, drawn by the user's name so that each gets its own."""
        passed_by = (self.visitors - self.added_at(cold)[places]).clip(0)
        owed = _TRIAL - cold.answers[places] - cold.ignored[places] - passed_by
        if not len(items := cold.rows[places[owed > 0]]):
            return None
        return int(items[np.argmax(np.log(owed[owed > 0]) + wobbles(tag(user), items))])


def _lift(
    items: Array, starts: Array, content: Content, n_items: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The slope of a regression of liking on the cosine, from one like of each user against items at random."""
    users = rng.permutation(np.flatnonzero(np.diff(starts) > 1))[
        : 0 if content.vectors.is_empty else 300
    ]
    found = [np.zeros(41)]
    for user in users.tolist():
        own = rng.permutation(items[starts[user] : starts[user + 1]])
        asked = np.append(own[0], rng.integers(n_items, size=40)).astype(np.int32)
        found.append(content.similarity(own[1:], np.ones(len(own) - 1, np.float32), asked))
    liked, others = np.array(found)[:, 0], np.array(found)[:, 1:]
    return max(float((liked.mean() - others.mean()) / (others.var() + 1e-4)), 1.0), float(
        others.mean()
    )


def look_alikes(content: Content, item: int, among: Array) -> tuple[tuple[int, float], ...]:
    """The items that stand for an unseen one in a history, and the share of each. Ties go to the earlier."""
    cosines = content.similarity(np.array([item], np.int32), np.ones(1, np.float32), among)
    best = top_places(cosines.round(4), _LOOK_ALIKES)
    best = best[cosines[best] > 0]
    shares = np.sqrt(cosines[best]) / _LOOK_ALIKES
    return tuple(zip(among[best].tolist(), shares.tolist(), strict=True))
