"""A mixture's entries: which episodes each has on either side of the split, and their samples."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomix.base.errors import ConfigError, named, naming, warn
from robomix.base.properties import cached_property
from robomix.mixture.column_cache import LOSS_WEIGHT, ColumnCache
from robomix.mixture.column_mapping import Roles
from robomix.mixture.config import EntryConfig
from robomix.mixture.features import Feature, Features, single_frame_padding
from robomix.mixture.names import head_key, is_blank
from robomix.mixture.plan import Filtered
from robomix.mixture.prompt_choices import prompt_choices
from robomix.sources import (
    AppliedTransform,
    Correction,
    EpisodeSource,
    JoinedTable,
    SourceInfo,
    frames_at,
    tables_of,
    transforms_of,
)
from robomix.storage import digest
from robomix.transforms import (
    ROLES,
    Anchors,
    Floats,
    HeadGroups,
    Ints,
    Offsets,
    Pipeline,
    Values,
    Window,
    describe_shape,
    places,
)

if TYPE_CHECKING:
    from robomix.sources.vqa import VqaSource


@dataclass(frozen=True, eq=False)
class Part:
    """Some episodes of an entry, such as its training episodes. Frames are numbered from 0.

    A *row* is a frame's index among all of the entry's episodes, both training and validation.
    Nothing here is stored per frame.

    Attributes:
        episodes: `(episodes,)` ids.
        lengths: `(episodes,)` frame counts.
        first_rows: `(episodes,)`, the row at which each episode starts.
        runs: `(runs, 2)`, the first row and the length of each run of frames, ascending. If given,
            the part has only these frames.
    """

    episodes: Ints
    lengths: Ints
    first_rows: Ints
    runs: Ints | None = None

    @cached_property
    def frames(self) -> int:
        return int(self.stretches[1].sum())

    @cached_property
    def stretches(self) -> tuple[Ints, Ints]:
        """The first rows and the lengths of the part's runs of consecutive frames."""
        if self.runs is None:
            return self.first_rows, self.lengths
        return self.runs[:, 0], self.runs[:, 1]

    @cached_property
    def counts(self) -> Ints:
        """`(episodes,)`: the number of frames that the part has of each episode."""
        if self.runs is None:
            return self.lengths
        return np.bincount(self._run_slots, self.runs[:, 1], len(self.episodes)).astype(np.int64)

    def rows(self, numbers: ArrayLike) -> Ints:
        """The rows of the frames with these numbers."""
        numbers = np.asarray(numbers, np.int64)
        return numbers + self._shifts[self._ends.searchsorted(numbers, side="right")]

    def slices(self, start: int, stop: int) -> list[slice]:
        """The rows of frames `start` to `stop` (not empty), as few slices as possible."""
        first, last = self._ends.searchsorted([start, stop - 1], side="right")
        breaks = first + np.flatnonzero(np.diff(self._shifts[first : last + 1]))
        edges = [start, *self._ends[breaks].tolist(), stop]
        shifts = self._shifts[[*breaks, last]].tolist()
        return [slice(edges[n] + shift, edges[n + 1] + shift) for n, shift in enumerate(shifts)]

    def subset(self, mask: NDArray[np.bool_]) -> "Part":
        """Keep only the episodes for which the `(episodes,)` mask is true."""
        runs = None if self.runs is None else self.runs[mask[self._run_slots]]
        return Part(self.episodes[mask], self.lengths[mask], self.first_rows[mask], runs)

    def narrowed(self, first_rows: Ints, lengths: Ints) -> "Part":
        """Keep only `lengths` rows of each episode, starting at `first_rows`."""
        if self.runs is None:
            return Part(self.episodes, lengths, first_rows)
        starts = np.maximum(self.runs[:, 0], first_rows[self._run_slots])
        stops = np.minimum(self.runs.sum(axis=1), (first_rows + lengths)[self._run_slots])
        return replace(self, runs=np.stack([starts, stops - starts], axis=1)[stops > starts])

    @cached_property
    def _run_slots(self) -> NDArray[np.intp]:
        return self.first_rows.searchsorted(self.stretches[0], side="right") - 1

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.stretches[1])

    @cached_property
    def _shifts(self) -> Ints:
        return self.stretches[0] - (self._ends - self.stretches[1])


