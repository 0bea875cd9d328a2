"""Chooses the entries that one merged dataset can hold, resamples them, and lists what is lost."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, listing, nearest, numbered
from robomix.base.properties import cached_property
from robomix.mixture import Mixture, RobotEntry, VqaEntry, align_joints, is_blank, members_by_head
from robomix.sources import Column, MissingClip, Rows, SourceInfo, recorded_source
from robomix.storage import digest
from robomix.transforms import ROLES, Anchors, Floats, Ints, Resample, Values

COLUMNS = {"actions": "action", "state": "observation.state"}
# How far a dataset's part of the frames may be from its share before that is worth a word.
_SHARE_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Member:
    """An entry at `fps` frames a second: in the action space, but absolute and not normalized.

    It is an `EpisodeSource`, with the entry's own episode ids, so that the one routine for
    statistics can measure the very numbers that are written.
    """

    entry: RobotEntry
    fps: float

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def source_fps(self) -> float:
        return self.entry.known_fps("merge")

    @property
    def is_resampled(self) -> bool:
        return self.fps != self.entry.fps

    @cached_property
    def cuts(self) -> str | None:
        """A hash of the frames that the entry's filters and transforms remove; None if there are
        none.
        """
        entry = self.entry
        trim, active = entry.columns.trims.key, entry.active
        before = recorded_source(entry.source).info.lengths
        if any(entry.info.lengths[episode] != before[episode] for episode in self.lengths):
            return digest(trim, active is None or active.tolist(), entry.source.identity)
        is_cut = entry.columns.trims or active is not None
        return digest(trim, active is None or active.tolist()) if is_cut else None

    @cached_property
    def lengths(self) -> dict[int, int]:
        """The number of frames that each episode has after resampling, by episode, in order."""
        kept, ratio = self.entry.kept, self.fps / self.source_fps
        pairs = zip(kept.episodes.tolist(), kept.counts.tolist(), strict=True)
        return {episode: max(1, math.ceil(length * ratio - 1e-9)) for episode, length in pairs}

    @cached_property
    def frames(self) -> int:
        return sum(self.lengths.values())

    def source_frames(self, episode: int) -> Ints:
        """For each written frame, the recorded frame that gives its image and texts, ascending."""
        return self.entry.locate(self._source_rows(episode))[1]

    def kept_frames(self, episode: int) -> Ints:
        """The recorded frames that the entry's filters leave."""
        return self.entry.locate(self._kept_rows(episode))[1]

    def dtype(self, role: str) -> str:
        """The narrowest type that holds the values of "actions" or "state" exactly."""
        pipeline = self.entry.pipeline
        is_blended = self.is_resampled and pipeline.resample.strategy != "nearest"
        if is_blended or pipeline.resample.adds_deltas or pipeline.per_frame.steps:
            return "float64"
        return self.entry.columns.layout[role].dtype.name

    @cached_property
    def info(self) -> SourceInfo:
        columns = {COLUMNS[r]: Column(self.dtype(r), self.entry.widths[r]) for r in ROLES}
        texts = ["task", "response"] if self.entry.roles.response else ["task"]
        columns |= dict.fromkeys(texts, Column("text"))
        return SourceInfo(fps=self.fps, lengths=self.lengths, columns=columns)

    @cached_property
    def identity(self) -> str:
        # The cache's file is named by all that decides it, so nothing is decoded for this.
        entry = self.entry
        tasks, steps = dict(entry.info.tasks), entry.pipeline.to_json()
        corrections = filter(None, [entry.config.prompt_corrections, entry.episode_tasks])
        frames = self.fps, self.cuts, list(self.lengths)
        return digest(entry.columns.path.name, tasks, steps, *frames, *corrections)

    def read(self, episodes: Sequence[int], columns: Sequence[str]) -> Iterator[Rows]:
        entry = self.entry
        for episode in episodes:
            values = self._values(episode, self._kept_rows(episode))
            rows = self._source_rows(episode)
            cells: dict[str, Any] = {COLUMNS[role]: getattr(values, role) for role in ROLES}
            cells |= {"task": entry.prompts(rows), "response": entry.responses(rows)}
            yield Rows(episode, {name: cells[name] for name in columns})

    def clip(self, episode: int, camera: str) -> MissingClip:
        raise KeyError(camera)  # Its `info` has no cameras: images come from the entry's source.

    @cached_property
    def _kept_ends(self) -> Ints:
        return np.cumsum(self.entry.kept.counts)

    def _kept_rows(self, episode: int) -> Ints:
        """The episode's rows that the filters keep. They are written without gaps between them."""
        kept = self.entry.kept
        slot = kept.episodes.searchsorted(episode)
        return kept.rows(
            np.arange(self._kept_ends[slot] - kept.counts[slot], self._kept_ends[slot])
        )

    def _source_rows(self, episode: int) -> Ints:
        nearest_frame = replace(self.entry.pipeline.resample, strategy="nearest", groups=((), ()))
        picked = self._resampled(self._kept_rows(episode)[:, None], episode, nearest_frame)
        return picked[:, 0].astype(np.int64)

    def _values(self, episode: int, rows: Ints) -> Values:
        pipeline = self.entry.pipeline
        actions, state = (
            self._resampled(
                self.entry.values(role)[rows],
                episode,
                replace(pipeline.resample, groups=(groups, groups)),
            )
            for role, groups in zip(ROLES, pipeline.resample.groups, strict=True)
        )
        # A quaternion takes its sign at a chunk's first step, and at a history's last. Backwards,
        # the state takes it at the same frame as the actions.
        turned = pipeline.per_frame.forward(Values(actions, state[::-1]))
        return Values(turned.actions, turned.state[::-1])

    def _resampled(self, frames: NDArray[Any], episode: int, step: Resample) -> Floats:
        """An episode's `(recorded frames, dims)` values as one chunk from its first frame on."""
        anchors = Anchors(*np.array([[0], [0], [len(frames)]]))
        whole = replace(step, chunk_size=self.lengths[episode])
        return whole.forward(Values(frames, frames, anchors)).actions[0]


