"""From an entry's `root` or `repo_id` to its source: the one list of formats."""

import pkgutil
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Protocol

from robomix.sources.source import EpisodeSource

# Asked in this order, and imported only then. The last takes whatever the others pass over, so
# that its message says what a dataset needs.
FORMATS = [
    "robomix.sources.lerobot:LeRobotSource",
]


class Format(Protocol):
    """A source's class, for datasets that live at a path.

    One that keeps an index may add `from_cache(root)`: as `open`, but None where that would scan.
    """

    def recognizes(self, root: Path) -> bool:
        """Whether the file or folder looks like this format, by a quick look."""
        ...

    def open(self, root: Path) -> EpisodeSource:
        """The dataset at an absolute path. This may take long, and run on another machine."""
        ...


def open_root(root: Path) -> EpisodeSource:
    """The dataset at the absolute path `root`, in whichever format it is."""
    return _format_of(root).open(root)


def open_cached(root: Path) -> EpisodeSource | None:
    """As `open_root`, if that is known to be quick."""
    from_cache = getattr(_format_of(root), "from_cache", None)
    return from_cache(root) if from_cache else None


def open_on_hub(
    repo_id: str, revision: str | None, wanted: Collection[int] | None
) -> EpisodeSource:
    """A dataset on the Hub, with the rows of the `wanted` episodes (None for all) on disk."""
    from robomix.sources.lerobot import LeRobotSource

    return LeRobotSource.from_hub(repo_id, revision, wanted)


def is_dataset(path: Path) -> bool:
    """Whether some format takes the file or folder for its own, by a quick look."""
    return any(kind.recognizes(path) for kind in map(_imported, FORMATS))


def _format_of(root: Path) -> Format:
    *others, last = FORMATS
    return next((kind for kind in map(_imported, others) if kind.recognizes(root)), _imported(last))


@cache
def _imported(path: str) -> Format:
    return pkgutil.resolve_name(path)
