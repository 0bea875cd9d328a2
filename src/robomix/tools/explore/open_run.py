"""The parts of the run that are slow to load. Each is loaded once, and outlives every edit."""

import math
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from robomix.base.errors import ConfigError, without_any_warning
from robomix.base.threads import start_daemon
from robomix.mixture.config import MixtureConfig
from robomix.runs import TrainedRun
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

    Each method takes the mixture that the user gave. The run may import only the Python code that
    this mixture names.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trained: TrainedRun | None = None
        self._predictor: Future[RunPredictor] | None = None
        self._retry_at = math.inf
        self._steps: LRUCache[int, Step] = LRUCache(2)
        self._opening, self._starting, self._reading = (threading.Lock() for _ in range(3))

    def trained(self, trusted: MixtureConfig) -> TrainedRun:
        """The run's own copy of the mixture, opened as it was trained on."""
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
        because a run that is still training may have saved its first checkpoint.
        """
        with self._starting:
            if self._predictor is None or time.monotonic() > self._retry_at:
                self._retry_at = math.inf
                self._predictor = start_daemon(lambda: self._load(trusted))
            if not self._predictor.done():
                return None
            if self._predictor.exception():
                self._retry_at = min(self._retry_at, time.monotonic() + _SECONDS_BEFORE_RETRY)
            return self._predictor.result()

    def _load(self, trusted: MixtureConfig) -> "RunPredictor":
        try:
            from robomix.training import RunPredictor
        except ImportError as error:
            raise ConfigError(
                f"Predictions need PyTorch ({error}). Install robomix[train]."
            ) from error
        with without_any_warning():
            return RunPredictor.load(self.folder, trusted=trusted)