def choose_members(mixture: Mixture, head: str | None, train_only: bool) -> list[Member]:
    """The robot entries that train, or those of one head.

    Raises unless one dataset can hold them all.
    """
    entries = mixture.robots
    if not entries:
        raise ConfigError("The mixture has no episodes with actions to merge. Add a robot dataset.")
    if head is not None:
        heads = {e.name: e.head for e in entries} | {e.head: e.head for e in entries}
        if head not in heads:
            hint = nearest(str(head), list(heads))
            raise ConfigError(f"The mixture has no robot dataset or head {head!r}. {hint}")
        entries = [entry for entry in entries if entry.head == heads[head]]
    # Where all of them have weight 0, `head` has asked for exactly those.
    switched_off = _switched_off(mixture)
    entries = [entry for entry in entries if entry.name not in switched_off] or entries
    _require_one_robot(entries)
    _require_no_frame_signals(entries)
    if len(members_by_head(entries)) > 1:
        entries = align_joints(entries, mixture.config, {})
    for role in ROLES:
        _require_same_groups(entries, role)
    rates = _names_by(entries, lambda entry: entry.known_fps("merge"))
    if len(rates) > 1 and mixture.config.action_freq is None:
        found = listing(f"{names[0]} has {fps:g}" for fps, names in rates.items())
        raise ConfigError(
            f"A merged dataset has one frame rate, but {found} frames a second. To resample them, "
            f'write "action_freq": {min(rates):g} in the mixture.'
        )
    if train_only:
        entries = [_without_held_out(entry) for entry in entries]
    return [Member(e, mixture.config.action_freq or e.known_fps("merge")) for e in entries]


def _require_no_frame_signals(entries: Sequence[RobotEntry]) -> None:
    """A LeRobot dataset cannot say which frames start samples, or how much each one weighs."""
    for entry in entries:
        drops_frames = entry.config.keep_frames and entry.active is not None
        if drops_frames or entry.config.loss_weight:
            field = "loss_weight" if entry.config.loss_weight else "keep_frames"
            raise ConfigError(
                f"{entry.name}: a merged dataset cannot store {field}. Remove that field and "
                "merge, which keeps the columns that it names, including joined ones. Then give "
                f"{field} to the merged dataset's entry.",
                dataset=entry.name,
            )


