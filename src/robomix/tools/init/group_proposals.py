"""Guesses what a head's dimensions mean, and proposes groups with the evidence for each.

The proposals are only written as comments, and never applied.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from robomix.base.errors import numbered
from robomix.bundle.pooling import (
    FIELDS,
    MOST_RADIANS,
    TURNS,
    Label,
    Member,
    gripper_places,
    names_a_length,
    names_an_euler_angle,
    propose_layout,
    quaternion_order,
    quaternions_in,
)
from robomix.mixture import column_names
from robomix.storage import Json
from robomix.transforms import ROLES

_POSITION = re.compile(r"(eef|ee|tcp|cartesian|end_effector)[\W_]*pos", re.IGNORECASE)
_JOINT = re.compile(r"joint|qpos", re.IGNORECASE)
_NO_POSITION = re.compile(r"delta|vel|effort|force|torque", re.IGNORECASE)
# Names that only count the dimensions, and those of a pose.
_NO_JOINT = re.compile(
    r"^(action|state|dim)?s?[\W_]*\d+$|^d?(roll|pitch|yaw|r[xyz])$|eef|tcp|cartesian", re.IGNORECASE
)

# As a share of the dimension's largest absolute value.
_LEAST_GRIPPER_TRAVEL = 0.1

_Guess = tuple[Json, str]


def propose_groups(members: Sequence[Member]) -> tuple[Json, list[str]]:
    """Propose `action_groups` and `state_groups` that are valid for every member of a head.

    Returns those fields, and one sentence of evidence for each group.
    """
    fields: Json = {}
    evidence = []
    grippers = gripper_places(members)
    # Relative actions need groups that match the state's.
    if members[0].motion.form == "absolute" and len(set(members[0].entry.widths.values())) == 1:
        grippers["state"] = grippers["actions"]
    values = {role: _GroupGuesser(members, role) for role in ROLES}
    layout = propose_layout({role: values[role].labels(grippers[role]) for role in ROLES})
    for role in ROLES:
        groups: Json = {}
        for name, kind, dims in layout[role]:
            group, reason = values[role].described(kind, dims)
            groups[name] = group
            if group not in fields.get(FIELDS["actions"], {}).values():
                evidence.append(f"{numbered(f'{role} dimension', group['dims'])}: {reason}")
        if groups:
            fields[FIELDS[role]] = groups
    return fields, evidence


class _GroupGuesser:
    """Guesses the groups of a head's actions or state from the dimensions' names and ranges."""

    def __init__(self, members: Sequence[Member], role: str) -> None:
        self._members = members
        self._role = role
        entry = members[0].entry
        self._low = np.min([member.summary(role).min for member in members], axis=0)
        self._high = np.max([member.summary(role).max for member in members], axis=0)
        # A column's name tells what its dimensions are, where they have none of their own.
        self._columns = column_names(entry, role)
        self._names = entry.dimension_names(role) or [""] * len(self._low)
        self._are_steps = role == "actions" and members[0].motion.form == "delta"

    def labels(self, grippers: set[int]) -> list[Label]:
        """One label for each dimension. `grippers` are the indices of likely gripper dimensions."""
        labels = {dim: Label("pose", place=dims[0]) for dims in self._poses() for dim in dims}
        # More than two gripper dimensions are taken for the joints of a hand.
        for dim in grippers.difference(labels) if len(grippers) <= 2 else ():
            if self._may_be_gripper(dim):
                labels[dim] = Label("gripper", place=dim)
        columns = [None if dim in labels else name for dim, name in enumerate(self._columns)]
        for column, run in groupby(range(len(columns)), columns.__getitem__):
            if column is not None:
                dims = list(run)
                labels |= dict.fromkeys(dims, Label(self._joints(dims)[0]["kind"], place=dims[0]))
        return [labels[dim] for dim in sorted(labels)]

    def described(self, kind: str, dims: list[int]) -> _Guess:
        """The fields of a group of that kind, and the evidence for them."""
        if kind == "gripper":
            return self._gripper(dims[0])
        return self._pose(dims) if kind == "pose" else self._joints(dims)

    def _may_be_gripper(self, dim: int) -> bool:
        """Whether the dimension moves enough for a gripper. A named gripper need only move.

        A joint that is held still can also switch between two values, but they lie close together.
        """
        levels = [member.levels(self._role) for member in self._members]
        if not any(level.moves[dim] for level in levels):
            return False
        is_named = any(level.is_gripper[dim] for level in levels)
        travel = self._high[dim] - self._low[dim]
        return is_named or bool(travel > _LEAST_GRIPPER_TRAVEL * self._reach([dim]))

    def _poses(self) -> Iterator[range]:
        """The dimensions of each likely pose: a position, then three angles or a quaternion."""
        quaternions = set.intersection(
            *(set(quaternions_in(member.entry.values(self._role))) for member in self._members)
        )
        end = 0
        for first in range(0 if self._are_steps else len(self._low) - 5):
            is_quaternion = first + 3 in quaternions
            if first >= end and (is_quaternion or self._is_named_a_pose(first)):
                end = first + 6 + is_quaternion
                yield range(first, end)

    def _is_named_a_pose(self, first: int) -> bool:
        names, columns = self._names[first : first + 6], self._columns[first : first + 6]
        if all(map(names_a_length, names[:3])) and all(map(names_an_euler_angle, names[3:])):
            return True
        is_angle_column = self._columns.count(columns[3]) == 3 and names_an_euler_angle(columns[3])
        is_one_column = self._columns.count(columns[0]) == columns.count(columns[0]) == 6
        return all(map(_POSITION.search, columns[:3])) and bool(is_angle_column or is_one_column)

    def _pose(self, dims: list[int]) -> _Guess:
        reach = self._reach(dims[:3])
        if reach < 5:
            unit = "m"
        elif reach < 120:
            unit = "cm"
        else:
            unit = "mm"
        group: Json = {"kind": "pose", "dims": dims, "unit": unit}
        reason = f"the positions reach {reach:.3g}, which suggests the unit {unit}. "
        if len(dims) == 7:
            group["rotation"] = quaternion_order([self._names[dim] for dim in dims[3:]])
            return group, (
                f"{reason}The last four values have length 1, so they are a quaternion. Check "
                "whether w comes first or last."
            )
        angles = self._reach(dims[3:])
        group |= {"rotation": "euler", "axes": "xyz", "angle_unit": _angle_unit(angles)}
        return group, (
            f"{reason}The angles reach {angles:.3g}. The data does not show their axis order, or "
            "whether they are a rotation vector (rotvec)."
        )

    def _gripper(self, dim: int) -> _Guess:
        levels = [member.levels(self._role) for member in self._members]
        blocked = sum(level.blocked_end[dim] for level in levels)
        low, high = self._low[dim], self._high[dim]
        # A state that only approaches 0 would otherwise give an end such as 5.18e-14.
        ends = [
            float(f"{end:.3g}") if abs(end) > 1e-6 * (high - low) else 0.0 for end in (low, high)
        ]
        closed, opened = ends[::-1] if blocked > 0 else ends
        start = np.mean([level.start[dim] for level in levels])
        reason = f"this looks like a gripper, with values from {ends[0]:g} to {ends[1]:g}. " + (
            f"Objects stop it short of {closed:g}, so that end is closed."
            if blocked
            else f"It starts near {start:.3g}. The data does not show which end is closed."
        )
        return {"kind": "gripper", "dims": [dim], "closed": closed, "open": opened}, reason

    def _joints(self, dims: list[int]) -> _Guess:
        reach = self._reach(dims)
        plain = {"kind": "values", "dims": dims}
        if self._are_steps:
            return plain, "the values follow the changes of the state, as deltas or velocities do."
        if any(names_a_length(self._names[dim]) for dim in dims) or reach > 2 * TURNS[1]:
            return plain, f"the values reach {reach:.3g}, and do not look like joint angles."
        if 99 < reach <= 100:
            return plain, "the values stop at 100, which suggests percent of each joint's range."
        unit = _angle_unit(reach)
        if not all(map(self._is_named_a_joint, dims)):
            return plain, (
                f"the values reach {reach:.3g}, and their names do not say that they are joint "
                f"positions. If they are, write kind: joints and angle_unit: {unit}."
            )
        group: Json = {"kind": "joints", "dims": dims, "angle_unit": unit}
        unit_name = "degrees" if unit == "deg" else "radians"
        reason = f"the values reach {reach:.3g}, which suggests {unit_name}."
        wraps = np.isclose((self._high - self._low)[dims], TURNS[unit == "deg"], rtol=0.02)
        if wraps.any():
            group["wraps"] = wraps.tolist()
            reason += " Some joints span one full turn, so they may wrap around."
        return group, reason

    def _is_named_a_joint(self, dim: int) -> bool:
        """Whether the names say that this is a joint position. The values alone cannot tell."""
        name, column = self._names[dim], self._columns[dim]
        if _NO_POSITION.search(f"{column} {name}"):
            return False
        return bool(_JOINT.search(f"{column} {name}") or (name and not _NO_JOINT.search(name)))

    def _reach(self, dims: list[int]) -> float:
        """The largest absolute value in these dimensions."""
        return float(np.abs([self._low[dims], self._high[dims]]).max())


def _angle_unit(reach: float) -> str:
    return "deg" if reach > MOST_RADIANS else "rad"
