"""Checks whether datasets can share normalization statistics, and suggests fixes."""

from robomix.bundle.pooling.declarations import FIELDS, quaternion_order
from robomix.bundle.pooling.frozen_statistics import require_extendable, require_features_in_range
from robomix.bundle.pooling.group_layout import Label, propose_layout
from robomix.bundle.pooling.measuring import LoadedMixture, Measurements, without_entries
from robomix.bundle.pooling.members import Member, Mismatch, gripper_places
from robomix.bundle.pooling.mismatches import find_mismatches
from robomix.bundle.pooling.refusals import require_poolable
from robomix.bundle.pooling.scales import MOST_RADIANS, names_a_length, names_an_euler_angle
from robomix.bundle.pooling.wording import (
    SEPARATE,
    accept_sentence,
    dimension_label,
    examples,
    fields_text,
)
from robomix.bundle.pooling.wraps import TURNS, quaternions_in

__all__ = [
    "FIELDS",
    "MOST_RADIANS",
    "SEPARATE",
    "TURNS",
    "Label",
    "LoadedMixture",
    "Measurements",
    "Member",
    "Mismatch",
    "accept_sentence",
    "dimension_label",
    "examples",
    "fields_text",
    "find_mismatches",
    "gripper_places",
    "names_a_length",
    "names_an_euler_angle",
    "propose_layout",
    "quaternion_order",
    "quaternions_in",
    "require_extendable",
    "require_features_in_range",
    "require_poolable",
    "without_entries",
]
