"""One self-contained, offline HTML page about a mixture. Knows only plain JSON data."""

from robomix.reports.html.baselines import verdicts
from robomix.reports.html.numbers import change, counted, difference, percent, setting, short
from robomix.reports.html.page import report_title, require_replaceable, write_report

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
