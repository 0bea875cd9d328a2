"""One self-contained, offline HTML page about a mixture. Knows only plain JSON data."""

from robomix.report.numbers import counted
from robomix.report.page import write_report

__all__ = ["counted", "write_report"]
