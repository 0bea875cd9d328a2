"""A memory of recent results that is bounded in bytes and shared by a process's threads."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


def stamp(path: Path) -> tuple[int, int]:
    """A file's size and time of change, which differ once it is rewritten."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Recent(Generic[T]):
    """Forgets the least recently used values beyond `budget` bytes, but never the newest.

    Make these at module level: each registers a hook for the life of the process.
    """

    def __init__(self, budget: int, size: Callable[[T], int]) -> None:
        self._budget = budget
        self._size = size
        self._reset()
        if hasattr(os, "register_at_fork"):
            # Another thread may hold the lock at the moment of a fork.
            os.register_at_fork(after_in_child=self._reset)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value kept under `key`, else the result of `make`, which runs outside the lock."""
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = make()
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._held += self._size(value)
            while self._held > self._budget and len(self._values) > 1:
                self._held -= self._size(self._values.popitem(last=False)[1])
        return value

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._held = 0
