"""The video files of the merged dataset. A file is the unit in which work resumes."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, repeat
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomix.base import progress
from robomix.base.errors import DataError
from robomix.base.properties import cached_property
from robomix.bundle.statistics import QUANTILES
from robomix.engine import Engine
from robomix.media import (
    CODECS,
    Packets,
    Pixels,
    Size,
    VideoFormat,
    centre,
    encode_video,
    frame_rate,
    join_videos,
    read_frames,
)
from robomix.sources.lerobot.writer import VIDEO_FILE_MB
from robomix.storage import atomic, digest
from robomix.tools.merge.cameras import Camera, Shot, Track, clip_of, version_of
from robomix.tools.merge.members import Member
from robomix.transforms import Ints

T = TypeVar("T")

# Raise this when the same input gives other images: files written before are then not reused.
_FORMAT = 1
# Under a minute of encoding, which is what a kill may cost each worker.
_ENCODED_FRAMES_PER_FILE = 2500
_TRIAL_FRAMES = 8
# The statistics of images are those of a sample, as LeRobot's are.
_SAMPLED_FRAMES, _SAMPLED_SIDE = 4, 150


@dataclass(frozen=True)
class VideoFile:
    """Consecutive episodes of one member and camera, which are all copied or all encoded."""

    camera: str
    # Among the camera's files.
    number: int
    size: Size
    format: VideoFormat
    # See `join_videos`. It is the same throughout a camera.
    delay: int
    member: Member
    key: str | None
    shots: Sequence[Shot]
    # How many earlier files have the same images, as when entries overlap.
    repeat: int = 0

    @property
    def frames(self) -> int:
        return sum(shot.frames for shot in self.shots)

    @property
    def copied(self) -> list[Packets]:
        """The packets of each episode; none if they are encoded."""
        return [shot.packets for shot in self.shots if shot.packets]

    @cached_property
    def label(self) -> str:
        """A hash of everything that decides the file's bytes, but not of its position in the
        dataset.
        """
        shots = [(shot.version, shot.frames, bool(shot.packets)) for shot in self.shots]
        rates = self.member.fps, self.member.entry.fps, *filter(None, [self.member.cuts])
        return digest(_FORMAT, self.size, self.format, self.delay, rates, shots, self.repeat)

    @property
    def is_reusable(self) -> bool:
        """Whether a file with its `label` is sure to have its images."""
        return all(shot.version is not None for shot in self.shots)

    def spans(self) -> Iterator[tuple[float, float]]:
        """The seconds from which, and before which, each episode is shown."""
        rate, start = frame_rate(self.member.fps), 0
        for shot in self.shots:
            stop = start + shot.frames
            yield float(start / rate), float(stop / rate)
            start = stop

    def images(self, shot: Shot, frames: ArrayLike) -> Iterator[Pixels]:
        """From the source, the images of these written frames, which ascend."""
        recorded = self.member.source_frames(shot.episode)[np.asarray(frames)]
        if self.key is None:
            yield from repeat(np.zeros((*self.size, 3), np.uint8), len(recorded))
            return
        numbers, counts = np.unique(recorded, return_counts=True)
        images = clip_of(self.member, self.key, shot.episode).read(numbers.tolist(), self.size)
        for image, count in zip(images, counts, strict=True):
            padded = np.zeros((*self.size, 3), np.uint8)
            centre(padded, image)
            yield from repeat(padded, count)


class Job(NamedTuple):
    """A file to write at `path`, unless the one that was `found` with its label is intact."""

    file: VideoFile
    path: Path
    found: Path | None


class Measured(NamedTuple):
    """What a finished file's sampled images hold."""

    path: Path
    # For each episode, `image_stats` without quantiles.
    stats: list[dict[str, ArrayLike]]
    # `(3, 256)`: how often each channel has each value, in all of them.
    counts: Ints
    note: str | None = None


def plan_files(cameras: Sequence[Camera], *, are_shared: bool) -> list[VideoFile]:
    """By camera, and in the order of the episodes. Unless they `are_shared`, each has its own."""
    files: list[VideoFile] = []
    seen: Counter[str] = Counter()
    for camera in cameras:
        shots = (shot for track in camera.tracks for shot in track.shots)
        delay = max((shot.packets.delay for shot in shots if shot.packets), default=0)
        runs = ((track, run) for track in camera.tracks for run in _runs(track, are_shared))
        for number, (track, run) in enumerate(runs):
            fields = camera.name, number, camera.size, camera.format, delay, *track[:2], run
            label = VideoFile(*fields).label
            files.append(VideoFile(*fields, repeat=seen[label]))
            seen[label] += 1
    return files


