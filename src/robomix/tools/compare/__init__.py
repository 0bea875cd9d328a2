"""Runs side by side: paired differences where they mean something, and what else differs."""

from robomix.tools.compare.comparison import RunComparison, compare
from robomix.tools.compare.pairing import ComparedRun, Difference

__all__ = ["ComparedRun", "Difference", "RunComparison", "compare"]
