"""`merge`: plan the dataset and its cost, then write it."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from robomix.base import limits, progress
from robomix.base.errors import ConfigError, DataError, grouped_warnings, nearest, readable, warn
from robomix.bundle.pooling import require_poolable
from robomix.engine import Engine, LocalEngine
from robomix.media import CODECS, Size
from robomix.mixture import Mixture
from robomix.mixture.config import MixtureSource
from robomix.sources.lerobot import MERGE_RECORD, writer
from robomix.storage import atomic, digest
from robomix.stream import checked_size
from robomix.tools.merge.cameras import Camera, Choices, caveats_of, plan_cameras
from robomix.tools.merge.members import (
    COLUMNS,
    Member,
    choose_members,
    dimension_names,
    losses,
    tag_of,
)
from robomix.tools.merge.modality import modality
from robomix.tools.merge.resumable_output import Output
from robomix.tools.merge.tables import Schema, Tables, write_tables
from robomix.tools.merge.videos import (
    Job,
    Measured,
    VideoFile,
    bytes_per_frame,
    image_stats,
    plan_files,
    sampled_frames,
    write_videos,
)

_FORMATS = ("v3.0", "v2.1")
# An episode is resampled whole, in float64, and blending holds several such arrays.
_BYTES_PER_VALUE = 64


class MergedDataset(TypedDict):
    """One entry's part of the merged dataset."""

    name: str
    head: str
    # Its share in the mixture, which the dataset does not keep.
    share: float
    # Its episodes are numbered from `first_episode` on, in the order of their ids in the source.
    first_episode: int
    source_episodes: list[int]
    source_fps: float
    frames: int
    # Each written camera to the source's name for it; None where its images are black.
    cameras: dict[str, str | None]
    # How many images are copied and how many are encoded, over all cameras.
    copied: int
    encoded: int
    # An estimate.
    bytes: int


class MergedCamera(TypedDict):
    name: str
    height: int
    width: int
    codec: str
    pixel_format: str


class MergeRecord(TypedDict):
    """What `merge` returns, `robomix merge --json` prints, and `meta/robomix-merge.json` holds."""

    format_version: int
    format: str
    fps: float
    episodes: int
    frames: int
    bytes: int
    # By their numbers in the merged dataset.
    train_episodes: list[int]
    val_episodes: list[int]
    cameras: list[MergedCamera]
    datasets: list[MergedDataset]
    # What the mixture says and the dataset cannot, and what was done about it.
    notes: list[str]


def merge(
    mixture: Mixture | MixtureSource,
    out: str | os.PathLike[str],
    *,
    format: str = "v3.0",
    head: str | None = None,
    images: bool = True,
    image_size: int | Size | None = None,
    codec: str | None = None,
    missing_cameras: str = "refuse",
    train_only: bool = False,
    dry_run: bool = False,
    force: bool = False,
    engine: Engine | None = None,
) -> MergeRecord:
    """Write the mixture's selected episodes, in entry order, as one LeRobot dataset.

    Values are converted to the mixture's action space, but stay absolute and are not normalized.
    Anything that a single dataset cannot hold is either refused, or reported in a warning and in
    the result's "notes". To resume an interrupted merge, call this again.

    >>> record = robomix.merge("mixture.yaml", "data/all", format="v2.1", head="so101::joint")

    Args:
        mixture: a `Mixture`, or anything that `Mixture.open` takes.
        out: the folder to write. It must be new, empty, or hold an earlier merge.
        format: "v3.0", or "v2.1", which comes with GR00T's `modality.json`.
        head: merge only the entries of this normalization head, or of this dataset's head.
        images: False leaves out all cameras.
        image_size: (height, width), or one side of a square, for every camera. By default each
            camera keeps the size that most of its images have.
        codec: "h264", "av1", "h264-444" or "lossless". The default is the codec that lets most
            frames be copied, among those that LeRobot can edit.
        missing_cameras: what to do with a camera that some entries lack: "refuse", "drop" or
            "black".
        train_only: leave out the held-out episodes.
        dry_run: only plan, and write nothing.
        force: replace a dataset in `out` that was merged from other data.
        engine: where the work runs; this machine's cores by default.

    Returns:
        The record that `meta/robomix-merge.json` holds: the counts of episodes and frames, the
            estimated size in bytes, the split, the cameras and each dataset's part.
    """
    engine = engine or LocalEngine()
    if not isinstance(mixture, Mixture):
        mixture = Mixture.open(mixture, engine=engine)
    planned = Merge(
        mixture,
        Path(out),
        engine,
        format,
        head,
        images,
        image_size,
        codec,
        missing_cameras,
        train_only,
        force or dry_run,
    )
    if not dry_run:
        planned.run()
    return planned.record


