"""One self-contained, offline HTML page about a mixture. Knows only plain JSON data."""

from robomix.report.numbers import change, counted, percent
from robomix.report.page import write_report

__all__ = ["change", "counted", "percent", "write_report"]