def _switched_off(mixture: Mixture) -> list[str]:
    """The robot entries that have weight 0 in every stage."""
    names = (entry.name for entry in mixture.robots)
    return [name for name in names if not any(stage.shares[name] for stage in mixture.stages)]


def _without_held_out(entry: RobotEntry) -> RobotEntry:
    whole = entry.whole.subset(~entry.held_out)
    held_out = np.zeros(len(whole.episodes), bool)
    return replace(entry, whole=whole, held_out=held_out, active=entry.train.runs)


def tag_of(entries: Sequence[RobotEntry], field: str) -> list[str]:
    """The distinct values that the entries state for `field`: "robot_type" or "control_mode"."""
    tags = (getattr(entry, field) for entry in entries)
    return list(dict.fromkeys(tag.strip() for tag in tags if not is_blank(tag)))


def dimension_names(members: Sequence[Member], role: str) -> list[str] | None:
    """Those of the first member that has any; one with groups before the others."""
    entries = sorted((member.entry for member in members), key=lambda e: not e.groups(role))
    return next(filter(None, (entry.dimension_names(role) for entry in entries)), None)


def losses(mixture: Mixture, members: Sequence[Member]) -> Iterator[str]:
    """Yield a sentence for each thing in the mixture that the merged dataset cannot keep."""
    entries = [member.entry for member in members]
    if vqa := [entry.name for entry in mixture.entries if isinstance(entry, VqaEntry)]:
        yield f"VQA data has no episodes of actions, and is left out: {listing(vqa)}."
    written = {member.name for member in members}
    if switched_off := [name for name in _switched_off(mixture) if name not in written]:
        yield f"Entries of weight 0 never train, and are left out: {listing(switched_off)}."
    heads = members_by_head(entries)
    if len(heads) > 1:
        yield (
            f"A merged dataset has one set of statistics, so the heads {listing(heads)} are "
            "pooled. If they are different robots, merge each by itself with --head."
        )
    yield from _lost_weights(mixture, members)
    if balanced := [entry.name for entry in entries if entry.config.balance]:
        yield (
            f"A merged dataset cannot store balance, so the tasks of {listing(balanced)} are drawn "
            "by their numbers of frames. Give balance to the merged dataset's entry, or use "
            "`robomix launch`, which keeps it."
        )
    if held_out := sum(int(entry.held_out.sum()) for entry in entries):
        yield (
            f"The held-out episodes ({held_out:,}) are written too, and count in the statistics. "
            "To keep them out of training, pass --train-only, or give your trainer the "
            "train_episodes of meta/robomix-merge.json."
        )
    steps = (s for e in entries for s in e.pipeline.per_sample.steps)
    if names := dict.fromkeys(step.name for step in steps):
        yield (
            "Actions are written absolute, because steps that depend on a chunk's first frame "
            f"({listing(names)}) cannot be stored per frame. Have your trainer apply them, with "
            "statistics to match."
        )
    for field in ("prompt_substitutions", "image_transforms"):
        if asking := [entry.name for entry in entries if getattr(entry.config, field)]:
            yield f"{field} apply as samples are drawn, and are not written: {listing(asking)}."
    if drawing := [entry.name for entry in entries if len(entry.roles.prompts) > 1]:
        yield (
            "A merged frame has one task, which is its first prompt column with text. The other "
            f"wordings are not drawn: {listing(drawing)}."
        )
    if mixture.config.prompt_template:
        yield "The prompt_template applies as samples are drawn, so the plain prompts are written."
    yield from _repeats(entries)
    yield from _differing_names(members)


def _names_by(
    entries: Sequence[RobotEntry], by: Callable[[RobotEntry], Hashable]
) -> dict[Any, list[str]]:
    """Each value of `by`, with the names of the entries that have it."""
    names = defaultdict(list)
    for entry in entries:
        names[by(entry)].append(entry.name)
    return names


