"""Exact statistics per head."""

from robomix.stats.compute import Statistics, compute_statistics
from robomix.stats.summary import QUANTILES, Moments, Summary

__all__ = [
    "QUANTILES",
    "Moments",
    "Statistics",
    "Summary",
    "compute_statistics",
]
