"""Runs side by side: paired differences where they mean something, and what else differs."""

from robomix.comparing.runs import compare

__all__ = ["compare"]
