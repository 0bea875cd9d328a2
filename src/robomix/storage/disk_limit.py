"""The disk that the frame cache or the downloads take: the files, the limit, and what must go.

Under a shuffle every clip is needed equally often. To drop the oldest for each new one would then
decode a whole clip for most samples. So `grant` drops only what its run has not used itself, and
once nothing else is left, the run stops filling.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from robomix.base.errors import DataError
from robomix.storage import atomic
from robomix.storage.documents import read_json_object
from robomix.storage.file_stamps import stamp

_LIMIT_FILE = "limit.json"
# A live writer touches its file all the time.
_ABANDONED_AFTER_SECONDS = 120
# Other processes fill the cache too, so it is measured again after each such share of its room.
_SHARE_BETWEEN_LOOKS = 1 / 64
# Filling leaves this much of the disk to checkpoints and all else.
_RESERVED_BYTES = 2 * 2**30


class CachedFile(NamedTuple):
    """A clip's or a block's file. They sort from the one that has gone unused longest."""

    used: float
    size: int
    path: Path

    @property
    def is_orphan(self) -> bool:
        """Whether a file that it was decoded from has changed or gone."""
        try:
            sources = read_json_object(sources_of(self.path))
        except (OSError, DataError):
            return False
        try:
            return any(list(stamp(Path(name))) != known for name, known in sources.items())
        except FileNotFoundError:
            return True

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        sources_of(self.path).unlink(missing_ok=True)


def sources_of(path: Path) -> Path:
    """Beside a clip's file: each file that it came from, with its stamp."""
    return path.with_suffix(".sources")


class CacheSpace:
    """The files that match `pattern` in one `part` of the cache `root`, as one run sees them."""

    def __init__(self, root: Path, part: str = "frames", pattern: str = "*/*/*.frames") -> None:
        self._pattern = pattern
        # A file's time lags behind the clock by up to a tick.
        self.folder, self._started = root / part, time.time() - 0.05
        # What may still be written without another look; None once the cache is full.
        self._granted: float | None = 0

    @property
    def limit(self) -> int | None:
        """In bytes, for every process that uses this cache."""
        path = self.folder / _LIMIT_FILE
        return read_json_object(path).get("bytes") if path.is_file() else None

    def set_limit(self, size: int | None) -> None:
        atomic.write_json(self.folder / _LIMIT_FILE, {"bytes": size})

    def free_bytes(self) -> int:
        existing = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def spare_bytes(self) -> int:
        """What filling may take of the disk."""
        return self.free_bytes() - _RESERVED_BYTES

    def files(self) -> Iterator[CachedFile]:
        for path in self.folder.glob(self._pattern):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield CachedFile(status.st_mtime, status.st_size, path)

    def grant(self, size: int) -> bool:
        """Whether `size` more bytes may be written, once older files have made room for them."""
        granted = self._granted
        if granted is not None and granted < size:
            granted = self._look(size)
        self._granted = None if granted is None else granted - size
        return granted is not None

    def make_room(self, size: float) -> float:
        """Remove files from before this run until `size` fits in the limit. Returns what fits."""
        if (limit := self.limit) is None:
            return float("inf")
        return limit - self.shrink(limit - size, self._started)[1] if size <= limit else 0

    def shrink(self, to: float, unused_since: float = float("inf")) -> tuple[list[CachedFile], int]:
        """Remove the files that have gone unused longest. Returns them, and the bytes left."""
        files, removed = sorted(self.files()), []
        total = sum(file.size for file in files)
        for file in files:
            if total <= to or file.used >= unused_since:
                break
            file.remove()
            removed.append(file)
            total -= file.size
        return removed, total

    def sweep(self, untouched_since: float | None = None) -> None:
        """Delete what killed writers left."""
        since = untouched_since or time.time() - _ABANDONED_AFTER_SECONDS
        for path in self.folder.glob(f"{self._pattern.rpartition('/')[0]}/.*.partial"):
            with suppress(OSError):
                if path.stat().st_mtime < since:
                    path.unlink()

    def _look(self, wanted: int) -> float | None:
        """The bytes to write before the next look, if there is room for `wanted`."""
        room = max(wanted, (self.limit or self.free_bytes()) * _SHARE_BETWEEN_LOOKS)
        room = min(room, self.make_room(room), self.spare_bytes())
        return room if room >= wanted else None
