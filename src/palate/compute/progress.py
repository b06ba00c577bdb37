"""Progress of long work, for whoever is watching."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

type Progress = Callable[[str, int, int], None]
_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def watch(listener: Progress) -> Iterator[None]:
    """Have long work inside the block call `listener(task, done, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def steps(task: str, total: int) -> Iterator[int]:
    """`range(total)` that reports to whoever is watching."""
    listener = _listener.get()
    for step in range(total):
        if listener:
            listener(task, step, total)
        yield step
    if listener:
        listener(task, total, total)
