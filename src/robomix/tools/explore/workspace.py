"""What the app has open: the mixture, which it reopens when its file changes, and the run."""

import os
import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from robomix.base.errors import ConfigError
from robomix.mixture.config import DATASET_SUFFIXES, MixtureSource, load_mixture
from robomix.tools.explore.edit_history import EditHistory
from robomix.tools.explore.inspector import Inspector
from robomix.tools.explore.snapshot import Snapshot

# These load Numba and the decoders, which the first screen needs only if there is a run.
if TYPE_CHECKING:
    from robomix.bundle import Bundle
    from robomix.tools.explore.open_run import OpenRun


class Workspace:
    """The open mixture and run. All threads share one workspace.

    Attributes:
        title: what to call the mixture.
        path: the mixture file. None if the mixture is a dict, a dataset's folder or a Hub id.
        run: the run's folder, or None.
        inspector: has the findings and the idle shares, once it has been asked to `inspect`.
    """

    def __init__(self, source: MixtureSource, run: Path | None = None) -> None:
        """Open the mixture. This raises if its file is invalid, but not for faults in the data."""
        self.run = run
        self._open_run = _opened(run)
        self.path = _mixture_file(source)
        is_named = isinstance(source, str | os.PathLike)
        self.title = Path(str(source)).name or str(source) if is_named else "Mixture"
        self.inspector = Inspector()
        self._source = source
        self.edit_history = EditHistory()
        self._lock = threading.Lock()
        self._content = self._read()
        self._latest: Snapshot | None = self._open()

    @property
    def bundle(self) -> "Bundle | None":
        """The run's bundle. None without a run, and until the run has saved a checkpoint."""
        return self._open_run.bundle if self._open_run else None

    def current(self) -> Snapshot:
        """Return the mixture as its file describes it now. Call this once for each request.

        Raises:
            RobomixError: while the file is missing or invalid.
        """
        with self._lock:
            if self._open_run and self._open_run.has_saved_first_checkpoint():
                self._open_run, self._latest = _opened(self.run), None
            content = self._read()
            if content != self._content or self._latest is None:
                self._content, self._latest = content, None
                self._latest = self._open()
            return self._latest

    def reload(self) -> None:
        """Open everything again, to see changed datasets and includes, and a newer checkpoint."""
        with self._lock:
            self._latest = None
            self.inspector.forget_videos()
            self._open_run = _opened(self.run)

    def require_run(self) -> "OpenRun":
        """Return the run's data and model, or raise a `ConfigError` if no run was given."""
        if self._open_run is None:
            raise ConfigError("There is no run to show. Start `robomix explore` with --run RUN.")
        return self._open_run

    def close(self) -> None:
        """Stop the work that runs in the background."""
        self.inspector.close()

    def _read(self) -> bytes | None:
        # The content is compared, because two quick saves can have the same modification time.
        try:
            return self.path.read_bytes() if self.path else None
        except FileNotFoundError:
            return None

    def _open(self) -> Snapshot:
        config, bundle = load_mixture(self._source), self.bundle
        if bundle:
            chosen = {"action_chunk": bundle.chunk_size, "seed": bundle.manifest.settings.seed}
            config = config.model_copy(update=chosen)
        snapshot = Snapshot(config, bundle.recorded if bundle else None, secrets.token_hex(6))
        if self._open_run:
            self._open_run.require_shared_data(snapshot.openings.values())
        return snapshot


def _opened(run: Path | None) -> "OpenRun | None":
    if run is None:
        return None
    from robomix.tools.explore.open_run import OpenRun

    return OpenRun(run)


def _mixture_file(source: MixtureSource) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    return (
        path.absolute() if path.is_file() and path.suffix.lower() not in DATASET_SUFFIXES else None
    )
