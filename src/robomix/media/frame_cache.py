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
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
import simplejpeg
import xxhash

from robomix.base.errors import DataError, warn
from robomix.media.clips import Caveat, Clip
from robomix.media.resize import Pixels, Size, centred
from robomix.storage import CacheSpace, atomic, is_remote, sources_of, stamp

Storage = Literal["exact", "jpeg"]
STORAGES: tuple[Storage, ...] = get_args(Storage)

_MAGIC = b"robomixF"
# Raise this when the layout, or the pixels that a clip gives, change.
_VERSION = 3
# Magic, version, storage, whether timestamps count, and a hash of the clip's version.
_HEADER = struct.Struct("<8sHH?Q")
_RECORD = struct.Struct("<QIHHQ")  # offset, length, height, width, checksum
_JPEG_QUALITY = 92
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# The frames that are in memory together while a whole file is checked.
_AT_ONCE = 256


# A frame's bytes as the file has them, its height and its width.
_Stored = tuple[bytes, int, int]


class CachedClip(NamedTuple):
    """A clip's file that was found to be current, so that reading it asks nothing of the source."""

    path: str
    header: bytes
    storage: Storage

    def read(
        self, numbers: Sequence[int], canvases: Sequence[Pixels] = ()
    ) -> Iterator[Pixels] | None:
        """The images `numbers`, which ascend. None if the file is damaged, replaced or gone.

        Given a canvas for each, an image may be a view of its middle, which spares a copy.
        """
        if (frames := self.stored(numbers)) is None:
            return None
        if self.storage == "exact":
            return map(_from_bytes, frames)
        return map(_from_jpeg, frames, canvases) if canvases else map(_from_jpeg, frames)

    def stored(self, numbers: Sequence[int]) -> list[_Stored] | None:
        # In a large mixture this runs for every sample, so it makes as few calls as it can.
        try:
            file = os.open(self.path, _READ_BYTES)
            try:
                table = os.read(file, _HEADER.size + (numbers[-1] + 1) * _RECORD.size)
                is_same = table.startswith(self.header)
                return [_read_frame(file, table, n) for n in numbers] if is_same else None
            finally:
                os.close(file)
        except (OSError, ValueError, OverflowError, struct.error):
            return None


