"""The frame cache on disk: one file for each clip and image size.

A file holds a header, a record for each frame, then the frames. It appears whole or not at all,
and names the version of the source that it came from. Each frame is held against its checksum as
it is read, and a damaged file is written again. Frames are read with plain reads, not a memory map,
so a process's resident size does not grow with the cache, and a file cut short cannot kill it.
"""

import io
import json
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal, get_args

import numpy as np
import simplejpeg
import xxhash

from robomix.errors import DataError, warn
from robomix.media.cache_space import CacheSpace, sources_of
from robomix.media.clips import Clip
from robomix.media.resize import Pixels, Size
from robomix.storage import atomic, stamp

Storage = Literal["exact", "jpeg"]
STORAGES: tuple[Storage, ...] = get_args(Storage)

_MAGIC = b"robomixF"
# Raise this when the layout, or the pixels that a clip gives, change.
_VERSION = 2
# Magic, version, storage, whether timestamps count, and a hash of the clip's version.
_HEADER = struct.Struct("<8sHH?Q")
_RECORD = struct.Struct("<QIHHQ")  # offset, length, height, width, checksum
_JPEG_QUALITY = 92


# A frame's bytes as the file has them, its height and its width.
_Stored = tuple[bytes, int, int]


class FrameCache:
    """The cached clips of one image size under the cache folder `root`. Threads can share it.

    With `fill`, a clip is written in that storage when it is first read, while there is room.
    """

    def __init__(self, root: Path, box: Size, fill: Storage | None = None) -> None:
        self.box, self.space, self._fill = box, CacheSpace(root), fill
        self.folder = self.space.folder / f"{box[0]}x{box[1]}"
        # The files that were marked as used, and the thread that took on the filling of each.
        self._marked: set[str] = set()
        self._fillers: dict[str, object] = {}
        self._has_room = True

    def read(self, clip: Clip, numbers: Sequence[int]) -> Iterator[Pixels]:
        """Yield the images `numbers` from the cache if it is current, else from the source."""
        storage, frames = self._stored(clip, numbers)
        if storage and frames is None:
            warn(f"Some frames in the cache {self.folder} were damaged, and are decoded again.")
            # Written again, since with JPEG storage the source would give other pixels.
            with suppress(OSError):
                self.write(clip, storage)
            _, frames = self._stored(clip, numbers)
        elif not storage and self._filled(clip):
            storage, frames = self._stored(clip, numbers)
        if storage and frames is not None:
            for frame in frames:
                yield _decoded(frame, storage)
            return
        for image in clip.read(numbers, self.box):
            # Its pixels must not depend on whether there was room, or on another thread's pace.
            is_lossy = self._fill == "jpeg" and clip.files
            yield _decoded(_frame(image, "jpeg"), "jpeg") if is_lossy else image
        if caveat := clip.caveat():
            warn(caveat)

    def storage_of(self, clip: Clip) -> Storage | None:
        """How the cache has `clip`, from its source as that is now. No frame is looked at."""
        if (file := self._open(clip)) is None:
            return None
        with file:
            return _current_storage(file.read(_HEADER.size), clip)

    def holds(self, clip: Clip, storage: Storage) -> bool:
        """Whether all of `clip` is intact in this `storage`, from its source as that is now."""
        if (file := self._open(clip)) is None:
            return False
        with file:
            table = file.read(_HEADER.size + clip.frames * _RECORD.size)
            is_current = _current_storage(table, clip) == storage
            return is_current and all(_read_frame(file, table, n) for n in range(clip.frames))

    def write(self, clip: Clip, storage: Storage, images: Iterable[Pixels] | None = None) -> int:
        """Store `images`, or else decode `clip` once, in order. Returns the bytes written."""
        timed, path = clip.needs_timestamps(), Path(self._path(clip))
        source, records = _source_hash(clip, timed), []
        stamps = {str(file.absolute()): stamp(file) for file in clip.files}
        with atomic.new_file(path) as scratch, scratch.open("wb") as file:
            file.seek(_HEADER.size + clip.frames * _RECORD.size)
            for number, image in enumerate(images or clip.read(range(clip.frames), self.box)):
                data, *shape = frame = _frame(image, storage)
                records.append(
                    _RECORD.pack(file.tell(), len(data), *shape, _checksum(frame, number))
                )
                file.write(data)
            size = file.tell()
            file.seek(0)
            file.write(_HEADER.pack(_MAGIC, _VERSION, STORAGES.index(storage), timed, source))
            file.write(b"".join(records))
            sources_of(path).write_text(json.dumps(stamps))
        return size

    def mark_used(self, clip: Clip) -> None:
        """Files that have gone unused longest are the first to make room for others."""
        if (path := self._path(clip)) not in self._marked:
            self._marked.add(path)
            with suppress(OSError):
                os.utime(path)

    def _filled(self, clip: Clip) -> bool:
        """Each clip is tried once. A thread that comes meanwhile decodes only its own frames."""
        if not (self._fill and self._has_room and clip.files):
            return False
        if self._fillers.setdefault(clip.address, claim := object()) is not claim:
            return False
        try:
            images = clip.read(range(clip.frames), self.box)
            first = next(images)
            if not self.space.grant(file_bytes(clip.frames, len(encode(first, self._fill)))):
                warn(f"The frame cache {self.space.folder} is full. What it lacks is decoded.")
                self._has_room = False
                return False
            self.write(clip, self._fill, chain([first], images))
        except DataError:
            return False  # The frames that are asked for may be sound, and say so if they are not.
        except OSError as error:
            warn(
                f"Cannot fill the frame cache {self.folder} ({error.strerror}). Set ROBOMIX_CACHE."
            )
            self._has_room = False
            return False
        if caveat := clip.caveat():
            warn(caveat)
        return True

    def _stored(
        self, clip: Clip, numbers: Sequence[int]
    ) -> tuple[Storage | None, list[_Stored] | None]:
        """The storage of the clip's file if that is current, and the frames if all are intact."""
        if (file := self._open(clip)) is None:
            return None, None
        with file:
            table = file.read(_HEADER.size + (numbers[-1] + 1) * _RECORD.size)
            if storage := _current_storage(table, clip):
                self.mark_used(clip)
                frames = [frame for n in numbers if (frame := _read_frame(file, table, n))]
                return storage, frames if len(frames) == len(numbers) else None
        if not self._fill:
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


