"""Whether a column of numbers holds ratings, counts or yes and no, and whether that makes sense."""

from collections.abc import Iterable

import numpy as np

from palate.compute import Array
from palate.data.scale import Scale

_ENOUGH = 20  # rows, below which no likes may be chance
_FEWEST_LIKES = 0.05  # as a share of ratings
_MOST_STRAYS = 0.005
_MOST_LEVELS = 21


def guess_values(numbers: Array, hint: str | None, has_header: bool) -> str | None:
    """None if its name and contents do not settle it. The hint "matrix" stands for a sparse matrix."""
    least, most = numbers.min(), numbers.max()
    if least >= -1 and most <= 1 and np.all((numbers == least) | (numbers == most)):
        two_sided = least in (-1, 0) and most == 1
        if two_sided or (least == most and least in (0, 1)):
            return "counts" if hint == "counts" and least == 1 else "binary"
    if hint in ("ratings", "counts"):
        return hint
    positive = numbers[numbers > 0]
    if not len(positive):
        return None
    integers = bool(np.all(numbers == np.round(numbers)))
    if least < 0 and -least >= most / 2 and np.mean(numbers < 0) > 0.1:
        return None if has_header else "ratings"
    if most > 10 and (most > 100 or np.median(positive) < most / 10):
        return "counts"
    if integers and least >= 0 and hint in ("clicks", "thumbs"):
        return "counts"
    # A fraction under an unknown header is as likely a discount or an amount as a rating.
    if has_header:
        return None
    is_weights = (
        least < 0 or most > 10 or not (integers or len(np.unique(positive)) <= _MOST_LEVELS)
    )
    if hint == "matrix" and is_weights:
        return "counts"
    if _leans_high(positive) and not (least == most > 10):
        return "ratings"
    return "counts" if most > 10 or not integers else None


def _leans_high(positive: Array) -> bool:
    """Ratings do, while quantities and weights pile up at their lowest."""
    least, most = positive.min(), positive.max()
    is_piled = np.mean(positive == (least if most > 10 else min(least, 1))) >= 0.35
    return bool(not is_piled and most not in (1.5, 2) and np.median(positive) >= 0.4 * most)


def tallied(parts: Iterable[Array]) -> tuple[Array, Array]:
    """The finite numbers that occur, in order, and how often."""
    each = (np.unique(part, return_counts=True) for part in parts)
    numbers, counts = map(np.concatenate, zip(*each, strict=True))
    levels, places = np.unique(numbers[is_finite := np.isfinite(numbers)], return_inverse=True)
    return levels, np.bincount(places, counts[is_finite])


def usual_range(levels: Array, counts: Array) -> tuple[float, float]:
    """What ratings lie within, if all do but for a few slips or one mark such as 99."""
    total = counts.sum()
    for top in (5, 10, 100):
        inside = np.abs(levels) <= top
        own, strays = counts[inside], levels[~inside]
        is_scale = (
            own.sum() >= 10 and counts[inside & (levels >= 0.7 * top)].sum() >= own.sum() / 10
        )
        if (
            not is_scale
            or not len(strays)
            or (own[0] >= 0.35 * own.sum() and levels[inside][0] == 1)
        ):
            continue
        are_few = total - own.sum() <= max(1, _MOST_STRAYS * total)
        nearest = np.abs(strays).min() / top
        if (are_few and (nearest > 2 or total >= 200)) or (len(strays) == 1 and nearest > 5):
            return -top, top
    return -np.inf, np.inf


def lack_of_likes(numbers: Array, scale: Scale) -> str | None:
    """Why values that were guessed cannot be meant so, and what mends that."""
    if scale.values == "ratings" and scale.like_at is not None:
        rated = numbers[numbers > 0] if scale.zero_is_unrated else numbers
        if (share := np.mean(rated >= scale.like_at)) > 0.3:
            return None
        has_tail = (middle := np.median(rated) / scale.high) < 0.1 and scale.high > 10
        if has_tail or (len(rated) >= _ENOUGH and share < _FEWEST_LIKES and middle <= 0.5):
            return (
                f"as ratings up to {scale.high:g}, only {share:.1%} would be likes; give "
                "values='counts' if they are plays or quantities, or else values='ratings'"
            )
    elif len(numbers) >= _ENOUGH and numbers.max() <= 0:
        return "none is above 0, so there would be no likes; ignore it with values='none'"
    return None
