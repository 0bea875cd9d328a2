"""Finding the versions of an RLDS dataset, and saying what an incomplete one lacks."""

import re

from robomix.base.errors import DataError
from robomix.sources.files import naturally
from robomix.storage import AnyPath

_VERSION = re.compile(r"\d+\.\d+\.\d+")
_METADATA = ("features.json", "dataset_info.json")


def find_versions(root: AnyPath) -> list[AnyPath]:
    """`root` if it is a version's folder, or else the versions in it, oldest first.

    Versions that have shards and only one of the metadata files count if none is complete.
    """
    if not root.is_dir():
        return []
    absent = {root: _absent_metadata(root)}
    if not absent[root]:
        return [root]
    absent |= {folder: _absent_metadata(folder) for folder in _numbered_folders(root)}
    complete = [folder for folder, names in absent.items() if not names]
    return complete or [f for f, names in absent.items() if len(names) == 1 and _has_shards(f)]


def find_remnant(root: AnyPath) -> AnyPath | None:
    """Find an incomplete download: a folder with only the shards, or only `features.json`."""
    for folder in [root, *reversed(_numbered_folders(root))] if root.is_dir() else ():
        if (folder / "features.json").is_file() or _has_shards(folder):
            return folder
    return None


def require_metadata(folder: AnyPath) -> None:
    absent = " and ".join(_absent_metadata(folder))
    if absent:
        raise DataError(
            f"{folder} looks like an RLDS dataset, but lacks {absent}. Copy what is missing from "
            "the folder that the dataset came from."
        )


def _has_shards(folder: AnyPath) -> bool:
    return any(folder.glob("*.tfrecord*"))


def _absent_metadata(folder: AnyPath) -> list[str]:
    return [name for name in _METADATA if not (folder / name).is_file()]


def _numbered_folders(root: AnyPath) -> list[AnyPath]:
    folders = (path for path in root.iterdir() if _VERSION.fullmatch(path.name) and path.is_dir())
    return sorted(folders, key=lambda path: naturally(path.name))
