"""Every fault in a mixture's data, found in one pass that never stops at the first."""

from robomix.checks.checking import check_mixture, survey_entries
from robomix.checks.cross_dataset import camera_fields, namesakes, plain_spelling
from robomix.checks.exclusions import Exclusions, find_exclusions
from robomix.checks.finding import Finding, Survey
from robomix.checks.head_mismatches import disagreements
from robomix.checks.outputs import entry_fields, lines, require_not_input, write_mended, write_page

__all__ = [
    "Exclusions",
    "Finding",
    "Survey",
    "camera_fields",
    "check_mixture",
    "disagreements",
    "entry_fields",
    "find_exclusions",
    "lines",
    "namesakes",
    "plain_spelling",
    "require_not_input",
    "survey_entries",
    "write_mended",
    "write_page",
]
