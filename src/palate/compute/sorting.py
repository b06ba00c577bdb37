"""The counting sort that groups interactions by user or by item, and selection of the largest."""

from typing import Any

import numpy as np

from palate.compute.kernels import Array, kernel, span
from palate.compute.threads import spread

_WORTH_THREADS = 50_000
_SHORT_RUN = 100  # up to which insertion is the quickest sort
_TIE = 512  # steps of a float32


def sorted_by(keys: Array, size: int, *fields: Array) -> tuple[Any, ...]:
    """Where the run of each key below `size` starts, and then each field in that order. Stable."""
    keys = np.require(keys, np.int32, "C")
    starts = _starts(keys, size)

    def arrange(field: Array) -> Array:
        # NumPy asks for huge pages and Numba does not, which halves the time of scattered writes.
        out = np.empty(len(keys), field.dtype)
        _scatter(starts.copy(), keys, field, out)
        return out

    many = len(keys) > _WORTH_THREADS
    return starts, *(spread(arrange, list(fields)) if many else map(arrange, fields))


def group(keys: Array, size: int) -> tuple[Array, Array]:
    """Where each key's run starts, and the order that makes the runs."""
    return sorted_by(keys, size, np.arange(len(keys), dtype=np.int32))


@kernel
def sort_runs(starts: Array, keys: Array, field: Array) -> None:
    """Put a field in the order of its keys within each run. Stable."""
    for run in range(len(starts) - 1):
        start, stop = starts[run], starts[run + 1]
        if stop - start > _SHORT_RUN:
            field[start:stop] = field[start:stop][np.argsort(keys[start:stop], kind="mergesort")]
            continue
        for at in range(start + 1, stop):
            key, cell, place = keys[at], field[at], at
            while place > start and keys[place - 1] > key:
                keys[place], field[place] = keys[place - 1], field[place - 1]
                place -= 1
            keys[place], field[place] = key, cell


def runs(starts: Array, keys: Array) -> tuple[Array, Array]:
    """Where some keys' runs would start by themselves, and their places."""
    sizes = starts[keys + 1] - starts[keys]
    own = np.append(0, sizes.cumsum())
    return own, np.repeat(starts[keys] - own[:-1], sizes) + np.arange(own[-1])


@kernel
def _starts(keys: Array, size: int) -> Array:
    counts = np.zeros(size + 1, np.int64)
    for entry in span(0, len(keys)):
        counts[np.uint32(keys[entry] + 1)] += 1
    for key in range(size):
        counts[key + 1] += counts[key]
    return counts


@kernel
def _scatter(places: Array, keys: Array, field: Array, out: Array) -> None:
    for entry in span(0, len(keys)):
        key = np.uint32(keys[entry])
        out[np.uint64(places[key])] = field[entry]
        places[key] += 1


@kernel
def largest(values: Array, k: int) -> Array:
    """The places of the k largest positive float32s, ascending. Ties, to one part in 10,000, go to the earlier."""
    width = 32 + 2 * k
    if len(values) < 4 * width:
        return _largest(values, k)
    # Laid out in rows, the k-th largest of the columns' maxima is a bar that few values reach.
    bits, maxima = values.view(np.int32), np.zeros(width, np.int32)
    for start in range(0, len(bits) - width + 1, width):
        row = bits[start : start + width]
        for at in span(0, width):
            maxima[at] = max(maxima[at], row[at])
    best = _largest(maxima.view(np.float32), k)
    bar = 0x7F800000 if len(best) == k else 1
    for column in best:
        bar = min(bar, maxima[column] - 2 * _TIE)
    places, some, found = np.empty(len(bits), np.int32), np.empty(len(bits), np.float32), 0
    for at in span(0, len(bits)):
        if bits[at] >= bar:
            places[found], some[found] = at, values[at]
            found += 1
    best = _largest(some[:found], k)
    for rank in range(len(best)):
        best[rank] = places[best[rank]]
    return best


@kernel
def _largest(values: Array, k: int) -> Array:
    """It bisects on their bits, and counting above a bar vectorises as partitioning does not."""
    bits, places = values.view(np.int32), np.empty(min(k, len(values)) + 1, np.int32)
    low, high, above, bar = 0, 0x7F800000, 0, 0
    while high - low > _TIE:
        count, narrow = np.int32(0), np.int32(bar)
        for at in span(0, len(bits)):
            count = np.int32(count + (bits[at] > narrow))
        if count == k or (count < k and bar == 0):
            high, above = bar, k
            break
        low, high, above = (bar, high, above) if count > k else (low, bar, int(count))
        bar = (low + high) >> 1
    found, ties = 0, k - above
    for at in span(0, len(bits)):
        is_tied = (bits[at] > low) & (bits[at] <= high) & (ties > 0)
        places[found] = at
        found, ties = found + ((bits[at] > high) | is_tied), ties - is_tied
    return places[:found]
