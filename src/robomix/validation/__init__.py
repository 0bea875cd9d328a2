"""Per-dataset and mixture-weighted metrics, for any training loop. Knows only arrays."""

from robomix.validation.metrics import METRICS, Validation, error_key, metric_key

__all__ = ["METRICS", "Validation", "error_key", "metric_key"]
