"""What each program that writes HDF5 means by its arrays. docs/formats/hdf5.md lists them."""

import re
from collections.abc import Collection

from robomix.sources.source import Correction
from robomix.storage import Json

_ALOHA_CAMERA = re.compile(r"observations/images/[^/]+")
_ROBOTWIN_CAMERA = re.compile(r"observation/[^/]+/rgb|third_view_rgb")
_ROBOTWIN_COLUMNS = ("joint_action", "endpose")
# Isaac Lab's tasks name their observations freely. The first of these that a file has is its state.
_ISAAC_LAB_STATES = (
    ["obs.joint_pos"],
    ["obs.robot_joint_pos"],
    ["obs.eef_pos", "obs.eef_quat", "obs.gripper_pos"],
    ["obs.eef_pos", "obs.eef_quat"],
    # A task that concatenates its observations.
    ["obs"],
)


def image_corrections(attributes: Json, columns: Json, cameras: Json) -> dict[str, Correction]:
    """The correction for each camera of one file that is not stored as upright RGB.

    `columns` and `cameras` are as in `FileScan`, and `attributes` are the file's.
    """
    # OpenGL renders the bottom row first. LeRobot and OpenVLA turn LIBERO's images by 180 degrees
    # and do not flip them, so pretrained policies expect that.
    is_upside_down = str(attributes.get("macros_image_convention")) == "opengl"
    is_compressed_aloha = str(attributes.get("compress")) in ("True", "1")
    is_robotwin = any(name.partition("/")[0] in _ROBOTWIN_COLUMNS for name in columns)
    corrections: dict[str, Correction] = {}
    for name, size in cameras.items():
        correction: Correction = {"rotate": 180} if is_upside_down else {}
        # Both give RGB arrays to OpenCV's encoder, which takes them for BGR.
        if size is None and (
            (is_compressed_aloha and _ALOHA_CAMERA.fullmatch(name))
            or (is_robotwin and _ROBOTWIN_CAMERA.fullmatch(name))
        ):
            correction["channels"] = "bgr"
        if correction:
            corrections[name] = correction
    return corrections


def usual_columns(columns: Collection[str], conventions: int) -> dict[str, list[str]]:
    """The default action and state columns (`SourceInfo.usual`) under these `conventions`."""
    usual: dict[str, list[str]] = {}
    if "observations.qpos" in columns:
        usual["state"] = ["observations.qpos"]
    elif "states" in columns and "observation.state" not in columns:
        # `states` is the simulator's full state, which no real robot could observe.
        usual["state"] = []
    if conventions < 2:
        return usual
    if "action" in columns and "base_action" in columns:
        usual["actions"] = ["action", "base_action"]
    if any(name.startswith("states.articulation.") for name in columns):
        # Isaac Lab records `states` after each action, and `obs` before it.
        present = (state for state in _ISAAC_LAB_STATES if set(state) <= set(columns))
        usual["state"] = next(present, [])
    return usual
