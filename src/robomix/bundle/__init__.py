"""Fit, save and load what a mixture yields: statistics per head and one tokenizer."""

from robomix.bundle.bundle import Bundle
from robomix.bundle.fitting import fit

__all__ = ["Bundle", "fit"]
