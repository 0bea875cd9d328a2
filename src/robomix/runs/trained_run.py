"""Rebuilding the batch of any training step, from what the run has recorded about its stream.

LOGS/as_trained/stream.json    a `StreamRecord`
"""

import pkgutil
import threading
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from robomix.base import limits
from robomix.base.errors import ConfigError, DataError, without_any_warning
from robomix.bundle import Bundle
from robomix.media import Size
from robomix.mixture import Entry, Mixture, RobotEntry
from robomix.mixture.config import MixtureConfig
from robomix.runs.folders import bundle_folder, log_folder
from robomix.runs.launched import BUNDLE
from robomix.runs.mixture_copy import AS_TRAINED, copy_mixture, find_mixture_copy, read_mixture_copy
from robomix.runs.spikes import read_spikes
from robomix.runs.training_losses import read_run_metrics
from robomix.storage import Json, atomic, read_record
from robomix.stream import Batch, Stream

_RECORD = "stream.json"


class Span(BaseModel):
    """From the step after `step` on, each step takes `samples` positions, from `position` on."""

    step: int
    position: int
    samples: int


class StreamRecord(BaseModel):
    """What is needed beside the mixture and the bundle to build a run's batches again."""

    format_version: int = 1
    # `Stream.state_dict()` when the run last started.
    stream: Json
    # One for each start of the run, since a resumed run may have another batch size.
    spans: list[Span]
    image_size: Size | None
    cameras: int
    # By dataset, what another trainer has chosen: the camera in each slot, and the number of frames
    # at each end of an episode that start no sample.
    slots: dict[str, dict[int, str]]
    edge_frames: dict[str, tuple[int, int]]
    # LeRobot's `--dataset.image_transforms`, if they are on.
    image_transforms: Json | None = None


class StepBatch(NamedTuple):
    """The samples of one training step, and a `note` on any way in which they differ from it."""

    batch: Batch
    note: str | None = None


def record_stream(
    folder: Path,
    mixture: Mixture,
    stream: Stream,
    *,
    step: int,
    samples: int,
    image_size: Size | None,
    image_transforms: Json | None = None,
) -> None:
    """Record a run's data in its log `folder`. One rank calls this whenever the run starts.

    Args:
        stream: the training stream, at the first position that the run has not trained on.
        step: the number of steps that are done.
        samples: the samples in one step, over all ranks and accumulated batches.
    """
    path = folder / AS_TRAINED / _RECORD
    earlier = _read(path).spans if step and path.exists() else []
    span = Span(step=step, position=stream.position, samples=samples)
    record = StreamRecord(
        stream=dict(stream.state_dict()),
        spans=[*(before for before in earlier if before.step < step), span],
        image_size=image_size,
        cameras=stream.cameras,
        slots={entry.name: entry.cameras for entry in mixture.robots if entry.has_fixed_cameras},
        edge_frames={e.name: e.edge_frames for e in mixture.robots if any(e.edge_frames)},
        image_transforms=image_transforms,
    )
    copy_mixture(folder, mixture)
    atomic.write_json(path, record.model_dump(mode="json"))


