"""A log's column of event names."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data.event_names import DISLIKE, IGNORED, RATING, STRENGTHS, spelled
from palate.data.names import listing
from palate.data.reading import cells
from palate.data.reading.table import Table
from palate.data.scale import Scale
from palate.errors import finite

_MOST_SHOWN = 40


def scale_of_events(strengths: Mapping[str, float | None] | None) -> Scale:
    given = {spelled(str(name)): value for name, value in (strengths or {}).items()}
    ignored = [name for name, value in (dict.fromkeys(IGNORED) | given).items() if value is None]
    own = STRENGTHS | {
        name: finite(value, f"the strength of {name!r}")
        for name, value in given.items()
        if value is not None
    }
    return Scale("events", 0, max(own.values()), strengths=own, ignored=tuple(sorted(ignored)))


def passing(column: pl.Series, test: Callable[[str], bool]) -> pl.Series:
    """Each name is tested once."""
    texts = column.cast(pl.String)
    return texts.is_in(list(filter(test, texts.drop_nulls().unique())))


def counted_as(column: pl.Series, scale: Scale, names: Container[str]) -> pl.Series:
    """Which rows hold one of some events."""
    return passing(column, lambda text: scale.name_of(text) in names)


def meanings(column: pl.Series, scale: Scale) -> dict[str, str]:
    """Of the first names that are not our own."""
    texts = column.drop_nulls().unique(maintain_order=True).cast(pl.String).head(_MOST_SHOWN)
    return {text: name for text in texts if (name := scale.name_of(text)) != text.lower()}


def event_numbers(table: Table, name: str, value: str | None, scale: Scale) -> Array:
    """Each row's place in `scale.events`. A rating among other events is a like or a dislike."""
    column, known = table.frame[name].cast(pl.String), scale.events
    texts, rows = cells.factorised(column)
    if unknown := sorted(text for text in texts if scale.name_of(text) not in known):
        others = f" (nor are {listing(unknown)})" * (len(unknown) > 1)
        problem = (
            f"is not one of {', '.join(scale.strengths)}{others}; give each a number, or null to "
            "ignore it, with strengths="
        )
        table.refuse(column.is_in(unknown), column, problem)
    numbers = np.array([known.index(scale.name_of(text)) for text in texts], np.int32)[rows]
    if value and RATING not in scale.strengths:
        stars = cells.try_numbers(table.frame[value], table.point).to_numpy()
        if len(rated := np.flatnonzero((numbers == known.index(RATING)) & np.isfinite(stars))):
            own = Scale.of_ratings(stars[rated])
            numbers[rated[~own.liked(*own.interpret(stars[rated]))]] = known.index(DISLIKE)
    return numbers


def with_impressions(scale: Scale, numbers: Array, items: Array, given: bool | None) -> Scale:
    """A log is one of impressions if they can account for most other events, as one widget's cannot."""
    if given is None:
        is_shown = numbers == scale.events.index("impression")
        shown, taken = (np.bincount(items, rows) for rows in (is_shown, ~is_shown))
        given = bool(shown.any() and np.minimum(shown, taken).sum() >= 0.7 * taken.sum())
    return replace(scale, impressions=given)
