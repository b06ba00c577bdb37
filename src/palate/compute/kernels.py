"""The decorators and helpers of compiled kernels."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


@functools.cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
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
