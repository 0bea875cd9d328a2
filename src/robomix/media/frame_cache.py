"""The frame cache on disk: one file for each clip and image size.

A file holds a header, a record for each frame, then the frames. It appears whole or not at all,
and names the version of the source that it came from. Frames are read with plain reads, not a
memory map, so a process's resident size does not grow with the cache.
"""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, get_args

import numpy as np
import xxhash
from PIL import Image

from robomix.errors import DataError, warn
from robomix.media.clips import Clip
from robomix.media.images import Pixels, Size
from robomix.storage import atomic, stamp

Storage = Literal["exact", "jpeg"]
STORAGES: tuple[Storage, ...] = get_args(Storage)

_MAGIC = b"robomixF"
_VERSION = 1
_HEADER = struct.Struct("<8sHHQQ")  # magic, version, storage, file size, hash of the source's stamp
_RECORD = struct.Struct("<QIHHQ")  # offset, length, height, width, checksum
_JPEG_QUALITY = 92


class FrameCache:
    """The cached clips of one image size under the cache folder `root`."""

    def __init__(self, root: Path, box: Size) -> None:
        self.box = box
        self.folder = root / "frames" / f"{box[0]}x{box[1]}"

    def read(self, clip: Clip, numbers: Sequence[int]) -> Iterator[Pixels]:
        """Yield the images `numbers` from the cache if it is current, else from the source."""
        file = self._open(clip)
        if file is not None:
            with file:
                if storage := _current_storage(file, clip):
                    yield from (_read_frame(file, number, storage) for number in numbers)
                    return
            warn(
                f"The frame cache in {self.folder} is out of date for some videos, which are "
                "decoded instead. Run `robomix cache` again."
            )
        yield from clip.read(numbers, self.box)
        if caveat := clip.caveat():
            warn(caveat)

    def holds(self, clip: Clip, storage: Storage) -> bool:
        """Whether `clip` is cached in this `storage`, from its source as that is now."""
        file = self._open(clip)
        if file is None:
            return False
        with file:
            return _current_storage(file, clip) == storage

    def write(self, clip: Clip, storage: Storage) -> int:
        """Decode `clip` once, in order, and return the bytes written."""
        source = _source_hash(clip)
        records = []
        with atomic.new_file(Path(self._path(clip))) as scratch, scratch.open("wb") as file:
            file.seek(_HEADER.size + clip.frames * _RECORD.size)
            for image in clip.read(range(clip.frames), self.box):
                data = encode(image, storage)
                checksum = xxhash.xxh3_64_intdigest(data)
                records.append(_RECORD.pack(file.tell(), len(data), *image.shape[:2], checksum))
                file.write(data)
            size = file.tell()
            file.seek(0)
            file.write(_HEADER.pack(_MAGIC, _VERSION, STORAGES.index(storage), size, source))
            file.write(b"".join(records))
        return size

    def sweep(self, untouched_since: float) -> None:
        """Delete what killed writers left. A live writer touches its file all the time."""
        for path in self.folder.glob("*/.*.partial"):
            with suppress(OSError):
                if path.stat().st_mtime < untouched_since:
                    path.unlink()

    def _path(self, clip: Clip) -> str:
        # Text, because building a Path costs as much as reading a frame.
        name = xxhash.xxh3_128_hexdigest(clip.address.encode())
        return f"{self.folder}/{name[:2]}/{name}.frames"

    def _open(self, clip: Clip) -> BinaryIO | None:
        try:
            return io.FileIO(self._path(clip)) if clip.files else None
        except (FileNotFoundError, NotADirectoryError):
            return None


def encode(image: Pixels, storage: Storage) -> bytes:
    """The bytes that stand for `image` in the cache."""
    if storage == "exact":
        return image.tobytes()
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=_JPEG_QUALITY)
    return encoded.getvalue()


def _source_hash(clip: Clip) -> int:
    try:
        return xxhash.xxh3_64_intdigest(repr([stamp(path) for path in clip.files]).encode())
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Restore it.") from error


def _current_storage(file: BinaryIO, clip: Clip) -> Storage | None:
    """How the file stores its frames; None if it is cut short or its source has changed."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, version, storage, size, source = _HEADER.unpack(header)
    if magic == _MAGIC and version > _VERSION:
        raise DataError(
            f"{file.name} is from a newer robomix. Upgrade, or set ROBOMIX_CACHE to another folder."
        )
    expected = _MAGIC, _VERSION, os.fstat(file.fileno()).st_size, _source_hash(clip)
    current = (magic, version, size, source) == expected and storage < len(STORAGES)
    return STORAGES[storage] if current else None


def _read_frame(file: BinaryIO, number: int, storage: Storage) -> Pixels:
    with suppress(OSError, ValueError, OverflowError, struct.error):
        file.seek(_HEADER.size + number * _RECORD.size)
        offset, length, height, width, checksum = _RECORD.unpack(file.read(_RECORD.size))
        file.seek(offset)
        data = file.read(length)
        if xxhash.xxh3_64_intdigest(data) == checksum:
            if storage == "exact":
                return np.frombuffer(data, np.uint8).reshape(height, width, 3)
            return np.asarray(Image.frombytes("RGB", (width, height), data, "jpeg", "RGB", ""))
    raise DataError(
        f"The cached frames in {file.name} are damaged. Delete that file and run `robomix cache`."
    )
