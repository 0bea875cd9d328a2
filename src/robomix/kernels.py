"""The one way in which robomix compiles a function with Numba."""

import functools
from collections.abc import Callable
from typing import Any

import numba

from robomix.errors import warn


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, and keeps its machine code on disk where it can.

    Numba's own `cache=True` raises at import if neither the install nor the home is writable, as
    in many containers. Then each process compiles for itself, after one warning.

    >>> @kernel
    ... def total(values): ...
    >>> @kernel(error_model="numpy")
    ... def mean(values): ...
    """
    if function is None:
        return functools.partial(kernel, **options)
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:
        _warn_once()
        return numba.njit(nogil=True, **options)(function)


@functools.cache
def _warn_once() -> None:
    warn(
        "There is no writable folder for compiled kernels, so every process compiles them again. "
        "Set NUMBA_CACHE_DIR to one."
    )
