"""Reads a pose's stored rotation under each possible convention, so that they can be compared."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from robomix.mixture import RobotEntry
from robomix.storage import Json
from robomix.transforms import ROLES, Floats, RotationForm, placed

_SAMPLE = 200
_AXES = ["".join(axes) for letters in ("xyz", "XYZ") for axes in permutations(letters)]
# The conventions that store equally many numbers.
_RIVALS = (
    [RotationForm("quat_xyzw"), RotationForm("quat_wxyz")],
    [RotationForm("rot6d"), RotationForm("rot6d_columns")],
    [RotationForm("rotvec"), *(RotationForm("euler", axes) for axes in _AXES)],
)


class Reading(NamedTuple):
    """One way to read the rotations of a pose."""

    # The group's fields that would declare it; None removes one. Empty for the declared reading.
    fields: Json
    # `(3, 3)`: the mean of its rotation matrices.
    mean: Floats
    # For actions: their median distance from the state's pose of the same name, if there is one.
    from_state: float | None


def distance(first: Floats, second: Floats) -> Floats:
    """The Frobenius distance of `(..., 3, 3)` rotations: 0.73 for 30 degrees, 2.83 for 180."""
    return np.asarray(np.linalg.norm(first - second, axis=(-2, -1)))


def pose_readings(entry: RobotEntry) -> dict[tuple[str, str], list[Reading]]:
    """By role and name of each pose, the declared reading and then the other possible ones."""
    matrices: dict[tuple[str, str], list[tuple[Json, Floats]]] = {}
    for role in ROLES:
        layout = entry.restoring_pipeline.on_frames.layout(role)
        if not layout.groups:
            continue
        values = entry.values(role)
        sample = values[:: -(-len(values) // _SAMPLE)].astype(np.float64)
        for conversion, (group, dims) in zip(
            layout.conversions, placed(layout.groups), strict=True
        ):
            if conversion.form is not None:
                stored = conversion.inverse(sample[:, dims])[:, 3:]
                radians = conversion.scale[-1]
                matrices[role, group.name] = list(_read(stored, conversion.form, radians))
    readings = {}
    for (role, name), candidates in matrices.items():
        state = matrices.get(("state", name)) if role == "actions" else None
        readings[role, name] = [
            Reading(
                fields,
                rotations.mean(axis=0),
                float(np.median(distance(rotations, state[0][1]))) if state else None,
            )
            for fields, rotations in candidates
        ]
    return readings


def _read(stored: Floats, declared: RotationForm, radians: float) -> Iterator[tuple[Json, Floats]]:
    """Yield the fields and the `(n, 3, 3)` matrices of each reading, the declared one first.

    `radians` is the declared size of one stored unit, in radians.
    """
    yield {}, declared.matrices(stored * radians)
    for form in next((forms for forms in _RIVALS if forms[0].width == declared.width), ()):
        if form != declared:
            yield {"rotation": form.name, "axes": form.axes}, form.matrices(stored * radians)
    if radians != 1:
        yield {"angle_unit": "rad"}, declared.matrices(stored)