class TrainedRun:
    """The data of a run of `train` or `launch lerobot`, as it was trained on. It is thread-safe.

    It opens the run's copy of its mixture, so later edits to the mixture file do not matter.

    >>> run = TrainedRun.open("run")
    >>> run.batch(read_spikes("run")[0]["step"]).batch["images"]

    Attributes:
        mixture: the mixture as the run had it.
        bundle: the run's statistics and tokenizer.
    """

    _record: StreamRecord
    _stream: Stream

    def __init__(self, folder: Path, trusted: MixtureConfig | None) -> None:
        self._folder, self._trusted = folder, trusted
        self._lock = threading.Lock()
        self._last_step = 0
        self._load()

    @classmethod
    def open(cls, run: str | Path, trusted: MixtureConfig | None = None) -> "TrainedRun":
        """Open the datasets of a run.

        Args:
            run: the run's folder.
            trusted: a mixture that the user has given. The run's mixture may import the Python code
                that this one names, and finds datasets that have moved through it.

        Raises:
            ConfigError: if the run has no record of its stream, or its datasets have changed.
        """
        return cls(log_folder(run), trusted)

    @property
    def steps(self) -> int:
        """The last step that the run has logged so far."""
        rows = [*read_run_metrics(self._folder), *read_spikes(self._folder)]
        return max((row["step"] for row in rows), default=0)

    @property
    def image_size(self) -> Size | None:
        """The (height, width) of the batches' images, or None for a run without images."""
        return self._record.image_size

    def batch(self, step: int) -> StepBatch:
        """The samples of a step, counted from 1, with their prompts and augmentation.

        The one batch holds those of all ranks and accumulated batches, in the order of positions.
        """
        step = limits.whole_number("step", step, 1, limits.POSITION)
        with self._lock:
            if _read(self._folder / AS_TRAINED / _RECORD) != self._record:
                self._load()  # The run has been resumed.
            span = self._span_of(step)
            if self._stream.stride != span.samples:
                self._stream = self._open_stream(span.samples)
            with self._stream as stream:
                stream.position = span.position + (step - 1 - span.step) * span.samples
                return self._with_image_transforms(next(stream))

    def _load(self) -> None:
        path, copy = self._folder / AS_TRAINED / _RECORD, find_mixture_copy(self._folder)
        if not (path.is_file() and copy):
            raise ConfigError(
                f"{self._folder} has no record of its batches. It was trained by an earlier "
                "version of robomix, by openpi or OpenTau, or on a mixture with Python objects. "
                "Train from a mixture file with `robomix train` or `robomix launch lerobot`."
            )
        record = _read(path)
        self.bundle = Bundle.load(bundle_folder(self._folder) or self._folder / BUNDLE)
        config = read_mixture_copy(copy, self._trusted)
        self._record, self._last_step = record, 0
        try:
            with without_any_warning():
                opened = Mixture.open(config, recorded=self.bundle.recorded)
                self.mixture = opened.with_entries(list(map(self._as_launched, opened.entries)))
                self._stream = self._open_stream(record.spans[-1].samples)
        except (ConfigError, DataError) as error:
            # The next call must not take this record for one that has been loaded.
            self._record = record.model_copy(update={"spans": []})
            raise ConfigError(
                "The run's batches cannot be rebuilt, because its datasets or side tables have "
                f"moved or changed since then. Restore them as {copy} lists them.\n{error}"
            ) from error

    def _as_launched(self, entry: Entry) -> Entry:
        if not isinstance(entry, RobotEntry):
            return entry
        if (slots := self._record.slots.get(entry.name)) is not None:
            entry = replace(entry.with_cameras(slots), has_fixed_cameras=True)
        return replace(entry, edge_frames=self._record.edge_frames.get(entry.name, (0, 0)))

    def _open_stream(self, samples: int) -> Stream:
        record = self._record
        stream = Stream(
            self.mixture,
            self.bundle,
            samples,
            workers=0,
            image_size=record.image_size,
            min_cameras=record.cameras,
            shuffle=record.stream["shuffle"],
        )
        stream.load_state_dict(record.stream)
        return stream

    def _span_of(self, step: int) -> Span:
        if step > self._last_step:
            self._last_step = self.steps
        spans = self._record.spans
        if not spans[0].step < step <= self._last_step:
            raise ConfigError(
                f"The run has no record of step {step:,}. Choose a step after {spans[0].step:,}, "
                f"up to the last that it has logged, which is {self._last_step:,}."
            )
        return next(span for span in reversed(spans) if span.step < step)

    def _with_image_transforms(self, batch: Batch) -> StepBatch:
        record = self._record
        if record.image_transforms is None:
            return StepBatch(batch)
        lacking = "The images are shown without LeRobot's image transforms"
        if record.image_transforms.get("backend") == "gpu":
            return StepBatch(batch, f"{lacking}, whose random numbers came from the run's GPU.")
        if find_spec("lerobot") is None:
            return StepBatch(batch, f"{lacking}. Install LeRobot to see them.")
        # Imported by name, because `integrations` is a higher layer than `runs`.
        replay = pkgutil.resolve_name("robomix.integrations.lerobot.augmentation:replay")
        seed = record.stream["seed"]
        return StepBatch(
            replay(batch, record.image_transforms, seed, self.mixture, record.image_size)
        )


def _read(path: Path) -> StreamRecord:
    return read_record(path, StreamRecord.model_validate)
