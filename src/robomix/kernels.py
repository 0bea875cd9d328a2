"""The one way in which robomix compiles a function with Numba."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

from robomix.errors import warn


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, and keeps its machine code on disk where it can.

    Numba's own `cache=True` raises at import if neither the install nor the home is writable, as
    in many containers, and at the first call if the disk is full. Then each process compiles for
    itself, after one warning.

    >>> @kernel
    ... def total(values): ...
    >>> @kernel(error_model="numpy")
    ... def mean(values): ...
    """
    if function is None:
        return functools.partial(kernel, **options)
    compiled: Any = numba.njit(nogil=True, **options)(function)
    try:
        # All that `cache=True` does, but it offers no choice of class.
        compiled._cache = _OptionalCache(function)
    except RuntimeError:
        _warn_once()
    return compiled


class _OptionalCache(FunctionCache):
    """A kernel that has been compiled runs, whether or not it can be saved."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point to an older source's machine code.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            _warn_once()


@functools.cache
def _warn_once() -> None:
    warn(
        "There is no writable folder with room for compiled kernels, so every process compiles "
        "them again. Set NUMBA_CACHE_DIR to one."
    )