def _require_one_robot(entries: Sequence[RobotEntry]) -> None:
    """Raise unless the entries are one robot. Heads that merely lack tags may be merged."""
    heads = members_by_head(entries)
    has_one_width = len(_names_by(entries, lambda entry: (entry.action_dim, entry.state_dim))) == 1
    has_one_tag = all(len(tag_of(entries, f)) <= 1 for f in ("robot_type", "control_mode"))
    if len(heads) > 1 and not (has_one_width and has_one_tag):
        found = listing(_describe_head(first) for first, *_ in heads.values())
        message = (
            "A merged dataset holds one robot, with one width and one set of statistics, but the "
            f"mixture has the heads {found}. Pick one with --head."
        )
        if has_one_width:
            message += ' If they are one robot, give them the same "robot_type" and "control_mode".'
        raise ConfigError(message)


def _describe_head(entry: RobotEntry) -> str:
    tags = [tag for tag in (entry.robot_type, entry.control_mode) if tag and entry.falls_back]
    words = ", ".join([*tags, f"actions {entry.action_dim} wide", f"state {entry.state_dim}"])
    return f"{entry.head} ({words})"


def _require_same_groups(entries: Sequence[RobotEntry], role: str) -> None:
    """Raise unless all entries have the same groups, because a dataset cannot mask missing ones."""
    kinds = _names_by(entries, lambda entry: (entry.groups(role), entry.widths[role]))
    if len({groups for groups, _ in kinds if groups}) > 1 or len({w for _, w in kinds}) > 1:
        found = [
            f"{names[0]} has {', '.join(group.name for group in groups) or f'{width} values'}"
            for (groups, width), names in kinds.items()
        ]
        raise ConfigError(
            "A merged dataset cannot mask the groups that some episodes lack, and the groups of "
            f"the {role} differ: {'; '.join(found[:4])}. Keep only the groups that all entries "
            "have, and declare them the same way. Or give each kind of entry its own "
            '"robot_type", and merge each head with --head.'
        )


def _lost_weights(mixture: Mixture, members: Sequence[Member]) -> Iterator[str]:
    shares = np.array([mixture.shares[member.name] for member in members])
    shares /= shares.sum() or 1
    parts = np.array([member.frames for member in members]) / sum(m.frames for m in members)
    is_off = np.abs(parts - shares) > _SHARE_TOLERANCE * shares
    is_weighted = mixture.config.weights is not None or len(mixture.stages) > 1
    if len(members) > 1 and (is_weighted or is_off.any()):
        found = listing(
            f"{members[n].name} has {parts[n]:.1%} of the frames for a share of {shares[n]:.1%}"
            for n in np.argsort(-np.abs(parts - shares), kind="stable")[:3]
        )
        yield (
            "A merged dataset has no weights or stages, so a trainer samples all frames equally: "
            f"{found}. `robomix launch` keeps the shares."
        )


def _repeats(entries: Sequence[RobotEntry]) -> Iterator[str]:
    seen: dict[str, set[int]] = defaultdict(set)
    found = []
    for entry in entries:
        episodes = entry.whole.episodes.tolist()
        if again := seen[entry.origin].intersection(episodes):
            found.append(f"{numbered('episode', again)} of {entry.name}")
        seen[entry.origin].update(episodes)
    if found:
        yield (
            "An episode is written for each entry that selects it, so these are written more "
            f"than once: {'; '.join(found[:4])}. A trainer's own split may put such an episode in "
            "both training and validation."
        )


def _differing_names(members: Sequence[Member]) -> Iterator[str]:
    for role in ROLES:
        names = dimension_names(members, role)
        if others := [
            m.name for m in members if m.entry.dimension_names(role) not in (None, names)
        ]:
            yield (
                f"The dimensions of the {role} are named {listing(names or ())}, but have other "
                f"names in {listing(others)}. They are joined by position; `robomix check` "
                "compares them."
            )
