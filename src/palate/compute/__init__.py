"""How work is run: compiled kernels, threads, sorting and Ray."""

from palate.compute.kernels import Array, add_products, boxed, inline, kernel, prefetch, span
from palate.compute.progress import steps, watch
from palate.compute.threads import cores, serial_blas, spread, together

__all__ = [
    "Array",
    "add_products",
    "boxed",
    "cores",
    "inline",
    "kernel",
    "prefetch",
    "serial_blas",
    "span",
    "spread",
    "steps",
    "together",
    "watch",
]
