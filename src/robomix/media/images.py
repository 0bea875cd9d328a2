"""Loading still images, in whatever form a dataset stores them, as resized RGB arrays."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from robomix.base import limits
from robomix.base.errors import DataError, listing
from robomix.media.depth_units import Channel
from robomix.media.resize import Pixels, Size, centre, centred, fit, fitted_size, resize
from robomix.storage import AnyPath, RemotePath, Stamp, bounded_cache, natively, stamp

# Left to itself, Pillow would also hand a dataset's PostScript to an interpreter.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")

_ORIENTED = re.compile(rb"Exif\0|tiff:Orientation")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_ROW_GROUP_BYTES = 256 * 2**20


class Cells(NamedTuple):
    """Some rows of one column of a parquet file."""

    path: AnyPath
    column: str
    rows: Sequence[int]


def load_image(cell: Any, box: Size | None, *, folder: AnyPath | None, place: str) -> Pixels:
    """Decode `cell` and resize it to fit `box`; `place` names it in errors.

    A cell is an encoded file's bytes, a path relative to `folder`, a `{bytes, path}` record, a
    Pillow image, or an array or tensor of uint8 or of floats in [0, 1], channels first or last.
    """
    return fit(_pixels(cell, folder, place), box)


def image_size(cell: Any, *, folder: AnyPath | None, place: str) -> Size:
    """Return the height and width of the image in `cell` before any resize."""
    return _pixels(cell, folder, place).shape[:2]


def is_deep_grey(cell: Any, *, folder: AnyPath | None) -> bool:
    """Whether a cell is a one-channel image with more than 8 bits of range, as depth has."""
    with suppress(*_UNREADABLE):  # Loading it says what is wrong with it.
        image = _decoded(cell, folder)
        if isinstance(image, Image.Image):
            return image.mode.startswith(("I", "F"))
        values = _one_channel(image)
        is_float = values.dtype.kind == "f"
        is_16_bit = not is_float and values.itemsize == 2
        return is_16_bit or not values.max() <= (1 if is_float else 255)
    return False


def load_channel(cell: Any, *, folder: AnyPath | None, place: str) -> Channel:
    """The stored values of a cell with one channel. The arguments are those of `load_image`."""
    try:
        image = _decoded(cell, folder)
        if isinstance(image, Image.Image) and image.mode == "P":
            raise ValueError("it has a palette of colours, and depth has one channel")
        # Older versions of Pillow widen a 16-bit PNG.
        is_16_bit = isinstance(image, Image.Image) and (image.mode, image.format) == ("I", "PNG")
        values = _one_channel(np.asarray(image, np.uint16 if is_16_bit else None))
        return Channel(values, 8 * values.itemsize)
    except _UNREADABLE as error:
        raise _unreadable(place, error) from error


def _one_channel(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[..., 0] if array.shape[2] == 1 else array[0]
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(f"it is {array.dtype} with shape {array.shape}, and depth has one channel")
    return array


def _pixels(cell: Any, folder: AnyPath | None, place: str) -> Pixels:
    if (
        isinstance(cell, np.ndarray)
        and cell.dtype == np.uint8
        and cell.shape[2:] == (3,)
        and cell.size
    ):
        return cell
    if isinstance(cell, bytes) and (plain := _plain_jpeg(cell)) is not None:
        return plain
    try:
        return np.asarray(_as_rgb(_open(cell, folder)))
    except _UNREADABLE as error:
        raise _unreadable(place, error) from error


def _unreadable(place: str, error: Exception) -> DataError:
    is_unknown = isinstance(error, UnidentifiedImageError)
    reason = f"not one of {listing(_FORMATS)}" if is_unknown else error
    return DataError(
        f"{place}: cannot read the image ({reason}). Fix or remove that row.",
        kind="unreadable_image",
    )


def _plain_jpeg(data: bytes) -> Pixels | None:
    """Decode an ordinary JPEG to the same pixels as Pillow, but faster.

    Pillow parses the file in Python, which takes longer than decoding a small image. Returns None
    for anything but a valid, upright JPEG of a usual size.
    """
    if data.startswith(b"\xff\xd8") and not _ORIENTED.search(data, 0, data.rfind(b"\xff\xda")):
        with suppress(ValueError):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            if colours == "YCbCr" and max(height, width) <= limits.IMAGE_SIDE:
                return simplejpeg.decode_jpeg(data)
    return None


def letterbox(image: Any, size: Size, recorded: Size | None = None) -> Pixels:
    """Resize an image exactly as a stream does: fitted inside `size` and centred on black.

    Use it on live camera frames, so that a policy sees the same pixels as in training.

    A robot's client may have letterboxed the image already, to another shape. Those bars are
    removed first, or the content would be shrunk twice. Bars are rows or columns of exact zeros,
    equally wide on both sides.

    >>> letterbox(np.zeros((480, 640, 3), np.uint8), (224, 224)).shape
    (224, 224, 3)

    Args:
        image: an array or tensor of uint8 values or of floats from 0 to 1, with the channels first
            or last. A Pillow image, encoded bytes or a path also works.
        size: the height and width of the result, in pixels.
        recorded: the height and width at which the camera recorded the training data. If given,
            bars that were part of the recording are kept.

    Returns:
        A `(height, width, 3)` uint8 RGB array.
    """
    pixels = _pixels(image, None, "letterbox")
    padded = np.zeros((*size, 3), np.uint8)
    if pixels.shape[:2] == size:
        padded[:] = pixels
    else:
        centre(padded, _fitted_once(pixels, size, recorded))
    return padded


def _fitted_once(pixels: Pixels, box: Size, recorded: Size | None) -> Pixels:
    """Resize to fit `box`, without letting a client's letterbox bars shrink the content twice."""
    content = _without_bars(pixels, recorded)
    if recorded and content is not pixels:
        # The client's rounding must not move the edges of the content.
        return resize(content, fitted_size(recorded, box))
    # Bars that shrink nothing stay, since they may have been in the recording.
    with_bars, without = (np.divide(box, image.shape[:2]).min() for image in (pixels, content))
    return fit(content if without > with_bars else pixels, box)


