"""Every fault in a mixture's data, found in one pass that never stops at the first."""

from robomix.checks.across import aligned_cameras, camera_slots, namesakes, plain_spelling
from robomix.checks.declarations import FIELDS, quaternion_order
from robomix.checks.finding import Finding, Survey
from robomix.checks.heads import disagreements
from robomix.checks.members import Member, gripper_places
from robomix.checks.outputs import entry_fields, lines, require_not_input, write_mended, write_page
from robomix.checks.run import check_mixture, survey_entries
from robomix.checks.units import MOST_RADIANS, names_a_length

__all__ = [
    "FIELDS",
    "MOST_RADIANS",
    "Finding",
    "Member",
    "Survey",
    "aligned_cameras",
    "camera_slots",
    "check_mixture",
    "disagreements",
    "entry_fields",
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
