"""Many contexts at once, checked a column at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from palate.compute import Array
from palate.contextual.contexts import (
    LARGEST,
    MAX_FEATURES,
    NAME_LENGTH,
    Features,
    Flat,
    all_finite,
    as_mapping,
    checked,
    flatten,
)
from palate.errors import InputError

_PLAIN_NUMBERS = {int, float, bool, type(None)}


class Contexts(NamedTuple):
    """A row each, with vectors or with named features. The other matrix has no columns."""

    vectors: Array
    names: list[str]
    named: scipy.sparse.csr_array

    @property
    def size(self) -> int:
        return len(self.vectors)

    @property
    def form(self) -> Features:
        """A context that has the form of these."""
        return self.vectors[0] if self.vectors.size else Flat.fromkeys(self.names[:1], 0.0)

    def take(self, rows: Array) -> Contexts:
        return Contexts(self.vectors[rows], self.names, self.named[rows])

    def common_names(self) -> list[str]:
        """Commonest first. One that a large batch has just once is an id, and can teach nothing."""
        counts = np.bincount(self.named.indices[~np.isnan(self.named.data)])
        kept = np.flatnonzero(counts > (self.size >= 1000))
        return [self.names[at] for at in kept[np.argsort(-counts[kept], kind="stable")].tolist()]


def is_batch(context: Any) -> bool:
    if isinstance(context, np.ndarray):
        return context.ndim == 2
    if isinstance(context, list):
        return bool(context) and (
            isinstance(context[0], list | tuple | np.ndarray | None)
            or as_mapping(context[0]) is not None
        )
    return hasattr(context, "columns") or isinstance(context, Contexts)


def as_rows(contexts: Any) -> list[Any]:
    if hasattr(contexts, "columns"):
        return contexts.to_dicts() if hasattr(contexts, "to_dicts") else contexts.to_dict("records")
    if not isinstance(contexts, Iterable):
        raise InputError("the contexts must be a list, a matrix or a frame")
    return list(contexts)


def checked_batch(contexts: Any) -> Contexts:
    """From a list, a matrix or a frame."""
    if isinstance(contexts, Contexts):
        return contexts
    if hasattr(contexts, "columns"):
        if len(set(contexts.columns)) < len(contexts.columns):
            raise InputError("two of the frame's columns have the same name")
        everywhere = np.arange(len(contexts))
        columns = ((name, everywhere, _cells(contexts[name])) for name in contexts.columns)
        return _from_columns(len(contexts), columns)
    rows = contexts if isinstance(contexts, np.ndarray) else as_rows(contexts)
    if len(rows) and not (rows[0] is None or as_mapping(rows[0]) is not None):
        return _from_vectors(rows)
    return _from_columns(len(rows), _by_key(rows))


def _cells(column: Any) -> Array | list[Any]:
    is_plain = str(column.dtype).lower().startswith(("int", "uint", "float"))
    return np.asarray(column, float) if is_plain and not _has_na(column) else column.to_list()


def _has_na(column: Any) -> bool:
    return getattr(column, "hasnans", False)


def _from_vectors(rows: Any) -> Contexts:
    try:
        matrix = np.ascontiguousarray(rows, np.float64)
    except TypeError, ValueError, OverflowError:
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape[1] > MAX_FEATURES or not all_finite(matrix):
        for at, row in enumerate(rows):
            vector = _in_row(at, checked, row)
            if isinstance(vector, dict) or len(vector) != len(rows[0]):
                raise _differs(at)
    return Contexts(matrix, [], scipy.sparse.csr_array((len(matrix), 0)))


def _differs(at: int) -> InputError:
    return InputError(f"row {at + 1}: the context differs in length or form from the first")


def _in_row(at: int, check: Any, *arguments: Any) -> Any:
    try:
        return check(*arguments)
    except InputError as error:
        raise InputError(f"row {at + 1}: {error}") from None


def _by_key(rows: Iterable[Any]) -> Iterator[tuple[Any, Array, list[Any]]]:
    """Dicts that have the same keys are turned into columns together."""
    alike: dict[tuple[Any, ...], list[tuple[int, Any]]] = defaultdict(list)
    for at, row in enumerate(rows):
        named: Mapping[Any, Any] | None = row if type(row) is dict else as_mapping(row)
        if named is None and len(_in_row(at, checked, row)):
            raise _differs(at)
        if named:
            alike[tuple(named)].append((at, named.values()))
    for keys, group in alike.items():
        places, cells = zip(*group, strict=True)
        for key, column in zip(keys, zip(*cells, strict=True), strict=True):
            yield key, np.array(places), list(column)


def _from_columns(size: int, columns: Iterable[tuple[Any, Array, Any]]) -> Contexts:
    codes: dict[str, int] = {}
    entries = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for key, rows, cells in columns:
        path = f".{key}"[:NAME_LENGTH]
        if (numbers := _as_numbers(cells)) is not None:
            entries.append((rows, np.full(len(rows), codes.setdefault(path, len(codes))), numbers))
        else:
            entries.append(_spelled_out(path, rows, cells, codes))
    rows, names, values = map(np.concatenate, zip(*entries, strict=True))
    named = scipy.sparse.csr_array((values, (rows, names)), shape=(size, len(codes)))
    if (lengths := np.diff(named.indptr)).max(initial=0) > MAX_FEATURES:
        raise InputError(
            f"row {lengths.argmax() + 1}: the context has over {MAX_FEATURES} features"
        )
    return Contexts(np.empty((size, 0)), list(codes), named)


def _as_numbers(cells: Array | list[Any]) -> Array | None:
    """None unless each is a number in range, or blank."""
    if isinstance(cells, list) and not set(map(type, cells)) <= _PLAIN_NUMBERS:
        return None
    try:
        numbers = np.asarray(cells, float)
    except OverflowError:
        return None
    return None if (np.abs(numbers) >= LARGEST).any() else numbers


def _spelled_out(
    path: str, rows: Array, cells: Any, codes: dict[str, int]
) -> tuple[Array, Array, Array]:
    """Each feature's row, code and value. Text that recurs is flattened once."""
    firsts: dict[Any, int] = {}
    keys = cells if set(map(type, cells)) <= {str, type(None)} else range(len(cells))
    first_of = np.fromiter(
        map(firsts.setdefault, keys, range(len(cells)), strict=True), int, len(cells)
    )
    lengths, names, values = np.zeros(len(cells), int), [], []
    for at in firsts.values():
        flat = _in_row(rows[at], flatten, cells[at], path, "the context")
        lengths[at] = len(flat)
        names += [codes.setdefault(name, len(codes)) for name in flat]
        values += flat.values()
    parts = np.array(values, float), np.array(names, int), np.append(0, lengths.cumsum())
    spelled = scipy.sparse.csr_array(parts, shape=(len(cells), len(codes)))[first_of].tocoo()
    return rows[spelled.row], spelled.col, spelled.data
