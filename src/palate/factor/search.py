"""Exact top-k over item vectors without a full scan.

|f·w| ≤ ‖f‖‖w‖, and a posterior's sd never exceeds the prior's, which is ‖f‖. Items are grouped
into tiers of like norm, and a tier or an item whose bound cannot reach the k-th best so far is
passed over. Within a tier items keep their order in memory, so flat norms cost one scan. A large
catalogue is scanned in one byte a number, and only items within rounding of the best are read in full.
"""

import math

import numpy as np

from palate import gaussian
from palate.compute import Array, inline, kernel, span

# The columns of an item table.
OFFSET, NORM, VARIANCE, NOISE, UNOBSERVED_WEIGHT = range(5)
_SLACK = 1 + 1e-5  # room for rounding in float32
_CACHE = 2 << 20  # bytes
_WOBBLE_LIMIT = math.sqrt(12)


def make_tiers(table: Array) -> tuple[Array, Array]:
    """The order of the scan, and for each tier its end and largest offset, norm and variance."""
    norms = table[:, NORM]
    # An octave a tier, with the median in the middle of one, so that a flat catalogue is one tier.
    middle = float(np.median(norms)) + 1e-30 if len(norms) else 1.0
    tier = np.rint(np.log2(middle / (norms + 1e-30))).clip(-60, 60).astype(np.int8)
    order = np.argsort(tier, kind="stable").astype(np.int32)
    starts = np.flatnonzero(np.diff(tier[order], prepend=-100))
    largest = np.maximum.reduceat(table[order, :3], starts) if len(order) else table[:, :3]
    return order, np.column_stack([np.append(starts[1:], len(order))[: len(starts)], largest])


def make_sketch(vectors: Array, table: Array) -> Array:
    """Each vector in 127ths of its norm. Empty if the vectors themselves fit in cache."""
    sketch = np.empty(vectors.shape if vectors.nbytes > _CACHE else (0, 0), np.int8)
    for start in range(0, len(sketch), 4096):
        at = slice(start, start + 4096)
        sketch[at] = np.rint(vectors[at] * (127 / (table[at, NORM, None] + 1e-30)))
    return sketch


def one_tier(size: int) -> Array:
    return np.array([[size, 1e30, 1e30, 1e30]])


@inline
def wobble(salt: int, item: int) -> float:
    """An item's own near-normal draw: four uniforms from a hash, so it has a bound and no state."""
    bits = np.uint64(salt) + np.uint64(item + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    total = 0.0
    for shift in (0, 16, 32, 48):
        total += float((bits >> np.uint64(shift)) & np.uint64(0xFFFF))
    return (total / 0xFFFF - 2) * math.sqrt(3)


@inline
def dot(vectors: Array, item: int, weights: Array) -> float:
    total = np.float32(0)
    for factor in span(0, len(weights)):
        total += np.float32(vectors[item, factor]) * weights[factor]
    return total  # type: ignore[return-value]


@inline
def _bonus(user_var: float, item_variance: float, user: float, item: float, log: float) -> float:
    if log:
        return log * math.log(user_var + item_variance + 1e-300) / 2
    return math.sqrt(user * user * user_var + item * item * item_variance) if user or item else 0.0


@kernel
def _narrow(weights: Array) -> Array:
    narrow = np.empty(len(weights), np.float32)
    for factor in range(len(weights)):
        narrow[factor] = weights[factor]
    return narrow


@kernel
def best(
    vectors: Array,
    table: Array,
    sketch: Array,
    order: Array,
    tiers: Array,
    allowed: Array,
    barred: Array,
    belief: Array,
    k: int,
    user: float,
    item: float,
    log: float,
    salt: int,
) -> Array:
    """The top k by mean plus bonus. With a `salt`, each item's own uncertainty is drawn instead."""
    weights = _narrow(gaussian.mean(belief))
    reach = math.sqrt(dot(weights.reshape(1, -1), 0, weights)) * _SLACK
    rounding = 0.501 * np.abs(weights).sum() if len(sketch) else 0.0
    out = np.zeros(len(table), np.bool_)
    for row in barred:
        if row < len(out):
            out[row] = True
    k = min(k, len(order))
    picks, values, work = np.empty(k, np.int32), np.empty(k), np.empty(len(weights))
    found, bar, end = 0, -np.inf, 0
    plain = not (user or item or log or salt)
    bound_item = _WOBBLE_LIMIT if salt else item
    for tier in range(len(tiers)):
        start, end = end, int(tiers[tier, 0])
        most = _bonus(tiers[tier, 2] ** 2 * _SLACK, tiers[tier, 3], user, bound_item, log)
        if tiers[tier, 1] + tiers[tier, 2] * reach + most < bar:
            continue
        for place in span(start, end):
            row = np.uint32(order[place])
            norm, value = table[row, NORM], float(table[row, OFFSET])
            if value + norm * reach + most < bar or out[row] or not allowed[row]:
                continue
            if len(sketch):
                at_most = norm * (dot(sketch, row, weights) + rounding) / 127  # type: ignore[arg-type]
                if value + at_most + most < bar:
                    continue
            value += dot(vectors, row, weights)  # type: ignore[arg-type]
            if not plain:
                item_variance = table[row, VARIANCE]
                if salt:
                    value += math.sqrt(item_variance) * wobble(salt, row)  # type: ignore[arg-type]
                elif value + _bonus(norm * norm * _SLACK, item_variance, user, item, log) >= bar:
                    user_var = gaussian.variance(belief, vectors[row], work) if user or log else 0.0
                    value += _bonus(user_var, item_variance, user, item, log)
                else:
                    continue
            if value < bar or (value == bar and row > picks[k - 1]):
                continue
            at = min(found, k - 1)
            while at and (values[at - 1], row) < (value, np.uint32(picks[at - 1])):
                picks[at], values[at] = picks[at - 1], values[at - 1]
                at -= 1
            picks[at], values[at] = row, value
            found = min(found + 1, k)
            if found == k:
                bar = values[k - 1]
    return picks[:found]


@kernel
def means(vectors: Array, table: Array, items: Array, weights: Array, salt: int) -> Array:
    narrow, scores = _narrow(weights), np.empty(len(items))
    for place, item in enumerate(items):
        scores[place] = float(table[item, OFFSET]) + dot(vectors, item, narrow)
        if salt:
            scores[place] += math.sqrt(table[item, VARIANCE]) * wobble(salt, item)
    return scores


@kernel
def moments(vectors: Array, table: Array, items: Array, belief: Array) -> Array:
    narrow, work = _narrow(gaussian.mean(belief)), np.empty(belief.shape[1])
    found = np.empty((2, len(items)))
    for place, item in enumerate(items):
        found[0, place] = float(table[item, OFFSET]) + dot(vectors, item, narrow)
        found[1, place] = gaussian.variance(belief, vectors[item], work) + table[item, VARIANCE]
    return found


@kernel
def add_wobbles(scores: Array, offsets: Array, sds: Array, salts: Array) -> None:
    """To a row of items' scores for each salt."""
    for row, salt in enumerate(salts):
        for at in span(0, len(sds)):
            scores[row, at] += offsets[at] + sds[at] * np.float32(wobble(salt, np.int64(at)))  # type: ignore[arg-type]


@kernel
def wobbles(salt: int, items: Array) -> Array:
    return np.array([wobble(salt, item) for item in items])
