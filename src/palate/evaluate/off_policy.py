"""What a policy would have earned, from another's log. See docs/guides/off-policy.md."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from palate.bandit.bandit import Bandit
from palate.bandit.logs import Logged, read_decisions
from palate.compute import Array, steps
from palate.contextual.batches import as_rows, checked_batch
from palate.data.ids import Id, as_list, plain
from palate.errors import InputError, choose, whole
from palate.reports.results import Figure

METHODS = ("ips", "snips", "dr", "direct")
_CAUTION = 1.12  # a variance that is itself estimated is too small when the value is
_FEWEST_EFFECTIVE_ROWS, _MOST_UNCOVERED, _MOST_TRAINING_ROWS = 10, 0.1, 50_000


@dataclass(frozen=True)
class Worth:
    """The expected reward of a decision. If the log cannot tell, `problem` says why, and the rest is None."""

    method: str
    value: float | None
    low: float | None
    high: float | None
    effective_sample_size: float
    largest_weight: float
    uncovered: float  # the share of the target's choices that the log never makes
    problem: str | None = None

    def __str__(self) -> str:
        if self.problem:
            return f"The log cannot say: {self.problem}."
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g}) by {self.method}"


class Weighed(NamedTuple):
    """An estimate, and what is needed to compare it with another from the same rows."""

    worth: Worth
    errors: Array | None = None  # each row's part in its error
    weights: Any = None
    reward_range: float = 0.0

    @property
    def figure(self) -> Figure | None:
        worth: Any = self.worth
        return None if worth.problem else Figure(worth.value, worth.low, worth.high)

    def less(self, other: Weighed, level: float) -> Figure:
        """The paired difference. It allows for one more reward where the two differ most."""
        assert self.figure and other.figure
        gap, low, high = astuple(self.figure.less(other.figure))
        spreads = np.array([gap - low, high - gap]) / ndtri(0.975)
        if self.errors is not None and other.errors is not None:
            n, jump = (
                len(self.errors),
                np.abs(self.weights - other.weights).max() * self.reward_range,
            )
            spreads[:] = math.sqrt(
                _CAUTION * (self.errors - other.errors).var() / n + (jump / n) ** 2
            )
        down, up = (ndtri((1 + level) / 2) * spreads).tolist()
        return Figure(gap, gap - down, gap + up)


def _numbers(values: Any, what: str, shape: tuple[int, ...] | None = None) -> Array:
    try:
        array = np.asarray(values, float)
        return (
            array
            if shape is None or array.shape == shape
            else np.broadcast_to(array.reshape(()), shape)
        )
    except TypeError, ValueError:
        raise InputError(
            f"{what} must be numbers{f' in the shape of the rewards, {shape}' if shape else ''}"
        ) from None


def _require(good: Array, values: Array, what: str, rule: str) -> None:
    if not good.all():
        at = np.unravel_index(good.argmin(), good.shape)
        raise InputError(
            f"row {at[0] + 1} (index {at[0]}): {what} is {values[at]}, and must be {rule}"
        )


def estimate(
    rewards: Any,
    logged_propensity: Any,
    target_propensity: Any = None,
    method: str = "snips",
    *,
    contexts: Any = None,
    arms: Any = None,
    target: Any = None,
    level: float = 0.95,
    seed: int = 0,
) -> Worth:
    """From each row's reward, and the chances that the two policies gave to the arm that was shown.

    For slates, pass (rows, slots) arrays; the value is then a slate's total. `dr` and `direct` also
    need `contexts`, the logged `arms`, and `target`: the target's chance for every arm, as a
    (rows, arms) matrix, a dict from arm to chance, one such dict a row, or a function from a context
    to one. With `target`, `target_propensity` may be left out.
    """
    choose(dict.fromkeys(METHODS), method, "method")
    whole(seed, "seed", 0)
    earned = _numbers(rewards, "the rewards")
    if earned.ndim not in (1, 2) or not earned.size or not 0 < level < 1:
        raise InputError(
            "the rewards must be a list, or rows of slots, and the level between 0 and 1"
        )
    _require(np.isfinite(earned), earned, "the reward", "finite")
    logged = _numbers(logged_propensity, "the logged propensities", earned.shape)
    _require((logged > 0) & (logged <= 1), logged, "the logged propensity", "above 0 and at most 1")
    never_shown, guesses = 0.0, None
    if target is not None or method in ("dr", "direct"):
        arms = None if arms is None else as_list(arms, "arms")
        if target is None or arms is None or earned.ndim > 1 or len(arms) != len(earned):
            raise InputError(
                f"{method} with target= needs arms= too, one for each reward, and dr and direct need both"
            )
        given = [{}] * len(earned) if contexts is None else as_rows(contexts)
        rows = checked_batch(given)
        if rows.size != len(earned):
            raise InputError(f"there are {rows.size} contexts for {len(earned)} rewards")
        log = Logged(given, [plain(arm) for arm in arms], earned, logged)
        names, chances = _target_matrix(target, log.arms, given)
        shown = np.array([names[str(arm)] for arm in log.arms])
        never_shown = float(np.delete(chances, np.unique(shown), axis=1).sum(axis=1).mean())
        if target_propensity is None:
            target_propensity = chances[np.arange(len(shown)), shown]
        if method in ("dr", "direct"):
            means = np.empty_like(chances)
            for fold, bandit in cross_fitted(log, "hierarchical", seed):
                found = bandit.predict(rows.take(fold), arms=list(names))
                for arm in found[0] if found else ():
                    means[fold, names[str(arm)]] = [guess[arm][0] for guess in found]
            guesses = means[np.arange(len(shown)), shown], (means * chances).sum(axis=1)
    if target_propensity is None:
        raise InputError("give the target policy's propensities, or target=")
    wanted = _numbers(target_propensity, "the target propensities", earned.shape)
    _require((wanted >= 0) & (wanted <= 1 + 1e-9), wanted, "the target propensity", "from 0 to 1")
    return weigh(earned, wanted / logged, method, guesses, never_shown, level).worth


def _target_matrix(
    target: Any, arms: list[Id], contexts: list[Any]
) -> tuple[dict[str, int], Array]:
    """Each arm's column, and the chances. A matrix's columns are arms 0, 1, …, or the sorted arms."""
    if callable(target) or isinstance(target, Mapping):
        target = [target(context) if callable(target) else target for context in contexts]
    if isinstance(target, list) and target and isinstance(target[0], Mapping):
        listed = dict.fromkeys([*map(str, arms), *(str(arm) for row in target for arm in row)])
        names, chances = (
            {name: at for at, name in enumerate(listed)},
            np.zeros((len(target), len(listed))),
        )
        for row, given in enumerate(target):
            chances[row, [names[str(arm)] for arm in given]] = _numbers(
                list(given.values()), "target="
            )
    else:
        chances, distinct = (
            _numbers(target, "target="),
            sorted(set(arms), key=lambda arm: (isinstance(arm, str), arm)),
        )
        if chances.ndim == 2 and all(
            isinstance(arm, int) and 0 <= arm < chances.shape[1] for arm in distinct
        ):
            distinct = list(range(chances.shape[1]))
        names = {str(arm): at for at, arm in enumerate(distinct)}
    if chances.shape != (len(arms), len(names)):
        raise InputError(
            f"target= must have shape {(len(arms), len(names))}, a chance for each row and arm"
        )
    totals = np.where((chances >= 0).all(axis=1), chances.sum(axis=1), np.nan)
    _require(
        np.abs(totals - 1) < 1e-4,
        totals,
        "the sum of the target's chances",
        "1, with none negative",
    )
    return names, chances


def cross_fitted(
    log: Logged, model: Any, seed: int, folds: int = 3
) -> Iterator[tuple[Array, Bandit]]:
    """Each fold's rows, with a bandit that has learned from the other folds alone."""
    order = np.random.default_rng(seed).permutation(len(log.arms))
    for fold in steps("Cross-fitting", folds):
        rest = np.delete(order, slice(fold, None, folds))[:_MOST_TRAINING_ROWS].tolist()
        bandit = Bandit(model=model, seed=seed)
        if rest:
            bandit.fit(log.take(rest))
        yield order[fold::folds], bandit