@dataclass(frozen=True, eq=False)
class _Entry:
    """What robot entries and VQA entries have in common."""

    name: str
    # Its index in the file's `datasets`, which stays the same when other entries are skipped.
    position: int
    config: EntryConfig
    # Every selected episode, and for each whether it is held out.
    whole: Part
    held_out: NDArray[np.bool_]

    @property
    def kept(self) -> Part:
        """The frames of `whole` at which a sample may start."""
        return self.whole

    @cached_property
    def train(self) -> Part:
        return self.kept.subset(~self.held_out)

    @cached_property
    def val(self) -> Part:
        return self.kept.subset(self.held_out)

    def accepts(self, kind: str) -> bool:
        """Whether its `accept` silences the warnings of this kind."""
        return kind in (self.config.accept or ())

    def warn(self, message: str, kind: str) -> None:
        """Warn about this entry, with its name in front, unless it accepts that kind."""
        if not self.accepts(kind):
            warn(f"{self.name}: {message}", kind, self.name)

    def refuse(self, message: str, kind: str) -> None:
        """Raise for a problem that would give a wrong result, unless the entry accepts that kind.

        Under version 1 of the conventions, this gives only a warning.
        """
        if self.config.conventions < 2 or self.accepts(kind):
            self.warn(message, kind)
            return
        accepted = json.dumps([*(self.config.accept or ()), kind])
        raise ConfigError(
            f'{self.name}: {message} To continue anyway, give the entry "accept": {accepted}.',
            kind=kind,
            dataset=self.name,
        )

    def locate(self, rows: ArrayLike) -> tuple[Ints, Ints]:
        """The episode id of each row, and its frame within that episode."""
        slots = self._slots(rows)
        return self.whole.episodes[slots], np.asarray(rows) - self.whole.first_rows[slots]

    @cached_property
    def split_digest(self) -> str:
        return digest(self.train.episodes.tolist(), self.val.episodes.tolist())

    def _slots(self, rows: ArrayLike) -> NDArray[np.intp]:
        return self.whole.first_rows.searchsorted(np.asarray(rows), side="right") - 1


@dataclass(frozen=True, eq=False)
class VqaEntry(_Entry):
    """Image, question and answer rows. Each is an episode of one frame, whose id is its row."""

    source: "VqaSource"

    @property
    def head(self) -> str:
        return head_key(self.name, "", "")

    @property
    def content_digest(self) -> str:
        return self.source.fingerprint

    def rows_around(self, rows: Ints, offsets: Offsets) -> Window:
        """`(n, offsets)`: each row itself, since it is the only frame of its episode."""
        is_pad = single_frame_padding(offsets)
        return Window(np.tile(rows[:, None], len(offsets)), np.tile(is_pad, (len(rows), 1)))


