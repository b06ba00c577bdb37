"""Boosts, which multiply the odds that a policy sees. What a slate reports stays as it is."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.data.catalogue import Catalogue
from palate.errors import InputError, positive
from palate.factor.model import NO_ROWS, Pool
from palate.factor.output import Output
from palate.policies.scores import Bonus, Scores
from palate.recommender.offer import Offer
from palate.recommender.ranking.scores import RankedScores

MAX_BOOSTS = 100
_MOST_SEARCHES = 32  # with more distinct factors than this, every item is scored
_FEW = 1000  # candidates, which need no search
_SURE = 1 - 1e-6


class Boosts(NamedTuple):
    factors: Array  # each item's
    groups: Array  # each item's, of those with one factor
    n_groups: int
    highest: float  # of the factors
    notes: tuple[str, ...]

    @classmethod
    def of(cls, catalogue: Catalogue, rules: Any) -> Boosts | None:
        example = "such as {'where': {'brand': 'y'}, 'by': 1.5}"
        if not isinstance(rules, list | tuple) or len(rules) > MAX_BOOSTS:
            raise InputError(f"boost must be a list of up to {MAX_BOOSTS} rules, {example}")

        def work_out() -> Boosts:
            factors, notes = np.ones(len(catalogue.ids)), tuple[str, ...]()
            for place, rule in enumerate(rules):
                if not isinstance(rule, Mapping) or rule.keys() != {"where", "by"}:
                    raise InputError(
                        f"boost {place} must have where and by, {example}; it is {rule!r:.80}"
                    )
                by = positive(rule["by"], f"by, in boost {place},")
                mask, more = catalogue.matching(rule["where"], f"boost {place}")
                factors[mask], notes = (
                    (factors[mask] * min(by, 1e12)).clip(1e-12, 1e12),
                    notes + more,
                )
            values, groups = np.unique(factors, return_inverse=True)
            return cls(
                factors.astype(np.float32),
                groups.astype(np.uint8),
                len(values),
                values.max(initial=0),
                notes,
            )

        return catalogue.remembered(repr(rules), work_out) if rules else None

    def applied_to(self, offer: Offer, output: Output) -> Offer:
        scorer, cold = offer.scorer, copy.copy(offer.cold)
        if cold:
            cold.coefficients = cold.coefficients.copy()
            cold.adjust(self.rises(cold, scorer(offer.pool), output), np.ones(len(cold.items)))
        return Offer(lambda pool: BoostedScores(scorer, pool, self, output), offer.pool, cold)

    def rises(self, scores: Scores, linked: Scores, output: Output) -> Array:
        """In each mean. A rating's odds are those of its place between the ends of the scale."""
        means, link = np.asarray(scores.mean, float), linked.link
        link = output.link if link is None else link
        return _rises(
            means, self.factors[scores.items], link, float(output.low), float(output.high)
        )


@kernel
def _rises(scores: Array, factors: Array, link: Array, low: float, high: float) -> Array:
    shares, boosted = np.interp(scores, link[0], link[1]), np.empty(len(scores))
    for at, factor in enumerate(factors):
        share = min(max((shares[at] - low) / (high - low + 1e-12), 1 - _SURE), _SURE)
        shares[at] = low + (high - low) * share
        boosted[at] = low + (high - low) * share * factor / (1 - share + share * factor)
    return np.interp(boosted, link[1], link[0]) - np.interp(shares, link[1], link[0])


class BoostedScores(Scores):
    """A boost keeps the order of items with one factor, so the best are among the best of each such group."""

    def __init__(
        self, scorer: Callable[[Pool], Scores], pool: Pool, boosts: Boosts, output: Output
    ) -> None:
        self._scorer, self._pool, self._boosts, self._output = scorer, pool, boosts, output
        self._plain = scorer(pool)
        self.bounded = self._plain.bounded

    link = property(lambda self: self._plain.link)
    items = property(lambda self: self._plain.items)
    user_var = property(lambda self: self._plain.user_var)
    item_var = property(lambda self: self._plain.item_var)
    _rises = cached_property(
        lambda self: self._boosts.rises(self._plain, self._plain, self._output)
    )
    mean = cached_property(lambda self: self._plain.mean + self._rises)

    def draw(self, rng: np.random.Generator) -> Array:
        return self._plain.draw(rng) + self._rises

    @cached_property
    def _groups(self) -> list[Scores]:
        allowed, barred, candidates = self._pool
        masks = (
            allowed & (self._boosts.groups[: len(allowed)] == x)
            for x in range(self._boosts.n_groups)
        )
        return [self._scorer(Pool(mask, barred, candidates)) for mask in masks if mask.any()]

    def _finalists(self, best_of: Callable[[Scores], Array], k: int | None = None) -> BoostedScores:
        """Give `k` if the best are simply the k with the highest means."""
        candidates, (_, groups, n_groups, *_) = self._pool.candidates, self._boosts
        if n_groups > _MOST_SEARCHES or (candidates is not None and len(candidates) <= _FEW):
            return self
        if k and isinstance(self._plain, RankedScores):
            items = self._plain.best_of_each(k, groups, n_groups)
        else:
            items = np.concatenate([NO_ROWS, *map(best_of, self._groups)])
        pool = self._pool._replace(barred=NO_ROWS, candidates=np.sort(items))
        return BoostedScores(self._scorer, pool, self._boosts, self._output)

    def best(self, k: int, bonus: Bonus, new_limit: int | None = None) -> Array:
        by_mean = None if bonus.user or bonus.item or bonus.log else k
        finalists = self._finalists(lambda group: group.best(k, bonus), by_mean)
        return Scores.best(finalists, k, bonus._replace(new=0))

    def best_draw(self, k: int, rng: np.random.Generator) -> Array:
        start = rng.bit_generator.state

        def rewound() -> np.random.Generator:
            rng.bit_generator.state = start
            return rng

        finalists = self._finalists(lambda group: group.best_draw(k, rewound()))
        return Scores.best_draw(finalists, k, rewound())