def _without_bars(pixels: Pixels, recorded: Size | None) -> Pixels:
    """Crop away letterbox bars. Returns `pixels` itself if it has none."""
    whole = pixels.shape[:2]
    if pixels[0, 0].any() or pixels[-1, -1].any() or not pixels.any():
        return pixels
    rows, columns = (np.flatnonzero(pixels.any(axis=(other, 2))) for other in (1, 0))
    lit = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    # Without the recorded size, the content is the non-black area, if that spans one side.
    expected = fitted_size(recorded or pixels[lit].shape[:2], whole)
    # Clients round the content's size and position in different ways, so allow one pixel.
    edges = [
        (a.start - b.start, b.stop - a.stop)
        for a, b in zip(lit, centred(expected, whole), strict=True)
    ]
    if np.abs(edges).max() <= 1 and expected != whole:
        return pixels[lit]
    # The content may have dark edges of its own.
    if recorded and np.min(edges) >= 0:
        return pixels[centred(expected, whole)]
    return pixels


def parquet_cells(path: AnyPath, column: str, rows: Iterable[int]) -> Iterator[Any]:
    """Yield the values of `column` at `rows` of a parquet file. Ascending rows are fastest."""
    try:
        version = stamp(path)
        starts = _row_group_starts(path, version)
        held, cells = None, None
        for row in rows:
            group = int(np.searchsorted(starts, row, side="right")) - 1
            if cells is None or group != held:
                held, cells = group, _row_group(path, version, column, group)
            yield cells[int(row - starts[group])].as_py()
    except (OSError, KeyError, IndexError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read the column {column!r} of {path}: {error}. Restore the file.",
            kind="unreadable_image",
        ) from error


@lru_cache(maxsize=4096)
def _row_group_starts(path: AnyPath, version: Stamp) -> NDArray[np.int64]:
    metadata = pq.read_metadata(natively(path))
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return np.cumsum([0, *counts[:-1]])


# Parquet is read one row group at a time, so the latest groups (at least one) stay in memory.
@bounded_cache(_ROW_GROUP_BYTES, lambda cells: min(cells.nbytes, _ROW_GROUP_BYTES))
def _row_group(path: AnyPath, version: Stamp, column: str, group: int) -> pa.ChunkedArray:
    # With `pre_buffer`, Arrow would read on its own threads, which Ctrl-C cannot stop.
    with pq.ParquetFile(natively(path), pre_buffer=False) as file:
        return file.read_row_group(group, columns=[column], use_threads=False)[column]


def image_path(cell: Any) -> str | None:
    """The file that a table's cell names; None if the cell holds the image itself."""
    content = _content(cell)
    return content if isinstance(content, str) else None


def _content(cell: Any) -> Any:
    return cell.get("bytes") or cell.get("path") if isinstance(cell, Mapping) else cell


def _open(cell: Any, folder: AnyPath | None) -> Image.Image:
    image = _decoded(cell, folder)
    return image if isinstance(image, Image.Image) else _from_array(image)


def _decoded(cell: Any, folder: AnyPath | None) -> Image.Image | NDArray[Any]:
    cell = _content(cell)
    if cell is None:
        raise ValueError("the cell is empty")
    if isinstance(cell, Image.Image):
        return cell
    if isinstance(cell, str) and "://" in cell:
        raise ValueError(f"{cell} is a URL; download the images and list their paths")
    if isinstance(cell, str) and isinstance(folder, RemotePath):
        cell = (folder / cell).read_bytes()
    if isinstance(cell, str | Path):
        return _decode(Path(str(folder or ""), cell))
    if isinstance(cell, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(cell))
    return np.asarray(cell)


def _decode(file: Path | io.BytesIO) -> Image.Image:
    with Image.open(file, formats=_FORMATS) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _from_array(array: NDArray[Any]) -> Image.Image:
    channels = (1, 3, 4)
    if array.ndim == 3 and array.shape[2] not in channels and array.shape[0] in channels:
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in channels)
    if not is_image or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(f"an array of {array.dtype} with shape {array.shape} is not an image")
    top = 1 if array.dtype.kind == "f" else 255
    if not 0 <= array.min() <= array.max() <= top:
        raise ValueError(f"{array.dtype} pixels must lie between 0 and {top}")
    return Image.fromarray((np.rint(array * 255) if top == 1 else array).astype(np.uint8))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would turn everything above 255 white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")
