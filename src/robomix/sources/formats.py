"""From an entry's `root` or `repo_id` to its source: the one list of formats."""

import pkgutil
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Protocol, runtime_checkable

from robomix.errors import ConfigError, DataError, listing
from robomix.sources.source import EpisodeSource
from robomix.storage import AnyPath, parse_address, relative

_LEROBOT = "robomix.sources.lerobot:LeRobotSource"
# Asked in this order, and imported only then.
FORMATS = [
    _LEROBOT,
    "robomix.sources.rlds:RldsSource",
    "robomix.sources.zarr:ZarrSource",
    "robomix.sources.hdf5:Hdf5Source",
]
_MOST_LOOKED_AT = 1000


class Format(Protocol):
    """A source's class, for datasets that live at a path, which may be remote."""

    def recognizes(self, root: AnyPath) -> bool:
        """Whether the file or folder looks like this format, by a quick look."""
        ...

    def open(self, root: AnyPath) -> EpisodeSource:
        """The dataset at an absolute path. This may take long, and run on another machine."""
        ...


@runtime_checkable
class _CachesIndex(Protocol):
    def from_cache(self, root: AnyPath) -> EpisodeSource | None:
        """As `open`, but None where that would have to scan the files."""
        ...


@runtime_checkable
class _TakesUnclearFolders(Protocol):
    def may_open(self, root: AnyPath) -> bool:
        """Whether it takes a folder that no format recognizes. A search for datasets does not."""
        ...


def open_root(root: AnyPath, split: str | None = None) -> EpisodeSource:
    """The dataset at the absolute path `root`, in whichever format it is."""
    try:
        kind = _recognized(root) or _willing(root)
        if split is None:
            return kind.open(root)
        if open_split := getattr(kind, "open_split", None):
            return open_split(root, split)
    except OSError as error:
        raise DataError(f"{root} cannot be read ({error}). Check its files and rights.") from None
    raise ConfigError('"split" is for RLDS and HDF5. Choose this one\'s with "episodes".')


def open_cached(root: AnyPath) -> EpisodeSource | None:
    """As `open_root`, if that is known to be quick."""
    try:
        kind = _recognized(root)
    except OSError:
        return None
    return kind.from_cache(root) if isinstance(kind, _CachesIndex) else None


def open_on_hub(
    repo_id: str, revision: str | None, wanted: Collection[int] | None
) -> EpisodeSource:
    """A dataset on the Hub, with the rows of the `wanted` episodes (None for all) on disk."""
    from robomix.sources.lerobot import LeRobotSource

    return LeRobotSource.from_hub(repo_id, revision, wanted)


def is_dataset(path: AnyPath) -> bool:
    """Whether some format takes the file or folder for its own, by a quick look."""
    return _recognized(path) is not None


def is_foreign(root: str) -> bool:
    """Whether `root` is remote or of another format, so that LeRobot's own reader would fail."""
    if parse_address(root):
        return True
    return Path(root).exists() and _recognized(Path(root)) is not _imported(_LEROBOT)


def _recognized(root: AnyPath) -> Format | None:
    return next((kind for kind in map(_imported, FORMATS) if kind.recognizes(root)), None)


def _willing(root: AnyPath) -> Format:
    if not root.exists():
        raise DataError(f"there is nothing at {root}. Correct the root.")
    for kind in map(_imported, FORMATS):
        if isinstance(kind, _TakesUnclearFolders) and kind.may_open(root):
            return kind
    if root.is_file():
        raise DataError(
            f"{root} is not a dataset that robomix reads. A dataset in one file is HDF5 (.hdf5, "
            ".h5) or zipped Zarr (.zip). For a file within a dataset, set root to the dataset's "
            "folder."
        )
    below = islice(_below(root), _MOST_LOOKED_AT)
    if inner := [relative(path, root) for path in below if is_dataset(path)]:
        raise DataError(
            f"{root} is no dataset, but holds {listing(inner, most=3)}. Set root to one of them or "
            "to a pattern with *, or run `robomix init` on it."
        )
    raise DataError(
        f"{root}/meta/info.json is missing, so this is no LeRobot dataset, nor is it RLDS (with "
        "features.json and dataset_info.json), Zarr (with meta/episode_ends) or HDF5. Set root to "
        "a dataset's own folder or file."
    )


def _below(root: AnyPath) -> Iterator[AnyPath]:
    for pattern in ("*", "*/*", "*/*/*") if root.is_dir() else ():
        yield from root.glob(pattern)


@cache
def _imported(path: str) -> Format:
    return pkgutil.resolve_name(path)
