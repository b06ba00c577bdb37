"""Lists of items that are the same for everyone: what is trending, and what a search finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.data.catalogue import Catalogue
from palate.data.filters import Matches
from palate.data.ids import Id, Vocabulary
from palate.data.text import text_attributes
from palate.data.titles import TitleIndex, words_of
from palate.errors import InputError
from palate.policies.scores import top_places
from palate.recommender.state import ModelState

_LANE = 1  # of the trend's counts
_TIER = 1e9  # more users than any item has
MAX_QUERY = 1000  # characters


@dataclass(frozen=True)
class Found:
    items: list[Id]
    score: Array  # each one's recent users: all who like it, faded by how long ago they did
    notes: list[str]  # on values in `where` that no item has

    def __iter__(self) -> Iterator[Id]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


def recent_users(state: ModelState) -> Array:
    """For each item."""
    return state.trend().counts[:, _LANE]


def _offered(catalogue: Catalogue, where: Mapping[str, Any] | None) -> Matches:
    if where is None:
        return Matches(catalogue.available, ())
    mask, notes = catalogue.matching(where)
    return Matches(mask & catalogue.available, notes)


def _found(state: ModelState, rows: list[int], scores: Array, notes: tuple[str, ...]) -> Found:
    return Found(
        [state.catalogue.ids.ids[row] for row in rows], scores[rows].astype(float), list(notes)
    )


def trending(state: ModelState, k: int, where: Mapping[str, Any] | None) -> Found:
    counts, (offered, notes) = recent_users(state), _offered(state.catalogue, where)
    rows = np.flatnonzero(offered & (counts > 0))
    return _found(state, rows[top_places(counts[rows], k)].tolist(), counts, notes)


class Titles(NamedTuple):
    """Row `rows[i]` has the title `texts.ids[numbers[i]]`."""

    texts: Vocabulary
    rows: Array
    numbers: Array


def titles_of(catalogue: Catalogue) -> dict[str, Titles]:
    """By attribute: each item's title, or else its description. If none has either, ids."""

    def work_out() -> dict[str, Titles]:
        rows, columns, found = (
            np.arange(len(catalogue.ids), dtype=np.int32),
            catalogue.attributes.columns,
            {},
        )
        for name in text_attributes(columns):
            places, numbers = columns[name].entries(rows)
            if (labels := columns[name].labels) and len(places):
                found[name], rows = Titles(labels, rows[places], numbers), np.delete(rows, places)
        return found or {"": Titles(catalogue.ids, rows, rows)}

    return catalogue.remembered(titles_of, work_out)


def indexed(titles: dict[str, Titles], old: dict[str, TitleIndex]) -> dict[str, TitleIndex]:
    return {name: (old.get(name) or TitleIndex()).of(own.texts) for name, own in titles.items()}


def search(
    state: ModelState,
    indexes: dict[str, TitleIndex],
    query: Any,
    k: int,
    where: Mapping[str, Any] | None,
) -> Found:
    """Titles with every word: the very title first, then whole words before parts, and then the popular."""
    if not isinstance(query, str) or len(query) > MAX_QUERY:
        raise InputError(f"a search is text of up to {MAX_QUERY} characters, not {query!r:.60}")
    catalogue, words, counts = state.catalogue, words_of(query), recent_users(state)
    titles, (offered, notes) = titles_of(catalogue), _offered(catalogue, where)
    own, indexes = catalogue.ids.rows.get(query.strip()), indexed(titles, indexes)

    def best(name: str, anywhere: bool) -> tuple[Array, Array]:
        index, (_, rows, numbers) = indexes[name], titles[name]
        matches = index.matches(words, anywhere)
        return _best(
            matches, index.lengths, len(words), rows, numbers, offered, counts, min(k, len(rows))
        )

    found = [] if own is None or not offered[own] else [own]
    for anywhere in (False, True) if words else ():
        if len(set(found)) < k:
            rows, values = map(
                np.concatenate, zip(*(best(name, anywhere) for name in titles), strict=True)
            )
            found += rows[top_places(values, k)].tolist()
    return _found(state, list(dict.fromkeys(found))[:k], counts, notes)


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
) -> tuple[Array, Array]:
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
    return best[:found], values[:found]
