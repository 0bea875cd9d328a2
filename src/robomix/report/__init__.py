"""One self-contained, offline HTML page about a mixture. Knows only plain JSON data."""

from robomix.report.baselines import verdicts
from robomix.report.numbers import change, counted, difference, percent, setting, short
from robomix.report.page import report_title, require_replaceable, write_report

__all__ = [
    "change",
    "counted",
    "difference",
    "percent",
    "report_title",
    "require_replaceable",
    "setting",
    "short",
    "verdicts",
    "write_report",
]
