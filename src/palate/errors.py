"""The errors that Palate raises on purpose, and the checks that the public classes share."""

import datetime
import importlib
import math
import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and nothing was changed."""


class LateReward(InputError):
    """A reward came after its decision's wait was over."""


def choose[T](options: Mapping[str, T], name: str, what: str) -> T:
    if not isinstance(name, str) or name not in options:
        raise InputError(f"unknown {what} {name!r}; choose one of {', '.join(options)}")
    return options[name]


def finite(value: Any, what: str) -> float:
    if type(value) is float and value - value == 0:
        return value
    if type(value) is bool:
        return float(value)
    try:
        if not isinstance(value, (str, bytes)) and math.isfinite(value):
            return float(value)
    except TypeError, OverflowError:
        pass
    raise InputError(f"{what} must be a finite number, not {value!r}")


def moment(value: Any, what: str) -> float:
    """Seconds since 1970, from those, a date or ISO 8601 text. With no zone it is UTC, as in a log."""
    if not isinstance(value, str | datetime.date):
        return finite(value, what)
    try:
        parsed = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(
            f"{what} must be a number, or a date such as '2024-11-01', not {value!r:.60}"
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or datetime.UTC).timestamp()


def positive(value: Any, what: str) -> float:
    if finite(value, what) <= 0:
        raise InputError(f"{what} must be above 0, not {value!r}")
    return float(value)


def whole(value: Any, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of {least} or more, not {value!r}")
    return int(value)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that rests on an optional extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra ({error.name} is missing): "
            f"in Palate's folder, run pip install '.[{extra}]'"
        ) from None
