"""Which dimensions are grippers: by what is declared, by their names, or by how they move."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.mixture.entries import RobotEntry
from robomix.transforms import Floats

_GRIPPER = re.compile(r"grip|jaw|claw", re.IGNORECASE)
# Some datasets name the whole hand for its gripper.
_NOT_AN_OPENING = re.compile(
    r"[\W_](r?[xyz]|q[xyzw]|roll|pitch|yaw|pose|rot\w*|quat\w*|q?vel\w*|effort|force)(\b|_)", re.I
)


def names_a_gripper(name: str) -> bool:
    """Whether a dimension's or column's name suggests how far a gripper is open."""
    return bool(_GRIPPER.search(name)) and not _NOT_AN_OPENING.search(name)


def column_names(entry: RobotEntry, role: str) -> list[str]:
    """The column that each dimension comes from, for an entry without groups."""
    spans = getattr(entry.roles, role).columns
    return entry.pipeline.layout(role).names(
        [s.name for s in spans for _ in range(s.start, s.stop)]
    )


def named_grippers(entry: RobotEntry, role: str) -> NDArray[np.bool_]:
    """Return a `(dims,)` mask of the dimensions that are declared or named as grippers."""
    if groups := entry.groups(role):
        found = [
            group.kind == "gripper" or (group.kind != "pose" and names_a_gripper(group.name))
            for group in groups
            for _ in range(group.width)
        ]
    else:
        names = entry.dimension_names(role) or [""] * entry.widths[role]
        pairs = zip(names, column_names(entry, role), strict=True)
        found = [names_a_gripper(name) or names_a_gripper(column) for name, column in pairs]
    return np.array(found, bool)


def switches(values: NDArray[Any], low: Floats, high: Floats) -> NDArray[np.bool_]:
    """Return a `(dims,)` mask of the dimensions that stay near `low` or `high`, like a switch.

    `values` is `(rows, dims)`, and `low` and `high` are `(dims,)`.
    """
    at_an_end = (np.minimum(values - low, high - values) < (high - low) / 10).mean(axis=0)
    # A gripper is usually the last dimension. The others need stronger evidence, or a joint that
    # moves only once would be mistaken for a gripper.
    return at_an_end > np.where(np.arange(len(low)) == len(low) - 1, 0.7, 0.97)
