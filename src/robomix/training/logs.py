"""Where a run's metrics go: metrics.jsonl, the trackers and the caller."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from robomix.base.errors import ConfigError
from robomix.reports.validation import MetricsRow, append_metrics, rewind_metrics
from robomix.training.checkpoints import CheckpointRecord
from robomix.training.run_folder import located_write_errors


class RunLog:
    """Takes one row per logged step. Only the main process opens it and writes to it."""

    def __init__(self, run: Path, on_log: Callable[[MetricsRow], None] | None) -> None:
        self.rows: list[MetricsRow] = []
        self._run = run
        self._on_log = on_log
        self._trackers: list[_Tracker] = []

    def open(self, record: CheckpointRecord) -> None:
        with located_write_errors(self._run):
            self.rows = rewind_metrics(self._run, record.step)
        for name in dict.fromkeys(record.settings.trackers):
            self._trackers.append(_TRACKERS[name](self._run, record, self.rows))

    def write(self, row: MetricsRow) -> None:
        self.rows.append(row)
        with located_write_errors(self._run):
            append_metrics(self._run, row)
        for tracker in self._trackers:
            tracker.write(row)
        if self._on_log:
            self._on_log(row)

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()


class _Tracker(Protocol):
    def __init__(self, run: Path, record: CheckpointRecord, earlier: Sequence[MetricsRow]) -> None:
        """Start logging after the step of `record`. `earlier` holds the rows up to that step."""

    def write(self, row: MetricsRow) -> None: ...

    def close(self) -> None: ...


class _WeightsAndBiases:
    def __init__(self, run: Path, record: CheckpointRecord, earlier: Sequence[MetricsRow]) -> None:
        import wandb

        try:
            # Offline, the client cannot see what it logged before, and syncing a session replaces
            # the earlier ones. So each offline session starts afresh, and gets all the rows.
            offline = wandb.setup().settings.mode in ("offline", "dryrun")
            self._run = wandb.init(
                project=record.settings.project,
                name=run.resolve().name,
                id=record.run_id,
                resume=None if offline else "allow",
                dir=run,
                config=record.settings.model_dump(mode="json"),
            )
        except wandb.Error as error:
            raise ConfigError(
                f"Weights & Biases did not start: {error}\nRun `wandb login`, or set "
                "WANDB_MODE=offline."
            ) from error
        # The client's own step may never go back, but a resumed run redoes some steps.
        self._run.define_metric("*", step_metric="step")
        if not self._run.resumed:
            for row in earlier:
                self.write(row)

    def write(self, row: MetricsRow) -> None:
        self._run.log(row)

    def close(self) -> None:
        self._run.finish()


class _TensorBoard:
    def __init__(self, run: Path, record: CheckpointRecord, earlier: Sequence[MetricsRow]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Hide what an earlier attempt logged after this checkpoint.
        purge_step = record.step + 1 if record.step else 0
        self._writer = SummaryWriter(str(run / "tensorboard"), purge_step=purge_step)

    def write(self, row: MetricsRow) -> None:
        for key, value in row.items():
            if key != "step":
                self._writer.add_scalar(key, value, row["step"])

    def close(self) -> None:
        self._writer.close()


_TRACKERS: dict[str, type[_Tracker]] = {
    "wandb": _WeightsAndBiases,
    "tensorboard": _TensorBoard,
}
