"""Runs side by side: paired differences where they mean something, and what else differs."""

from robomix.comparing.comparison import RunComparison, compare
from robomix.comparing.pairing import ComparedRun, Difference

__all__ = ["ComparedRun", "Difference", "RunComparison", "compare"]
