"""A policy's list, taken a stretch at a time: for caps, and so that pages join up."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from palate.compute import Array
from palate.policies import Policy, Turn
from palate.policies.builtin import is_nested
from palate.policies.picks import is_deterministic, pick
from palate.policies.scores import Scores
from palate.recommender.caps import Cap, Tally
from palate.recommender.offer import Offer
from palate.recommender.ranking.scores import SLOTS_A_BREADTH

_EVEN_PAGES = 50  # after which stretches grow, so that a deep page costs few


@dataclass(frozen=True)
class Listing:
    """No stretch depends on how long a list is wanted, so a shorter list is the start of a longer one."""

    policy: Policy
    offer: Offer  # whose scores it is called with
    page: int
    caps: tuple[Cap, ...]
    pins: Array  # which count towards the caps
    reserve: Offer | None = None  # a wider one, for when that runs out

    @property
    def deterministic(self) -> bool:
        return is_deterministic(self.policy)

    def _stretches(self, scores: Scores) -> Iterator[int]:
        if is_nested(self.policy, scores):
            return (
                SLOTS_A_BREADTH * 4**step for step in itertools.chain(range(4), itertools.repeat(3))
            )
        return (self.page * 2 ** (step // _EVEN_PAGES) for step in itertools.count())

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        tally, picks, seen = Tally(self.caps), list[int](), list[int]()
        for item in self.pins.tolist():
            tally.take(item, regardless=True)
        offer = self.offer
        for size in self._stretches(scores):
            stretch = pick(self.policy, scores, size, turn).tolist()
            picks += itertools.islice(filter(tally.take, stretch), k - len(picks))
            if len(picks) == k:
                break
            if len(stretch) < size:
                if not self.reserve or offer is self.reserve:
                    break
                offer = self.reserve
            seen += stretch
            scores = offer.without(np.array(seen, np.int32), tally.full()).scores()
        return np.array(picks, np.int32)
