"""The built-in policies. See docs/models/policies.md."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from palate.compute import Array, kernel, span
from palate.errors import InputError, finite
from palate.policies.picks import is_builtin, pick
from palate.policies.schedules import Decay, Rate
from palate.policies.scores import Bonus, Scores
from palate.policies.turn import Policy, Turn

_NO_BONUS = Bonus()
_QUANTILE = NormalDist().inv_cdf


def rate_at(rate: Rate, step: int) -> float:
    return rate(step) if isinstance(rate, Decay) else float(rate)


class Checked:
    def __post_init__(self) -> None:
        for name, rate in vars(self).items():
            for value in (rate.start, rate.floor) if isinstance(rate, Decay) else (rate,):
                most = 1 if name in ("epsilon", "new_share") else math.inf
                if not 0 <= finite(value, name) <= most:
                    raise InputError(f"{name} must be from 0 to {most}, not {value!r}")


class _Deterministic(Checked):
    """Nothing but the turn's phase sways it, and `propensity` allows for that."""

    deterministic = True

    def __init_subclass__(cls) -> None:
        # Someone's own way of picking may well be random.
        if cls.__module__ != __name__ and vars(cls).keys() & {"__call__", "deterministic"} == {
            "__call__"
        }:
            cls.deterministic = False


@dataclass(frozen=True)
class Greedy(_Deterministic):
    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        return scores.best(k, _NO_BONUS)


@dataclass(frozen=True)
class Balanced(_Deterministic):
    """Optimistic about new items, since what one user teaches about them serves everyone.

    Unproved items fill at most `new_share` of the slots: on average, if that is no whole number.
    """

    user: Rate = 0.0
    new: Rate = 2.0
    new_share: float = 0.3

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        limit = turn.rounded(self.new_share * k) if scores.any_new else None
        return scores.best(
            k, Bonus(rate_at(self.user, turn.step), 0.0, rate_at(self.new, turn.step)), limit
        )


@dataclass(frozen=True)
class UCB(_Deterministic):
    """mean + alpha·std. On fixed item vectors this is LinUCB."""

    alpha: Rate = 0.5

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        alpha = rate_at(self.alpha, turn.step)
        return scores.best(k, Bonus(alpha, alpha, alpha))


@dataclass(frozen=True)
class BayesUCB(_Deterministic):
    """The posterior's quantile of order 1 − 1/(t + 2), its width multiplied by `scale`."""

    scale: Rate = 1.0

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        alpha = rate_at(self.scale, turn.step) * _QUANTILE(1 - 1 / (turn.step + 2))
        return scores.best(k, Bonus(alpha, alpha, alpha))


@dataclass(frozen=True)
class KLUCB(_Deterministic):
    """The highest mean q with n·KL(mean, q) ≤ scale·ln(t + 2), where n matches the variance.

    The divergence is Bernoulli's for chances, and otherwise the Gaussian's.
    """

    scale: Rate = 1.0

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        level = rate_at(self.scale, turn.step) * math.log(turn.step + 2)
        if not scores.bounded:
            alpha = math.sqrt(2 * level)
            return scores.best(k, Bonus(alpha, alpha, alpha))
        p = scores.mean.clip(1e-4, 1 - 1e-4)
        budget = level * scores.std**2 / (p * (1 - p))
        bound, step = p, (1 - p) / 2
        for _ in range(24):
            q = bound + step
            divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
            bound, step = np.where(divergence <= budget, q, bound), step / 2
        return scores.top(bound + scores.mean - p, k)


@dataclass(frozen=True)
class Entropy(_Deterministic):
    """mean + weight·H, where the score's entropy H is ln(std) plus a constant."""

    weight: Rate = 0.5

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        return scores.best(k, Bonus(log=rate_at(self.weight, turn.step)))


@dataclass(frozen=True)
class Thompson(Checked):
    """The best under one joint draw, whose distance from the mean is multiplied by `scale`."""

    scale: Rate = 1.0

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        scale = rate_at(self.scale, turn.step)
        if scale == 1:
            return scores.best_draw(k, turn.rng)
        return scores.top(scores.mean + scale * (scores.draw(turn.rng) - scores.mean), k)

    def hits(self, scores: Scores, picks: Array, turn: Turn, count: int) -> Array | None:
        """In how many further draws each pick has its slot, if the scores can make them at once."""
        drawn = rate_at(self.scale, turn.step) == 1 and scores.draws(len(picks), turn.rng, count)
        return _in_their_slots(*drawn, picks) if drawn else None


@kernel
def _in_their_slots(items: Array, draws: Array, picks: Array) -> Array:
    hits, places = np.zeros(len(picks)), np.searchsorted(items, picks)
    for values in draws:
        for slot, place in enumerate(places):
            if place < len(items) and items[place] == picks[slot]:
                own, above = values[place], np.int32(0)
                for at in span(0, len(values)):
                    above = np.int32(above + (values[at] > own))
                hits[slot] += above == slot
    return hits


@dataclass(frozen=True)
class Random:
    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        return turn.rng.choice(scores.items, min(k, len(scores.items)), replace=False)

    def chances(self, scores: Scores, picks: Array, turn: Turn) -> Array:
        return np.full(len(picks), 1 / len(scores.items))


