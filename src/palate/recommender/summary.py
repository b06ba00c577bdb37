"""What a fit found, in words."""

import numpy as np

from palate.data.attributes import Records
from palate.data.ids import Vocabulary
from palate.errors import InputError
from palate.recommender.fitted import FittedModel
from palate.recommender.training import TrainingData

_LEAST_TASTE = 0.005  # the variance of items' slopes, as a share of the noise


def unmatched(role: str, table: Records | None, ids: Vocabulary) -> list[str]:
    """Notes on the ids that a table of items or users and the log do not share."""
    if table is None:
        return []
    notes, matched = [], int((ids.find(table.ids) >= 0).sum())
    if not matched:
        raise InputError(
            f"no id in the {role} table is in the log: the table has ids like "
            f"{table.ids[:3]}, and the log {ids.ids[:3]}"
        )
    if missing := len(ids) - matched:
        fate = "inform the fit but are not offered" if role == "item" else "have no features"
        notes.append(f"{missing:,} of the log's {role}s are not in the {role} table: they {fate}")
    if extra := len(table.ids) - matched:
        notes.append(f"{extra:,} of the {role} table's ids are not in the log: they start as new")
    return notes


def summarise(fitted: FittedModel, data: TrainingData, notes: list[str]) -> tuple[str, bool]:
    """The summary, and whether any of it is worth a warning."""
    items, scale, users = (
        data.pairs.rows.items,
        data.encoding.scale,
        np.count_nonzero(data.pairs.counts),
    )
    size = f"fitted {len(items):,} rows, {users:,} users and {len(fitted.warm):,} items"
    if fitted.factors:
        slopes = fitted.loadings()[items[:: 1 + len(items) // 5000], 1:]
        size += f" at rank {slopes.shape[1]}"
        # Users must differ by more than how much they like everything.
        if slopes.var(axis=0).sum() <= _LEAST_TASTE * fitted.posterior.output.noise:
            notes = [
                *notes,
                "learned no personal taste from this log: all users get the same order",
            ]
    values = (
        scale.describe_like() if scale.values == "none" and not data.has_log else scale.describe()
    )
    lines = size, f"values: {values}", *notes
    return "\n".join(f"{line[0].upper()}{line[1:]}." for line in lines), bool(notes)
