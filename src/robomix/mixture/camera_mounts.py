"""Where a camera is mounted, as far as its name tells."""

import re
from enum import IntEnum

_ON_THE_ARM = re.compile(r"wrist|gripper|effector|hand(?!le|held)|\b(arm|eef?|eih|tcp|flange)\b")
_LEFT = re.compile(r"left|\bl\b|\bl(wrist|hand)")
_RIGHT = re.compile(r"(?<![bp])right|\br\b|\br(wrist|hand)")


class Mount(IntEnum):
    """Where a camera is mounted, in the order in which pretrained policies expect their cameras."""

    SCENE = 0
    LEFT_WRIST = 1
    RIGHT_WRIST = 2
    WRIST = 3


def mount_of(camera: str) -> Mount:
    """Guess from a camera's name where it is mounted. The default is a scene camera."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", camera)).lower()
    if not _ON_THE_ARM.search(words):
        return Mount.SCENE
    if _LEFT.search(words):
        return Mount.LEFT_WRIST
    return Mount.RIGHT_WRIST if _RIGHT.search(words) else Mount.WRIST
