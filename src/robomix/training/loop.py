"""The training loop: steps, logs, validations and checkpoints."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn

from robomix.bundle import Bundle
from robomix.errors import ConfigError, listing
from robomix.mixture import Mixture
from robomix.report import write_report
from robomix.stream import Stream
from robomix.training import checkpoints
from robomix.training.checkpoints import Best, CheckpointRecord
from robomix.training.evaluation import evaluate, validation_pass, validation_row
from robomix.training.logs import MetricsRow, RunLog, read_metrics
from robomix.training.train_state import Sums, TrainState
from robomix.validation import METRICS, Validation, metric_key


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    folder: Path
    step: int
    # The policy as in the last checkpoint, in eval mode.
    policy: nn.Module
    bundle: Bundle
    # The rows of metrics.jsonl.
    metrics: list[MetricsRow]
    # The step of the best checkpoint; None if nothing was held out.
    best_step: int | None


@dataclass
class _RunningMeans:
    """Sums and counts since the last logged row."""

    sums: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, figures: Sums) -> None:
        self.sums.update({name: total for name, (total, _) in figures.items()})
        self.counts.update({name: count for name, (_, count) in figures.items()})

    def means_over_ranks(self) -> MetricsRow:
        merged = _RunningMeans()
        for figures in gather_object([{n: (s, self.counts[n]) for n, s in self.sums.items()}]):
            merged.add(figures)
        return {f"Training/{n}": merged.sums[n] / c for n, c in merged.counts.items() if c}


@dataclass
class Trainer:
    """A run that is set up, at the step of `record`. Every rank has one and keeps in step."""

    folder: Path
    record: CheckpointRecord
    mixture: Mixture
    bundle: Bundle
    stream: Stream
    state: TrainState
    accelerator: Accelerator

    def __post_init__(self) -> None:
        # Opened now, so that a missing held-out video stops the run before any step is spent.
        settings = self.record.settings
        self._held_out = validation_pass(
            self.mixture, self.bundle, settings, self.accelerator, settings.val_samples
        )

    def run(self, on_log: Callable[[MetricsRow], None] | None) -> TrainingResult:
        """Train up to the last step."""
        main = self.accelerator.is_main_process
        if self.record.step == 0:
            # From here on `--resume` finds the run's settings, however early it is killed.
            self._save()
        with RunLog(self.folder, self.record, on_log, active=main) as log:
            self._train(log)
        self.accelerator.wait_for_everyone()
        self.state.average.swap()
        return TrainingResult(
            folder=self.folder,
            step=self.record.step,
            policy=self.state.policy.eval(),
            bundle=self.bundle,
            metrics=read_metrics(self.folder),
            best_step=self.record.best.step if self.record.best else None,
        )

    def _train(self, log: RunLog) -> None:
        settings, started, window = self.record.settings, time.monotonic(), _RunningMeans()
        final = self.record.step >= settings.steps
        while not final:
            step = self.record.step = self.record.step + 1
            window.add(self._step(step))
            final = step == settings.steps or self._out_of_time(started)
            validating = final or step % settings.val_every == 0
            saving = validating or step % (settings.checkpoint_every or settings.val_every) == 0
            # Each checkpoint ends a window, so a resumed run logs what an unbroken one does.
            if saving or step % settings.log_every == 0:
                row = {"step": step} | window.means_over_ranks()
                log.write(row | self._validate() if validating else row)
                window = _RunningMeans()
            if saving:
                self._save()
            if validating and self.accelerator.is_main_process:
                title, plan = f"Training: {self.folder.resolve().name}", self.mixture.plan()
                write_report(self.folder / "report.html", title=title, plan=plan, metrics=log.rows)

    def _step(self, step: int) -> Sums:
        started = time.perf_counter()
        batches = [next(self.stream) for _ in range(self.accelerator.gradient_accumulation_steps)]
        waited = time.perf_counter() - started
        figures = self.state.step(batches, step, self.mixture.seed)
        seconds = time.perf_counter() - started
        return {**figures, "Step Seconds": (seconds, 1), "Data Wait Share": (waited, seconds)}

    def _out_of_time(self, started: float) -> bool:
        minutes = self.record.settings.max_minutes
        return minutes is not None and any(
            gather_object([time.monotonic() > started + 60 * minutes])
        )

    def _validate(self) -> MetricsRow:
        with self.state.average.applied():
            policy, device = self.state.policy, self.accelerator.device
            validation = evaluate(policy, self._held_out, self.mixture, device)
        row = validation_row(validation)
        self._keep_if_best(validation, row)
        return row

    def _keep_if_best(self, validation: Validation, row: MetricsRow) -> None:
        if not validation.measured():
            return
        measured = [metric for metric in METRICS if validation.measured(metric)]
        metric = self.record.settings.best_metric or (
            "L1 Loss" if "L1 Loss" in measured else "Loss"
        )
        if metric not in measured:
            raise ConfigError(f"best_metric is {metric}, but this run has {listing(measured)}.")
        best, value = self.record.best, row[metric_key(metric)]
        if best is None or (value > best.value if metric == "Accuracy" else value < best.value):
            self.record.best = Best(step=self.record.step, metric=metric, value=value)

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            resumable = {"stream": self.stream.state_dict(), **self.state.record_state()}
            record = self.record.model_copy(update=resumable)
            with checkpoints.new_checkpoint(self.folder, record, self.bundle) as folder:
                self.state.save(folder)
