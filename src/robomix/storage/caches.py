"""The cache folder on disk, and size-limited caches in memory."""

import mmap
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import cachetools

from robomix.base.errors import RobomixError

P = ParamSpec("P")
T = TypeVar("T")

_MAPPED_BYTES = 1 << 30


def cache_dir() -> Path:
    """`$ROBOMIX_CACHE`, else `robomix` in the user's cache folder. It may not exist yet."""
    return _resolved(*map(os.environ.get, ("ROBOMIX_CACHE", "XDG_CACHE_HOME", "HOME")))


@cache
def _resolved(chosen: str | None, user_caches: str | None, _home: str | None) -> Path:
    return Path(chosen or f"{user_caches or '~/.cache'}/robomix").expanduser().absolute()


@contextmanager
def writing_cache() -> Iterator[None]:
    """Turn a failure to write inside the block into an error that says how to move the cache."""
    try:
        yield
    except OSError as error:
        raise RobomixError(
            f"Cannot write to the cache {cache_dir()} ({error}). "
            "Set ROBOMIX_CACHE to a writable folder with room."
        ) from None


def bounded_cache(
    budget: int, size: Callable[[Any], int], key: Callable[..., Hashable] = lambda *args: args
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """A decorator that caches a module-level function's most recently used results.

    A result larger than the whole budget is not kept. The cache is safe for threads and forked
    workers. The function must take only positional arguments, and runs outside the cache's lock.

    Args:
        budget: the largest total size of the cached results.
        size: gives the size of one result, in the same unit as `budget`.
        key: gives the cache key for the function's arguments.
    """
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        # A child would otherwise inherit the lock from a thread that it does not have.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return cast(Any, cachetools.cached(cachetools.LRUCache(budget, size), key, lock))


def _max_open_files() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if allowed < 0 else min(4096, allowed // 4)


# Each map holds a file open, so even a small one counts for its share of the allowed files.
@bounded_cache(_MAPPED_BYTES, lambda opened: max(len(opened), _MAPPED_BYTES // _max_open_files()))
def mapped(path: Path, version: Hashable) -> mmap.mmap:
    """Memory-map a whole file for reading. A new `version` makes it open the file again.

    A map that the cache has dropped stays open until the last array that uses it is gone.
    """
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
