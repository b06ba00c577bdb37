"""Which rows a `where` matches: by values, by ranges of numbers or dates, and by their negation."""

import datetime
import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.attributes import TRUTH, Attributes, label_of
from palate.data.column import Column
from palate.data.ids import Vocabulary
from palate.errors import InputError, finite, moment

_DECIMAL, _DAY_ALONE = re.compile(r"-?\d+(\.\d+)?"), re.compile(r"\s*\d{4}-\d\d-\d\d\s*")
_ENDS = ("min", "max")
_MOST_SUGGESTED_FROM = 20_000  # labels
type Test = Callable[[Array], Array]  # from some of a column's values to which of them pass


class Matches(NamedTuple):
    mask: Array
    notes: tuple[str, ...]  # on values that no row has


def matching(attributes: Attributes, where: Any, size: int, what: str = "where") -> Matches:
    """The rows that meet every condition. A blank meets only a negation."""
    if not isinstance(where, Mapping):
        raise InputError(f"{what} must be a dict from attribute to a value, a list or a range")
    mask, notes = np.ones(size, bool), list[str]()
    for given, wanted in where.items():
        name, column = attributes.named(given, what)
        for is_negated, part in _parts(name, wanted):
            if isinstance(part, Mapping):
                test = _range(name, column, part)
            else:
                test, lacking = _one_of(name, column.labels, part)
                if lacking and not is_negated and len(lacking) == len(part):
                    raise InputError(f"{what}: {_absence(name, column, lacking)}")
                notes += [_absence(name, column, lacking)] if lacking else []
            mask &= column.passing(test, size) != is_negated
    return Matches(mask, tuple(notes))


def _parts(name: str, wanted: Any) -> list[tuple[bool, Any]]:
    """Ranges and lists of values, and whether each is negated."""
    parts = [(False, wanted)]
    if isinstance(wanted, Mapping) and "not" in wanted:
        ends = {word: end for word, end in wanted.items() if word != "not"}
        parts = [(True, wanted["not"]), *([(False, ends)] if ends else [])]
    return [(no, x if isinstance(x, Mapping) else _values(name, x)) for no, x in parts]


def _values(name: str, wanted: Any) -> list[Any]:
    values = (
        [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    )
    for value in values:
        if value is None or isinstance(value, Mapping | list | tuple | set):
            raise InputError(f"a value of {name!r} must be text or a number, not {value!r:.60}")
    return values


def _one_of(name: str, labels: Vocabulary | None, values: list[Any]) -> tuple[Test, list[Any]]:
    """And the values that no label is, even in another case."""
    if labels is None:
        values = [TRUTH.get(x.lower(), x) if isinstance(x, str) else x for x in values]
        numbers = [finite(_as_number(value), f"{name!r}") for value in values]
        return lambda cells: np.isin(cells, numbers), []
    hit, loose = np.zeros(len(labels) + 1, bool), dict[Any, list[Any]]()
    for value in values:
        if isinstance(value, bool | np.bool_):
            loose.setdefault(float(value), [])  # all may be true today, and some false tomorrow
        elif (code := labels.rows.get(text := label_of(value))) is None:
            loose.setdefault(text.casefold(), []).append(value)
        else:
            hit[code] = True
    found = set()
    for label, code in labels.rows.items() if loose else ():
        for form in (folded := label.casefold(), TRUTH.get(folded)):
            if form in loose:
                hit[code] = True
                found.add(form)
    return hit.__getitem__, [x for form, given in loose.items() if form not in found for x in given]


def _absence(name: str, column: Column, values: list[Any]) -> str:
    assert column.labels is not None
    labels = {str(x).casefold(): x for x in column.labels.ids[:_MOST_SUGGESTED_FROM]}
    close = difflib.get_close_matches(str(values[0])[:100].casefold(), labels, 1)
    hint = f"; did you mean {labels[close[0]]!r:.80}?" if close else ""
    return f"no item has {name} {' or '.join(f'{x!r:.80}' for x in values[:5])}{hint}"


def _as_number(value: Any) -> Any:
    return float(value) if isinstance(value, str) and _DECIMAL.fullmatch(value) else value


def _range(name: str, column: Column, ends: Mapping[str, Any]) -> Test:
    if not ends or ends.keys() - set(_ENDS):
        raise InputError(
            f"a condition on {name!r} takes min, max or not, and has {list(ends)!r:.80}"
        )
    ends = {word: _as_number(end) for word, end in ends.items()}
    is_dated = any(isinstance(end, str | datetime.date) for end in ends.values())
    low, high = (
        (moment if is_dated else finite)(ends[word], f"{word} of {name!r}") if word in ends else far
        for word, far in zip(_ENDS, (-np.inf, np.inf), strict=True)
    )
    if is_dated and _DAY_ALONE.fullmatch(str(ends.get("max"))):
        high += 86_400 - 1e-3  # all of that day
    if low > high:
        raise InputError(f"the min of {name!r} is above its max")
    if (labels := column.labels) is None:
        if is_dated and not ((column.values > 1e8) & (column.values < 1e11)).any():
            raise InputError(f"{name!r} holds numbers, and they are no seconds since 1970")
        return lambda cells: (cells >= low) & (cells <= high)
    amounts = np.append((_dates if is_dated else _amounts)(name, labels), np.nan)
    return ((amounts >= low) & (amounts <= high)).__getitem__


def _amounts(name: str, labels: Vocabulary) -> Array:
    """A word such as POA makes a column of prices labels. The rest are numbers still."""
    amounts = np.array(
        [float(x) if _DECIMAL.fullmatch(x) else np.nan for x in map(str, labels.ids)]
    )
    if np.isnan(amounts).all():
        raise InputError(
            f"{name!r} holds no numbers; a range of dates is written like '2024-11-01'"
        )
    return amounts


def _dates(name: str, labels: Vocabulary) -> Array:
    """Read as a log's times are. A word such as TBA is no date."""
    import polars as pl

    from palate.data.reading import times
    from palate.data.reading.table import Table

    texts = pl.Series(name, list(map(str, labels.ids)), pl.String)
    table = Table(
        texts.set(~texts.str.contains(r"\d"), None).to_frame(),
        "",
        pl.int_range(len(texts), eager=True),
    )
    try:
        seconds = times.seconds(table, name)[0]
    except InputError as error:
        cause = str(error).partition(f"{name!r}: ")[2].partition("; give")[0]
        raise InputError(
            f"a range of dates on {name!r}: {cause}; write it like 2024-11-01"
        ) from None
    if np.isnan(seconds).all():
        raise InputError(f"{name!r} holds no dates")
    return seconds
