"""One context, or an arm's features, checked and made flat."""

import decimal
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from palate.compute import Array, kernel
from palate.data.attributes import is_number
from palate.errors import InputError

type Features = Array | dict[str, float]  # a blank is NaN
MAX_DEPTH, MAX_FEATURES, LARGEST, NAME_LENGTH = 8, 10_000, 1e100, 200
_MAX_VALUES = 10 * MAX_FEATURES  # blanks and repeats included
# What starts the name of an arm's feature, and of a slot in a ranking. A context's start with a dot.
OF_ARM, OF_SLOT = "\x00", "\x01"
_BLANK_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas is not imported


class Flat(dict[str, float]):
    """Features that have been checked and flattened."""

    layout: object = None  # of the columns in which `row` has them
    row: Array


@kernel
def all_finite(values: Array) -> bool:
    for value in values.flat:  # noqa: SIM110
        if not abs(value) < LARGEST:
            return False
    return True


def as_mapping(row: Any) -> Mapping[Any, Any] | None:
    """A dict, or a frame's row, which may be a named tuple or a pandas series."""
    if type(row) is dict or isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return {name: cell for name, cell in row._asdict().items() if name != "Index"}
    return row.to_dict() if hasattr(row, "to_dict") and hasattr(row, "index") else None


def checked(context: Any) -> Features:
    """A context as a vector of its own, or as numbers by name."""
    if type(context) is not np.ndarray:
        if isinstance(context, Flat):
            return context
        if (named := {} if context is None else as_mapping(context)) is not None:
            return flatten(named, "", "the context")
        if isinstance(context, str | bytes):
            raise InputError(
                f"a context is a vector or a dict, such as {{'query': {context!r:.40}}}"
            )
    try:
        vector = np.array(context, np.float64)
    except TypeError, ValueError, OverflowError:
        raise InputError("a context must be a vector of numbers, or a dict") from None
    if vector.ndim != 1 or len(vector) > MAX_FEATURES:
        raise InputError(
            f"a context must be a vector of up to {MAX_FEATURES} numbers, not of shape {vector.shape}"
        )
    if not all_finite(vector):
        at = int(np.argmin(np.abs(vector) < LARGEST))
        raise InputError(
            f"the context holds {vector[at]} at position {at}; a vector must be finite, "
            "and only a dict or a frame may have blanks"
        )
    # Some languages write an empty map as [].
    return vector if len(vector) else Flat()


def flatten(value: Any, path: str, what: str) -> Flat:
    """Numbers keep their value under their path, and text becomes a flag."""
    flat = Flat()
    if type(value) is dict and len(value) <= MAX_FEATURES:
        room = _MAX_VALUES - len(value)
        for name, part in value.items():  # the commonest cells, without a call for each
            if type(part) is str and part:
                flat[f"{path}.{name}={part}"[:NAME_LENGTH]] = 1.0
            elif type(part) is float and abs(part) < LARGEST:
                flat[f"{path}.{name}"[:NAME_LENGTH]] = part
            else:
                room = _flatten(part, f"{path}.{name}"[:NAME_LENGTH], what, flat, 1, room)
    else:
        _flatten(value, path, what, flat, 0, _MAX_VALUES)
    if len(flat) > MAX_FEATURES:
        raise InputError(f"{what} has over {MAX_FEATURES} features")
    return flat


def label(name: str) -> str:
    """A feature's name as its owner wrote it."""
    return name.lstrip(OF_ARM + ".")


def _flatten(value: Any, path: str, what: str, flat: Flat, depth: int, room: int) -> int:
    """Returns how many more values there is room for."""
    if depth > MAX_DEPTH:
        raise InputError(f"{what} nests more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        flat[f"{path}={value}"[:NAME_LENGTH] if value else path] = 1.0 if value else math.nan
    elif type(value) is not dict and (is_number(value) or isinstance(value, decimal.Decimal)):
        if abs(value) >= LARGEST:
            raise InputError(f"{what} holds {value!r:.30} at {label(path)!r}; it must be finite")
        flat[path] = float(value)
    elif isinstance(value, Mapping | list | tuple | np.ndarray):
        if (room := room - len(value)) < 0:
            raise InputError(f"{what} has over {MAX_FEATURES} features")
        is_mapping = isinstance(value, Mapping)
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            own = (
                f"{path}.{name}"
                if is_mapping
                else path
                if isinstance(part, str)
                else f"{path}[{name}]"
            )
            room = _flatten(part, own[:NAME_LENGTH], what, flat, depth + 1, room)
    elif type(value).__name__ in _BLANK_TYPES:
        flat[path] = math.nan
    else:
        raise InputError(
            f"{what} holds a {type(value).__name__} at {label(path)!r}; use numbers and text"
        )
    return room
