"""What robomix keeps so as not to work it out twice: a folder on disk, and results in memory."""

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
    """Decorate a module's function to keep its latest results, whose sizes add up to `budget`.

    A result larger than the whole budget is not kept. Threads and forked workers may call the
    function, which takes positional arguments and runs outside the lock.
    """
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        # A child would otherwise inherit the lock from a thread that it does not have.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return cast(Any, cachetools.cached(cachetools.LRUCache(budget, size), key, lock))


def _most_files() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if allowed < 0 else min(4096, allowed // 4)


# Each map holds a file open, so even a small one counts for its share of the allowed files.
@bounded_cache(_MAPPED_BYTES, lambda opened: max(len(opened), _MAPPED_BYTES // _most_files()))
def mapped(path: Path, version: Hashable) -> mmap.mmap:
    """A read-only map of a whole file, opened again for each `version` of it.

    One that the cache drops closes with its last array.
    """
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
