"""From an entry's `root` or `repo_id` to its source: the one list of formats."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from robomix.base.errors import ConfigError, DataError, listing
from robomix.sources.options import require_known
from robomix.sources.source import EpisodeSource
from robomix.storage import AnyPath, locate, parse_address, relative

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

    @property
    def open(self) -> Callable[..., EpisodeSource]:
        """`open(root, *, option=default, ...)` gives the dataset at an absolute path.

        Its keyword arguments are the options that an entry may give, and their annotations are
        checked. It may take long, and run on another machine.
        """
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


def open(root: str | os.PathLike[str], **options: Any) -> EpisodeSource:
    """Open a dataset in any format that robomix reads.

    >>> source = robomix.sources.open("data/bridge", split="val")
    >>> for rows in source.read(sorted(source.info.lengths), ["action"]):
    ...     print(rows.episode, rows.columns["action"].shape)

    Args:
        root: its folder or file, or a remote address such as `s3://bucket/bridge`.
        options: those of its format, as in an entry's `source_options`.

    Raises `DataError` if there is no dataset to read, and `ConfigError` for an unknown option.
    """
    if not isinstance(root, str | os.PathLike):
        raise ConfigError(f"root must be a path or an address, not {root!r:.80}.")
    address = parse_address(os.fspath(root))
    return open_root(locate(address) if address else Path(root).expanduser().resolve(), options)


def open_root(root: AnyPath, options: Mapping[str, Any] | None = None) -> EpisodeSource:
    """The dataset at the absolute path `root`, in whichever format it is."""
    try:
        kind = _recognized(root) or _willing(root)
        return kind.open(root, **_checked(kind, options or {}))
    except OSError as error:
        raise DataError(
            f"{root} cannot be read ({error}). Check its files and their permissions."
        ) from None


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


def _checked(kind: Format, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, as the types that the format's `open` declares for them."""
    if not options:
        return {}
    from pydantic import TypeAdapter, ValidationError

    # Only keyword-only arguments are options: a format may have others for its own use.
    parameters = inspect.signature(kind.open).parameters.values()
    types = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    require_known(options, list(types), "this dataset's format")
    checked = {}
    for name, value in options.items():
        try:
            checked[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise ConfigError(f"the option {name} cannot be {value!r:.80}. {problem}.") from None
    return checked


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
            f"{root} is not a dataset itself, but it contains {listing(inner, most=3)}. Set root "
            "to one of them or to a pattern with *, or run `robomix init` on this folder."
        )
    raise DataError(
        f"{root}/meta/info.json is missing, so this is not a LeRobot dataset. It is also not RLDS "
        "(which has features.json and dataset_info.json), Zarr (which has meta/episode_ends) or "
        "HDF5. Set root to the folder or file of one dataset."
    )


def _below(root: AnyPath) -> Iterator[AnyPath]:
    for pattern in ("*", "*/*", "*/*/*") if root.is_dir() else ():
        yield from root.glob(pattern)


@cache
def _imported(path: str) -> Format:
    return pkgutil.resolve_name(path)
