"""Exact statistics per head, and the normalization that they define."""

from robomix.stats.normalize import MODES, Normalizer, normalization_mode
from robomix.stats.summary import QUANTILES, ROLES, Moments, Summary

__all__ = ["MODES", "QUANTILES", "ROLES", "Moments", "Normalizer", "Summary", "normalization_mode"]
