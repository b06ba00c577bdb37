"""The map that spreads kernels over the cores."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba


def cores() -> int:
    return int(vars(numba.config)["NUMBA_NUM_THREADS"])


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="palate")


def spread[T](work: Callable[[Any], T], tasks: list[Any]) -> list[T]:
    """Map over the cores, keeping order. `work` must not itself call `spread`."""
    if len(tasks) < 2:
        return [work(task) for task in tasks]
    return list(_threads(os.getpid()).map(work, tasks))


def together(*works: Callable[[], Any]) -> list[Any]:
    """Do jobs at once, so that one's kernels fill the cores that another leaves idle. They may `spread`."""
    if cores() == 1:
        return [work() for work in works]
    with ThreadPoolExecutor(len(works), thread_name_prefix="palate-job") as threads:
        others = [threads.submit(contextvars.copy_context().run, work) for work in works[1:]]
        return [works[0](), *(other.result() for other in others)]


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> contextlib.AbstractContextManager[Any]:
    """Idle BLAS threads spin on the cores that the kernels need."""
    return _libraries().limit(limits=1, user_api="blas")
