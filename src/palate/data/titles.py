"""An index of the words in titles, which forgives case, accents and partial words."""

import bisect
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from palate.compute import Array, kernel, span
from palate.compute.sorting import sorted_by
from palate.data.ids import Vocabulary

if TYPE_CHECKING:
    import polars as pl

# Letters that have no accent to strip, and apostrophes, which part no word.
_PLAIN = dict(
    zip("ßæœøłđðþıς", ["ss", "ae", "oe", "o", "l", "d", "d", "th", "i", "σ"], strict=True)
) | {"'": "", "’": ""}
MOST_WORDS = 20  # of a query
_MOST_INFIXES = 5000  # words that hold a fragment


def _words(texts: list[str]) -> pl.Series:
    import polars as pl

    plain = pl.Series(texts, dtype=pl.String).str.normalize("NFKD").str.to_lowercase()
    plain = plain.str.replace_all(r"\p{Mn}", "").str.replace_many(
        list(_PLAIN), list(_PLAIN.values())
    )
    return plain.str.extract_all(r"[\p{L}\p{M}\p{N}]+")


def words_of(query: str) -> list[str]:
    text = query.encode(errors="replace").decode()
    return list(dict.fromkeys(_words([text])[0]))[:MOST_WORDS]


class _Segment:
    """Of the titles from number `first` on. Those with word w are `titles[starts[w]:starts[w + 1]]`."""

    def __init__(self, texts: list[str], first: int) -> None:
        import polars as pl

        split, self.size = _words(texts).list.unique(), len(texts)
        lengths = split.list.len().to_numpy()
        self.lengths, flat = lengths.clip(0, 255).astype(np.uint8), split.explode().drop_nulls()
        vocabulary = flat.unique().sort()
        codes = flat.replace_strict(vocabulary, np.arange(len(vocabulary)), return_dtype=pl.Int32)
        owners = np.repeat(np.arange(first, first + len(texts), dtype=np.int32), lengths)
        self.starts, self.titles = sorted_by(
            codes.cast(pl.Int32).to_numpy(), len(vocabulary), owners
        )
        self.words: list[str] = vocabulary.to_list()
        self._joined, self._ends = (
            " ".join(self.words),
            (vocabulary.str.len_chars() + 1).cum_sum().to_numpy(),
        )

    def spans(self, word: str, anywhere: bool) -> Iterator[tuple[bool, Array]]:
        """Runs of `titles`, (n, 2): of the word itself, and then of others that start with it or hold it."""
        low, high = (bisect.bisect_left(self.words, text) for text in (word, word + "\U0010ffff"))
        middle = low + (self.words[low : low + 1] == [word])
        yield True, self.starts[[[low, middle]]]
        yield False, self.starts[[[middle, high]]]
        if anywhere:
            places = zip(
                range(_MOST_INFIXES), re.finditer(re.escape(word), self._joined), strict=False
            )
            holding = self._ends.searchsorted(
                np.array([x.start() for _, x in places], self._ends.dtype), "right"
            )
            yield False, self.starts[np.column_stack([holding, holding + 1])]


class TitleIndex:
    """It never changes. Titles are only ever added to a vocabulary, so the latest few get a segment of their own."""

    def __init__(self, titles: Vocabulary | None = None, segments: Sequence[_Segment] = ()) -> None:
        self._titles, self._segments = titles or Vocabulary(), segments
        self.lengths = np.concatenate([np.empty(0, np.uint8), *(one.lengths for one in segments)])

    def of(self, titles: Vocabulary) -> TitleIndex:
        """One for these titles, with as much of this one as still holds, as all does after a refit."""
        size, ids = len(self.lengths), titles.ids
        if titles is self._titles and len(ids) == size:
            return self
        holds = titles is self._titles or ids[:size] == self._titles.ids[:size]
        first = self._segments[0].size if self._segments and holds else 0
        first *= len(ids) - first < 1000 + first // 20
        rest = [_Segment(list(map(str, ids[first:])), first)] if len(ids) > first else []
        return TitleIndex(titles, [*self._segments[: bool(first)], *rest])

    def matches(self, words: list[str], anywhere: bool) -> Array:
        """For each title, (n, 2): how many of the words it has before one that it lacks; and how many whole."""
        counts = np.zeros((len(self.lengths), 2), np.uint8)
        for segment in self._segments:
            for place, word in enumerate(words):
                for is_whole, spans in segment.spans(word, anywhere):
                    _count(counts, segment.titles, spans, place, is_whole)
        return counts


@kernel
def _count(counts: Array, titles: Array, spans: Array, place: int, is_whole: bool) -> None:
    for run in range(len(spans)):
        for at in span(spans[run, 0], spans[run, 1]):
            title = np.uint32(titles[at])
            is_next = counts[title, 0] == place
            counts[title, 0] += is_next
            counts[title, 1] += is_next & is_whole
