"""The values of a mixture file with absolute paths, for a copy that works from any folder."""

import glob
from pathlib import Path
from typing import Any

from robomix.mixture.config import WrittenPath
from robomix.mixture.portable import absolute_with_name
from robomix.storage import Json

# These hold the name and the arguments of a source or a transform, which stay as they are typed.
_NO_PATHS = ("args", "source_options", "python")


def with_absolute_paths(fields: Json) -> Json:
    """Return `MixtureFile.fields` as plain values that mean the same in a file in any folder."""
    moved: Json = _plain(fields, has_paths=True)
    if fields.get("root") is not None:
        # The entries' roots start at the mixture's, wherever the file is.
        for item, written in zip(moved["datasets"], fields["datasets"], strict=True):
            if isinstance(written.get("root"), WrittenPath):
                item["root"] = written["root"].text
    return moved


def absolute_path(written: WrittenPath) -> str:
    """Make a local path or pattern absolute. Other texts, such as a recipe's name, are kept."""
    if written.address or written.text.startswith("~") or Path(written.text).is_absolute():
        return written.text
    for base in (written.folder.resolve(), Path.cwd()):
        path = base / written.text
        if path.exists() or next(glob.iglob(written.text, root_dir=base), None):  # noqa: PTH207
            return absolute_with_name(path).as_posix()
    return written.text


def _plain(value: Any, *, has_paths: bool) -> Any:
    """Turn each `WrittenPath` into text, which is absolute if the value `has_paths`."""
    if isinstance(value, WrittenPath):
        return absolute_path(value) if has_paths else value.text
    if isinstance(value, list):
        return [_plain(item, has_paths=has_paths) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {
        key: _plain(item, has_paths=has_paths and key not in _NO_PATHS)
        for key, item in value.items()
    }
    code = value.get("python")
    if has_paths and isinstance(code, WrittenPath):
        moved["folder"] = absolute_path(WrittenPath(value.get("folder") or ".", code.folder))
    return moved
