"""Exact statistics per head."""

from robomix.stats.compute import Statistics, compute_statistics
from robomix.stats.summary import QUANTILES, Moments, Summary
from robomix.transforms import MODES, ROLES, Normalizer, normalization_mode

__all__ = [
    "MODES",
    "QUANTILES",
    "ROLES",
    "Moments",
    "Normalizer",
    "Statistics",
    "Summary",
    "compute_statistics",
    "normalization_mode",
]
