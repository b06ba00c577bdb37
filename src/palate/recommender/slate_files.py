"""Many users' slates as one file, in memory that does not grow with it."""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from palate.compute import Array, cores, steps
from palate.compute.processes import forked
from palate.data.catalogue import Catalogue
from palate.data.ids import Id
from palate.data.text import text_attributes
from palate.factor.model import NO_ROWS
from palate.recommender.batches import MANY
from palate.recommender.slate import Slate
from palate.store import frames

_SLOTS_A_PART, _MOST_USERS = 100_000, 1024


class Part(NamedTuple):
    sizes: Array  # of its slates
    rows: Array
    mean: Array
    std: Array
    is_batched: bool


def write(
    path: Path,
    users: list[Id],
    k: int,
    catalogue: Catalogue,
    slates: Callable[[slice], list[Slate]],
    first_rank: int,
) -> int:
    """`slates` takes a slice of the users. Returns the number of rows."""
    frames.check_name(path)
    size = max(min(_SLOTS_A_PART // k, _MOST_USERS, max(len(users) // (4 * cores()), MANY)), 1)
    slices = [slice(start, start + size) for start in range(0, len(users) or 1, size)]
    names, described = _series(users), _described(catalogue)

    def work(some: slice) -> Part:
        found = slates(some)
        columns = [(NO_ROWS, np.empty(0), np.empty(0)), *((x.rows, x.mean, x.std) for x in found)]
        rows, mean, std = map(np.concatenate, zip(*columns, strict=True))
        return Part(
            np.array(list(map(len, found)), int), rows, mean, std, any(x.is_batched for x in found)
        )

    def frame(some: slice, part: Part) -> pl.DataFrame:
        nonlocal described
        if described.height <= part.rows.max(initial=-1):
            described = _described(catalogue)  # items were added meanwhile
        owners = np.repeat(np.arange(len(part.sizes)), part.sizes)
        ranks = first_rank + np.arange(len(owners)) - (part.sizes.cumsum() - part.sizes)[owners]
        items = {column.name: column.gather(part.rows) for column in described}
        return pl.DataFrame(
            {
                "user": names[some].gather(owners),
                "rank": ranks,
                **items,
                "mean": part.mean,
                "std": part.std,
            }
        )

    first = work(slices[0])
    # Batches fill the cores by themselves.
    rest = (work(some) for some in slices[1:]) if first.is_batched else forked(work, slices[1:])
    with contextlib.closing(rest):
        parts = itertools.chain([first], rest)
        turns = steps("Recommending", len(slices))
        return frames.write((frame(slices[at], next(parts)) for at in turns), path)


def _series(ids: list[Id]) -> pl.Series:
    is_small = all(type(id) is int and abs(id) < 2**63 for id in ids)
    return pl.Series(ids, dtype=pl.Int64) if is_small else pl.Series(list(map(str, ids)))


def _described(catalogue: Catalogue) -> pl.DataFrame:
    ids, attributes = catalogue.ids.ids[:], catalogue.attributes
    titles = (
        list(map(attributes.title, range(len(ids)))) if text_attributes(attributes.columns) else []
    )
    return pl.DataFrame(
        {
            "item": _series(ids),
            **({"title": pl.Series(titles, dtype=pl.String)} if any(titles) else {}),
        }
    )
