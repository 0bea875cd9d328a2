"""Where a run's metrics go: metrics.jsonl, the trackers and the caller."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from robomix.errors import ConfigError, DataError
from robomix.storage import atomic
from robomix.training.checkpoints import CheckpointRecord

METRICS_FILE = "metrics.jsonl"

MetricsRow = dict[str, Any]
"""One line of metrics.jsonl: `step`, and a number under each key. The policy chooses the keys."""


def read_metrics(run: Path) -> list[MetricsRow]:
    """The rows of a run's metrics.jsonl, without a last line that a kill cut short."""
    path = run / METRICS_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise DataError(f"{path} has a line that is not JSON ({error}). Remove it.") from error


class RunLog:
    """Takes one row per logged step. In all processes but the main one it is not `active`."""

    def __init__(
        self,
        run: Path,
        record: CheckpointRecord,
        on_log: Callable[[MetricsRow], None] | None,
        *,
        active: bool,
    ) -> None:
        """Rows after the record's step are dropped, since those steps are about to be redone."""
        self.rows: list[MetricsRow] = []
        self._path = run / METRICS_FILE
        self._trackers: list[_WeightsAndBiases | _TensorBoard] = []
        self._listeners: list[Callable[[MetricsRow], None]] = []
        if active:
            self.rows = [row for row in read_metrics(run) if row["step"] <= record.step]
            atomic.write_text(self._path, "".join(map(_line, self.rows)))
            self._trackers = [_TRACKERS[name](run, record) for name in {*record.settings.trackers}]
            self._listeners = [self._append, *(tracker.write for tracker in self._trackers)]
            self._listeners += [on_log] if on_log else []

    def write(self, row: MetricsRow) -> None:
        for listener in self._listeners:
            listener(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for tracker in self._trackers:
            tracker.close()

    def _append(self, row: MetricsRow) -> None:
        self.rows.append(row)
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(_line(row))


class _WeightsAndBiases:
    def __init__(self, run: Path, record: CheckpointRecord) -> None:
        import wandb

        try:
            self._run = wandb.init(
                project=record.settings.project,
                name=run.resolve().name,
                id=record.run_id,
                resume="allow",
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

    def write(self, row: MetricsRow) -> None:
        self._run.log(row)

    def close(self) -> None:
        self._run.finish()


class _TensorBoard:
    def __init__(self, run: Path, record: CheckpointRecord) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(run / "tensorboard"), purge_step=record.step + 1)

    def write(self, row: MetricsRow) -> None:
        for key, value in row.items():
            if key != "step":
                self._writer.add_scalar(key, value, row["step"])

    def close(self) -> None:
        self._writer.close()


_TRACKERS: dict[str, type[_WeightsAndBiases | _TensorBoard]] = {
    "wandb": _WeightsAndBiases,
    "tensorboard": _TensorBoard,
}


def _line(row: MetricsRow) -> str:
    return json.dumps(row, allow_nan=False) + "\n"
