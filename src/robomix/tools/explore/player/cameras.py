"""The player's images: decoded on the server and sent as JPEG, so that every codec plays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from robomix.base.errors import DataError, RobomixError, naming
from robomix.engine import LocalEngine
from robomix.media import (
    FrameCache,
    NamedClip,
    Pixels,
    Size,
    VideoCache,
    depth_as_grey,
    encode_jpeg,
    fitted_size,
    read_depth,
    recorded_size,
)
from robomix.mixture import Entry, depth_streams
from robomix.sources import MissingClip
from robomix.storage import bounded_cache, cache_dir
from robomix.stream import (
    RobotCamera,
    hides_blank_cameras,
    is_blank_clip,
    named_clip,
    require_image_count,
)
from robomix.tools.explore.player.episode import Episode, Mode

# Larger images are scaled down to fit this, which keeps a camera below about 2 MB a second.
LARGEST = (640, 640)
_MOST_CAMERAS = 16
# A block ends early after this many failures, since each may decode from the last keyframe.
_MOST_FAILURES = 3
# Proving that a longer clip is black would delay playing, so its images are shown as they are.
_LONGEST_BLANK_TEST = 1000

Image = bytes | str
"""A JPEG, or the reason why there is none."""

_Read = Callable[[Sequence[int]], Iterator[Pixels]]


class Camera(NamedTuple):
    """One camera as the player shows it."""

    # The dataset's name for it. None for a slot that the entry leaves empty.
    key: str | None
    # Where the model gets it, such as "slot 0". Empty when it is shown as stored.
    place: str = ""
    is_depth: bool = False
    corrections: str = ""


def cameras_shown(episode: Episode, mode: Mode) -> list[Camera]:
    """All of the dataset's cameras as they are stored, or else the model's slots and features."""
    entry = episode.entry
    if mode == "stored":
        stored = [Camera(key) for key in episode.source.info.cameras]
        return [c._replace(is_depth=_is_depth(episode, c.key)) for c in stored[:_MOST_CAMERAS]]
    slots = range(max(entry.cameras, default=-1) + 1)
    cameras = [Camera(entry.cameras.get(slot), f"slot {slot}") for slot in slots]
    cameras += [
        Camera(key, name, entry.features[name].kind == "depth")
        for name, key in entry.roles.feature_cameras.items()
    ]
    return [camera._replace(corrections=_corrections(episode, camera.key)) for camera in cameras]


def read_images(
    episode: Episode, mode: Mode, frames: range, mixture: Sequence[Entry]
) -> list[list[Image]]:
    """Read `frames` of each of `cameras_shown`. A camera that fails does not stop the others.

    A damaged camera may give only the first few of the frames.
    """
    read = partial(_read_camera, episode, mode, frames, mixture)
    return list(LocalEngine().map(read, cameras_shown(episode, mode)))


def _read_camera(
    episode: Episode, mode: Mode, frames: range, mixture: Sequence[Entry], camera: Camera
) -> list[Image]:
    try:
        with naming(episode.entry.name):
            read = _reader(episode, mode, camera, mixture)
    except RobomixError as error:
        read = str(error)
    if isinstance(read, str):
        return [read] * len(frames)
    images: list[Image] = []
    failures = 0
    with suppress(RobomixError):
        images.extend(map(encode_jpeg, read(frames)))
    # A decoder reads ahead, so the frame at which it has failed may itself be valid.
    while len(images) < len(frames) and failures < _MOST_FAILURES:
        try:
            images.extend(map(encode_jpeg, read([frames[len(images)]])))
        except RobomixError as error:
            failures += 1
            images.append(str(error))
    return images


def _reader(episode: Episode, mode: Mode, camera: Camera, mixture: Sequence[Entry]) -> _Read | str:
    """Return a function that reads the camera's frames, or the reason why it has no images."""
    entry, key = episode.entry, camera.key
    if key is None:
        return "This dataset has no camera in this slot, so the model gets it masked."
    found = (episode.source if mode == "stored" else entry.source).clip(episode.number, key)
    if isinstance(found, MissingClip):
        cached = None if mode == "stored" else _from_video_cache(episode, key, mixture)
        fetched = None if cached else found.fetch()
        if fetched is None:
            return cached or f"There is no video of this episode: {found.path} is missing."
        found = fetched
    require_image_count(entry, episode.number, key, found)
    clip = named_clip(entry, episode.number, key, found)
    if mode == "stored":
        # The shades of a depth image are the same in every unit.
        unit = None if getattr(found, "depth_unit", None) else 1.0
        clip = replace(
            clip, rotate=0, is_bgr=False, depth_scale=unit, accept=("implausible_depth",)
        )
    with clip.naming_errors():
        size = recorded_size(clip) or LARGEST
    box = min(size, fitted_size(size, LARGEST))
    if camera.is_depth:
        return lambda frames: map(depth_as_grey, read_depth(clip, frames, box))
    if mode != "stored" and hides_blank_cameras(entry) and _is_blank(episode, key, clip):
        return "This camera is black in the whole episode, so the model gets it masked."
    return lambda frames: clip.read(frames, box)


@bounded_cache(1000, lambda _: 1, key=lambda e, key, _: (e.entry.source.identity, e.number, key))
def _is_blank(episode: Episode, key: str, clip: NamedClip) -> bool:
    with suppress(DataError):  # A damaged image is reported at its own frame.
        return clip.frames <= _LONGEST_BLANK_TEST and is_blank_clip(clip, (64, 64))
    return False


def _from_video_cache(episode: Episode, key: str, mixture: Sequence[Entry]) -> _Read | None:
    """Read an absent video from the largest image size at which the video cache has it."""
    packs = VideoCache(cache_dir(), None).paths() if episode.is_converted else []
    for size in sorted({_size_of(pack.parent.parent.name) for pack in packs}, reverse=True):
        cache = FrameCache(cache_dir(), size)
        camera = RobotCamera(episode.entry, key, cache.videos, mixture)
        with suppress(DataError):  # The video is missing, and this size does not stand in for it.
            return partial(cache.read, camera.clip(episode.number))
    return None


def _size_of(folder: str) -> Size:
    height, width = folder.split("x")
    return int(height), int(width)


def _is_depth(episode: Episode, key: str | None) -> bool:
    entry, info = episode.entry, episode.source.info
    if key in entry.roles.depth_cameras or key in entry.used_cameras:
        return key in entry.roles.depth_cameras
    return key in info.non_colour and key in depth_streams(info)


def _corrections(episode: Episode, key: str | None) -> str:
    correction = episode.entry.correction(key, episode.number) if key else {}
    words = [f"rotated by {correction['rotate']}°"] if correction.get("rotate") else []
    words += ["converted from BGR"] if correction.get("channels") == "bgr" else []
    return ", ".join(words)