class Merge:
    """One merge, with the arguments of `merge`. Its `record` is known before it is `run`."""

    def __init__(
        self,
        mixture: Mixture,
        out: Path,
        engine: Engine,
        format: str,
        head: str | None,
        images: bool,
        image_size: object,
        codec: str | None,
        missing_cameras: str,
        train_only: bool,
        force: bool,
    ) -> None:
        version = _choice("format", f"v{str(format).strip().lower().removeprefix('v')}", _FORMATS)
        choices = Choices(
            None if image_size is None else checked_size(image_size),
            None if codec is None else CODECS[_choice("codec", codec, list(CODECS))],
            _choice("missing_cameras option", missing_cameras, ("refuse", "drop", "black")),
        )
        self._engine = engine
        members = choose_members(mixture, head, train_only)
        self._members = members
        inputs = digest([(member.name, member.identity) for member in members])
        self._output = Output(out, mixture, inputs, force)
        require_poolable(mixture, engine, together=[member.entry for member in members])
        _require_memory(members)
        self._schema = Schema.of(members, version)
        self._recording = _recording(members, self._schema, version)
        self._cameras, notes = plan_cameras(members, choices, engine) if images else ([], [])
        self._files = plan_files(self._cameras, are_shared=self._recording.shares_files)
        sizes = _sizes(self._files, engine)
        self.record = self._record(
            mixture, sizes, [*losses(mixture, members), *self._schema.notes, *notes]
        )
        with grouped_warnings():
            for note in self.record["notes"]:
                warn(note)
            for caveat in caveats_of(self._cameras):
                self.record["notes"].append(caveat.message)
                caveat.warn()
        found = self._output.videos()
        done = (n for f, n in zip(self._files, sizes, strict=True) if _found(f, found))
        self.out = self._output.path
        self._labels = {file.label for file in self._files}
        self.written_bytes = sum(done)
        self.free_bytes = self._output.free_bytes(self._labels)

    def run(self) -> None:
        """Write what is not written yet. The folder is a dataset only once all of it is there."""
        if (needed := self.record["bytes"] - self.written_bytes) > self.free_bytes:
            raise DataError(
                f"The dataset needs about {readable(needed)}, and {self.out} has "
                f"{readable(self.free_bytes)} free. Choose another --out, a smaller --image-size, "
                "or --no-images."
            )
        output, recording, files = self._output, self._recording, self._files
        cameras = {
            dataset["name"]: {key: name for name, key in dataset["cameras"].items() if key}
            for dataset in self.record["datasets"]
        }
        with output.opened(self._labels):
            # The numbers come first, because a fault in them shows within seconds.
            tables = write_tables(
                output.draft, self._members, self._schema, cameras, recording, self._engine
            )
            found = output.videos()
            jobs = [Job(file, output.video_path(file.label), _found(file, found)) for file in files]
            measured = write_videos(jobs, self._engine)
            self._write_metadata(tables, measured)
            output.commit(
                (file.label, result.path, recording.video_path(file.camera, file.number))
                for file, result in zip(files, measured, strict=True)
            )

    def _write_metadata(self, tables: Tables, measured: Sequence[Measured]) -> None:
        recording, draft = self._recording, self._output.draft
        episodes, features, stats = tables.episodes, tables.features, dict(tables.stats)
        for camera in self._cameras:
            camera_files = [
                (f, m)
                for f, m in zip(self._files, measured, strict=True)
                if f.camera == camera.name
            ]
            parts = (
                ((file.number, *span), figures)
                for file, result in camera_files
                for span, figures in zip(file.spans(), result.stats, strict=True)
            )
            episodes = [
                e._replace(
                    videos={**e.videos, camera.name: location},
                    stats={**e.stats, camera.name: figures},
                )
                for e, (location, figures) in zip(episodes, parts, strict=True)
            ]
            frames = sum(
                len(sampled_frames(shot)) for file, _ in camera_files for shot in file.shots
            )
            counts = np.sum([result.counts for _, result in camera_files], axis=0)
            stats[camera.name] = image_stats(counts, frames, quantiles=True)
            features[camera.name] = writer.video_feature(camera.size, *camera.format, recording.fps)
        with grouped_warnings():
            for note in dict.fromkeys(result.note for result in measured if result.note):
                self.record["notes"].append(note)
                warn(note, "reencoded_video")
        atomic.write_json(draft / MERGE_RECORD, self.record)
        if not recording.shares_files:
            names = [camera.name for camera in self._cameras]
            atomic.write_json(draft / "meta/modality.json", modality(self._members, names))
        mode = "".join(tag_of([member.entry for member in self._members], "control_mode"))
        contents = writer.Contents(episodes, tables.tasks, features, stats, mode, for_lerobot=True)
        writer.write_metadata(draft, recording, contents)

    def _record(self, mixture: Mixture, sizes: Sequence[int], notes: list[str]) -> MergeRecord:
        schema, first = self._schema, 0
        datasets: dict[str, MergedDataset] = {}
        for number, member in enumerate(self._members):
            datasets[member.name] = MergedDataset(
                name=member.name,
                head=member.entry.head,
                share=mixture.shares[member.name],
                first_episode=first,
                source_episodes=list(member.lengths),
                source_fps=member.source_fps,
                frames=member.frames,
                cameras={camera.name: camera.tracks[number].key for camera in self._cameras},
                copied=0,
                encoded=0,
                bytes=schema.bytes_of(member, self._recording),
            )
            first += len(member.lengths)
        for file, size in zip(self._files, sizes, strict=True):
            datasets[file.member.name]["copied" if file.copied else "encoded"] += file.frames
            datasets[file.member.name]["bytes"] += size
        held_out = np.concatenate([member.entry.held_out for member in self._members])
        return MergeRecord(
            format_version=1,
            format=self._recording.version,
            fps=self._recording.fps,
            episodes=first,
            frames=sum(dataset["frames"] for dataset in datasets.values()),
            bytes=sum(dataset["bytes"] for dataset in datasets.values()),
            train_episodes=np.flatnonzero(~held_out).tolist(),
            val_episodes=np.flatnonzero(held_out).tolist(),
            cameras=[_described(camera) for camera in self._cameras],
            datasets=list(datasets.values()),
            notes=notes,
        )


