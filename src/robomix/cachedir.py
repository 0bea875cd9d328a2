"""Where robomix keeps what it can rebuild from the source datasets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from robomix.errors import RobomixError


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