def weigh(
    rewards: Array,
    weights: Array,
    method: str,
    guesses: tuple[Array, Array] | None = None,
    never_shown: float = 0.0,
    level: float = 0.95,
    counts: Array | None = None,
) -> Weighed:
    """`guesses` are a reward model's, for the logged arm and under the target.

    `counts` are the decisions that each row stands for, in a log from which some were dropped.
    """
    n = len(rewards)
    shares = np.ones(1) if counts is None else counts / counts.mean()
    rewards, weights = rewards.reshape(n, -1), weights.reshape(n, -1)
    weights = weights if counts is None else weights * shares[:, None]
    totals, squares, largest = (
        weights.sum(axis=0),
        np.einsum("ij,ij->j", weights, weights),
        float(weights.max()),
    )
    effective = float((totals**2 / np.maximum(squares, 1e-300)).min())
    # Where the log covers the target, weights average 1. A shortfall beyond chance is what it misses.
    average = weights.mean(axis=1) if weights.shape[1] > 1 else weights[:, 0]
    shortfall, luck = (
        1 - float(average.mean()),
        4.5 * (float((average - shares).std()) / math.sqrt(n) + largest / n),
    )
    uncovered = max(never_shown, shortfall if shortfall > luck else 0.0)
    problem = None
    if uncovered > _MOST_UNCOVERED:
        problem = f"it never makes {uncovered:.0%} of the target's choices"
    elif effective < _FEWEST_EFFECTIVE_ROWS:
        problem = f"only about {effective:.0f} of its rows speak for the target"
    if problem:
        return Weighed(Worth(method, None, None, None, effective, largest, uncovered, problem))

    if method == "snips":
        by_slot = np.einsum("ij,ij->j", weights, rewards) / totals
        terms = np.einsum("ij,ij,j->i", weights, rewards - by_slot, n / totals)
        value = float(by_slot.sum())
    else:
        terms = np.einsum("ij,ij->i", weights, rewards)
        if guesses is not None and method != "ips":
            terms += shares * guesses[1] - weights[:, 0] * guesses[0]
        value = float(terms.mean())
        terms -= shares * value
    least, most = float(rewards.min()), float(rewards.max())
    if least == most:
        least, most = min(least, 0), max(most, 1)
    slots = rewards.shape[1]
    floor, ceiling = least * slots, most * slots
    jumps = [largest / n * max(gap, 0) for gap in (value / slots - least, most - value / slots)]
    low, high = _interval(value, float(terms.var()) / n, floor, ceiling, jumps, level)
    # Nothing is known about what the log misses, but that it lies in the rewards' range.
    low, high = (
        min(low, low + uncovered * (floor - low)),
        max(high, high + uncovered * (ceiling - high)),
    )
    if method == "direct" and guesses is not None:
        # The model's bias is unknown, so its interval is dr's, stretched to hold it.
        value = float(np.mean(shares * guesses[1]))
    worth = Worth(method, value, min(low, value), max(high, value), effective, largest, uncovered)
    if uncovered or method == "direct":  # neither what the log misses nor a bias is in its rows
        return Weighed(worth)
    return Weighed(worth, terms, weights, most - least)


