"""What a fit found, in words."""

import numpy as np

from palate.data.attributes import Records
from palate.data.ids import Vocabulary
from palate.data.log import REPEATS
from palate.errors import InputError
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.ranking.stages import KNOWN, NEWCOMER
from palate.recommender.reasons import period_in_words
from palate.recommender.state import ModelState
from palate.recommender.training_data import TrainingData

_LEAST_TASTE = 0.005  # the variance of items' slopes, as a share of the noise
_PERSONAL = {
    "neighbours": "what people with the same items like",
    "regression": "the closest ties among popular items",
    "order": "what comes next after an item",
    "baskets": "what goes in one basket",
    "custom": "your own signal",
    "content": "items' descriptions",
    "repeats": "each user's own repeats",
}
_SIGNALS = _PERSONAL | {
    "taste": "broad taste",
    "recency": "the taste of the latest visits",
    "trend": "what is popular lately",
    "popularity": "overall popularity",
}
_WORTH_A_MENTION = 0.01  # nats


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
        notes.append(
            f"{extra:,} of the {role} table's ids are not in the log: they are ranked by their attributes"
        )
    return notes


def _what_mattered(ranking: Ranking) -> list[str]:
    lines = []
    for stage, whom in ((KNOWN, "known users"), (NEWCOMER, "newcomers")):
        ranker = ranking.rankers.get(stage)
        if ranker and len(worth := ranker.worth) > 1:
            names = sorted(worth, key=lambda name: -worth[name])
            names = [name for name in names if worth[name] > _WORTH_A_MENTION] or names[:1]
            lines.append(
                f"what mattered for {whom}, most first: {'; '.join(map(_SIGNALS.__getitem__, names))}"
            )
    lines = lines or ["ranked by broad taste alone: held-out rows rewarded no other signal"]
    if len(ranking.signals.custom.packed):
        users = [stage for stage, ranker in ranking.rankers.items() if "custom" in ranker.worth]
        kept = f"kept by these rankers: {', '.join(users)}" if users else "tried, and dropped"
        lines.append(f"your own signal was {kept}")
    if KNOWN in ranking.rankers:
        when = "while their history grows by a quarter"
        when = f"in the next {period_in_words(ranking.period)}" if ranking.period else when
        lines.append(f"for a known user, mean is the chance of a like {when}")
    if ranking.arrivals.new_chance < 1:
        lines.append(
            "items that have never been liked are too many to be new, so they get no trial showings"
        )
    return lines


def summarise(state: ModelState, data: TrainingData, notes: list[str]) -> tuple[str, bool]:
    """The summary, and whether any of it is worth a warning."""
    fitted, ranking = state.fitted, state.ranking
    ranker = ranking and (ranking.rankers.get(KNOWN) or ranking.rankers.get(NEWCOMER))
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
        is_personal = bool(ranker and ranker.worth.keys() & _PERSONAL)
        if (
            not is_personal
            and slopes.var(axis=0).sum() <= _LEAST_TASTE * fitted.posterior.output.noise
        ):
            notes = [
                *notes,
                "learned no personal taste from this log: all users get the same order",
            ]
    values = (
        scale.describe_like() if scale.values == "none" and not data.has_log else scale.describe()
    )
    lines = size, f"values: {values}", *(_what_mattered(ranking) if ranking else ()), *notes
    return "\n".join(f"{line[0].upper()}{line[1:]}." for line in lines), any(
        REPEATS not in note for note in notes
    )
