"""Joints whose values do not fit their URDF, or the calibration that their recipe assumes."""

from collections.abc import Iterator

import numpy as np

from robomix.bundle.pooling.declarations import FIELDS
from robomix.bundle.pooling.members import Member, Mismatch
from robomix.bundle.pooling.scales import DEGREE
from robomix.bundle.pooling.wording import fields_text
from robomix.mixture.config import GroupConfig
from robomix.transforms import ROLES, Chain, Floats

# No arm works with all of its joints within this many degrees of zero, but radians are that small.
_FEWEST_DEGREES = 4


def implausible_joints(member: Member) -> Iterator[Mismatch]:
    """Find joints of a pose or of a recipe that cannot be in the stated unit or calibration."""
    entry = member.entry
    for role in ROLES:
        layout = entry.pipeline.layout(role)
        dims = iter(layout.kept or ())
        for conversion in layout.conversions:
            group_dims = [next(dims) for _ in conversion.scale]
            has_recipe_joints = entry.config.recipe and conversion.group.kind == "joints"
            if not (conversion.chain or has_recipe_joints):
                continue
            stored = np.array(entry.columns.load()["ranges"][role])[:, group_dims]
            joints = np.sort(stored * conversion.scale + conversion.offset, axis=0)
            name = conversion.group.name
            config = getattr(entry.config, FIELDS[role])[name]
            found = _judge(conversion.chain, config, stored, joints) if conversion.chain else None
            found = found or _not_degrees(config, stored)
            if found and not entry.accepts(found[0]):
                kind, message, fix = found
                place = f"{FIELDS[role]}.{name}"
                yield Mismatch(member, kind, place, message, fix, is_strong=True)


def _judge(
    chain: Chain, config: GroupConfig, stored: Floats, joints: Floats
) -> tuple[str, str, str] | None:
    """The kind, message and fix of what is wrong.

    `stored` is the `(2, joints)` range as the dataset has it, and `joints` is the same range in
    radians and metres.
    """
    turns = np.logical_not(chain.slides)
    angles = joints[:, turns]
    low, high = chain.plausible_limits

    def fits(values: Floats) -> bool:
        return bool(((values >= low) & (values <= high)).all())

    if config.angle_unit == "rad" and not fits(joints):
        if fits(np.where(turns, joints * DEGREE, joints)) and np.abs(angles).max() > 4 * np.pi:
            message = f"its joints are read as radians, but reach {np.abs(angles).max():.4g}."
            fix = f"If they are degrees, give the group {fields_text({'angle_unit': 'deg'})}."
            return "angle_unit", message, fix
    elif config.angle_unit == "deg" and turns.sum() > 2:
        # An offset may be in degrees even where the stored values are not.
        degrees = np.abs(stored * config.scale)[:, turns].max()
        if degrees < _FEWEST_DEGREES and np.ptp(angles, axis=0).any():
            message = f"its joints are read as degrees, but none of them exceeds {degrees:.3g}."
            fix = f"If they are radians, give the group {fields_text({'angle_unit': 'rad'})}."
            return "angle_unit", message, fix
    if not fits(joints):
        worst = int(np.maximum(low - joints[0], joints[1] - high).argmax())
        size, unit = (DEGREE, "degrees") if turns[worst] else (1, "m")
        used, allowed = (
            f"{ends[0, worst] / size:.4g} to {ends[1, worst] / size:.4g}"
            for ends in (joints, chain.limits)
        )
        message = (
            f"as declared, {chain.moving[worst].name} runs from {used} {unit}, but the URDF "
            f"allows it only {allowed}."
        )
        fix = (
            "Check that dims lists the joints from the base outwards, and that the URDF is for "
            "this robot and its calibration. Correct other units with angle_unit or unit, another "
            "direction with scale, and another zero with offset."
        )
        return "joint_limits", message, fix
    return None


def _not_degrees(config: GroupConfig, stored: Floats) -> tuple[str, str, str] | None:
    """Like `_judge`, for LeRobot's positions from -100 to 100 that are declared as degrees."""
    if config.angle_unit != "deg" or set(config.scale) != {1} or np.abs(stored).max() != 100:
        return None
    message = (
        "its joints are read as degrees, but stop at exactly 100, as LeRobot's positions from "
        "-100 to 100 do."
    )
    fix = (
        "Give each joint a scale of its range in degrees divided by 200. With LeRobot's "
        "calibration file of that arm, this is (range_max - range_min) * 360 / 4095 / 200."
    )
    if config.urdf:
        fix += (
            " Without that file, you can only accept distorted poses. The arm still gets its own "
            "joints back exactly."
        )
    else:
        fix += " Without it, use the recipe so101_normalized."
    return "joint_calibration", message, fix
