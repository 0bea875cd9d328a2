"""Per-dataset and mixture-weighted metrics and their log, for any training loop."""

from robomix.reports.validation.breakdown import L1_METRICS, POLICY, Breakdown, DatasetErrors
from robomix.reports.validation.log import (
    METRICS_FILE,
    ROLLOUT_METRICS,
    MetricsRow,
    append_metrics,
    dataset_loss_key,
    read_metrics,
    rewind_metrics,
    rollout_key,
    rollout_row,
    validation_row,
    write_metrics,
)
from robomix.reports.validation.metrics import (
    BY_HEAD,
    METRICS,
    Estimate,
    Validation,
    error_key,
    metric_key,
    over_episodes,
    weighted,
)

__all__ = [
    "BY_HEAD",
    "L1_METRICS",
    "METRICS",
    "METRICS_FILE",
    "POLICY",
    "ROLLOUT_METRICS",
    "Breakdown",
    "DatasetErrors",
    "Estimate",
    "MetricsRow",
    "Validation",
    "append_metrics",
    "dataset_loss_key",
    "error_key",
    "metric_key",
    "over_episodes",
    "read_metrics",
    "rewind_metrics",
    "rollout_key",
    "rollout_row",
    "validation_row",
    "weighted",
    "write_metrics",
]
