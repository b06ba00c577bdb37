"""Dataclasses as trees of arrays and JSON values, and back again by their annotations."""

import dataclasses
import enum
import functools
import typing
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

APART = {"apart": True}  # marks a field that is left out, and is given again to `from_state`
_PLAIN = {str, int, float, bool, type(None)}


class Serialisable:
    """Gives a dataclass the two methods that Palate asks of a model's state."""

    def state(self) -> Any:
        return to_state(self)

    @classmethod
    def restore(cls, state: Any, **apart: Any) -> Self:
        return from_state(cls, state, **apart)


def to_state(value: Any) -> Any:
    """It shares nothing with the value. A class that is no dataclass has `state` and `restore`."""
    if type(value) in _PLAIN or isinstance(value, np.generic):
        return value
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        kept = (field.name for field in dataclasses.fields(value) if field.metadata != APART)
        return {name: to_state(getattr(value, name)) for name in kept}
    if hasattr(value, "state"):
        return value.state()
    if hasattr(value, "__array__"):
        return np.array(value)
    if isinstance(value, Mapping):
        return (
            {name: to_state(part) for name, part in value.items()}
            if _is_safe(value)
            else to_state(list(value.items()))
        )
    return list(value) if set(map(type, value)) <= _PLAIN else list(map(to_state, value))


def _is_safe(mapping: Mapping[Any, Any]) -> bool:
    """Whether a JSON object can hold it. A file marks its arrays by keys that start with $."""
    return all(type(name) is str and name[:1] != "$" for name in mapping)


def from_state(kind: Any, state: Any, **apart: Any) -> Any:
    return _reader(kind)(state, apart)


@functools.cache
def _reader(kind: Any) -> Any:
    """A function from a state and the fields kept apart to a value of this type."""
    if isinstance(kind, typing.TypeAliasType):
        return _reader(kind.__value__)
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Union:
        # Of several types, the state must show which it is by itself.
        kinds = [one for one in arguments if one is not type(None)]
        read = _reader(kinds[0] if len(kinds) == 1 else Any)
        return (
            read
            if read is _as_it_is
            else lambda state, apart: None if state is None else read(state, apart)
        )
    if dataclasses.is_dataclass(origin):
        hints, fields = typing.get_type_hints(origin), dataclasses.fields(origin)
        readers = {f.name: _reader(hints[f.name]) for f in fields if f.metadata != APART}
        given = [f.name for f in fields if f.metadata == APART]
        return lambda state, apart: kind(
            **{name: read(state[name], apart) for name, read in readers.items()},
            **{name: apart[name] for name in given},
        )
    if hasattr(origin, "restore"):
        return lambda state, _: origin.restore(state)
    if hasattr(origin, "_fields"):
        parts = list(map(_reader, typing.get_type_hints(origin).values()))
        return lambda state, apart: origin(
            *(read(part, apart) for read, part in zip(parts, state, strict=True))
        )
    if isinstance(origin, type) and issubclass(origin, Mapping):
        read = _reader(arguments[-1])
        return lambda state, apart: kind(
            (name, read(part, apart)) for name, part in dict(state).items()
        )
    if isinstance(origin, enum.EnumType):
        return lambda state, _: origin(state)
    if origin in (list, tuple):
        read = _reader(arguments[0])
        return lambda state, apart: origin(
            state if read is _as_it_is else (read(part, apart) for part in state)
        )
    return _as_it_is


def _as_it_is(state: Any, apart: Any) -> Any:
    return state
