"""Content: the cosine of items' TF-IDF over their attributes and words, and of any vectors that they have."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel, span
from palate.data.attributes import Attributes
from palate.data.column import Column
from palate.data.ids import distinct
from palate.data.interactions import tag
from palate.data.names import is_title
from palate.factor.search import dot

COLUMNS = 2  # with the whole history, and with its recent part
MOST_EVENTS = 200  # of a history, the latest
_WORD, _MOST_WORDS = re.compile(r"[^\W_]+"), 100  # of one cell


class Vectors(NamedTuple):
    """Item i has the `weights` of `terms[starts[i]:starts[i + 1]]`, and then `dense[i] * scales[i]`.

    Together they have length 1, if it has any.
    """

    starts: Array
    terms: Array
    weights: Array
    n_terms: int
    dense: Array  # int8
    scales: Array

    @property
    def is_empty(self) -> bool:
        return not (self.n_terms or self.dense.size)

    def state(self) -> list[Any]:
        """They are replaced and never changed, so they need no copies."""
        return list(self)


_NONE = np.empty(0, np.float32)
NO_VECTORS = Vectors(
    np.zeros(1, np.int64), np.empty(0, np.int32), _NONE, 0, np.empty((0, 0), np.int8), _NONE
)


@dataclass(eq=False)
class Content:
    """An item is described once: by a fit, or when it is added."""

    terms: list[int]  # each one's `tag`, so that a file does not hold the words twice
    idf: Array  # of the terms that the fit saw
    n_described: int  # by the fit
    vectors: Vectors = NO_VECTORS
    centres: dict[str, Array] = field(default_factory=dict)  # of the attributes that are vectors

    @classmethod
    def fit(cls, attributes: Attributes, n_items: int) -> Content:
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
        labelled, given = [(rows[:0], old.terms[:0])], {}
        for name, column in attributes.columns.items():
            places, values = column.entries(rows)
            if len(places) and values.ndim == 2 and values.shape[1] > 1:
                given[name] = places, np.nan_to_num(values)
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
        weights, dense = _unit(places, idf), self._dense(given, len(rows), learn)
        lengths = np.bincount(places, weights**2, len(rows)) + np.einsum("ij,ij->i", dense, dense)
        lengths, steps = np.sqrt(lengths + 1e-30), np.abs(dense).max(axis=1, initial=0) / 127
        dense = np.rint(dense / (steps[:, None] + np.float32(1e-30))).astype(np.int8)
        self.vectors = Vectors(
            np.append(old.starts, old.starts[-1] + np.bincount(places, None, len(rows)).cumsum()),
            np.append(old.terms, terms.astype(np.int32)),
            np.append(old.weights, (weights / lengths[places]).astype(np.float32)),
            len(self.terms),
            np.vstack(
                [np.pad(old.dense, ((0, 0), (0, dense.shape[1] - old.dense.shape[1]))), dense]
            ),
            np.append(old.scales, (steps / lengths).astype(np.float32)),
        )

    def _dense(self, given: dict[str, tuple[Array, Array]], size: int, learn: bool) -> Array:
        """Side by side, each at length 1. What all items share says nothing, so a fit takes off their mean."""
        for name, (_, values) in given.items():
            self.centres.setdefault(name, learn * values.sum(axis=0) / np.float32(len(values) + 10))
        blocks = [np.empty((size, 0), np.float32)]
        for name, centre in self.centres.items():
            blocks.append(np.zeros((size, len(centre)), np.float32))
            if name in given:
                places, values = given[name][0], given[name][1] - centre
                values /= np.abs(values).max(axis=1, keepdims=True) + 1e-30
                blocks[-1][places] = values / (
                    np.linalg.norm(values, axis=1, keepdims=True) + 1e-30
                )
        return np.hstack(blocks)

    def is_described(self, item: int) -> bool:
        return bool(
            self.vectors.starts[item + 1] > self.vectors.starts[item] or self.vectors.scales[item]
        )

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
        """Whether each has any term or vector that the fit saw."""
        seen = np.arange(self.vectors.n_terms) < len(self.idf) * bool(self.n_described)
        found = cosines(self.vectors, seen.astype(np.float32), items) != 0
        return (
            found | (self.vectors.scales[items] > 0)
            if any(map(np.any, self.centres.values()))
            else found
        )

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
def weighted_sum(vectors: Vectors, items: Array, weights: Array) -> Array:
    total = np.zeros(vectors.n_terms + vectors.dense.shape[1], np.float32)
    dense = total[vectors.n_terms :]
    for place, item in enumerate(items):
        if weights[place] != 0 and item + 1 < len(vectors.starts):
            for at in span(vectors.starts[item], vectors.starts[item + 1]):
                total[np.uint32(vectors.terms[at])] += weights[place] * vectors.weights[at]
            weight = np.float32(weights[place] * vectors.scales[item])
            for at in span(0, len(dense)):
                dense[at] += weight * np.float32(vectors.dense[item, at])
    return total


@kernel
def profile(vectors: Vectors, items: Array, weights: Array) -> Array:
    """A sum of items' vectors by any positive weights, scaled to length 1."""
    total, square = weighted_sum(vectors, items, np.maximum(weights, 0)), np.float32(1e-30)
    for term in span(0, len(total)):
        square += total[term] * total[term]
    scale = np.float32(1 / np.sqrt(square))
    for term in span(0, len(total)):
        total[term] *= scale
    return total


@kernel
def cosines(vectors: Vectors, profile: Array, items: Array) -> Array:
    found, dense = np.empty(len(items), np.float32), profile[vectors.n_terms :]
    for place, item in enumerate(items):
        total = np.float32(vectors.scales[item] * dot(vectors.dense, item, dense))
        for at in span(vectors.starts[item], vectors.starts[item + 1]):
            total += vectors.weights[at] * profile[np.uint32(vectors.terms[at])]
        found[place] = total
    return found
