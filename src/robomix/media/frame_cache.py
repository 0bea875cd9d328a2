"""The frame cache on disk: one file for each clip and image size.

A file holds a header, a record for each frame, and then the frames. It is written atomically, and
records the version of its source. Each frame is verified against its checksum when it is read, and
a damaged file is written again. Frames are read with plain reads instead of a memory map, so a
process's resident size does not grow with the cache, and a truncated file cannot crash it.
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
_FRAMES_PER_CHECK = 256


# A frame's bytes as they are stored in the file, its height and its width.
_StoredFrame = tuple[bytes, int, int]


class CachedClip(NamedTuple):
    """A cache file that is known to be up to date, so it can be read without the source."""

    path: str
    header: bytes
    storage: Storage

    def read(
        self, numbers: Sequence[int], buffers: Sequence[Pixels] = ()
    ) -> Iterator[Pixels] | None:
        """Return the images at the ascending `numbers`, or None if the file is damaged or gone.

        If `buffers` has a letterbox image for each, a JPEG may be decoded straight into the centre
        of its buffer, which saves a copy.
        """
        if (frames := self.stored(numbers)) is None:
            return None
        if self.storage == "exact":
            return map(_from_bytes, frames)
        if buffers:
            return map(_from_jpeg, frames, buffers)
        return map(_from_jpeg, frames)

    def stored(self, numbers: Sequence[int]) -> list[_StoredFrame] | None:
        """Read and verify the frames' bytes. Returns None if the file is damaged or replaced."""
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
    """Thread-safe cache of decoded and resized frames, for one image size.

    Args:
        root: the cache folder.
        box: the height and width that the images are resized to fit.
        fill: if given, a clip is cached in this storage when it is first read, while there is room.
    """

    def __init__(self, root: Path, box: Size, fill: Storage | None = None) -> None:
        self.box = box
        self.space = CacheSpace(root)
        self._fill = fill
        self.folder = self.space.folder / f"{box[0]}x{box[1]}"
        # For each clip's address, a token of the thread that has claimed the job of caching it.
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
            # The pixels must not depend on whether the cache had room, or on thread timing.
            is_lossy = self._fill == "jpeg" and clip.files
            yield _from_jpeg(_frame(image, "jpeg")) if is_lossy else image
        return None

    def find(self, clip: Clip, *, uses: bool = False) -> CachedClip | None:
        """Return the clip's cache file if it is up to date. No frame is read.

        With `uses`, the file is marked as recently used, so that it is evicted last.
        """
        path = self._path(clip)
        if not clip.files:
            return None
        header = _header(path)
        storage = _current_storage(header, clip)
        if not storage:
            return None
        if uses:
            with suppress(OSError):
                os.utime(path)
        return CachedClip(path, header, storage)

    def holds(self, clip: Clip, storage: Storage) -> bool:
        """Whether all of `clip` is cached intact in this `storage`. Marks the file as used."""
        if (cached := self.find(clip, uses=True)) is None or cached.storage != storage:
            return False
        frames = range(clip.frames)
        return all(
            cached.stored(frames[n : n + _FRAMES_PER_CHECK]) for n in frames[::_FRAMES_PER_CHECK]
        )

    def write(self, clip: Clip, storage: Storage, images: Iterable[Pixels] | None = None) -> int:
        """Store `images`, or else decode `clip` once, in order. Returns the bytes written."""
        timed = clip.needs_timestamps()
        path = Path(self._path(clip))
        source = _source_hash(clip, timed)
        records = []
        stamps = {str(file.absolute()): stamp(file) for file in clip.files if not is_remote(file)}
        with atomic.new_file(path) as scratch, scratch.open("wb") as file:
            file.seek(_HEADER.size + clip.frames * _RECORD.size)
            for number, image in enumerate(images or clip.read(range(clip.frames), self.box)):
                frame = _frame(image, storage)
                data, *shape = frame
                checksum = _checksum(frame, number)
                records.append(_RECORD.pack(file.tell(), len(data), *shape, checksum))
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
        if cached is None and self._try_to_fill(clip):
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
        # Write the file again, because with JPEG storage the source would give different pixels.
        with suppress(OSError):
            self.write(clip, cached.storage)
        return cached.read(numbers)

    def _try_to_fill(self, clip: Clip) -> bool:
        """Cache the whole clip, and return whether that worked.

        Each clip is tried once. Another thread that needs it meanwhile decodes only its own frames.
        """
        if not (self._fill and self._has_room and clip.files):
            return False
        claim = object()
        if self._fillers.setdefault(clip.address, claim) is not claim:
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
            # The requested frames may still be valid. If they are not, reading them raises.
            return False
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
    """Return the size of the cache file for `frames` frames of `each` bytes."""
    return _HEADER.size + frames * (_RECORD.size + each)


def storage_in(path: Path) -> Storage | None:
    """Return the storage of a cache file, or None if this version of robomix cannot read it."""
    return _storage(_header(str(path)))


def encode(image: Pixels, storage: Storage) -> bytes:
    """Encode `image` as the bytes that the cache stores."""
    if storage == "exact":
        return image.tobytes()
    pixels = np.ascontiguousarray(image)
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="420", fastdct=False)


def _frame(image: Pixels, storage: Storage) -> _StoredFrame:
    return encode(image, storage), image.shape[0], image.shape[1]


def _from_bytes(frame: _StoredFrame) -> Pixels:
    return np.frombuffer(frame[0], np.uint8).reshape(*frame[1:], 3)


def _from_jpeg(frame: _StoredFrame, buffer: Pixels | None = None) -> Pixels:
    data, height, width = frame
    if buffer is None or width != buffer.shape[1]:
        return simplejpeg.decode_jpeg(data)
    middle = buffer[centred((height, width), buffer.shape[:2])[0]]
    simplejpeg.decode_jpeg(data, buffer=middle)
    return middle


def _header(path: str) -> bytes:
    """Read a cache file's header. Returns no bytes if the file does not exist."""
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
    """Return the file's storage, or None if its header does not match the current clip."""
    if storage := _storage(header):
        *_, timed, source = _HEADER.unpack_from(header)
        return storage if source == _source_hash(clip, timed) else None
    return None


def _read_frame(file: int, table: bytes, number: int) -> _StoredFrame:
    """Read and verify one frame.

    `table` is the start of the file, including that frame's record.
    """
    record = _RECORD.unpack_from(table, _HEADER.size + number * _RECORD.size)
    offset, length, height, width, checksum = record
    os.lseek(file, offset, os.SEEK_SET)
    # A damaged length must not decide how much is allocated.
    frame = os.read(file, min(length, 4096 + 6 * height * width)), height, width
    if _checksum(frame, number) != checksum:
        raise ValueError("damaged")
    return frame


def _checksum(frame: _StoredFrame, number: int) -> int:
    data, height, width = frame
    # The seed makes an intact frame fail too if it has the wrong index or shape.
    return xxhash.xxh3_64_intdigest(data, number << 32 | height << 16 | width)
