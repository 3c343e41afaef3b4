"""The one way in which kernels are compiled.

A kernel calls only kernels of its own file, because Numba's cache misses edits to any other.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but `nnan` and `ninf`, under which tests for NaN and infinity would be compiled away.
_VECTOR_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def _compile(function: Function, **options: Any) -> Function:
    options["no_cfunc_wrapper"] = True  # Nothing calls a kernel from C, and the wrapper is slow to build.
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile with strict IEEE arithmetic. The kernel releases the GIL."""
    return _compile(function, fastmath=False)  # Or it would inherit the flags of its first caller.


def vector_kernel(function: Function) -> Function:
    """Compile with arithmetic that may be reordered, so that sums vectorise.

    Rounding may then depend on a position in a loop: vectorise over training rows or coordinates,
    never over queries, or an answer would depend on its batch.
    """
    # A callee left out of line has two builds that round differently, and the cache picks the other one.
    return _compile(function, fastmath=_VECTOR_MATH, forceinline=True)
