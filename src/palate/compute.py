"""Compiled kernels, and the map that spreads them over the cores."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Progress: TypeAlias = Callable[[str, int, int], None]
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


@functools.cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def kernel(function: F) -> F:
    """Compile on first use, keep the machine code on disk if possible, and run without the GIL."""
    # Numba names its files after the function, and would not notice a change to what that calls.
    function.__qualname__ += f"_{_source_digest()}"
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return cast(F, compiled)


def inline(function: F) -> F:
    """A small piece of a kernel, compiled into its callers."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))


@inline
def span(start: Any, stop: Any) -> Iterable[Any]:
    """An unsigned range: with no negative index to allow for, a loop over it vectorises."""
    return range(np.uint64(start), np.uint64(stop))


@intrinsic
def prefetch(context: Any, array: Any, at: Any) -> Any:
    """In a kernel: start fetching the cache line of a C-ordered array's `at`-th number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), byte)
        builder.call(hint, [address, number(0), number(3), number(1)])

    return numba.void(array, numba.intp), generate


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
