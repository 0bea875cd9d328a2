"""Runs side by side: paired differences where they mean something, and what else differs."""

from robomix.comparing.pairing import ComparedRun, Difference
from robomix.comparing.runs import RunComparison, compare

__all__ = ["ComparedRun", "Difference", "RunComparison", "compare"]
