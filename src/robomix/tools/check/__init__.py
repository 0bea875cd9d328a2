"""`robomix check`: find every fault in a mixture's data, without stopping at the first."""

from robomix.tools.check.checking import Result, check_mixture, survey_entries
from robomix.tools.check.command import check, check_and_write
from robomix.tools.check.cross_dataset import camera_fields, namesakes, plain_spelling
from robomix.tools.check.exclusions import Exclusions, find_exclusions
from robomix.tools.check.finding import Finding, FrameRange, Survey
from robomix.tools.check.groups import FindingGroup, group_findings
from robomix.tools.check.head_mismatches import disagreements
from robomix.tools.check.long_form import entry_fields
from robomix.tools.check.mixture_copy import write_mixture
from robomix.tools.check.outputs import (
    lines,
    require_not_input,
    write_cleaned,
    write_page,
)

__all__ = [
    "Exclusions",
    "Finding",
    "FindingGroup",
    "FrameRange",
    "Result",
    "Survey",
    "camera_fields",
    "check",
    "check_and_write",
    "check_mixture",
    "disagreements",
    "entry_fields",
    "find_exclusions",
    "group_findings",
    "lines",
    "namesakes",
    "plain_spelling",
    "require_not_input",
    "survey_entries",
    "write_cleaned",
    "write_mixture",
    "write_page",
]