@dataclass(frozen=True)
class Boltzmann(Checked):
    """Each slot is drawn from what is left, with chances in proportion to exp(mean / temperature)."""

    temperature: Rate = 0.1

    def _logits(self, scores: Scores, turn: Turn) -> Array:
        logits = scores.mean / max(rate_at(self.temperature, turn.step), 1e-12)
        return logits - logits.max(initial=-np.inf)

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        listed = scores.shortlist(k)
        return listed.top(self._logits(listed, turn) + turn.rng.gumbel(size=len(listed.items)), k)

    def chances(self, scores: Scores, picks: Array, turn: Turn) -> Array | None:
        if len(picks) > 1:
            return None
        odds = np.exp(self._logits(listed := scores.shortlist(1), turn))
        return odds[listed.items == picks[0]].sum(keepdims=True) / odds.sum()


@dataclass(frozen=True)
class EpsilonGreedy(Checked):
    """Each slot takes a random one of what is left with chance `epsilon`, or else the best."""

    epsilon: Rate = 0.1

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        ranked = scores.best(k, _NO_BONUS)
        at_random = turn.rng.random(len(ranked)) < rate_at(self.epsilon, turn.step)
        if not at_random.any():
            return ranked
        queues = iter(ranked.tolist()), iter(Random()(scores, len(ranked), turn).tolist())
        picks: dict[int, None] = {}
        for queue in at_random.tolist():
            picks[next(item for item in queues[queue] if item not in picks)] = None
        return np.array(list(picks), ranked.dtype)

    def chances(self, scores: Scores, picks: Array, turn: Turn) -> Array:
        """Exact. The slate so far is the g best items plus a uniform sample of the others."""
        epsilon, n, k = rate_at(self.epsilon, turn.step), len(scores.items), len(picks)
        ranks = {item: rank for rank, item in enumerate(scores.best(k, _NO_BONUS).tolist())}
        chances, prefix = np.empty(k), np.ones(1)  # prefix[g]: the chance of each g
        for slot, picked in enumerate(picks.tolist()):
            g, rank = np.arange(slot + 1), ranks.get(picked, k)
            # greedy[r]: the chance that rank r is the best one left.
            free, greedy, reached = (n - slot) / (n - g), np.empty(slot + 1), 0.0
            for r in range(slot + 1):
                reached += prefix[r]
                greedy[r] = reached * free[r]
                reached -= greedy[r]
            uniform = (prefix / (n - g))[g <= rank].sum()
            chances[slot] = epsilon * uniform + (1 - epsilon) * (
                greedy[rank] if rank <= slot else 0
            )
            prefix = epsilon * np.append(prefix, 0) + (1 - epsilon) * np.append(0, greedy)
        return chances


def is_nested(policy: Policy, scores: Scores) -> bool:
    """Whether a shorter list is the start of a longer one, as it is with no cap on new items at work."""
    is_capped = isinstance(policy, Balanced) and scores.any_new
    return isinstance(policy, _Deterministic) and is_builtin(policy) and not is_capped


def is_at_random(policy: Policy, turn: Turn) -> bool:
    """Whether a decision was drawn by lot, and so shows what is earned without the policy."""
    return turn.coin < policy.share if isinstance(policy, Mixed) else isinstance(policy, Random)


@dataclass(frozen=True)
class Mixed:
    """A policy whose chances are known, but for a `share` of slates that are drawn from among its best items.

    That gives every good item a known chance in every slot, which off-policy estimates need.
    """

    policy: Policy
    share: float = 0.05
    spare: int = 10  # how many items beyond the slate count as good

    def _options(self, scores: Scores, k: int, turn: Turn) -> tuple[Array, Array]:
        """The policy's own slate, and the pool. Kept on the turn, since `chances` needs them too."""
        if turn.options is None:
            wider = pick(self.policy, scores, k + self.spare, turn)
            if is_nested(self.policy, scores):
                turn.options = wider[:k], wider
            else:
                usual = pick(self.policy, scores, k, turn)
                pool = list(dict.fromkeys(usual.tolist() + wider.tolist()))[: len(wider)]
                turn.options = usual, np.array(pool, usual.dtype)
        return turn.options

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        usual, pool = self._options(scores, k, turn)
        return turn.rng.permutation(pool)[: len(usual)] if is_at_random(self, turn) else usual

    def usual_chance(self, n_good: int) -> float:
        """Of each pick in a slate that was not drawn, if the policy's own are the first of the good."""
        return 1 - self.share + self.share / n_good

    def drawn_places(self, n_good: int, k: int, turn: Turn) -> tuple[Array, list[float]]:
        """Likewise, of a slate that was drawn: its places among the good, and their chances."""
        turn.options, none = (np.arange(k), np.arange(n_good)), Scores()
        return (places := self(none, k, turn)), self.chances(none, places, turn).tolist()

    def chances(self, scores: Scores, picks: Array, turn: Turn) -> Array:
        usual, pool = self._options(scores, len(picks), turn)
        in_pool = np.array(list(map(set(pool.tolist()).__contains__, picks.tolist())))
        own = (
            self.policy.chances(scores, picks, turn)
            if hasattr(self.policy, "chances")
            else picks == usual
        )
        return (1 - self.share) * own + self.share / len(pool) * in_pool