class FrameCache:
    """The cached clips of one image size under the cache folder `root`. Threads can share it.

    With `fill`, a clip is written in that storage when it is first read, while there is room.
    """

    def __init__(self, root: Path, box: Size, fill: Storage | None = None) -> None:
        self.box, self.space, self._fill = box, CacheSpace(root), fill
        self.folder = self.space.folder / f"{box[0]}x{box[1]}"
        # By address, the thread that took on the filling of a clip.
        self._fillers: dict[str, object] = {}
        self._has_room = True
        # Each dataset and kind of caveat that has been warned about.
        self._warned: set[tuple[str | None, str]] = set()

    def read(
        self, clip: Clip, numbers: Sequence[int]
    ) -> Generator[Pixels, None, CachedClip | None]:
        """Yield the images `numbers` from the cache if it is current, else from the source.

        Returns the file that they came from, if any.
        """
        if (images := self._from_file(clip, numbers)) is not None:
            yield from images
            return self.find(clip)
        self._warn_once(clip.caveat())
        for image in clip.read(numbers, self.box):
            # Its pixels must not depend on whether there was room, or on another thread's pace.
            is_lossy = self._fill == "jpeg" and clip.files
            yield _from_jpeg(_frame(image, "jpeg")) if is_lossy else image
        return None

    def find(self, clip: Clip, *, uses: bool = False) -> CachedClip | None:
        """Its file, if that came from its source as that is now. No frame is looked at.

        With `uses`, the file counts as used now, and so is among the last to make room for others.
        """
        path = self._path(clip)
        if not clip.files or not (storage := _current_storage(header := _header(path), clip)):
            return None
        if uses:
            with suppress(OSError):
                os.utime(path)
        return CachedClip(path, header, storage)

    def holds(self, clip: Clip, storage: Storage) -> bool:
        """Whether all of `clip` is intact in this `storage`. It then counts as used."""
        if (cached := self.find(clip, uses=True)) is None or cached.storage != storage:
            return False
        frames = range(clip.frames)
        return all(cached.stored(frames[n : n + _AT_ONCE]) for n in frames[::_AT_ONCE])

    def write(self, clip: Clip, storage: Storage, images: Iterable[Pixels] | None = None) -> int:
        """Store `images`, or else decode `clip` once, in order. Returns the bytes written."""
        timed, path = clip.needs_timestamps(), Path(self._path(clip))
        source, records = _source_hash(clip, timed), []
        stamps = {str(file.absolute()): stamp(file) for file in clip.files if not is_remote(file)}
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

    def _from_file(self, clip: Clip, numbers: Sequence[int]) -> Iterator[Pixels] | None:
        if not (self._fill or os.access(self._path(clip), os.F_OK)):
            return None
        cached = self.find(clip, uses=True)
        if cached is None and self._filled(clip):
            cached = self.find(clip)
        if cached is None:
            if not self._fill and clip.files and _header(self._path(clip)):
                warn(
                    f"The frame cache in {self.folder} is out of date for some videos, which are "
                    "decoded instead. Run `robomix cache` again."
                )
            return None
        if (images := cached.read(numbers)) is not None or self.find(clip) != cached:
            return images
        warn(
            f"Some frames in the cache {self.folder} were damaged, and are decoded again. No "
            "action is needed."
        )
        # Written again, since with JPEG storage the source would give other pixels.
        with suppress(OSError):
            self.write(clip, cached.storage)
        return cached.read(numbers)

    def _filled(self, clip: Clip) -> bool:
        """Each clip is tried once. A thread that comes meanwhile decodes only its own frames."""
        if not (self._fill and self._has_room and clip.files):
            return False
        if self._fillers.setdefault(clip.address, claim := object()) is not claim:
            return False
        try:
            self._warn_once(clip.caveat())
            images = clip.read(range(clip.frames), self.box)
            first = next(images)
            if not self.space.grant(file_bytes(clip.frames, len(encode(first, self._fill)))):
                warn(
                    f"The frame cache {self.space.folder} is full, so the remaining videos are "
                    "decoded each time they are read. Free some disk space, or raise the limit "
                    "with `robomix cache --limit`."
                )
                self._has_room = False
                return False
            self.write(clip, self._fill, chain([first], images))
        except DataError:
            return False  # The frames that are asked for may be sound, and say so if they are not.
        except OSError as error:
            warn(
                f"Cannot fill the frame cache {self.folder} ({error.strerror}). Set ROBOMIX_CACHE "
                "to a writable folder with enough free space."
            )
            self._has_room = False
            return False
        return True

    def _warn_once(self, caveat: Caveat | None) -> None:
        """A dataset often has the same caveat in every episode, and one warning says enough."""
        if caveat and (caveat.dataset, caveat.kind) not in self._warned:
            self._warned.add((caveat.dataset, caveat.kind))
            caveat.warn()

    def _path(self, clip: Clip) -> str:
        # Text, because building a Path costs as much as reading a frame.
        name = xxhash.xxh3_128_hexdigest(clip.address.encode())
        return f"{self.folder}/{name[:2]}/{name}.frames"


def file_bytes(frames: int, each: int) -> int:
    """The size of a clip's file."""
    return _HEADER.size + frames * (_RECORD.size + each)


def storage_in(path: Path) -> Storage | None:
    """That of a cache file; None if this robomix cannot read it."""
    return _storage(_header(str(path)))


def encode(image: Pixels, storage: Storage) -> bytes:
    """The bytes that stand for `image` in the cache."""
    if storage == "exact":
        return image.tobytes()
    pixels = np.ascontiguousarray(image)
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="420", fastdct=False)


def _frame(image: Pixels, storage: Storage) -> _Stored:
    return encode(image, storage), image.shape[0], image.shape[1]


def _from_bytes(frame: _Stored) -> Pixels:
    return np.frombuffer(frame[0], np.uint8).reshape(*frame[1:], 3)


def _from_jpeg(frame: _Stored, canvas: Pixels | None = None) -> Pixels:
    data, height, width = frame
    if canvas is None or width != canvas.shape[1]:
        return simplejpeg.decode_jpeg(data)
    middle = canvas[centred((height, width), canvas.shape[:2])[0]]
    simplejpeg.decode_jpeg(data, buffer=middle)
    return middle


def _header(path: str) -> bytes:
    """Empty if there is no such file."""
    try:
        with io.FileIO(path) as file:
            return file.read(_HEADER.size)
    except (FileNotFoundError, NotADirectoryError):
        return b""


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


def _read_frame(file: int, table: bytes, number: int) -> _Stored:
    """`table` is the file's start, up to the frame's record at least."""
    record = _RECORD.unpack_from(table, _HEADER.size + number * _RECORD.size)
    offset, length, height, width, checksum = record
    os.lseek(file, offset, os.SEEK_SET)
    # A damaged length must not decide how much is allocated.
    frame = os.read(file, min(length, 4096 + 6 * height * width)), height, width
    if _checksum(frame, number) != checksum:
        raise ValueError("damaged")
    return frame


def _checksum(frame: _Stored, number: int) -> int:
    data, height, width = frame
    # Seeded, so that an intact frame in another's place or shape fails too.
    return xxhash.xxh3_64_intdigest(data, number << 32 | height << 16 | width)
