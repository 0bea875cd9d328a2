"""The training loop: steps, logs, validations and checkpoints."""

import json
import math
import pkgutil
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import islice, takewhile
from pathlib import Path
from signal import Signals

from accelerate import Accelerator
from torch import nn

from robomix.base.errors import ConfigError, DataError, RobomixError, listing, warn
from robomix.bundle import Bundle
from robomix.mixture import Mixture
from robomix.policy import Batch
from robomix.reports.html import write_report
from robomix.reports.validation import (
    METRICS,
    ROLLOUT_METRICS,
    DatasetErrors,
    MetricsRow,
    Validation,
    metric_key,
    read_metrics,
    rollout_key,
    rollout_row,
    validation_row,
)
from robomix.runs import LossLog, record_stream, trained_data
from robomix.storage import Json, atomic
from robomix.stream import Stream
from robomix.training.checkpoints import (
    BUNDLE,
    VALIDATION,
    Best,
    Checkpoint,
    CheckpointRecord,
    Sums,
    ValidationRecord,
)
from robomix.training.distributed import Ranks, StopSignals
from robomix.training.evaluation import Evaluation, validation_pass
from robomix.training.logs import RunLog
from robomix.training.run_folder import RunFolder, located_write_errors
from robomix.training.train_state import TrainState, add_sums


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The result of `train`.

    Attributes:
        folder: the run's folder.
        step: the last step that was taken.
        policy: the policy of the last checkpoint, in eval mode.
        bundle: the statistics and the tokenizer that it was trained with.
        metrics: the rows of metrics.jsonl.
        best_step: the step of the best checkpoint, or None if nothing was held out.
        errors: for each dataset, the errors of the policy and of the baselines in this call's last
            validation, by joint and by step.
    """

    folder: Path
    step: int
    policy: nn.Module
    bundle: Bundle
    metrics: list[MetricsRow]
    best_step: int | None
    errors: list[DatasetErrors] = field(default_factory=list)


@dataclass(kw_only=True)
class Trainer:
    """Runs the training loop from the step of `record`.

    Every rank has one, and all must take the same branches. Anything that only one rank knows, such
    as a signal or its clock, is therefore gathered before any rank acts on it.
    """

    folder: RunFolder
    record: CheckpointRecord
    mixture: Mixture
    bundle: Bundle
    stream: Stream
    state: TrainState
    accelerator: Accelerator
    ranks: Ranks
    on_log: Callable[[MetricsRow], None] | None

    def __post_init__(self) -> None:
        self._settings = settings = self.record.settings
        # Opened now, so that a missing held-out video stops the run before any step is spent.
        self._held_out = validation_pass(
            self.mixture,
            self.bundle,
            settings,
            self.accelerator,
            settings.val_samples,
            self.record.cameras,
        )
        self._scorer = None
        if settings.rollouts:
            # Imported by name, because `serving` is a higher layer than `training`.
            scorer = pkgutil.resolve_name("robomix.serving.rollouts.validation:Scorer")
            self._scorer = scorer(settings.rollouts, self.accelerator.device)
            self.ranks.on_main(self._rehearse)
        self._validated: ValidationRecord | None = None
        self._batches = self.stream.watched()
        self._has_saved_bundle = False
        self._log = RunLog(self.folder.path, self.on_log)
        # Every rank follows the losses of all ranks, and the checkpoints' record holds the state.
        self._losses = LossLog(self.record.losses, len(self.mixture.entries))
        self._signals = StopSignals()
        # This rank's metric sums since the last logged row. The sums in a checkpoint cover all
        # ranks, so only the main rank takes them over.
        self._sums = self.record.unlogged if self.ranks.is_main else {}
        self._saved_step = self.record.step
        self._deadline = math.inf
        self._fault: RobomixError | None = None
        # What the ranks have agreed on. Either reason to stop ends in a checkpoint.
        self._stop: Signals | RobomixError | None = None
        self._out_of_time = False

    def run(self) -> TrainingResult:
        """Train up to the last step, the time limit, a signal, or a fault in data or simulator."""
        with self._signals, closing(self._log):
            # No rank may still be reading a checkpoint when the first one writes the next.
            self.ranks.wait_for_all()
            try:
                if self.record.step == 0:
                    # From here on `--resume` finds the run's settings, however early it is killed.
                    self._save()
                self.ranks.on_main(self._open_logs)
                self._train()
            finally:
                self._tidy()
            metrics = self.ranks.on_main(partial(read_metrics, self.folder.path))
            # A launcher kills all ranks once one has exited, so none leaves before this.
            self._agree_on_stopping()
        if self._stop:
            self._raise_stop(self._stop)
        self.state.average.apply()
        return TrainingResult(
            folder=self.folder.path,
            step=self.record.step,
            policy=self.state.policy.eval(),
            bundle=self.bundle,
            metrics=metrics,
            best_step=self.record.best.step if self.record.best else None,
            errors=self._validated["datasets"] if self._validated else [],
        )

    def _open_logs(self) -> None:
        run, step = self.folder.path, self.record.step
        with located_write_errors(run):
            record_stream(
                run,
                self.mixture,
                self.stream,
                step=step,
                samples=self._settings.batch_size,
                image_size=self._settings.frame_size,
            )
            self._losses.open(run, step)
        self._log.open(self.record)

    def _train(self) -> None:
        self._deadline = time.monotonic() + 60 * (self._settings.max_minutes or math.inf)
        if self.record.step == 0 and self.record.ancestors:
            self._validate_start()
        if self.record.unlogged:
            self._complete_step()
        while not (self._is_finished or self._stop):
            if self._take_step():
                self._complete_step()
            elif self._saved_step != self.record.step:
                self._save()

    def _validate_start(self) -> None:
        """Validate at step 0 of a fine-tune, as the baseline for measuring what it forgets."""
        if validated := self._validate():
            self.ranks.on_main(partial(self._log.write, {"step": 0, **validated}))
            self.ranks.on_main(self._write_report)

    def _raise_stop(self, stop: Signals | RobomixError) -> None:
        if self.ranks.is_main:
            cause = stop.name if isinstance(stop, Signals) else "the error below"
            warn(
                f"Stopped by {cause}. {self.folder.path} has a checkpoint of step "
                f"{self.record.step}. Continue with --resume."
            )
        if isinstance(stop, RobomixError):
            raise stop
        self._signals.deliver(stop)

    @property
    def _is_finished(self) -> bool:
        return self.record.step >= self._settings.steps or self._out_of_time

    def _take_step(self) -> bool:
        """Take the next step, unless a rank finds a reason to stop while it waits for batches."""
        started = time.perf_counter()
        position = self.stream.position
        count = self.accelerator.gradient_accumulation_steps
        batches = list(self._until_data_error(islice(self._batches, count)))
        waited = time.perf_counter() - started
        self._agree_on_stopping()
        if self._stop:
            self.stream.position = position
            return False
        self.record.step += 1
        sums, losses = self.state.step(batches, self.record.step, self.mixture.seed)
        of_all_ranks = [batch for of_rank in self.ranks.gather(losses) for batch in of_rank]
        with located_write_errors(self.folder.path):
            self._losses.add(self.record.step, of_all_ranks)
        seconds = time.perf_counter() - started
        timing = {"Step Seconds": (seconds, 1), "Data Wait Share": (waited, seconds)}
        self._sums = add_sums(self._sums, sums | timing)
        return True

    def _until_data_error(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` until one fails. The error is raised later, after a checkpoint."""
        try:
            yield from batches
        except RobomixError as error:
            self._fault = error

    def _complete_step(self) -> None:
        """Validate, log and save, as far as each is due after the step just taken.

        After a signal there may be only seconds left, so validation is left to the resumed run.
        The sums of an unwritten row go into the checkpoint, and the resumed run calls this again.
        So it logs and chooses exactly what an unbroken run does.
        """
        step, settings = self.record.step, self._settings
        self._agree_on_stopping()
        if settings.max_minutes:
            self._out_of_time = any(self.ranks.gather(time.monotonic() > self._deadline))
        validating = self._is_finished or step % settings.val_every == 0
        saving = validating or step % (settings.checkpoint_every or settings.val_every) == 0
        validated = self._validate() if validating else {}
        if validated is not None and (saving or step % settings.log_every == 0):
            sums = self._sums_of_all_ranks()
            self._sums = {}
            means = {f"Training/{n}": total / count for n, (total, count) in sums.items() if count}
            means |= self._losses.row(is_validation=validating)
            self.ranks.on_main(partial(self._log.write, {"step": step, **means, **validated}))
        if saving or self._stop:
            self._save()
        if validated:
            self.ranks.on_main(self._write_report)

    def _agree_on_stopping(self) -> None:
        reasons = self.ranks.gather(self._fault or self._signals.received)
        # The gathered errors are copies, without the traceback that this rank's own has.
        self._stop = self._fault or next(filter(None, reasons), None)

    def _sums_of_all_ranks(self) -> Sums:
        return reduce(add_sums, self.ranks.gather(self._sums))

    def _validate(self) -> MetricsRow | None:
        """Validate, and return the metrics to log. Returns None if the run is stopping."""
        if self._stop:
            return None
        batches = takewhile(
            lambda _: not self._signals.received, self._until_data_error(self._held_out)
        )
        validation = Evaluation(self.mixture, self.bundle, self.stream.position)
        with self._as_checkpoint() as checkpoint:
            validation.run(checkpoint.policy, batches, self.accelerator.device, self.ranks)
            self._agree_on_stopping()
            rollouts = None
            if self._scorer and not self._stop:
                rollouts = self.ranks.on_main(partial(self._roll_out, checkpoint))
                self._agree_on_stopping()
        if self._stop:
            return None
        row = validation_row(validation)
        self._validated = validation.record(self.record.step)
        if rollouts:
            row = row | rollout_row(rollouts)
            self._validated["rollouts"] = rollouts
        shares = validation.shares.fingerprint
        self._keep_if_best(
            validation, row, None if shares == self.mixture.shares.fingerprint else shares
        )
        return row

    @contextmanager
    def _as_checkpoint(self) -> Iterator[Checkpoint]:
        """The policy as this step's checkpoint would give it: averaged, and in eval mode."""
        policy = self.state.policy
        with self.state.average.applied():
            try:
                yield Checkpoint.of(self.record, policy.eval(), self.bundle, self.folder.path)
            finally:
                policy.train()

    def _rehearse(self) -> None:
        assert self._scorer
        with self._as_checkpoint() as checkpoint:
            self._scorer.rehearse(checkpoint)

    def _roll_out(self, checkpoint: Checkpoint) -> Json | None:
        assert self._scorer
        try:
            return self._scorer.score(checkpoint, lambda: self._signals.received is not None)
        except RobomixError as error:
            self._fault = error
        except Exception:
            # A simulator's crash must not cost the steps since the last checkpoint.
            self._fault = RobomixError(f"A rollout failed.\n{traceback.format_exc()}")
        return None

    def _keep_if_best(self, validation: Validation, row: MetricsRow, shares: str | None) -> None:
        """Record this step as the best if its validation is the best so far.

        `shares` is the fingerprint of the current shares, or None for those of the first stage.
        Averages under different shares cannot be compared, so the choice restarts when they change.
        """
        best, metric = self.record.best, self._settings.best_metric
        if self._scorer and metric in (None, *ROLLOUT_METRICS):
            metric = metric or "Success"
            shares = None
            value = row[rollout_key(metric)]
            # Success often stays at 0% or 100% for a long time, so a tie goes to the later step.
            is_best = best is None or value >= best.value
        elif validation.measured():
            measured = [name for name in METRICS if validation.measured(name)]
            metric = metric or ("L1 Loss" if "L1 Loss" in measured else "Loss")
            if metric not in measured:
                raise ConfigError(
                    f"best_metric is {metric}, but this run measures only {listing(measured)}. "
                    "Choose one of those."
                )
            value = row[metric_key(metric)]
            sign = -1 if metric == "Accuracy" else 1
            is_best = best is None or best.shares != shares or sign * value < sign * best.value
        else:
            return
        # Step 0 is never the best: it has the parent's weights, which know nothing of a new robot.
        if is_best and self.record.step:
            self.record.best = Best(
                step=self.record.step, metric=metric, value=value, shares=shares
            )

    def _save(self) -> None:
        position = {"stream": self.stream.state_dict(), "unlogged": self._sums_of_all_ranks()}
        self.ranks.on_main(partial(self._write_checkpoint, self.record.model_copy(update=position)))
        self._saved_step = self.record.step

    def _write_checkpoint(self, record: CheckpointRecord) -> None:
        record.trained_on = trained_data(self.mixture, self.stream.position)
        if record.best:
            self.folder.keep_best_of_stage(record.best.shares)
        with self.folder.new_checkpoint(
            self.state.recorded_in(record).model_dump(mode="json"),
            record.step,
            best=record.best is not None and record.best.step == record.step,
            keep=self._settings.keep_checkpoints,
        ) as folder:
            # With thousands of heads, the bundle takes longer to write than a small policy.
            last = self.folder.last if self._has_saved_bundle else None
            if last:
                shutil.copytree(last / BUNDLE, folder / BUNDLE, copy_function=atomic.link)
            else:
                self.bundle.save(folder / BUNDLE)
            self.state.save(folder)
            if self._validated and self._validated["step"] == record.step:
                (folder / VALIDATION).write_text(json.dumps(self._validated), "utf-8")
        self._has_saved_bundle = True

    def _write_report(self) -> None:
        run = self.folder.path
        title = f"Training: {run.resolve().name}"
        plan = self.mixture.plan(tasks=False)
        with located_write_errors(run):
            write_report(
                run / "report.html",
                title=title,
                plan=plan,
                metrics=self._log.rows,
                batch_size=self._settings.batch_size,
                errors=self._validated["datasets"] if self._validated else None,
            )

    def _tidy(self) -> None:
        # A failure here only leaves extra folders, and must not hide an earlier error.
        with suppress(DataError):
            if self.ranks.is_main:
                self.folder.tidy(self.record.step, self._settings.keep_checkpoints)
