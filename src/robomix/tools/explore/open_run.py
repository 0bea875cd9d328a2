"""The run that the app shows. Its slow parts are loaded once, and outlive every edit."""

import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from robomix.base.errors import ConfigError, listing, without_any_warning
from robomix.base.threads import start_daemon
from robomix.bundle import Bundle
from robomix.engine import LocalEngine
from robomix.mixture import Opening, RobotEntry, signatures_of
from robomix.mixture.config import MixtureConfig
from robomix.reports.validation import METRICS_FILE
from robomix.runs import (
    TrainedRun,
    bundle_folder,
    episode_losses_version,
    find_mixture_copy,
    log_folder,
)
from robomix.storage import Json
from robomix.stream import Batch

if TYPE_CHECKING:
    from robomix.training import RunPredictor

_SECONDS_BEFORE_RETRY = 60


@dataclass
class Step:
    """The batch of one training step."""

    batch: Batch
    # How it may differ from the batch that the model got.
    note: str | None
    # By position in the stream, the losses that were computed with the checkpoint of `measured_at`.
    measured: dict[int, float] = field(default_factory=dict)
    measured_at: int | None = None


class OpenRun:
    """Thread-safe access to a run's data and model.

    A method's `trusted` is the mixture that the user gave. The run may import only the Python code
    that this mixture names.

    Attributes:
        bundle: the run's bundle, or None if it had not saved a checkpoint when this was created.
    """

    def __init__(self, folder: Path) -> None:
        saved = bundle_folder(folder)
        if saved is None and not (log_folder(folder) / METRICS_FILE).is_file():
            raise ConfigError(
                f"{folder} is not a training run. Give --run the output folder of `robomix train`, "
                "or of `robomix launch lerobot`."
            )
        self.folder = folder
        self.bundle = Bundle.load(saved) if saved else None
        self._trained: TrainedRun | None = None
        self._predictor: Future[RunPredictor] | None = None
        self._retry_at = math.inf
        self._steps: LRUCache[int, Step] = LRUCache(2)
        self._opening, self._starting, self._reading = (threading.Lock() for _ in range(3))

    def has_saved_first_checkpoint(self) -> bool:
        """Whether the run has a bundle now, which it lacked when this was created."""
        return self.bundle is None and bundle_folder(self.folder) is not None

    def versions(self) -> Json:
        """Texts that change with the run's `logs`, and with the `losses` of its episodes."""
        logs = sorted(log_folder(self.folder).glob("*.jsonl"))
        sizes = " ".join(str(path.stat().st_size) for path in logs)
        return {"logs": sizes, "losses": episode_losses_version(self.folder)}

    def require_shared_data(self, openings: Iterable[Opening]) -> None:
        """Refuse a run of another mixture, whose losses would be shown beside the wrong episodes.

        One dataset in common is enough, since the user may have added or removed others.
        """
        if self.bundle is None:
            return
        manifest = self.bundle.manifest
        trained_on = manifest.history.signatures["key"]
        for opening in openings:
            entry = opening.entry
            if opening.name not in manifest.datasets:
                continue
            # Only the name can be compared for a broken dataset, or an old bundle.
            if not (isinstance(entry, RobotEntry) and entry.whole.frames and len(trained_on)):
                return
            [signatures] = signatures_of([entry], LocalEngine())
            if np.isin(signatures["key"], trained_on).any():
                return
        mixture = find_mixture_copy(self.folder) or "the mixture that it was trained on"
        raise ConfigError(
            f"The run {self.folder} was trained on other data ({listing(manifest.datasets)}). No "
            "entry of this mixture has both the name and the episodes of one of those datasets. "
            f"Explore {mixture} instead, or leave out --run."
        )

    def trained(self, trusted: MixtureConfig) -> TrainedRun:
        """The run's own copy of the mixture, opened as it was trained on."""
        self._require_checkpoint()
        with self._opening, without_any_warning():
            self._trained = self._trained or TrainedRun.open(self.folder, trusted=trusted)
            return self._trained

    def step(self, trusted: MixtureConfig, number: int) -> Step:
        """Rebuild a training step's batch. The last few are kept."""
        with self._reading, without_any_warning():
            if number not in self._steps:
                rebuilt = self.trained(trusted).batch(number)
                self._steps[number] = Step(rebuilt.batch, rebuilt.note)
            return self._steps[number]

    def predictor(self, trusted: MixtureConfig) -> "RunPredictor | None":
        """Return the model, or None while it is loading. The first call starts that.

        After a failure, each call raises that error for a while. Loading is then tried again,
        because a run that is still training may have saved a checkpoint since.
        """
        self._require_checkpoint()
        with self._starting:
            if self._predictor is None or time.monotonic() > self._retry_at:
                self._retry_at = math.inf
                self._predictor = start_daemon(lambda: self._load(trusted))
            if not self._predictor.done():
                return None
            if self._predictor.exception():
                self._retry_at = min(self._retry_at, time.monotonic() + _SECONDS_BEFORE_RETRY)
            return self._predictor.result()

    def _require_checkpoint(self) -> None:
        if self.bundle is None:
            raise ConfigError(
                "The run has not saved a checkpoint yet. This page will change when it has."
            )

    def _load(self, trusted: MixtureConfig) -> "RunPredictor":
        # Without PyTorch, this import raises a `RobomixError` that names the extra to install.
        from robomix.training import RunPredictor

        with without_any_warning():
            return RunPredictor.load(self.folder, trusted=trusted)
