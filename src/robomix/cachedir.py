"""Where robomix keeps what it can rebuild from the source datasets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robomix.errors import RobomixError


def cache_dir() -> Path:
    """`$ROBOMIX_CACHE`, else `robomix` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("ROBOMIX_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robomix"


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