def bytes_per_frame(file: VideoFile) -> float:
    """The engine's task: what an encoded frame takes, judged from the middle of an episode."""
    shot = file.shots[len(file.shots) // 2]
    frames = range(shot.frames)[max(0, (shot.frames - _TRIAL_FRAMES) // 2) :][:_TRIAL_FRAMES]
    with tempfile.TemporaryDirectory() as folder:
        images = file.images(shot, frames)
        trial = encode_video(Path(folder, "trial"), images, file.size, file.format)
    return trial.size / len(frames)


def write_videos(jobs: Sequence[Job], engine: Engine) -> list[Measured]:
    """Write the jobs' files. Small ones share a task, as each task carries a source's index."""
    tasks = list(
        _filled(jobs, lambda job: sum(map(_fill, job.file.shots)), lambda j: j.file.member)
    )
    results = progress.track(engine.map(_write_all, tasks), "Writing videos", len(tasks))
    return [measured for batch in results for measured in batch]


def image_stats(counts: Ints, frames: int, *, quantiles: bool) -> dict[str, ArrayLike]:
    """Image statistics in LeRobot's form: `(3, 1, 1)` arrays from 0 to 1.

    `counts` is the `(3, 256)` histogram of each channel, over `frames` images.
    """
    levels, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean = shares @ levels
    stats: dict[str, NDArray[np.float64]] = {
        "min": levels[(counts > 0).argmax(axis=1)],
        "max": levels[255 - (counts > 0)[:, ::-1].argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
    }
    for name, share in QUANTILES.items() if quantiles else ():
        stats[name] = levels[(shares.cumsum(axis=1) >= share).argmax(axis=1)]
    return {**{name: values.reshape(3, 1, 1) for name, values in stats.items()}, "count": [frames]}


def sampled_frames(shot: Shot) -> list[int]:
    return np.unique(np.linspace(0, shot.frames - 1, _SAMPLED_FRAMES).astype(int)).tolist()


def _runs(track: Track, are_shared: bool) -> Iterable[list[Shot]]:
    """The shots of each file."""
    if not are_shared:
        return ([shot] for shot in track.shots)
    return _filled(track.shots, _fill, lambda shot: shot.packets and shot.packets.settings)


def _fill(shot: Shot) -> float:
    """Its part of a full file."""
    if shot.packets:
        return shot.packets.size / (VIDEO_FILE_MB * 2**20)
    return shot.frames / _ENCODED_FRAMES_PER_FILE


def _filled(
    items: Iterable[T], fill: Callable[[T], float], kind: Callable[[T], object]
) -> Iterator[list[T]]:
    """Runs of items of one `kind` whose `fill` adds up to 1 at most, or single larger ones."""
    for _, same_kind in groupby(items, kind):
        run: list[T] = []
        total = 0.0
        for item in same_kind:
            total += fill(item)
            if total > 1 and run:
                yield run
                run, total = [], fill(item)
            run.append(item)
        yield run


def _write_all(jobs: Sequence[Job]) -> list[Measured]:
    """The engine's task."""
    return [_write(*job) for job in jobs]


def _write(file: VideoFile, path: Path, found: Path | None) -> Measured:
    if found is not None:
        with suppress(DataError):
            return _measured(file, found)
    note = None
    with atomic.new_file(path) as scratch:
        if not file.copied:
            _encode(file, scratch, file.format)
        elif not _copy(file, scratch):
            kinds = (file.format, CODECS["h264"], CODECS["lossless"])
            kind = next(kind for kind in kinds if kind.can_encode(file.size))
            _encode(file, scratch, kind)
            note = (
                f"{file.member.name}: some videos of {file.key} decode differently when they are "
                f"copied, so they were encoded as {kind.codec}."
            )
            if kind != file.format:
                note += " For one codec in all files, pass --codec h264."
        _require_unchanged(file)
    return _measured(file, path)._replace(note=note)


def _copy(file: VideoFile, path: Path) -> bool:
    """Whether each episode of the copy starts and ends with the very pixels of its source."""
    join_videos(path, file.copied, file.member.fps, file.delay, file.label)
    start = 0
    for shot in file.shots:
        ends = sorted({0, shot.frames - 1})
        expected = list(file.images(shot, ends))
        try:
            shown = list(read_frames(path, [start + frame for frame in ends], file.size))
        except DataError:
            return False
        if not np.array_equal(shown, expected):
            return False
        start += shot.frames
    return True


def _encode(file: VideoFile, path: Path, kind: VideoFormat) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        parts = []
        for number, shot in enumerate(file.shots):
            images = file.images(shot, range(shot.frames))
            parts.append(encode_video(Path(folder, str(number)), images, file.size, kind))
        join_videos(path, parts, file.member.fps, file.delay, file.label)


def _require_unchanged(file: VideoFile) -> None:
    for shot in file.shots if file.key else ():
        assert file.key is not None
        clip = clip_of(file.member, file.key, shot.episode)
        if version_of(clip) != shot.version:
            raise DataError(
                f"{clip.place}: the images changed during the merge. Run the merge again.",
                dataset=clip.dataset,
                episode=shot.episode,
            )


def _measured(file: VideoFile, path: Path) -> Measured:
    stats, total, start = [], np.zeros((3, 256), np.int64), 0
    step = -(-max(file.size) // _SAMPLED_SIDE)
    for shot in file.shots:
        frames = sampled_frames(shot)
        images = read_frames(path, [start + frame for frame in frames], file.size)
        pixels = np.concatenate([image[::step, ::step].reshape(-1, 3) for image in images])
        counts = np.array([np.bincount(channel, minlength=256) for channel in pixels.T])
        stats.append(image_stats(counts, len(frames), quantiles=False))
        total += counts
        start += shot.frames
    return Measured(path, stats, total)
