"""Telling the columns that a real robot could send from those that only a simulator knows."""

import re

from robomix.sources import NUMERIC, SourceInfo

_SCENE = re.compile(
    # Isaac Lab's snapshot of the whole scene, which it records after the action.
    r"^(initial_state|states)\.(articulation|rigid_object|deformable_object)\."
    r"|(?<![a-z])(objects?|objs?|cubes?|blocks?|goal|env|environment|sim|scene|privileged)(?![a-z])"
)
_ROBOT = re.compile(
    r"joint|qpos|gripper|proprio|(?<![a-z])(eef?|tcp|agent_pos|robot_states?)(?![a-z])"
)
# Commands and later observations would leak the actions. The other words mark non-positions.
_NOT_A_POSITION = re.compile(
    r"action|next|episode|target|command|cmd|desired|leader|master"
    r"|vel|acc|torque|effort|force|wrench|_(sin|cos)$|_to_|is_pad|mask|time"
)
# robomimic's default observations without `object`. MimicGen and RoboCasa use the same names.
_ROBOMIMIC = ("eef_pos", "eef_quat", "gripper_qpos")
_ROBOMIMIC_ARM = re.compile(r"((?:obs\.|observation\.)?robot\d+_)eef_pos")
# The same under LIBERO's names, where the pose has a rotation vector.
_LIBERO = ("obs.ee_states", "obs.gripper_states")


def is_simulated(column: str, info: SourceInfo) -> bool:
    """Whether a column holds a simulator's whole state, or the poses of objects."""
    # A source offers no usual state where it knows that `states` is the simulator's.
    is_whole_state = column == "states" and "state" in info.usual
    return is_whole_state or bool(_SCENE.search(column.lower()))


def customary_state(info: SourceInfo) -> list[str]:
    """Each arm's end-effector pose and gripper, if the columns are robomimic's or LIBERO's."""
    numeric = [name for name, column in info.columns.items() if column.kind in NUMERIC]
    arms = sorted(match[1] for match in map(_ROBOMIMIC_ARM.fullmatch, numeric) if match)
    columns = [f"{arm}{part}" for arm in arms for part in _ROBOMIMIC]
    if columns and all(f"{arm}eef_quat" in numeric for arm in arms):
        # A wiping tool has no gripper.
        return [name for name in columns if name in numeric]
    return list(_LIBERO) if set(_LIBERO) <= set(numeric) else []


def robot_positions(info: SourceInfo) -> list[str]:
    """The columns whose names say that they hold the robot's measured joints, pose or gripper."""
    return [
        name
        for name, column in info.columns.items()
        if column.kind in NUMERIC
        and _ROBOT.search(name.lower())
        and not _NOT_A_POSITION.search(name.lower())
        and not is_simulated(name, info)
    ]
