"""The frame cache on disk: one file for each clip and image size.

A file holds a header, a record for each frame, then the frames. It appears whole or not at all,
and names the version of the source that it came from. Each frame is held against its checksum as
it is read, and a damaged file is written again. Frames are read with plain reads, not a memory map,
so a process's resident size does not grow with the cache, and a file cut short cannot kill it.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, get_args

import numpy as np
import xxhash
from PIL import Image

from robomix.errors import DataError, warn
from robomix.media.clips import Clip
from robomix.media.resize import Pixels, Size
from robomix.storage import atomic

Storage = Literal["exact", "jpeg"]
STORAGES: tuple[Storage, ...] = get_args(Storage)

_MAGIC = b"robomixF"
# Raise this when the layout, or the pixels that a clip gives, change.
_VERSION = 2
# Magic, version, storage, whether timestamps count, and a hash of the clip's version.
_HEADER = struct.Struct("<8sHH?Q")
_RECORD = struct.Struct("<QIHHQ")  # offset, length, height, width, checksum
_JPEG_QUALITY = 92


class _Stored(NamedTuple):
    """A frame as the file has it."""

    data: bytes
    height: int
    width: int


class FrameCache:
    """The cached clips of one image size under the cache folder `root`."""

    def __init__(self, root: Path, box: Size) -> None:
        self.box = box
        self.folder = root / "frames" / f"{box[0]}x{box[1]}"

    def read(self, clip: Clip, numbers: Sequence[int]) -> Iterator[Pixels]:
        """Yield the images `numbers` from the cache if it is current, else from the source."""
        storage, frames = self._stored(clip, numbers)
        if storage and frames is None:
            warn(f"Some frames in the cache {self.folder} were damaged, and are decoded again.")
            # Written again, since with JPEG storage the source would give other pixels.
            with suppress(OSError):
                self.write(clip, storage)
            _, frames = self._stored(clip, numbers)
        if storage and frames is not None:
            yield from (_decoded(frame, storage) for frame in frames)
            return
        yield from clip.read(numbers, self.box)
        if caveat := clip.caveat():
            warn(caveat)

    def holds(self, clip: Clip, storage: Storage) -> bool:
        """Whether all of `clip` is intact in this `storage`, from its source as that is now."""
        file = self._open(clip)
        if file is None:
            return False
        with file:
            is_current = _current_storage(file, clip) == storage
            return is_current and all(_read_frame(file, number) for number in range(clip.frames))

    def write(self, clip: Clip, storage: Storage) -> int:
        """Decode `clip` once, in order, and return the bytes written."""
        timed = clip.needs_timestamps()
        source, records = _source_hash(clip, timed), []
        with atomic.new_file(Path(self._path(clip))) as scratch, scratch.open("wb") as file:
            file.seek(_HEADER.size + clip.frames * _RECORD.size)
            for number, image in enumerate(clip.read(range(clip.frames), self.box)):
                frame = _Stored(encode(image, storage), *image.shape[:2])
                checksum = _checksum(frame, number)
                records.append(_RECORD.pack(file.tell(), len(frame.data), *frame[1:], checksum))
                file.write(frame.data)
            size = file.tell()
            file.seek(0)
            file.write(_HEADER.pack(_MAGIC, _VERSION, STORAGES.index(storage), timed, source))
            file.write(b"".join(records))
        return size

    def sweep(self, untouched_since: float) -> None:
        """Delete what killed writers left. A live writer touches its file all the time."""
        for path in self.folder.glob("*/.*.partial"):
            with suppress(OSError):
                if path.stat().st_mtime < untouched_since:
                    path.unlink()

    def _stored(
        self, clip: Clip, numbers: Sequence[int]
    ) -> tuple[Storage | None, list[_Stored] | None]:
        """The storage of the clip's file if that is current, and the frames if all are intact."""
        file = self._open(clip)
        if file is None:
            return None, None
        with file:
            if storage := _current_storage(file, clip):
                frames = [frame for number in numbers if (frame := _read_frame(file, number))]
                return storage, frames if len(frames) == len(numbers) else None
        warn(
            f"The frame cache in {self.folder} is out of date for some videos, which are "
            "decoded instead. Run `robomix cache` again."
        )
        return None, None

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


def _decoded(frame: _Stored, storage: Storage) -> Pixels:
    data, height, width = frame
    if storage == "exact":
        return np.frombuffer(data, np.uint8).reshape(height, width, 3)
    return np.asarray(Image.frombytes("RGB", (width, height), data, "jpeg", "RGB", ""))


def _source_hash(clip: Clip, with_timestamps: bool) -> int:
    try:
        return xxhash.xxh3_64_intdigest(repr(clip.version(with_timestamps)).encode())
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Restore it.") from error


def _current_storage(file: BinaryIO, clip: Clip) -> Storage | None:
    """How the file stores its frames; None if its header is not that of `clip` as it is now."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, version, storage, timed, source = _HEADER.unpack(header)
    current = (magic, version, source) == (_MAGIC, _VERSION, _source_hash(clip, timed))
    return STORAGES[storage] if current and storage < len(STORAGES) else None


def _read_frame(file: BinaryIO, number: int) -> _Stored | None:
    """None if it is damaged."""
    with suppress(OSError, ValueError, OverflowError, struct.error):
        file.seek(_HEADER.size + number * _RECORD.size)
        offset, length, height, width, checksum = _RECORD.unpack(file.read(_RECORD.size))
        file.seek(offset)
        # A damaged length must not decide how much is allocated.
        frame = _Stored(file.read(min(length, 4096 + 6 * height * width)), height, width)
        if _checksum(frame, number) == checksum:
            return frame
    return None


def _checksum(frame: _Stored, number: int) -> int:
    # Seeded, so that an intact frame in another's place or shape fails too.
    return xxhash.xxh3_64_intdigest(frame.data, number << 32 | frame.height << 16 | frame.width)
