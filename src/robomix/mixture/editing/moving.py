"""The values of a mixture file for a copy in another folder, whose paths lead to the same data."""

import glob
import os
from pathlib import Path
from typing import Any

from robomix.mixture.config import WrittenPath
from robomix.storage import Json

# These hold arguments for a source or a transform, which are passed on as they are typed.
_ARGUMENTS = ("args", "source_options")


def fields_in(folder: Path, fields: Json) -> Json:
    """Return `MixtureFile.fields` as plain values for a file in `folder`.

    A path that works from there stays as it is typed.
    """
    moved: Json = _moved(fields, folder.resolve())
    if fields.get("root") is not None:
        # The entries' roots start at the mixture's, wherever the file is.
        for item, written in zip(moved["datasets"], fields["datasets"], strict=True):
            if isinstance(written.get("root"), WrittenPath):
                item["root"] = written["root"].text
    return moved


def path_in(folder: Path, written: WrittenPath) -> str:
    """How a file in `folder` writes a path: relative, unless the two share no folder."""
    if written.address or written.text.startswith("~") or Path(written.text).is_absolute():
        return written.text
    for base in (written.folder.resolve(), Path.cwd()):
        is_pattern = next(glob.iglob(written.text, root_dir=base), None)  # noqa: PTH207
        if is_pattern or (base / written.text).exists():
            return written.text if base == folder else _spelled(base / written.text, folder)
    return written.text


def _spelled(path: Path, folder: Path) -> str:
    # The last part is not resolved, because an entry is named for it even if it is a link.
    path = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    shares_a_folder = path.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(path, folder) if shares_a_folder else path).as_posix()


def _moved(value: Any, folder: Path | None) -> Any:
    """Turn each `WrittenPath` into text. Without a `folder`, it stays as it is typed."""
    if isinstance(value, WrittenPath):
        return path_in(folder, value) if folder else value.text
    if isinstance(value, list):
        return [_moved(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {
        key: _moved(item, None if key in (*_ARGUMENTS, "python") else folder)
        for key, item in value.items()
    }
    code = value.get("python")
    if folder and isinstance(code, WrittenPath) and code.folder.resolve() != folder:
        moved["folder"] = path_in(folder, WrittenPath(value.get("folder") or ".", code.folder))
    return moved
