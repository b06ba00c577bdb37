"""The map that spreads kernels over the cores."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

T = TypeVar("T")


def cores() -> int:
    return int(vars(numba.config)["NUMBA_NUM_THREADS"])


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="palate")


def spread(work: Callable[[Any], T], tasks: list[Any]) -> list[T]:
    """Map over the cores, keeping order. `work` must not itself call `spread`."""
    if len(tasks) < 2:
        return [work(task) for task in tasks]
    return list(_threads(os.getpid()).map(work, tasks))


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> contextlib.AbstractContextManager[Any]:
    """Idle BLAS threads spin on the cores that the kernels need."""
    return _libraries().limit(limits=1, user_api="blas")
