"""The data side of another trainer's run: its bundle, stream, validation and checkpoints.

    OUTPUT_DIR/robomix/bundle, metrics.jsonl
    CHECKPOINT/robomix/bundle, launch.json

Nothing here knows a trainer or imports PyTorch.
"""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from robomix.base.errors import DataError, RobomixError, flush_warnings, warn
from robomix.bundle.pooling import require_poolable
from robomix.integrations.launching.bundles import bundle_problems, given_bundle, keep_bundle
from robomix.integrations.launching.opening import open_for, recorded_slots
from robomix.integrations.launching.problems import Problems
from robomix.integrations.launching.request import Needs, Request
from robomix.integrations.launching.summary import summary
from robomix.media import Size, VideoCache
from robomix.reports.validation import (
    BY_HEAD,
    Validation,
    append_metrics,
    rewind_metrics,
    validation_row,
)
from robomix.runs import (
    FOLDER,
    VAL_SAMPLES,
    LaunchRecord,
    LossState,
    Origin,
    load_version_1_state,
    mixture_address,
    read_launched,
    recorded_for_run,
    suggesting_mixture_copy,
    trained_data,
    write_launched,
)
from robomix.storage import cache_dir
from robomix.stream import Batch, Stream, ValidationPass, checked_size, video_faults

_Read = TypeVar("_Read")

Measure = Callable[[Batch], Mapping[str, ArrayLike]]
"""From a batch of one dataset to each metric's value per sample."""


