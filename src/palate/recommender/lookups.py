"""Lists of items that are the same for everyone: what is trending, and what a search finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.compute import Array, kernel, span
from palate.data.catalogue import Catalogue
from palate.data.ids import Id, Vocabulary
from palate.data.text import text_attributes
from palate.data.titles import TitleIndex, words_of
from palate.errors import InputError
from palate.policies.scores import top_places
from palate.recommender.signals.trend import HALF_LIVES, TICKS
from palate.recommender.state import ModelState

_LANE = 1  # of the trend's counts
_STALE_AFTER = 1e-3  # of the events, where counts do not follow each one
_TIER = 1e9  # more users than any item has
MAX_QUERY = 1000  # characters


@dataclass(frozen=True)
class Found:
    items: list[Id]
    score: Array  # each one's recent users: all who like it, faded by how long ago they did

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


def recent_users(state: ModelState) -> Array:
    """For each item."""
    if state.ranking and (trend := state.ranking.signals.trend):
        return trend.counts[:, _LANE]
    size, (at, counts) = len(state.catalogue.ids), state.derived.get(recent_users, (-np.inf, ()))
    if state.changes - at > _STALE_AFTER * state.fitted.n_interactions:
        state.derived[recent_users] = at, counts = state.changes, _counted(state)
    return counts if len(counts) == size else np.pad(counts, (0, size - len(counts)))


def _counted(state: ModelState) -> Array:
    """On the trend's clock, which counts likes. With no times, that leaves plain popularity."""
    scale, size = state.fitted.encoding.scale, len(state.catalogue.ids)
    pairs = state.users.histories.scan()().merged(scale, size).rows
    liked = scale.liked(pairs.values, pairs.outcomes)
    _, moments, sizes = np.unique(pairs.times[liked], return_inverse=True, return_counts=True)
    half_life = max(liked.sum() / TICKS, 8) * HALF_LIVES[_LANE]
    fades = np.exp2((sizes.cumsum() - liked.sum()) / half_life)
    return np.bincount(pairs.items[liked], fades[moments], size)


def _offered(catalogue: Catalogue, where: Mapping[str, Any] | None) -> Array:
    return (
        catalogue.available & catalogue.matching(where).mask
        if where is not None
        else catalogue.available
    )


def _found(state: ModelState, rows: Array, scores: Array) -> Found:
    return Found(
        [state.catalogue.ids.ids[row] for row in rows.tolist()], scores[rows].astype(float)
    )


def trending(state: ModelState, k: int, where: Mapping[str, Any] | None) -> Found:
    counts = recent_users(state)
    rows = np.flatnonzero(_offered(state.catalogue, where) & (counts > 0))
    return _found(state, rows[top_places(counts[rows], k)], counts)


def titles_of(catalogue: Catalogue) -> tuple[Vocabulary, Array, Array]:
    """Titles, or else descriptions, or else ids; and rows beside the number of theirs."""

    def work_out() -> tuple[Vocabulary, Array, Array]:
        rows, columns = np.arange(len(catalogue.ids), dtype=np.int32), catalogue.attributes.columns
        for name in text_attributes(columns):
            if labels := columns[name].labels:
                places, numbers = columns[name].entries(rows)
                return labels, places.astype(np.int32), numbers
        return catalogue.ids, rows, rows

    return catalogue.remembered(titles_of, work_out)


def search(
    state: ModelState, index: TitleIndex, query: Any, k: int, where: Mapping[str, Any] | None
) -> Found:
    """Titles with every word: the very title first, then whole words before parts, and then the popular."""
    if not isinstance(query, str) or len(query) > MAX_QUERY:
        raise InputError(f"a search is text of up to {MAX_QUERY} characters, not {query!r:.60}")
    catalogue, words, counts = state.catalogue, words_of(query), recent_users(state)
    titles, rows, numbers = titles_of(catalogue)
    index = index.of(titles)
    offered, own = _offered(catalogue, where), catalogue.ids.rows.get(query.strip())
    found = [] if own is None or not offered[own] else [own]
    for anywhere in (False, True) if words and len(titles) else ():
        if len(set(found)) < k:
            matches = index.matches(words, anywhere)
            found += _best(
                matches,
                index.lengths,
                len(words),
                rows,
                numbers,
                offered,
                counts,
                min(k, len(rows)),
            ).tolist()
    return _found(state, np.array(list(dict.fromkeys(found))[:k], int), counts)


@kernel
def _best(
    matches: Array,
    lengths: Array,
    n_words: int,
    rows: Array,
    numbers: Array,
    offered: Array,
    counts: Array,
    k: int,
) -> Array:
    best, values, found, bar = np.empty(k + 1, np.int64), np.empty(k + 1), 0, 0.0
    for at in span(0, len(rows) if k else 0):
        # Whether a title matches is unpredictable, so there is no branch on it.
        title, row = np.uint32(numbers[at]), np.uint32(rows[at])
        whole, length = matches[title, 1], lengths[title]
        value = (
            _TIER * (1 + whole + (whole == length) * (whole == n_words))
            + counts[row]
            - 1e-5 * length
        )
        value *= (matches[title, 0] == n_words) & offered[row]
        if value > bar:
            place = found
            while place and values[place - 1] < value:
                best[place], values[place] = best[place - 1], values[place - 1]
                place -= 1
            best[place], values[place], found = row, value, min(found + 1, k)
            bar = values[k - 1] if found == k else bar
    return best[:found]
