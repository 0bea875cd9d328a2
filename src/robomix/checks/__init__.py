"""Every fault in a mixture's data, found in one pass that never stops at the first."""

from robomix.checks.across import camera_fields, camera_slots, namesakes, plain_spelling
from robomix.checks.declarations import FIELDS, quaternion_order
from robomix.checks.exclusions import Exclusions, find_exclusions
from robomix.checks.finding import Finding, Survey, fields_text
from robomix.checks.heads import disagreements
from robomix.checks.members import Member, gripper_places
from robomix.checks.outputs import entry_fields, lines, require_not_input, write_mended, write_page
from robomix.checks.run import check_mixture, survey_entries
from robomix.checks.units import MOST_RADIANS, names_a_length

__all__ = [
    "FIELDS",
    "MOST_RADIANS",
    "Exclusions",
    "Finding",
    "Member",
    "Survey",
    "camera_fields",
    "camera_slots",
    "check_mixture",
    "disagreements",
    "entry_fields",
    "fields_text",
    "find_exclusions",
    "gripper_places",
    "lines",
    "names_a_length",
    "namesakes",
    "plain_spelling",
    "quaternion_order",
    "require_not_input",
    "survey_entries",
    "write_mended",
    "write_page",
]
