"""A run's metrics.jsonl, whichever trainer makes its rows."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from robomix.base.errors import DataError
from robomix.reports.validation.metrics import Validation, error_key
from robomix.storage import atomic

METRICS_FILE = "metrics.jsonl"

# Each with its key in the report of a rollout.
ROLLOUT_METRICS = {"Success": "success_rate", "Score": "score"}

MetricsRow = dict[str, Any]
"""One line of metrics.jsonl: `step`, and a number under each key. The policy chooses the keys."""


def validation_row(validation: Validation) -> dict[str, float]:
    """A validation's means and standard errors under the keys of metrics.jsonl."""
    errors = {error_key(key): error for key, error in validation.standard_errors().items()}
    return validation.result() | errors


def rollout_key(metric: str, task: str | None = None) -> str:
    return f"Rollout/{metric}" if task is None else f"Rollout/{task}/{metric}"


def rollout_row(report: Mapping[str, Any]) -> dict[str, float]:
    """The success and the score of all tasks and of each, under the keys of metrics.jsonl."""
    scores: dict[str | None, Any] = {
        None: report["mean"],
        **{t["name"]: t for t in report["tasks"]},
    }
    return {
        rollout_key(metric, task): score[key]
        for task, score in scores.items()
        for metric, key in ROLLOUT_METRICS.items()
    }


def dataset_loss_key(name: str) -> str:
    """The key of one dataset's mean loss on training batches."""
    return f"Training/{name}/Loss"


def read_metrics(run: Path, file: str = METRICS_FILE) -> list[MetricsRow]:
    """The rows of a run's metrics.jsonl, without a last line that a kill cut short.

    Here and below, `file` may name another log of the run that has a `step` in each row.
    """
    path = run / file
    lines = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise DataError(f"{path} has a line that is not JSON ({error}). Remove it.") from error


def rewind_metrics(run: Path, step: int, file: str = METRICS_FILE) -> list[MetricsRow]:
    """Drop the rows after `step`, since those steps are about to be redone. Returns the rest."""
    # Step 0 is always redone: its row may be that of another attempt.
    rows = [row for row in (read_metrics(run, file) if step else []) if row["step"] <= step]
    write_metrics(run, rows, file)
    return rows


def write_metrics(run: Path, rows: Iterable[Mapping[str, Any]], file: str = METRICS_FILE) -> None:
    atomic.write_text(run / file, "".join(map(_line, rows)))


def append_metrics(run: Path, row: Mapping[str, Any], file: str = METRICS_FILE) -> None:
    with (run / file).open("a", encoding="utf-8", newline="\n") as log:
        log.write(_line(row))


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, allow_nan=False) + "\n"
