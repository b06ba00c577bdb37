"""Content: the cosine of items' TF-IDF vectors, over their attributes and words."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, cached_property, kernel, span
from palate.data.attributes import Attributes, is_title
from palate.data.column import Column
from palate.data.ids import distinct
from palate.data.interactions import tag

COLUMNS = 2  # with the whole history, and with its recent part
_WORD, _MOST_WORDS = re.compile(r"[^\W_]+"), 100  # of one cell


class Vectors(NamedTuple):
    """Item i has the `weights` of `terms[starts[i]:starts[i + 1]]`, of length 1 if it has any."""

    starts: Array
    terms: Array
    weights: Array
    n_terms: int

    def state(self) -> list[Any]:
        """They are replaced and never changed, so they need no copies."""
        return list(self)


NO_VECTORS = Vectors(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), 0)


@dataclass(eq=False)
class Content:
    """An item is described once: by a fit, or when it is added."""

    terms: list[int]  # each one's `tag`, so that a file does not hold the words twice
    idf: Array  # of the terms that the fit saw
    n_described: int  # by the fit
    vectors: Vectors = NO_VECTORS

    @classmethod
    def fit(cls, attributes: Attributes, n_items: int) -> "Content":
        content = cls([], np.empty(0), 0)
        content.describe(attributes, n_items, learn=True)
        return content

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {term: number for number, term in enumerate(self.terms)}

    def _number(self, term: str) -> int:
        number = self._numbers.setdefault(hashed := tag(term), len(self.terms))
        if number == len(self.terms):
            self.terms.append(hashed)
        return number

    def describe(self, attributes: Attributes, n_items: int, learn: bool = False) -> None:
        """The items after those that are here already."""
        old = self.vectors
        rows = np.arange(len(old.starts) - 1, n_items)
        labelled, given = [(rows[:0], old.terms[:0])], []
        for name, column in attributes.columns.items():
            places, values = column.entries(rows)
            if len(places) and values.ndim == 2 and values.shape[1] > 1:
                given.append(self._dimensions(name, places, np.nan_to_num(values)))
            elif len(places):
                labelled.append(self._terms(name, column, places, values))
        places, terms = map(np.concatenate, zip(*labelled, strict=True))
        places, terms = np.divmod(distinct(places << 32 | terms), 1 << 32)
        if learn:
            self.n_described = int(np.count_nonzero(np.bincount(places)))
            self.idf = np.log(
                (1 + self.n_described) / (1 + np.bincount(terms, minlength=len(self.terms) or 1))
            )
        rarest = np.log(2 + self.n_described)
        idf = np.where(terms < len(self.idf), self.idf.take(terms, mode="clip"), rarest)
        parts = [(at, of, _unit(at, weights)) for at, of, weights in [(places, terms, idf), *given]]
        places, terms, weights = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(places, kind="stable")
        self.vectors = Vectors(
            np.append(old.starts, old.starts[-1] + np.bincount(places, None, len(rows)).cumsum()),
            np.append(old.terms, terms[order].astype(np.int32)),
            np.append(old.weights, _unit(places, weights)[order].astype(np.float32)),
            len(self.terms),
        )

    def _dimensions(self, name: str, places: Array, values: Array) -> tuple[Array, Array, Array]:
        terms = [self._number(f"{name}[{at}]") for at in range(values.shape[1])]
        return np.repeat(places, len(terms)), np.tile(terms, len(places)), values.ravel()

    def _terms(
        self, name: str, column: Column, places: Array, values: Array
    ) -> tuple[Array, Array]:
        """Each distinct cell is split once."""
        cells, inverse = np.unique(
            values.ravel() if column.labels else _binned(values), return_inverse=True
        )
        texts = [str(column.labels.ids[x]) if column.labels else repr(x) for x in cells.tolist()]
        split = [list(map(self._number, _split(name, text))) for text in texts]
        sizes, terms = (
            np.array(list(map(len, split))),
            np.fromiter((t for own in split for t in own), int),
        )
        each = sizes[inverse]
        within = np.arange(each.sum()) - np.repeat(each.cumsum() - each, each)
        return np.repeat(places, each), terms[
            np.repeat((sizes.cumsum() - sizes)[inverse], each) + within
        ]

    def is_familiar(self, items: Array) -> Array:
        """Whether each has any term that the fit saw."""
        seen = np.arange(self.vectors.n_terms) < len(self.idf) * bool(self.n_described)
        return cosines(self.vectors, seen.astype(np.float32), items) != 0

    def similarity(self, items: Array, weights: Array, others: Array) -> Array:
        """The cosine of a weighted sum of items with each of some others."""
        return cosines(self.vectors, profile(self.vectors, items, weights), others)


def _split(name: str, text: str) -> list[str]:
    """Text is its words, whichever attribute has them. Any other label is a term by itself."""
    if is_title(name) or " " in text:
        return _WORD.findall(text.casefold())[:_MOST_WORDS]
    return [f"{name}={text.casefold()}"]


def _binned(numbers: Array) -> Array:
    """A whole number may be a code or a year. Others are alike within half an octave."""
    numbers = numbers.ravel()
    if (numbers % 1 == 0).all():
        return numbers
    return np.sign(numbers) * 2 ** (np.round(2 * np.log2(np.abs(numbers) + 1e-30)) / 2)


def _unit(places: Array, weights: Array) -> Array:
    return weights / np.sqrt(np.bincount(places, weights.astype(float) ** 2) + 1e-30)[places]


@kernel
def profile(vectors: Vectors, items: Array, weights: Array) -> Array:
    """A weighted sum of items' vectors, scaled to length 1."""
    total, square = np.zeros(vectors.n_terms, np.float32), np.float32(1e-30)
    for place, item in enumerate(items):
        if weights[place] > 0 and item + 1 < len(vectors.starts):
            for at in span(vectors.starts[item], vectors.starts[item + 1]):
                total[np.uint32(vectors.terms[at])] += weights[place] * vectors.weights[at]
    for term in span(0, len(total)):
        square += total[term] * total[term]
    scale = np.float32(1 / np.sqrt(square))
    for term in span(0, len(total)):
        total[term] *= scale
    return total


@kernel
def cosines(vectors: Vectors, profile: Array, items: Array) -> Array:
    found = np.empty(len(items), np.float32)
    for place, item in enumerate(items):
        total = np.float32(0)
        for at in span(vectors.starts[item], vectors.starts[item + 1]):
            total += vectors.weights[at] * profile[np.uint32(vectors.terms[at])]
        found[place] = total
    return found