def _choice(noun: str, given: object, choices: Sequence[str]) -> str:
    if (word := str(given).strip().lower()) not in choices:
        raise ConfigError(f"There is no {noun} {given!r}. {nearest(word, choices)}")
    return word


def _require_memory(members: Sequence[Member]) -> None:
    for member in members:
        values = max(member.lengths.values()) * sum(member.entry.widths.values())
        what = f"{member.name}: its longest episode at {member.fps:g} frames a second"
        limits.require_memory(what, _BYTES_PER_VALUE * values, 'Choose a lower "action_freq".')


def _recording(members: Sequence[Member], schema: Schema, version: str) -> writer.Recording:
    fps = members[0].fps
    robot_type = "".join(tag_of([member.entry for member in members], "robot_type"))
    names = {column: dimension_names(members, role) or () for role, column in COLUMNS.items()}
    names |= {column.name: list(column.names) for column in schema.carried}
    # LeRobot's own rates are whole numbers, and some of its code needs them to be.
    return writer.Recording(
        int(fps) if fps == int(fps) else fps, robot_type or None, version, names
    )


def _sizes(files: Sequence[VideoFile], engine: Engine) -> list[int]:
    """The bytes of each file: counted if it is copied, else from a trial of its member's camera."""
    trials = {(file.member.name, file.camera): file for file in files if not file.copied}
    results = progress.track(engine.map(bytes_per_frame, trials.values()), "Sizing", len(trials))
    rates = dict(zip(trials, results, strict=True))
    return [
        sum(packets.size for packets in file.copied)
        or round(file.frames * rates[file.member.name, file.camera])
        for file in files
    ]


def _found(file: VideoFile, videos: dict[str, Path]) -> Path | None:
    return videos.get(file.label) if file.is_reusable else None


def _described(camera: Camera) -> MergedCamera:
    (height, width), (codec, pixel_format) = camera.size, camera.format
    return MergedCamera(
        name=camera.name, height=height, width=width, codec=codec, pixel_format=pixel_format
    )
