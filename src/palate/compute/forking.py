"""A forked child has one thread, so it must inherit no lock that another thread holds."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from numba.core.compiler_lock import global_compiler_lock

T = TypeVar("T")


class cached_property(Generic[T]):
    """Python's own, without the lock that all instances share in 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._name, self._compute(instance))


class Locked(Protocol):
    _lock: threading.RLock

    def _after_fork(self) -> None:
        """In the child: drop the work that other threads had begun."""


_registered: "weakref.WeakSet[Locked]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held: list[Locked] = []


def register(locked: Locked) -> None:
    """Have every fork wait for this one's lock, so that the child's copy is whole."""
    with _registry_lock:
        _registered.add(locked)


def _before() -> None:
    _registry_lock.acquire()
    _held[:] = _registered
    for locked in _held:
        locked._lock.acquire()
    global_compiler_lock.acquire()


def _after() -> None:
    global_compiler_lock.release()
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


def _after_in_child() -> None:
    for locked in _held:
        locked._after_fork()
    _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
