"""Memory maps of cache files, with a bound on the open files and resident pages they cost."""

import mmap
import os
import sys
import threading
from collections import OrderedDict
from pathlib import Path

_MOST_BYTES = 1 << 30


def _most_files() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if allowed < 0 else min(4096, allowed // 4)


class _Maps:
    """The most recently used maps. One that is dropped closes when its last array is freed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._maps: OrderedDict[Path, mmap.mmap] = OrderedDict()
        self._bytes = 0

    def get(self, path: Path) -> mmap.mmap:
        with self._lock:
            if path in self._maps:
                self._maps.move_to_end(path)
                return self._maps[path]
            with path.open("rb") as file:
                opened = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if len(opened) <= _MOST_BYTES:
                self._keep(path, opened)
            return opened

    def _keep(self, path: Path, opened: mmap.mmap) -> None:
        self._maps[path] = opened
        self._bytes += len(opened)
        while self._bytes > _MOST_BYTES or len(self._maps) > _most_files():
            self._bytes -= len(self._maps.popitem(last=False)[1])


_maps = _Maps()
if sys.platform != "win32":
    # Another thread may hold the lock at the moment of a fork.
    os.register_at_fork(after_in_child=_maps.reset)


def mapped(path: Path) -> mmap.mmap:
    """A read-only map of the whole file at `path`."""
    return _maps.get(path)
