"""The one way in which robomix compiles a function with Numba."""

import functools
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from robomix.base.errors import warn

# In bytes. This is more than the machine code of any one kernel.
_ROOM_NEEDED = 2**20


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, and keeps its machine code on disk where it can.

    Numba's `cache=True` raises at import if neither the install nor the home is writable, as in
    many containers, and at the first call if the disk is full. In both cases the cache is left
    off, and each process compiles for itself after one warning.

    >>> @kernel
    ... def total(values): ...
    >>> @kernel(error_model="numpy")
    ... def mean(values): ...
    """
    if function is None:
        return functools.partial(kernel, **options)
    with suppress(RuntimeError):
        cached: Any = numba.njit(nogil=True, cache=True, **options)(function)
        # With NUMBA_DISABLE_JIT, Numba gives the function itself back.
        if cached is function or _has_room(cached.stats.cache_path):
            return cached
    _warn_once()
    return numba.njit(nogil=True, **options)(function)


@functools.cache
def _has_room(folder: str) -> bool:
    """Whether a kernel fits in `folder`. This tries a write, since free space ignores quotas."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_ROOM_NEEDED))
    except OSError:
        return False
    return True


@functools.cache
def _warn_once() -> None:
    warn(
        "There is no writable folder with room for compiled kernels, so every process compiles "
        "them again. Set NUMBA_CACHE_DIR to a folder that you can write to."
    )
