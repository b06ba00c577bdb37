"""The decorators and helpers of compiled kernels."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numba.typed import List
from numpy.typing import NDArray

type Array = NDArray[Any]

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


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, keep the machine code on disk if possible, and run without the GIL."""
    # Numba names its files after the function, and would not notice a change to what that calls.
    function.__qualname__ += f"_{_source_digest()}"
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return cast(F, compiled)


def inline[F: Callable[..., Any]](function: F) -> F:
    """A small piece of a kernel, compiled into its callers. It counts no references, so it can make no array."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return cast(F, numba.njit(**options, **_OPTIONS)(function))


@inline
def span(start: Any, stop: Any) -> Iterable[Any]:
    """An unsigned range: with no negative index to allow for, a loop over it vectorises."""
    return range(np.uint64(start), np.uint64(stop))


@kernel
def boxed(value: Any) -> Any:
    """A list of one. Passing that to a kernel costs nothing, and a tuple of arrays a microsecond for every few."""
    box = List()
    box.append(value)
    return box


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """Of a C-ordered array's `at`-th number, which are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


@intrinsic
def _prefetch_line(context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, number = (
            _address(context, builder, signature, arguments, ir.IntType(8)),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, number(0), number(3), number(1)])

    return numba.void(array, numba.intp), generate


@inline
def prefetch(array: Array, start: Any, stop: Any) -> None:
    """Start fetching those of a C-ordered array's numbers into the cache."""
    line = 64 // array.itemsize
    for at in range(start, stop + line - 1, line):
        _prefetch_line(array, at)  # type: ignore[call-arg]


@intrinsic
def add_products(context: Any, array: Any, at: Any, left: Any, right: Any) -> Any:
    """In a kernel: add two float32 tuples' products to an array from its `at`-th number on, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), len(left))
        vectors = [kind(None), kind(None)]
        for side, lane in itertools.product(range(2), range(len(left))):
            number = builder.extract_value(arguments[2 + side], lane)
            vectors[side] = builder.insert_element(vectors[side], number, ir.IntType(32)(lane))
        address = _address(context, builder, signature, arguments, kind)
        total = builder.fadd(builder.load(address, align=4), builder.fmul(*vectors))
        builder.store(total, address, align=4)

    return numba.void(array, numba.intp, left, right), generate