class Feed:
    """Supplies the data for one rank of a launched run.

    The constructor opens the mixture, raises all problems together, and then fits the bundle.

    Args:
        request: the arguments of `launch`.
        needs: what the trainer's settings ask of the data.
        output_dir: the trainer's output folder.
        checkpoint: the checkpoint that the trainer resumes from.
        parent: the origin of the policy that a fine-tune starts from.
        problems: the problems that the launcher has already found.

    Attributes:
        step: the step of the checkpoint, or 0 for a new run.
        saved_image_size: the image size of the checkpoint, or None for a new run.
        losses: the state of the log of training losses, which each checkpoint keeps.
        notes: further lines for the summary that `start` prints.
        fault: the error that `prefetch` will raise instead of the next batch, or None.
        is_batch_ahead: whether the stream's latest batch has been read but not yet trained on.
            `prefetch` sets this, and so does a launcher whose trainer prefetches by itself.
    """

    def __init__(
        self,
        request: Request,
        needs: Needs,
        output_dir: Path,
        checkpoint: Path | None = None,
        *,
        parent: Origin | None = None,
        problems: Problems | None = None,
    ) -> None:
        self.folder = output_dir / FOLDER
        self._request = request
        if not self.folder.exists():
            request.output_dirs.append(output_dir)
        problems = problems or Problems()
        with problems.stopping():
            record, saved_bundle = read_launched(checkpoint) if checkpoint else (None, None)
            bundle = given_bundle(request, saved_bundle)
        self._resumed = record
        self.step = record.step if record else 0
        self.saved_image_size = record.image_size if record else None
        self.losses = record.losses if record else LossState()
        self.notes: list[str] = []
        self.fault: RobomixError | None = None
        self.is_batch_ahead = False
        self._run_id = (record and record.run_id) or uuid.uuid4().hex
        self._ancestors = parent.lineage if parent else []
        if record:
            self._ancestors = record.ancestors
            needs = replace(needs, camera_slots=partial(recorded_slots, record.cameras))
        inherited = parent.bundle if parent else None
        recorded = recorded_for_run(bundle, None if record else inherited, self._ancestors)
        self._opened = open_for(needs, request.mixture, bundle or inherited, problems, recorded)
        self.mixture = self._opened.mixture
        with problems.collecting():
            problems.add(needs.problems(self.mixture))
        with problems.collecting():
            checked_size(request.image_size or 1)
        if bundle:
            problems.add(bundle_problems(bundle, self.mixture, needs))
        elif not inherited:
            with problems.collecting():
                require_poolable(self.mixture)
        problems.add(video_faults(self.mixture.robots))
        with suggesting_mixture_copy(checkpoint):
            problems.require_none()
        self.bundle = keep_bundle(self.bundle_folder, self.mixture, needs, bundle, inherited)

    @property
    def bundle_folder(self) -> Path:
        return self.folder / "bundle"

    @property
    def tokenizer_folder(self) -> Path:
        return (self.bundle_folder / "tokenizer").resolve()

    def start(
        self,
        *,
        batch_size: int,
        seed: int,
        rank: int,
        world_size: int,
        workers: int | None,
        image_size: Size,
        max_per_dataset: int | None = None,
        **options: Any,
    ) -> Stream:
        """Open this rank's stream at the first sample that the checkpoint has not seen.

        `batch_size` is per rank. It and `world_size` may differ from the checkpoint's.
        `max_per_dataset` is the trainer's own limit on validation samples. `options` go to both the
        stream and the validation pass.
        """
        self._image_size = image_size
        self._is_main = rank == 0
        options |= {"rank": rank, "world_size": world_size, "workers": workers}
        options |= {
            "batch_size": batch_size,
            "image_size": image_size,
            "cache": self._request.cache,
        }
        resumed = self._resumed
        shuffle = self._request.shuffle or (resumed and resumed.stream.get("shuffle")) or "frames"
        self.stream = Stream(self.mixture, self.bundle, seed=seed, shuffle=shuffle, **options)
        if VideoCache(cache_dir(), None):
            # The first check did not know the image size, and let clips of any size stand in.
            self.stream.require_videos()
        with suggesting_mixture_copy(self.folder):
            if resumed and resumed.trained_on is None:
                load_version_1_state(self.stream.load_state_dict, resumed.stream, self.mixture)
            elif resumed:
                self.stream.load_state_dict(resumed.stream)
        limit = self._request.val_samples or max_per_dataset or (resumed and resumed.val_samples)
        options["max_per_dataset"] = self._val_samples = limit or VAL_SAMPLES
        self._held_out = ValidationPass(self.mixture, self.bundle, **options)
        if not self._held_out.samples:
            warn(
                "The mixture holds out no episode, so nothing is validated. To validate, raise "
                "its val_split_ratio."
            )
        # Every rank has to know how many batches the first has, which has the most.
        options["rank"] = 0
        self._first_rank_batches = ValidationPass(
            self.mixture, self.bundle, **options
        ).per_dataset()
        flush_warnings()
        if self._is_main:
            rewind_metrics(self.folder, self.step)
            lines = [*summary(self.mixture, self._opened.left_out, image_size), *self.notes]
            # All three trainers show what reaches the root logger.
            logging.info("robomix:\n  %s", "\n  ".join(lines))
        return self.stream

    def prefetch(self, batches: Iterator[_Read]) -> Iterator[_Read]:
        """Yield each of the stream's `batches` only after the next one has been read.

        A trainer thus learns of a `fault` a step early, and can still save the steps so far.
        """
        upcoming = next(batches)
        while not self.fault:
            batch = upcoming
            try:
                upcoming = next(batches)
            except RobomixError as error:
                self.fault = error
            self.is_batch_ahead = not self.fault
            yield batch
        raise self.fault

    @property
    def position(self) -> int:
        """The stream position of the first sample that the trainer has not trained on."""
        return self.stream.position - (self.stream.stride if self.is_batch_ahead else 0)

    def validate(
        self,
        step: int,
        measure: Measure,
        gather: Callable[[Any], Sequence[Any]] = lambda sums: [sums],
        *,
        per_sample: bool = True,
    ) -> dict[str, float]:
        """Measure the held-out samples and log the result. Every rank must call this.

        Args:
            step: the training step to log the result under.
            measure: computes the metrics of one batch.
            gather: takes this rank's value, and returns the values of all ranks.
            per_sample: whether `measure` gives each sample its own value. If a batch shares one
                value, no standard error over episodes is computed.

        Returns:
            The metrics under robomix's keys. They are empty if nothing is held out, or if a
                held-out sample cannot be read. Training can continue after such an error, so
                `launch` raises it only at the end.
        """
        if not self._held_out.samples:
            return {}
        shares = self.mixture.shares_at(self.position)
        measured, merged = Validation(shares), Validation(shares)
        faults: list[str] = []
        for batch, counts in self._validation_batches(faults):
            metrics = measure(batch)
            if counts:
                episodes = batch["episode"] if per_sample else None
                measured.add(batch["dataset"], metrics, episodes=episodes)
        gathered = gather((measured.state_dict(), faults))
        faults = [fault for _, rank_faults in gathered for fault in rank_faults]
        if faults:
            self._request.validation_faults.extend(faults)
            warn(f"Training continues without validation. {faults[0]}", "validation_failed")
            return {}
        for state, _ in gathered:
            merged.merge(state)
        row = validation_row(merged)
        if self._is_main:
            append_metrics(self.folder, {"step": step, **row})
            means = {k: v for k, v in merged.result().items() if BY_HEAD not in k}
            logging.info("step %d: %s", step, ", ".join(f"{k}={v:.4f}" for k, v in means.items()))
        return row

    def save(self, checkpoint: Path, step: int, position: int | None = None) -> LaunchRecord:
        """Add the bundle and the stream's position to a checkpoint. One rank calls this.

        A trainer that saves in the background gives the `position` that it had at that step.
        """
        position = self.position if position is None else position
        record = LaunchRecord(
            step=step,
            image_size=self._image_size,
            stream=dict(self.stream.state_dict(position)),
            run_id=self._run_id,
            mixture=mixture_address(self._request.mixture),
            cameras=self._opened.moved_cameras,
            val_samples=self._val_samples,
            trained_on=trained_data(self.mixture, position),
            ancestors=self._ancestors,
            losses=self.losses,
        )
        write_launched(checkpoint, record, self.bundle_folder)
        return record

    def _validation_batches(self, faults: list[str]) -> Iterator[tuple[Batch, bool]]:
        """Yield batches of one dataset each, and whether each counts. Errors are added to `faults`.

        A sharded model runs only if every rank runs it. A rank that is out of samples, or cannot
        read them, therefore repeats a training batch until it has as many batches as the first
        rank.
        """
        for name, batches in self._held_out.per_dataset().items():
            remaining = len(self._first_rank_batches[name])
            try:
                for batch in batches:
                    remaining -= 1
                    yield batch, True
            except DataError as error:
                faults.append(str(error))
            if remaining and self.stream.world_size > 1:
                with closing(self.stream.shard(0, 1)) as coming:
                    yield from repeat((next(coming), False), remaining)