@dataclass(frozen=True, eq=False)
class RobotEntry(_Entry):
    """One robot dataset of a mixture, with its chosen episodes, columns and pipeline steps.

    `Part` explains what a row is.
    """

    columns: ColumnCache
    # From the stored frames to samples in robot units. A bundle adds the steps that are fitted.
    pipeline: Pipeline
    robot_type: str
    control_mode: str
    # The mixture's features. `roles` says which of the named ones this entry has.
    features: Features
    # Equal for entries that read the same folder or the same object.
    origin: str
    # By role, all the groups of its head. A role is present only if the entry lacks some of them.
    among: Mapping[str, HeadGroups] = field(default_factory=dict)
    # The runs of frames that `keep_frames` and `skip_idle` leave, in the form of `Part.runs`.
    active: Ints | None = None
    # The runs that `keep_frames` alone leaves. A sample's actions stay within its run, so this is
    # None under `chunks_cross_runs`.
    kept_runs: Ints | None = None
    # What each of its filters took away.
    filtered: Sequence[Filtered] = ()
    # The entry's `episode_tasks`, by episode number.
    episode_tasks: Mapping[int, str] = field(default_factory=dict)
    # If its joints were reordered to match its head: `config` as it was before that.
    unaligned_config: EntryConfig | None = None
    # Whether a trainer has chosen its cameras' slots.
    has_fixed_cameras: bool = False
    # The number of frames at the start and at the end of each episode that start no training
    # sample. Unlike trimmed frames, they still appear in the windows of other samples.
    edge_frames: tuple[int, int] = (0, 0)

    @property
    def written_config(self) -> EntryConfig:
        """The entry as the mixture file gives it, without the fields that alignment added."""
        return self.unaligned_config or self.config

    @property
    def may_move_cameras(self) -> bool:
        """Whether its cameras are aligned with those of other entries."""
        is_chosen = self.has_fixed_cameras or self.config.states_cameras
        return self.config.conventions > 1 and not is_chosen

    def with_cameras(self, cameras: Mapping[int, str]) -> "RobotEntry":
        """This entry with these cameras, by slot."""
        if cameras == self.cameras:
            return self
        roles = replace(self.roles, cameras=dict(sorted(cameras.items())))
        columns = replace(self.columns, roles=roles)
        columns.verified.update(self.columns.verified)
        return replace(self, columns=columns)

    @cached_property
    def kept(self) -> Part:
        return self.whole if self.active is None else replace(self.whole, runs=self.active)

    @cached_property
    def train(self) -> Part:
        whole = self.kept.subset(~self.held_out)
        if not any(self.edge_frames):
            return whole
        if self._has_future_images:
            return self._with_whole_windows(whole)
        # An episode that is too short keeps one frame, so that no dataset loses its share.
        first = np.minimum(self.edge_frames[0], whole.lengths - 1)
        lengths = np.maximum(whole.lengths - sum(self.edge_frames), 1)
        if self.edge_frames[1] == self.features.actions.offsets[-1]:
            # The policy drops exactly the padded chunks, and such an episode has no others.
            lengths = whole.lengths - sum(self.edge_frames)
            whole = replace(whole, runs=np.stack(whole.stretches, axis=1))
        inner = whole.narrowed(whole.first_rows + first, lengths)
        return inner if inner.frames else whole

    @cached_property
    def val(self) -> Part:
        whole = self.kept.subset(self.held_out)
        is_narrowed = any(self.edge_frames) and self._has_future_images
        return self._with_whole_windows(whole) if is_narrowed else whole

    @property
    def _has_future_images(self) -> bool:
        images = self.features.images
        return images.observed_steps < len(images.offsets)

    def _with_whole_windows(self, part: Part) -> Part:
        """Drop `edge_frames` steps at both ends of each episode, or of each run of `keep_frames`.

        A world model cannot learn from a padded clip, nor be validated on one. So this is strict,
        and may leave nothing of an episode.
        """
        first, last = (math.ceil(n * self.pipeline.resample.stride) for n in self.edge_frames)
        bounds = self.whole.stretches if self.kept_runs is None else self.kept_runs.T
        starts, lengths = part.stretches
        around = bounds[0].searchsorted(starts, side="right") - 1
        stops = np.minimum(starts + lengths, bounds[0][around] + bounds[1][around] - last)
        starts = np.maximum(starts, bounds[0][around] + first)
        return replace(part, runs=np.stack([starts, stops - starts], axis=1)[stops > starts])

    def locate(self, rows: ArrayLike) -> tuple[Ints, Ints]:
        """Return each row's episode id, and its frame number from before any trim or transform."""
        episodes, frames = super().locate(rows)
        return episodes, self.columns.recorded(episodes, frames)

    def rows_at(self, episodes: Ints, frames: Ints) -> Ints:
        """The inverse of `locate`."""
        order = self.whole.episodes.argsort()
        slots = order[self.whole.episodes.searchsorted(episodes, sorter=order)]
        frames = frames_at(self.source, episodes, frames)
        return self.whole.first_rows[slots] + frames - self.columns.trims.starts(episodes)

    @cached_property
    def head(self) -> str:
        return head_key(self.name, self.robot_type, self.control_mode)

    @property
    def falls_back(self) -> bool:
        """Whether it has a head of its own, because `robot_type` or `control_mode` is missing."""
        return is_blank(self.robot_type) or is_blank(self.control_mode)

    @property
    def source(self) -> EpisodeSource:
        return self.columns.source

    @property
    def transforms(self) -> list[AppliedTransform]:
        """The episode transforms that `source` has been through, in their order."""
        return transforms_of(self.source)

    @property
    def tables(self) -> list[JoinedTable]:
        """The side tables that were joined to `source`, in their order."""
        return tables_of(self.source)

    @property
    def info(self) -> SourceInfo:
        return self.columns.info

    @property
    def roles(self) -> Roles:
        return self.columns.roles

    @property
    def fps(self) -> float | None:
        """Frames per second, or None if neither the dataset nor the entry states it."""
        return self.pipeline.resample.fps

    def known_fps(self, need: str) -> float:
        """Return `fps`, or raise an error that names `need` as the reason for requiring it."""
        if self.fps is None:
            raise named(self.name, lacks_rate(need))
        return self.fps

    @property
    def cameras(self) -> dict[int, str]:
        """Camera slot to the source's name for it."""
        return self.roles.cameras

    @property
    def used_cameras(self) -> list[str]:
        """The source's name for each camera that a slot or a feature shows."""
        features = self.roles.feature_cameras
        shown = (features.get(f.name) for f in self.features.cameras if f.kind == "camera")
        return list(dict.fromkeys([*self.cameras.values(), *filter(None, shown)]))

    @property
    def read_cameras(self) -> list[str]:
        """`used_cameras`, which are read as colour, and then the cameras that are read as depth."""
        return list(dict.fromkeys([*self.used_cameras, *self.roles.depth_cameras]))

    def correction(self, camera: str, episode: int) -> Correction:
        """Return the dataset's corrections for these images, overridden by `camera_options`."""
        marked = self.info.corrections.get(camera, {}).get(episode, Correction())
        return marked | self.roles.camera_options.get(camera, Correction())

    def rotation(self, camera: str, episode: int) -> int | None:
        """Return the clockwise degrees to rotate these images by, or None to follow the video's
        tag.
        """
        # The first conventions ignored the tag.
        default = 0 if self.config.conventions < 2 else None
        return self.correction(camera, episode).get("rotate", default)

    @cached_property
    def corrections(self) -> dict[str, Correction]:
        """Map each camera that needs corrections to those of all its episodes, merged."""
        corrected = self.info.corrections.keys() | self.roles.camera_options.keys()
        cameras = [*self.cameras.values(), *self.roles.feature_cameras.values()]
        found = {camera: Correction() for camera in cameras if camera in corrected}
        for camera, correction in found.items():
            for episode in self.whole.episodes.tolist():
                correction.update(self.correction(camera, episode))
        return {camera: correction for camera, correction in found.items() if correction}

    @property
    def action_dim(self) -> int:
        return self.widths["actions"]

    @property
    def state_dim(self) -> int:
        return self.widths["state"]

    @cached_property
    def widths(self) -> dict[str, int]:
        """The widths of "actions", "state" and each column feature at the end of `pipeline`."""
        actions, state = self.roles.actions.width, self.roles.state.width
        probe = self.pipeline.forward(Values(np.empty((0, 1, actions)), np.empty((0, 1, state))))
        features = {name: vector.width for name, vector in self.roles.feature_columns.items()}
        return {"actions": probe.actions.shape[-1], "state": probe.state.shape[-1], **features}

    def dimension_names(self, role: str) -> list[str] | None:
        """The joint names of "actions" or "state", or None unless all of them are known."""
        stored, layout = getattr(self.roles, role).names(self.info), self.pipeline.layout(role)
        if stored is None and not layout.groups:
            return None
        names = layout.names(stored or [])
        return names if len(names) == self.widths[role] else None

    @property
    def action_labels(self) -> list[str]:
        """What to call each action dimension: its name, or else its number in the head."""
        return self.dimension_names("actions") or [str(dim) for dim in self.layout("actions")]

    def kept_names(self, role: str) -> list[str] | None:
        """The dataset's own names for the stored dimensions that are used, in the order of use."""
        stored = getattr(self.roles, role).names(self.info)
        return None if stored is None else self.pipeline.layout(role).of_kept(stored)

    def groups(self, role: str) -> HeadGroups:
        """The groups of "actions" or "state" at the end of `pipeline`; none if undeclared."""
        return self.pipeline.layout(role).groups

    def layout(self, role: str) -> tuple[int, ...]:
        """Return the index in the head of each of the entry's dimensions, in ascending order."""
        if role in self.among:
            return places(self.groups(role), self.among[role])
        return tuple(range(self.widths[role]))

    def head_width(self, role: str) -> int:
        """The width of its head's "actions" or "state"."""
        return sum(group.width for group in self.among.get(role, ())) or self.widths[role]

    def placed_among(self, groups: Mapping[str, HeadGroups]) -> "RobotEntry":
        """Return this entry as a member of a head that has these `groups`, by role."""
        among = {r: groups[r] for r in ROLES if self.groups(r) not in ((), groups[r])}
        return self if among == self.among else replace(self, among=among)

    @property
    def shape(self) -> str:
        """Its widths and steps in words. All members of a head must have the same description."""
        widths = {role: self.head_width(role) for role in ROLES}
        return describe_shape(
            self.pipeline, widths, self.among.get("actions") or self.groups("actions")
        )

    @cached_property
    def restoring_pipeline(self) -> Pipeline:
        """`pipeline` with the dataset's ranges of angles, which inverting it needs.

        This decodes the dataset's columns if they are not cached.
        """
        if not self.pipeline.needs_ranges:
            return self.pipeline
        with naming(self.name):
            stored = self.columns.load()["ranges"]
        return self.pipeline.within(Values(np.array(stored["actions"]), np.array(stored["state"])))

    @cached_property
    def as_frames(self) -> "RobotEntry":
        """This entry without the steps after `Resample`, with the dimensions of `values`."""
        steps = (*self.pipeline.on_frames.steps, self.pipeline.resample)
        among = {
            role: tuple(group.in_frames() for group in groups)
            for role, groups in self.among.items()
        }
        return replace(self, pipeline=Pipeline(steps), among=among)

    def column_order(self, role: str) -> tuple[object, ...]:
        """Describe which stored dimensions a role uses, and in what order, for a fingerprint."""
        width = getattr(self.roles, role).width
        return width, self.pipeline.layout(role).of_kept(range(width)), self.kept_names(role)

    @cached_property
    def content_digest(self) -> str:
        """A hash of the actions, states and episode lengths, whichever files hold them."""
        with naming(self.name):
            digests = self.columns.load()["digests"]
        active = [runs.tolist() for runs in (self.active, self.kept_runs) if runs is not None]
        return digest(digests["actions"], digests["state"], self.whole.lengths.tolist(), *active)

    def values(self, role: str) -> NDArray[Any]:
        """`(rows, dims)` of "actions", "state" or a column feature, after `pipeline.on_frames`."""
        with naming(self.name):
            return self.columns.array(role)

    def samples(self, rows: ArrayLike, state_steps: Offsets | None = None) -> Values:
        """Cut the sample at each row and run it through `pipeline`. All samples are made here.

        Args:
            rows: `(n,)` rows of this entry.
            state_steps: the offsets at which to cut the state, instead of the mixture's. The column
                features are then left out.

        Returns:
            Float64 values in robot units: `(n, chunk, dims)` actions and an `(n, steps, dims)`
            state.
        """
        anchors = self._anchors(rows, state_steps or self.features.state_steps)
        columns = () if state_steps else self._column_features
        with naming(self.name):
            actions, state, *frames = self.columns.arrays(*ROLES, *(f.name for f, _ in columns))
        resample = self.pipeline.resample
        samples = self._on_samples.forward(resample.forward(Values(actions, state, anchors)))
        if not columns:
            return samples
        windows = {
            feature.name: resample.column(values, anchors, feature.offsets, may_blend=may_blend)
            for (feature, may_blend), values in zip(columns, frames, strict=True)
        }
        return samples._replace(features=windows)

    def chunks(self, rows: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """The actions of `samples`, and `(n, chunk)`: true for steps that are padding."""
        samples = self.samples(rows, (0,))
        assert samples.action_is_pad is not None
        return samples.actions, samples.action_is_pad

    def previous_actions(self, rows: ArrayLike) -> Floats:
        """`(n, 1, dims)`: the action before each row's, relative to the same state as its chunk.

        An episode's first chunk has none, and gets its own first step.
        """
        with naming(self.name):
            actions, state = self.columns.arrays(*ROLES)
        frames = Values(actions, state, self._anchors(rows, (0,)))
        # A chunk's first step decides the sign of its quaternions, so that step is cut too.
        samples = self.pipeline.resample.cut(frames, (self._first_action, -1))
        return self._on_samples.forward(samples).actions[:, 1:]

    def rows_around(self, rows: ArrayLike, offsets: Offsets) -> Window:
        """`(n, offsets)`: the row whose image each sample shows at those offsets."""
        return self.pipeline.resample.rows(self._anchors(rows, (0,)), offsets)

    def prompts(self, rows: ArrayLike) -> list[str]:
        """The task of each row: the first of its `prompt_choices`."""
        return [choices[0] for choices in self.prompt_choices(rows)]

    def prompt_choices(self, rows: ArrayLike) -> list[Sequence[str]]:
        """The prompts that each row's sample may get, with all of the entry's corrections."""
        columns = [self.stored_prompts(rows, role) for role in self.roles.prompt_roles]
        stored = list(zip(*columns, strict=True))
        choices = {
            texts: tuple(map(self.config.corrected, prompt_choices(texts))) for texts in set(stored)
        }
        if not self.episode_tasks:
            return [choices[texts] for texts in stored]
        tasks = map(self.episode_tasks.get, self.whole.episodes[self._slots(rows)].tolist())
        pairs = zip(tasks, stored, strict=True)
        return [(task,) if task else choices[texts] for task, texts in pairs]

    def stored_prompts(self, rows: ArrayLike, role: str = "prompt") -> list[str]:
        """The stored text of each row, in one of the columns of `Roles.prompt_roles`."""
        if self.roles.prompt_roles[role] is not None:
            return self._texts(role, rows)
        return [self.info.tasks.get(episode, "") for episode in self.locate(rows)[0].tolist()]

    def responses(self, rows: ArrayLike) -> list[str]:
        """The mapped response of each row; empty without one."""
        if self.roles.response is not None:
            return self._texts("response", rows)
        return [""] * np.size(rows)

    def loss_weights(self, rows: ArrayLike) -> NDArray[np.float32]:
        """`(n,)`: the entry's `loss_weight` at each row, or 1 if it has none."""
        if not self.columns.weight_column:
            return np.ones(np.size(rows), np.float32)
        return self.values(LOSS_WEIGHT)[np.asarray(rows, np.int64), 0]

    @cached_property
    def signal_digests(self) -> list[str]:
        """A hash of the values of each side table, and of the loss weights."""
        digests = [table["digest"] for table in self.tables]
        if self.columns.weight_column:
            with naming(self.name):
                digests.append(self.columns.load()["digests"][LOSS_WEIGHT])
        return digests

    @cached_property
    def feature_digests(self) -> dict[str, str]:
        """Map the name of each of the entry's column features to a hash of its values."""
        with naming(self.name):
            digests = self.columns.load()["digests"]
        return {name: digests[name] for name in sorted(self.roles.feature_columns)}

    @cached_property
    def _column_features(self) -> list[tuple[Feature, bool]]:
        """The entry's column features, each with whether it can be interpolated."""
        vectors, columns = self.roles.feature_columns, self.info.columns
        return [
            (feature, all(columns[c.name].kind != "integer" for c in vectors[feature.name].columns))
            for feature in self.features.columns
            if feature.name in vectors
        ]

    @cached_property
    def _on_samples(self) -> Pipeline:
        return self.pipeline.on_samples

    def _texts(self, role: str, rows: ArrayLike) -> list[str]:
        with naming(self.name):
            return self.columns.texts(role, np.asarray(rows, np.int64))

    def _anchors(self, rows: ArrayLike, state_steps: Offsets) -> Anchors:
        slots = self._slots(rows)
        first_rows = self.whole.first_rows[slots]
        frames = np.asarray(rows, np.int64) - first_rows
        lengths = self.whole.lengths[slots]
        anchors = Anchors(first_rows, frames, lengths, state_steps, self._first_action)
        if self.kept_runs is None:
            return anchors
        runs = self._run_starts.searchsorted(first_rows + frames, side="right") - 1
        starts = self.kept_runs[runs, 0] - first_rows
        stops = starts + self.kept_runs[runs, 1]
        # `Mixture.chunks` also cuts at frames that are in no run. Only the episode bounds those.
        is_kept = (starts <= frames) & (frames < stops)
        return anchors._replace(
            runs=(np.where(is_kept, starts, 0), np.where(is_kept, stops, lengths))
        )

    @cached_property
    def _run_starts(self) -> Ints:
        assert self.kept_runs is not None
        return np.ascontiguousarray(self.kept_runs[:, 0])

    @cached_property
    def _first_action(self) -> int:
        return -self.features.actions.past_steps


Entry = RobotEntry | VqaEntry


def lacks_rate(need: str) -> ConfigError:
    """Build the error for an entry without a frame rate. `need` names what requires one."""
    return ConfigError(
        f'{need} needs the frame rate, which the dataset does not store. Give the entry an "fps".'
    )
