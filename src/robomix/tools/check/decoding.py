"""Decodes every image, which is the only way to find damage inside a video frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from robomix.base import progress
from robomix.base.errors import DataError
from robomix.engine import Engine
from robomix.media import NamedClip, VideoClip, is_local, read_depth
from robomix.mixture import Entry, VqaEntry
from robomix.sources import MissingClip
from robomix.stream import JUDGED_DEPTH_SIZE, named_clip
from robomix.tools.check.finding import FrameRange, Survey, by_message

# Only whether an image decodes matters here, and a small one costs least.
BOX = (8, 8)
_VQA_ROWS_PER_TASK = 512
# The most frames that H.264 and HEVC let a decoder hold back.
_DECODER_DELAY = 16


def decode_all(
    entries: Sequence[Entry],
    surveys: dict[str, Survey],
    engine: Engine,
    *,
    remote: bool,
    valid_clips: set[str] | None = None,
) -> None:
    """Decode the entries' images, and add findings to `surveys` for the episodes that fail.

    Episodes that are already excluded are skipped. Remote videos are read only if `remote` is set.
    `valid_clips` is that of `check_mixture`.
    """
    failures: dict[tuple[str, str], dict[int, _Failure]] = defaultdict(dict)
    with_images = [entry for entry in entries if surveys[entry.name].has_images]
    with progress.task("Decoding images", sum(map(_image_count, with_images))) as advance:
        tasks = _tasks(with_images, surveys, remote)
        if valid_clips:
            tasks = (task for task in tasks if task[0].address not in valid_clips)
        for task, failed in engine.map(_decode, tasks):
            if valid_clips is not None and task.address and not failed:
                valid_clips.add(task.address)
            for episode, failure in failed.items():
                kind = failure.kind if failure.kind == "implausible_depth" else task.kind
                failures[task.name, kind].setdefault(episode, failure)
            advance(task.image_count)
    for (name, kind), failed in failures.items():
        messages = {episode: failure.message for episode, failure in failed.items()}
        frames = [FrameRange(e, f.frame, f.frame) for e, f in failed.items() if f.frame is not None]
        surveys[name].findings += [found.in_frames(frames) for found in by_message(kind, messages)]


class _Failure(NamedTuple):
    kind: str | None
    message: str
    # The first recorded frame that gives no image. None for a VQA row.
    frame: int | None


class _TaskInfo(NamedTuple):
    name: str
    # The kind of finding that a failure is.
    kind: str
    image_count: int
    is_depth: bool = False
    # The address of a colour clip. Whether depth is valid also depends on its entry's options.
    address: str = ""


_Task = tuple[_TaskInfo, int, NamedClip] | tuple[_TaskInfo, list[int], VqaEntry]


def _image_count(entry: Entry) -> int:
    if isinstance(entry, VqaEntry):
        return entry.whole.frames
    return entry.whole.frames * (len(entry.used_cameras) + len(entry.roles.depth_cameras))


def _tasks(entries: Iterable[Entry], surveys: dict[str, Survey], remote: bool) -> Iterator[_Task]:
    for entry in entries:
        excluded = surveys[entry.name].excluded
        episodes = [episode for episode in entry.whole.episodes.tolist() if episode not in excluded]
        if isinstance(entry, VqaEntry):
            for first in range(0, len(episodes), _VQA_ROWS_PER_TASK):
                rows = episodes[first : first + _VQA_ROWS_PER_TASK]
                yield _TaskInfo(entry.name, "unreadable_image", len(rows)), rows, entry
            continue
        # Depth whose first image was refused would fail in every episode for the same reason.
        refused = {
            f.place
            for f in surveys[entry.name].findings
            if f.severity == "error" and not f.episodes
        }
        cameras = [(key, False) for key in entry.used_cameras]
        cameras += [(key, True) for key in entry.roles.depth_cameras if key not in refused]
        for key, is_depth in cameras:
            for episode in episodes:
                clip = entry.source.clip(episode, key)
                if not isinstance(clip, MissingClip) and (remote or is_local(clip)):
                    kind = "unreadable_video" if isinstance(clip, VideoClip) else "unreadable_image"
                    named = (
                        named_clip(entry, episode, key, clip) if is_depth else NamedClip(key, clip)
                    )
                    address = "" if is_depth else clip.address
                    label = _TaskInfo(entry.name, kind, clip.frames, is_depth, address)
                    yield label, episode, replace(named, place=key)


def _decode(task: _Task) -> tuple[_TaskInfo, dict[int, _Failure]]:
    """The engine's task. Returns each episode, or VQA row, that fails, with the reason."""
    label, which, source = task
    readers: dict[int, Iterator[object]]
    if isinstance(source, VqaEntry):
        assert isinstance(which, list)
        readers = {row: source.source.images([row], BOX) for row in which}
    else:
        assert isinstance(which, int)
        frames = range(source.frames)
        readers = {
            which: read_depth(source, frames, JUDGED_DEPTH_SIZE)
            if label.is_depth
            else source.read(frames, BOX)
        }
    failed = {}
    for episode, images in readers.items():
        count = 0
        try:
            for _ in images:
                count += 1
        except DataError as error:
            if isinstance(source, VqaEntry):
                failed[episode] = _Failure(error.kind, str(error), None)
            else:
                exact = None if label.is_depth else _first_failure(source, count)
                failed[episode] = exact or _Failure(error.kind, str(error), count)
    return label, failed


def _first_failure(clip: NamedClip, decoded: int) -> _Failure | None:
    """The first frame that fails on its own, after reading in order gave `decoded` images.

    A video's decoder reads ahead, so it meets the damage a few valid frames early.
    """
    if isinstance(clip.clip, VideoClip):
        for frame in range(decoded, min(decoded + _DECODER_DELAY, clip.frames)):
            try:
                list(clip.read([frame], BOX))
            except DataError as error:
                return _Failure(error.kind, str(error), frame)
    return None
