"""The size that a dataset's camera records at."""

from robomix.errors import naming
from robomix.media import Size, is_local, recorded_size
from robomix.mixture import RobotEntry
from robomix.sources import MissingClip


def camera_size(entry: RobotEntry, camera: str) -> Size | None:
    """That of its first image, since not every format states a size, or states it truly."""
    stated = entry.info.cameras[camera]
    with naming(entry.name):
        clip = entry.source.clip(int(entry.whole.episodes[0]), camera)
        if isinstance(clip, MissingClip) or (stated and not is_local(clip)):
            return stated
        # A source's own kind of clip shows only the shape of its images.
        height, width = recorded_size(clip) or stated or next(clip.read([0], (224, 224))).shape[:2]
    return height, width
