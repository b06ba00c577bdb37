"""A signal of someone's own: a table from item to item. See docs/guides/extending.md."""

from typing import Any

import numpy as np

from palate.data.ids import Id
from palate.errors import InputError
from palate.recommender.signals import links
from palate.recommender.signals.links import NO_LINKS, Links
from palate.recommender.signals.timeline import Likes, Timelines


def fit(model: Any, timelines: Timelines, ids: list[Id]) -> Links:
    """Each item keeps its strongest links, as in the built-in tables."""
    if not hasattr(model, "signal"):
        return NO_LINKS
    import scipy.sparse

    likes = Likes(*map(np.array, timelines.likes))  # which it may then change
    given, size = model.signal(likes, ids[:]), len(ids)
    if getattr(given, "shape", None) != (size, size):
        found = getattr(given, "shape", type(given).__name__)
        raise InputError(f"a signal must be a matrix of {size:,} by {size:,} items, not {found}")
    table = scipy.sparse.coo_array(given).tocsr().tocoo()  # with any repeated cells added up
    if not np.isfinite(table.data).all():
        raise InputError("a signal must hold finite numbers")
    kept = (table.data > 0) & (table.row != table.col)
    if not kept.any():
        raise InputError("a signal must have some entries above 0, off its diagonal")
    sources, targets, values = table.row[kept], table.col[kept], table.data[kept].astype(float)
    order = np.lexsort((-values, sources))
    firsts = sources[order].searchsorted(sources[order])
    kept = np.arange(len(order)) - firsts < links.width(size)
    order, tops = order[kept], values[order[firsts[kept]]]
    roots = np.rint(255 * np.sqrt(values[order] / tops)).astype(np.uint32)
    units = np.zeros(size, np.float32)
    units[sources[order]] = np.sqrt(tops / values.max()) / 255
    starts = np.append(0, np.bincount(sources[order], minlength=size).cumsum())
    return Links(starts, targets[order].astype(np.uint32) << 8 | roots, units)
