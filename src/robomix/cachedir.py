"""Where robomix keeps what it can rebuild from the source datasets."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """`$ROBOMIX_CACHE`, else `robomix` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("ROBOMIX_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robomix"
