"""Per-dataset and mixture-weighted metrics, for any training loop. Knows only arrays."""

from robomix.validation.metrics import BY_HEAD, METRICS, Validation, error_key, metric_key

__all__ = ["BY_HEAD", "METRICS", "Validation", "error_key", "metric_key"]
