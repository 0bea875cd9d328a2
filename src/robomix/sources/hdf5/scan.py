"""What one HDF5 file holds, from its structure and attributes.

A file is open only for as long as one read takes. So a fork inherits none, and whoever records
into the folder meets no lock.
"""

import gc
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from robomix.base import limits
from robomix.base.errors import DataError, require_extra
from robomix.sources.arrays import as_text, colour_size, column_of, depth_size, prompt_among
from robomix.sources.files import naturally
from robomix.sources.hdf5.writers import image_corrections
from robomix.sources.source import Correction
from robomix.storage import AnyPath, Json, is_remote

_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_LEAST_ENCODED_BYTES = 64
_RATES = ("control_freq", "fps", "frame_rate")
TOO_LARGE = "Split the recording into shorter episodes, or use a machine with more memory."


class Demo(TypedDict):
    # Its group; "/" where the file is one episode.
    group: str
    frames: int
    # How many images each camera has.
    images: list[int]
    task: str | None
    # Its attributes that are one number or a short text.
    fields: Json


class FileScan(TypedDict):
    """Only lists and dicts, as it lives in JSON. The arrays are those of its first episode."""

    demos: list[Demo]
    # An array's path within an episode, to [kind, width].
    columns: dict[str, list[Any]]
    # The same, to [height, width], or to None for encoded images. An array of depth images is both
    # a column and a camera.
    cameras: dict[str, list[int] | None]
    # For those of the cameras that are not stored as upright RGB.
    corrections: dict[str, Correction]
    fps: float | None
    # The names of the groups that each `mask/NAME` lists.
    masks: dict[str, list[str]]


class _Uncollected:
    """A remote file for h5py, during whose reads no garbage is collected.

    h5py holds its one lock while it reads, and the read waits for another thread's request. If that
    thread collected an h5py object, it would wait for the lock, and neither could go on.
    """

    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def readinto(self, buffer: Any) -> int:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return self._raw.readinto(buffer)
        finally:
            if was_enabled:
                gc.enable()


@contextmanager
def opened(path: AnyPath) -> Iterator[Any]:
    """An `h5py.File`. A failure to read it, at any time in the block, is a `DataError`."""
    require_extra("hdf5", "h5py")
    import h5py

    try:
        with (
            path.open("rb", buffering=0) as raw,
            h5py.File(_Uncollected(raw) if is_remote(path) else raw, "r") as file,
        ):
            yield file
    except MemoryError:
        raise DataError(f"{path} has an array that does not fit in memory. {TOO_LARGE}") from None
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"{path} is unreadable ({reason}). Restore it from its source.") from None


def stored_array(file: Any, name: str, path: AnyPath) -> Any:
    """The dataset `name`, or None. Raises unless its bytes lie in this file, in a sane size."""
    if not hasattr(array := file.get(name), "dtype") or array.shape is None:
        return None
    if array.is_virtual or array.external:
        raise _leads_outside(path, name)
    if math.prod(array.shape[1:]) > limits.ARRAY_VALUES:
        raise DataError(
            f"{path}: {name} has the shape {array.shape}, which is too large. One frame may hold "
            f"at most {limits.ARRAY_VALUES:,} values. Remove that array from the file."
        )
    return array


def scan_file(path: AnyPath) -> FileScan:
    with opened(path) as file:
        _require_no_links(file, path)
        data = file.get("data")
        is_shared = hasattr(data, "keys")
        groups = [f"data/{name}" for name in sorted(data, key=naturally)] if is_shared else []
        groups = [name for name in groups if hasattr(file.get(name), "keys")] or ["/"]
        about = _attributes(file) | (_attributes(data) if is_shared else {})
        columns, cameras = _arrays(file, groups[0], path)
        return FileScan(
            demos=[_demo(file, group, columns, cameras, about, path) for group in groups],
            columns=columns,
            cameras=cameras,
            corrections=image_corrections(about, columns, cameras),
            fps=next(filter(_is_rate, map(about.get, _RATES)), None),
            masks={
                name: [as_text(cell) for cell in np.ravel(array[()]).tolist()]
                for name in (file["mask"] if hasattr(file.get("mask"), "keys") else ())
                if (array := stored_array(file, f"mask/{name}", path)) is not None
                and array.size <= limits.ARRAY_VALUES
            },
        )


def _require_no_links(file: Any, path: AnyPath) -> None:
    """Before any is followed: a link within the file may lead through one that leaves it."""
    from h5py import h5l

    def outward(name: bytes, link: Any) -> bytes | None:
        return None if link.type in (h5l.TYPE_HARD, h5l.TYPE_SOFT) else name

    if name := file.id.links.visit(outward, info=True):
        raise _leads_outside(path, name.decode(errors="replace"))


def _leads_outside(path: AnyPath, name: str) -> DataError:
    return DataError(
        f"{path}: {name} is a link that leads outside the file, and is not followed. "
        "Copy the data into the file, or set root to the files that hold it."
    )


def _arrays(file: Any, group: str, path: AnyPath) -> tuple[Json, Json]:
    """`FileScan`'s columns and cameras."""
    names: list[bytes] = []
    inside = file[group]
    inside.id.links.visit(names.append)
    columns, cameras = {}, {}
    for name in map(bytes.decode, names):
        if (array := stored_array(file, f"{group}/{name}", path)) is None:
            continue
        size, column = (
            colour_size(array.shape[1:], array.dtype),
            column_of(array.shape[1:], array.dtype),
        )
        if size or _holds_encoded_images(array):
            cameras[name] = size and list(size)
        else:
            is_ragged = array.dtype.kind == "O" and not _is_text(array)
            columns[name] = ["other", 1] if is_ragged else list(column[:2])
            if depth := depth_size(name, array.shape[1:], array.dtype):
                cameras[name] = list(depth)
    return columns, cameras


def _is_text(array: Any) -> bool:
    from h5py import check_string_dtype

    return check_string_dtype(array.dtype) is not None


def _holds_encoded_images(array: Any) -> bool:
    """As rows of bytes that are padded, or each of its own length."""
    if array.dtype == np.uint8:
        may = array.ndim == 2 and array.shape[1] >= _LEAST_ENCODED_BYTES
    else:
        may = array.ndim == 1 and array.dtype.kind in "OSV"
    return bool(may and len(array)) and np.asarray(array[0]).tobytes().startswith(_IMAGE_STARTS)


def _demo(file: Any, group: str, columns: Json, cameras: Json, about: Json, path: AnyPath) -> Demo:
    def length(name: str) -> int:
        array = stored_array(file, f"{group}/{name}", path)
        return array.shape[0] if array is not None and array.shape else 0

    # The actions decide, or else the first array that has frames.
    by_rank = sorted(columns, key=lambda name: not name.startswith("action"))
    own = _attributes(file[group])
    return Demo(
        group=group,
        frames=next(filter(None, map(length, by_rank)), 0),
        images=[length(name) for name in cameras],
        task=prompt_among(about | own),
        fields={
            name: value
            for name, value in own.items()
            if isinstance(value, int | float) or (isinstance(value, str) and len(value) < 200)
        },
    )


def _attributes(group: Any) -> Json:
    """With the fields of those that hold JSON, and of its `env_kwargs`, among them."""
    found: Json = {}
    for name in group.attrs:
        # MuJoCo's description of the scene is large, and says nothing that is needed.
        if name == "model_file":
            continue
        value = group.attrs[name]
        value = value.item() if isinstance(value, np.generic) else value
        found[name] = value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError, TypeError, RecursionError):
                fields = json.loads(value)
                found = fields | fields.get("env_kwargs", {}) | found
    return found


def _is_rate(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
