"""Fit, save and load what a mixture yields: statistics per head and one tokenizer."""

from robomix.bundle.afresh import FittedHeads, checked_settings, fit_heads, fit_tokenizer
from robomix.bundle.bundle import Bundle
from robomix.bundle.evaluate import longest_chunks
from robomix.bundle.fit_report import ExtensionReport, FitReport, Precision
from robomix.bundle.fitting import fit
from robomix.bundle.folder import is_bundle, require_free
from robomix.bundle.heads import Head
from robomix.bundle.manifest import DatasetRecord, EntryRecord, Layout, MixtureRecord
from robomix.bundle.profiles import find_profile

__all__ = [
    "Bundle",
    "DatasetRecord",
    "EntryRecord",
    "ExtensionReport",
    "FitReport",
    "FittedHeads",
    "Head",
    "Layout",
    "MixtureRecord",
    "Precision",
    "checked_settings",
    "find_profile",
    "fit",
    "fit_heads",
    "fit_tokenizer",
    "is_bundle",
    "longest_chunks",
    "require_free",
]
