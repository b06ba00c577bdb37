"""Maps over this machine's cores, for work that is done in Python and so cannot share a process."""

import multiprocessing
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from palate.compute.threads import cores, serial_blas

_inherited: list[Callable[[Any], Any]] = []  # by a forked worker


def spawned[T](work: Callable[[Any], T], jobs: Sequence[Any]) -> Iterator[T]:
    """In new processes, to which `work` is sent."""
    import joblib

    return joblib.Parallel(cores(), return_as="generator")(map(joblib.delayed(work), jobs))


def forked[T](work: Callable[[Any], T], jobs: Sequence[Any]) -> Generator[T]:
    """In children that share this process's memory, where that is safe; or else here. `work` must not use Polars."""
    # Only Linux forks safely. Children forked after Ray has run die, and JAX warns that its own would deadlock.
    can_fork = sys.platform == "linux" and not sys.modules.keys() & {"ray", "jax"}
    is_leaf = multiprocessing.current_process().daemon  # which may have no children
    if (size := min(cores(), len(jobs))) < 2 or is_leaf or not can_fork:
        yield from map(work, jobs)
        return
    pool = ProcessPoolExecutor(
        size, multiprocessing.get_context("fork"), _inherited.append, (work,)
    )
    try:
        yield from pool.map(_work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _work(job: Any) -> Any:
    with serial_blas():
        return _inherited[-1](job)
