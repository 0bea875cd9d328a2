"""Per-dataset and mixture-weighted metrics and their log, for any training loop."""

from robomix.validation.log import (
    METRICS_FILE,
    MetricsRow,
    append_metrics,
    read_metrics,
    rewind_metrics,
    validation_row,
)
from robomix.validation.metrics import BY_HEAD, METRICS, Validation, error_key, metric_key

__all__ = [
    "BY_HEAD",
    "METRICS",
    "METRICS_FILE",
    "MetricsRow",
    "Validation",
    "append_metrics",
    "error_key",
    "metric_key",
    "read_metrics",
    "rewind_metrics",
    "validation_row",
]
