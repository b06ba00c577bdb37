"""Contexts and arms' features as rows of numbers."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from palate.compute import Array, kernel
from palate.data.attributes import is_number
from palate.errors import InputError

Features: TypeAlias = Array | dict[str, float]
MAX_DEPTH, MAX_FEATURES, MAX_SLOTS, LARGEST = 8, 10_000, 256, 1e100
_MAX_VALUES, _NAME_LENGTH = 10 * MAX_FEATURES, 200  # the values include blanks and repeats
OF_ARM = "\x00"  # starts the name of an arm's feature


class Flat(dict[str, float]):
    """Features that have been checked and flattened."""


@kernel
def _all_finite(vector: Array) -> bool:
    for value in vector:  # noqa: SIM110
        if not abs(value) < LARGEST:
            return False
    return True


def as_rows(contexts: Any) -> list[Any]:
    if hasattr(contexts, "columns"):
        return contexts.to_dicts() if hasattr(contexts, "to_dicts") else contexts.to_dict("records")
    if not isinstance(contexts, Iterable):
        raise InputError("the contexts must be a list, a matrix or a frame")
    return list(contexts)


def checked_rows(contexts: Any) -> list[Features]:
    """Contexts from a list, a matrix or a frame."""
    rows: list[Features] = []
    for at, context in enumerate(as_rows(contexts), 1):
        try:
            rows.append(row := checked(context))
        except InputError as error:
            raise InputError(f"row {at}: {error}") from None
        if type(row) is not type(rows[0]) or (type(row) is np.ndarray and len(row) != len(rows[0])):
            raise InputError(f"row {at}: the context differs in length or form from the first")
    return rows


def checked(context: Any) -> Features:
    """A context as a vector of its own, or as numbers by name."""
    if type(context) is not np.ndarray:
        if isinstance(context, Flat):
            return context
        if context is None or isinstance(context, Mapping):
            return flatten(context or {}, "", "the context")
        if isinstance(context, str | bytes):
            raise InputError(
                f"a context is a vector or a dict, such as {{'query': {context!r:.40}}}"
            )
    try:
        vector = np.array(context, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError("a context must be a vector of numbers, or a dict") from None
    if vector.ndim != 1 or len(vector) > MAX_FEATURES:
        raise InputError(
            f"a context must be a vector of up to {MAX_FEATURES} numbers, not of shape {vector.shape}"
        )
    if not _all_finite(vector):
        at = int(np.argmin(np.abs(vector) < LARGEST))
        raise InputError(f"the context holds {vector[at]} at position {at}; it must be finite")
    # Some languages write an empty map as [].
    return vector if len(vector) else Flat()


def flatten(value: Any, path: str, what: str) -> dict[str, float]:
    """Numbers keep their value under their path. Text becomes a flag, and None is left out."""
    flat = Flat()
    _flatten(value, path, what, flat, 0, _MAX_VALUES)
    if len(flat) > MAX_FEATURES:
        raise InputError(f"{what} has over {MAX_FEATURES} features")
    return flat


def _flatten(value: Any, path: str, what: str, flat: Flat, depth: int, room: int) -> int:
    """Returns how many more values there is room for."""
    if depth > MAX_DEPTH:
        raise InputError(f"{what} nests more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        flat[f"{path}={value}"[:_NAME_LENGTH]] = 1.0
    elif is_number(value):
        if not -LARGEST < value < LARGEST:
            raise InputError(
                f"{what} holds {value!r:.30} at {path.lstrip(OF_ARM + '.')!r}; it must be finite"
            )
        flat[path] = float(value)
    elif isinstance(value, Mapping | list | tuple | np.ndarray):
        if (room := room - len(value)) < 0:
            raise InputError(f"{what} has over {MAX_FEATURES} features")
        is_mapping = isinstance(value, Mapping)
        for name, part in value.items() if is_mapping else enumerate(value):  # type: ignore[union-attr]
            own = (
                f"{path}.{name}"
                if is_mapping
                else path
                if isinstance(part, str)
                else f"{path}[{name}]"
            )
            room = _flatten(part, own[:_NAME_LENGTH], what, flat, depth + 1, room)
    elif value is not None:
        raise InputError(
            f"{what} holds a {type(value).__name__} at {path.lstrip(OF_ARM + '.')!r}; use numbers and text"
        )
    return room


@dataclass(eq=False)
class Slots:
    """Which column holds each feature. A name gets one when a reward first teaches about it."""

    length: int | None = None  # of a context that is a vector
    is_dict: bool = False
    width: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    is_full: bool = False

    def check(self, context: Features) -> None:
        if isinstance(context, dict):
            if self.length is not None:
                raise InputError(
                    f"the context must be a vector of {self.length} numbers, like earlier ones"
                )
        elif self.is_dict:
            raise InputError("the context must be a dict, like earlier ones")
        elif self.length not in (None, len(context)):
            raise InputError(
                f"the context has length {len(context)}, and earlier ones had {self.length}"
            )

    def settle(self, context: Features) -> None:
        """The first context decides the form of the rest."""
        if isinstance(context, dict):
            self.is_dict = True
        elif self.length is None:
            self.length = self.width = len(context)

    def admit(self, names: list[str], fits: Any) -> None:
        """Width grows in steps, since each growth costs a fit. When full, new names share columns."""
        for name in names:
            if name not in self.columns and not self.is_full:
                column = (self.length or 0) + len(self.columns)
                wider = (self.length or 0) + min(MAX_SLOTS, len(self.columns) * 5 // 4 + 4)
                if column < self.width or (column < wider and fits(wider)):
                    self.columns[name], self.width = (
                        column,
                        self.width if column < self.width else wider,
                    )
                else:
                    self.is_full = True

    def row(self, *parts: Features) -> Array:
        row = np.zeros(self.width)
        for part in parts:
            if not isinstance(part, dict):
                row[: len(part)] = part
                continue
            for name, value in part.items():
                column = self.columns.get(name)
                if column is None and self.is_full and self.columns:
                    # Among the last to come, which are the rare ones.
                    shared = zlib.crc32(name.encode(errors="replace")) % (
                        1 + len(self.columns) // 2
                    )
                    column = (self.length or 0) + len(self.columns) - 1 - shared
                if column is not None:
                    row[column] += value
        return row