def _interval(
    value: float, variance: float, floor: float, ceiling: float, jumps: list[float], level: float
) -> tuple[float, float]:
    """A gamma interval on the distance from the nearer end, as for a weighted count of rare events.

    `jumps` are how far down and up one more heavily weighted row could move the value. Part of that
    is added, since the rows that matter most are the likeliest to be missing.
    """
    if value - floor > ceiling - value:
        low, high = _interval(-value, variance, -ceiling, -floor, jumps[::-1], level)
        return -high, -low

    def quantile(jump: float, order: float) -> float:
        mean, spread = value - floor + jump, _CAUTION * variance + jump**2
        if mean <= 0 or spread == 0:
            return floor + mean + float(ndtri(order)) * math.sqrt(spread)
        return floor + float(gammaincinv(mean**2 / spread, order)) * spread / mean

    return quantile(-0.5 * jumps[0], (1 - level) / 2), quantile(0.5 * jumps[1], (1 + level) / 2)


def replay(bandit: Bandit, log: Any, seed: int = 0) -> Worth:
    """What a bandit that learns as it goes earns a decision, by rejection sampling. It does learn.

    A row is kept if the bandit picks the logged arm, and then with a chance in inverse proportion
    to its propensity, so that the kept rows are distributed like the bandit's own traffic.
    """
    if not isinstance(bandit, Bandit):
        raise InputError("replay takes a Bandit, and then a log")
    log = read_decisions(log)
    everything, rng = (
        list({str(arm): arm for arm in (*log.arms, *bandit.arms)}.values()),
        np.random.default_rng(seed),
    )
    chances = log.propensities / (1 if log.weights is None else log.weights / log.weights.mean())
    lucky = np.flatnonzero(rng.random(len(log.arms)) * chances < chances.min())
    kept = []
    for row in lucky.tolist():
        offered = (log.offered and log.offered[row]) or everything
        (choice,) = bandit.propose(log.contexts[row], offered, f"replay-{row}")
        if str(choice.arm) == str(log.arms[row]):
            bandit.fit(log.take([row]))
            kept.append(log.rewards[row])
    # Under full coverage each row is kept with the smallest propensity's chance.
    expected = len(log.arms) * float(chances.min())
    missing = 1 - len(kept) / expected if len(kept) < expected - 3 * math.sqrt(expected) else 0.0
    return weigh(np.array(kept or [0.0]), np.ones(max(len(kept), 1)), "replay", None, missing).worth
