"""What the app has open: the mixture, which it reopens when its file changes, and the run."""

import os
import secrets
import threading
from pathlib import Path

from robomix.base.errors import ConfigError, RobomixError
from robomix.mixture.config import MixtureSource, load_mixture
from robomix.tools.explore.edit_history import EditHistory
from robomix.tools.explore.snapshot import Snapshot

_SUFFIXES = (".json", ".yaml", ".yml")


class Workspace:
    """The open mixture and run. All threads share one workspace.

    Attributes:
        title: what to call the mixture.
        path: the mixture file. None if the mixture is a dict, a dataset's folder or a Hub id.
        run: the run's folder, or None.
    """

    def __init__(self, source: MixtureSource, run: Path | None = None) -> None:
        """Open the mixture. This raises if its file is invalid, but not for faults in the data."""
        if run is not None and not run.is_dir():
            raise ConfigError(f"{run} is not a folder. Give --run the folder of a training run.")
        self.run = run
        self.path = _mixture_file(source)
        is_named = isinstance(source, str | os.PathLike)
        self.title = Path(str(source)).name or str(source) if is_named else "Mixture"
        self._source = source
        self.edit_history = EditHistory()
        self._lock = threading.Lock()
        self._content = self._read()
        self._latest: Snapshot | RobomixError = self._open()

    def current(self) -> Snapshot:
        """Return the mixture as its file describes it now. Call this once for each request.

        Raises:
            ConfigError: while the file is missing or invalid.
        """
        with self._lock:
            content = self._read()
            if content != self._content:
                try:
                    self._latest = self._open()
                except RobomixError as error:
                    self._latest = error
                self._content = content
            if isinstance(self._latest, RobomixError):
                raise ConfigError(str(self._latest))
            return self._latest

    def close(self) -> None:
        """Stop the work that runs in the background."""

    def _read(self) -> bytes | None:
        # The content is compared, because two quick saves can have the same modification time.
        try:
            return self.path.read_bytes() if self.path else None
        except FileNotFoundError:
            return None

    def _open(self) -> Snapshot:
        return Snapshot(load_mixture(self._source), None, secrets.token_hex(6))


def _mixture_file(source: MixtureSource) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    return path.absolute() if path.is_file() and path.suffix.lower() in _SUFFIXES else None
