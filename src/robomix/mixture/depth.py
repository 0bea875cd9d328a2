"""Which of a dataset's cameras hold depth, and which colour camera shows the same view."""

import json
import re
from collections.abc import Sequence

from robomix.mixture.camera_mounts import mount_of
from robomix.sources import SourceInfo

# Words for what a camera records, and not for which camera it is.
_KIND_WORDS = re.compile(
    r"obs(ervations?)?|images?|img|rgb|colou?r|depths?|with|maps?|distance|to|plane|camera|cam"
)
_NOT_DEPTH = {"seg", "segmentation", "mask", "masks", "disparity"}


def depth_streams(info: SourceInfo) -> list[str]:
    """Return the cameras that seem to hold depth, by their names or by having one channel."""
    return [key for key in info.cameras if _seems_like_depth(info, key)]


def _seems_like_depth(info: SourceInfo, key: str) -> bool:
    words = set(_words(key))
    if words & _NOT_DEPTH:
        return False
    is_named_depth = bool(words & {"depth", "depths"}) and "rgb" not in words
    return key in info.non_colour or is_named_depth


def depth_feature_line(camera: str) -> str:
    """The field of a mixture file that reads this camera as depth, for a message."""
    return f'"features": {json.dumps({"depth": {"camera": camera, "kind": "depth"}})}'


def colour_camera_of(depth: str, colour: Sequence[str]) -> str | None:
    """Return the colour camera that a depth camera is named after, or else the only one.

    >>> colour_camera_of("obs.top_depth", ["obs.top_image", "obs.wrist_image"])
    'obs.top_image'
    """
    namesakes = [key for key in colour if _view(key) == _view(depth)]
    if len(namesakes) == 1:
        return namesakes[0]
    if len(colour) == 1 and (not _view(depth) or mount_of(depth) == mount_of(colour[0])):
        return colour[0]
    return None


def _words(key: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", key.lower())


def _view(key: str) -> list[str]:
    return [word for word in _words(key) if not _KIND_WORDS.fullmatch(word)]