def file_bytes(frames: int, each: int) -> int:
    """The size of a clip's file."""
    return _HEADER.size + frames * (_RECORD.size + each)


def storage_in(path: Path) -> Storage | None:
    """That of a cache file; None if this robomix cannot read it."""
    with path.open("rb") as file:
        return _storage(file.read(_HEADER.size))


def encode(image: Pixels, storage: Storage) -> bytes:
    """The bytes that stand for `image` in the cache."""
    if storage == "exact":
        return image.tobytes()
    pixels = np.ascontiguousarray(image)
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="420", fastdct=False)


def _frame(image: Pixels, storage: Storage) -> _Stored:
    return encode(image, storage), image.shape[0], image.shape[1]


def _decoded(frame: _Stored, storage: Storage) -> Pixels:
    data, height, width = frame
    if storage == "exact":
        return np.frombuffer(data, np.uint8).reshape(height, width, 3)
    return simplejpeg.decode_jpeg(data)


def _source_hash(clip: Clip, with_timestamps: bool) -> int:
    try:
        return xxhash.xxh3_64_intdigest(repr(clip.version(with_timestamps)).encode())
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Restore it.") from error


def _storage(header: bytes) -> Storage | None:
    if len(header) < _HEADER.size:
        return None
    magic, version, storage, *_ = _HEADER.unpack_from(header)
    is_readable = (magic, version) == (_MAGIC, _VERSION) and storage < len(STORAGES)
    return STORAGES[storage] if is_readable else None


def _current_storage(header: bytes, clip: Clip) -> Storage | None:
    """How the file stores its frames; None if its header is not that of `clip` as it is now."""
    if storage := _storage(header):
        *_, timed, source = _HEADER.unpack_from(header)
        return storage if source == _source_hash(clip, timed) else None
    return None


def _read_frame(file: BinaryIO, table: bytes, number: int) -> _Stored | None:
    """None if it is damaged. `table` is the file's start, up to the frame's record at least."""
    try:
        record = _RECORD.unpack_from(table, _HEADER.size + number * _RECORD.size)
        offset, length, height, width, checksum = record
        file.seek(offset)
        # A damaged length must not decide how much is allocated.
        frame = file.read(min(length, 4096 + 6 * height * width)), height, width
    except (OSError, ValueError, OverflowError, struct.error):
        return None
    return frame if _checksum(frame, number) == checksum else None


def _checksum(frame: _Stored, number: int) -> int:
    data, height, width = frame
    # Seeded, so that an intact frame in another's place or shape fails too.
    return xxhash.xxh3_64_intdigest(data, number << 32 | height << 16 | width)
