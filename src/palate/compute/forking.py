"""A forked child has one thread, so it must inherit no lock that another thread holds."""

import os
import threading
import weakref
from typing import Protocol

from numba.core.compiler_lock import global_compiler_lock


class Locked(Protocol):
    _lock: threading.RLock

    def _after_fork(self) -> None:
        """In the child: drop the work that other threads had begun."""


_registered: weakref.WeakSet[Locked] = weakref.WeakSet()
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
