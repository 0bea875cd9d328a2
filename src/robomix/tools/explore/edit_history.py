"""The changes to the mixture file that wait to be saved, and those that can be undone."""

import os
import secrets
import threading
from dataclasses import dataclass
from pathlib import Path

from robomix.base.errors import ConfigError
from robomix.storage import atomic

_MOST_WAITING = 32


class ConflictError(ConfigError):
    """The file no longer has the content that a change was made for."""


@dataclass(frozen=True, eq=False)
class Change:
    """The whole content of the file before and after a change.

    Attributes:
        undoes: the saved change that this one takes back, if any.
    """

    description: str
    before: bytes
    after: bytes
    undoes: "Change | None" = None


class EditHistory:
    """The changes of one mixture file, for as long as the app runs. All threads share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, Change] = {}
        self._saved: list[Change] = []

    @property
    def last(self) -> Change | None:
        """The change that an undo would take back."""
        with self._lock:
            return self._saved[-1] if self._saved else None

    def offer(self, change: Change) -> str:
        """Remember a change that the user is shown, and return the id by which to save it."""
        key = secrets.token_hex(8)
        with self._lock:
            self._waiting[key] = change
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]
        return key

    def save(self, key: str, path: Path) -> None:
        """Write exactly the change that was shown, if the file is still as it was then."""
        with self._lock:
            change = self._waiting.pop(key, None)
            if change is None:
                raise ConflictError("This diff is out of date, so nothing was saved.")
            if reason := why_read_only(path):
                raise ConfigError(reason)
            if not atomic.replace_if_unchanged(path, change.before, change.after):
                raise ConflictError(
                    f"{path.name} has changed since this diff was made, so nothing was saved."
                )
            if change.undoes is None:
                self._saved.append(change)
            elif change.undoes in self._saved:
                self._saved.remove(change.undoes)


def why_read_only(path: Path) -> str | None:
    """Say why the file must not be replaced, or return None if it may be."""
    target = path.resolve()
    # The mode is also read directly, because root may write any file.
    if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        return f"{target} is read-only. Make it writable, or explore a copy of it."
    if not os.access(target.parent, os.W_OK):
        return f"The folder {target.parent} is read-only. Make it writable, or explore a copy."
    return None
