"""`Mixture`: what a mixture file resolves to."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits
from robomix.base.errors import (
    ConfigError,
    DataError,
    grouped_warnings,
    listing,
    named,
    nearest,
    warn,
    without_any_warning,
)
from robomix.base.properties import cached_property
from robomix.engine import Engine, LocalEngine
from robomix.mixture.alignment import align, what_was_aligned
from robomix.mixture.balance import balanced_tasks
from robomix.mixture.config import (
    MixtureConfig,
    MixtureSource,
    PowerWeights,
    Weights,
    load_mixture,
    source_name,
)
from robomix.mixture.entries import Entry, RobotEntry
from robomix.mixture.episode_names import warn_about_unreliable_ids
from robomix.mixture.feature_sources import feature_widths, warn_about_absent_features
from robomix.mixture.features import Features
from robomix.mixture.heads import warn_about_separate_heads
from robomix.mixture.opening import load_columns, open_entries
from robomix.mixture.plan import Plan, PlannedDataset, planned_recipe
from robomix.mixture.prompts import require_matching_corrections, text_oddities
from robomix.mixture.recorded import Recorded
from robomix.mixture.split import split_entries
from robomix.mixture.split_history import History
from robomix.mixture.task_plan import plan_tasks
from robomix.mixture.templated_prompts import require_trained_values
from robomix.storage import digest

# Chunks are float64, and each step of the pipeline holds its input beside its output.
_CHUNK_BYTES_PER_VALUE = 16
_SKIPS_REPORTED_SEPARATELY = 3


class Shares(dict[str, float]):
    """Maps each entry's name to its share. `heads` lets `Validation` group the entries by head."""

    heads: Mapping[str, str]

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for equal shares, whatever weights they came from."""
        return digest([(name, f"{share:.12g}") for name, share in self.items()])


class Stage(NamedTuple):
    """The shares from the stream's position `start` until the next stage."""

    start: int
    shares: Shares


class Mixture:
    """The datasets of a mixture file, with their sampling shares and their validation split.

    Create one with `Mixture.open`, and pass it to `fit` and `Stream`.

    >>> mixture = Mixture.open("mixture.yaml")
    >>> mixture.shares
    {'lab/fold': 0.75, 'lab/stack': 0.25}

    Attributes:
        names: each entry's unique name, in the file's order.
        heads: maps each name to its normalization head. Entries with the same head, which is
            `robot_type::control_mode`, share their statistics.
        shares: maps each name to its fraction of the training samples in the first stage. The
            shares sum to 1.
        skipped: maps the name of each entry that `skip_broken` left out to the reason.
        chunk_size: the number of steps in an action chunk.
        seed: the seed of the split.
    """

    def __init__(
        self,
        config: MixtureConfig,
        entries: Sequence[Entry],
        skipped: Mapping[str, str],
        history: History | None = None,
    ) -> None:
        self.config = config
        self.entries = list(entries)
        self.skipped = dict(skipped)
        # Which episodes earlier bundles and runs trained on or held out. This split respects that.
        self.history = history or History()
        self.chunk_size = config.action_chunk
        self.seed = config.seed
        self.names = [entry.name for entry in entries]
        self.heads = {entry.name: entry.head for entry in entries}
        # The weights of each stage, by its start.
        self._weights = {0: config.weights}
        self._weights |= {stage["from"]: stage["weights"] for stage in config.stages or ()}
        self.shares = self._shares_from(0)
        self._by_name = dict(zip(self.names, entries, strict=True))
        self._texts_were_checked = False

    @classmethod
    def open(
        cls,
        source: MixtureSource,
        chunk_size: int | None = None,
        seed: int | None = None,
        *,
        skip_broken: bool = False,
        engine: Engine | None = None,
        recorded: Recorded | None = None,
    ) -> "Mixture":
        """Open the datasets of a mixture, and split their episodes into training and validation.

        The split reads each dataset's actions once and caches what identifies them. Faults in
        individual rows are raised later, when the rows are first used.

        >>> Mixture.open({"datasets": [{"root": "data/fold"}, {"repo_id": "lab/stack"}]}, 50)

        Args:
            source: a mixture file, a train config, a dataset's folder or Hub id, or a dict with the
                fields of a mixture file.
            chunk_size: steps per action chunk. Defaults to the file's `action_chunk`, or 50.
            seed: decides the split and the chunks to fit on. Defaults to the file's `seed`, or 0.
            skip_broken: leave out entries with faults, instead of raising for the first one.
            engine: where datasets are indexed. Defaults to this machine's cores.
            recorded: a bundle's `recorded`, to open the mixture exactly as it was when that bundle
                was fitted.

        Raises:
            ConfigError: if the mixture file or an argument is wrong.
            DataError: if a dataset cannot be opened.
        """
        config = _with_options(load_mixture(source), chunk_size, seed, skip_broken)
        config = recorded.applied_to(config) if recorded else config
        engine = engine or LocalEngine()
        openings = open_entries(config, engine, recorded=recorded)
        usable = [opening.entry for opening in openings if opening.entry and not opening.error]
        entries = split_entries(usable, config, engine, recorded)
        skipped = {opening.name: str(opening.error) for opening in openings if opening.error}
        _warn_about_skips(skipped)
        if not entries:
            raise DataError(
                f"Every entry is broken: {listing(skipped)}. Run `robomix check` to see what is "
                "wrong with each."
            )
        mixture = cls(config, entries, skipped, recorded.history if recorded else None)
        _ = mixture.stages  # This raises now if a stage has nothing to train on.
        _require_groups_for_action_space(mixture.robots, config)
        _warn_about_oddities(mixture.robots)
        warn_about_separate_heads(mixture.robots)
        warn_about_absent_features(mixture.robots)
        for entry in mixture.robots:
            warn_about_unreliable_ids(entry)
        return mixture

    def following(self, recorded: Recorded) -> "Mixture":
        """Return this mixture as if it had been opened with `recorded`, or itself if the same."""
        datasets = recorded.applied_to(self.config).datasets
        merged = recorded.after(self.history)
        versions = ((datasets[entry.position], entry.config) for entry in self.entries)
        if any((a.conventions, a.recipe) != (b.conventions, b.recipe) for a, b in versions):
            # Opening this mixture has given the warnings already.
            with without_any_warning():
                return Mixture.open(self.config, recorded=merged)
        robots = [entry for entry in self.entries if isinstance(entry, RobotEntry)]
        aligned = {entry.name: entry for entry in align(robots, self.config, recorded)}
        entries = [aligned.get(entry.name, entry) for entry in self.entries]
        masks = ((e.held_out, recorded.held_out(e, self.config)) for e in self.entries)
        if not recorded.history and all(was is None or (now == was).all() for now, was in masks):
            return self if entries == self.entries else self.with_entries(entries)
        with nullcontext() if recorded.history else without_any_warning():
            entries = split_entries(entries, self.config, LocalEngine(), merged)
        return Mixture(self.config, entries, self.skipped, merged.history)

    def with_entries(self, entries: Sequence[Entry]) -> "Mixture":
        """This mixture with fewer or changed entries, which keep their split."""
        mixture = Mixture(self.config, entries, self.skipped, self.history)
        mixture._texts_were_checked = self._texts_were_checked
        return mixture

    def without_edge_frames(self, first: int, last: int) -> "Mixture":
        """Return this mixture with no training samples in each episode's `first` and `last` frames.

        The shares and the split stay as they are.
        """
        if not (first or last):
            return self
        entries = [
            replace(entry, edge_frames=(first, last)) if isinstance(entry, RobotEntry) else entry
            for entry in self.entries
        ]
        return self.with_entries(entries)

    def __repr__(self) -> str:
        return f"<Mixture of {listing(self.names)}; chunk_size={self.chunk_size}, seed={self.seed}>"

    def chunks(self, name: str, episode: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the action chunk that starts at each frame of an episode, before normalization.

        >>> actions, is_pad = mixture.chunks("lab/fold", episode=0)

        Args:
            name: one of `names`.
            episode: the episode's number. It may be a training or a held-out episode.

        Returns:
            `actions`, a float64 `(frames, chunk, dims)` array in robot units, and `is_pad`, a
            `(frames, chunk)` mask. The mask is true for steps past the end of the episode, or of a
            run of `keep_frames`. They repeat its last action.
        """
        entry = self.entry(name)
        if not isinstance(entry, RobotEntry):
            raise ConfigError(f"{name} is a VQA entry, which has no action chunks.", dataset=name)
        part = entry.whole.subset(np.isin(entry.whole.episodes, episode))
        if len(part.episodes) != 1:
            ids = listing(entry.whole.episodes.tolist()) or "none"
            raise ConfigError(
                f"{name} has no episode {episode!r} selected. It has {ids}.",
                dataset=name,
                episode=episode if isinstance(episode, int | np.integer) else None,
            )
        limits.require_memory(
            f"{name}: the chunks of episode {episode}",
            _CHUNK_BYTES_PER_VALUE * part.frames * self.chunk_size * (entry.action_dim + 1),
            "Choose a smaller chunk size.",
        )
        return entry.chunks(part.rows(np.arange(part.frames)))

    @cached_property
    def stages(self) -> Sequence[Stage]:
        """The stages of training in order, each with its `start` position and its `shares`.

        The first stage starts at 0. A mixture without `stages` has only that one.
        """
        return [Stage(at, self._shares_from(at) if at else self.shares) for at in self._weights]

    def shares_at(self, position: int) -> Shares:
        """Return each entry's share at this position (sample index) of a stream."""
        position = limits.whole_number("position", position, 0, limits.POSITION)
        return self.stages[bisect_right(self.stages, position, key=lambda s: s.start) - 1].shares

    def shares_before(self, position: int) -> Shares:
        """Return the shares of the sample before `position`, or the first stage's at position 0."""
        return self.shares_at(max(position - 1, 0))

    def plan(self, samples: int | None = None, *, tasks: bool = True) -> Plan:
        """Describe the datasets and the tasks, with their shares, as `robomix plan --json` does.

        >>> mixture.plan(samples=1_000_000)["datasets"][0]["passes"]

        Args:
            samples: the length of a planned run. If given, each dataset and task also gets
                `passes`, the number of epochs that the run makes over it.
            tasks: whether to list the tasks. That reads each dataset's prompts once.
        """
        plan: Plan = {
            "chunk_size": self.chunk_size,
            "seed": self.seed,
            "datasets": [_planned(entry, self.shares[entry.name]) for entry in self.entries],
            "skipped": [{"name": name, "reason": why} for name, why in self.skipped.items()],
        }
        if len(self.stages) > 1:
            plan["stages"] = [{"start": s.start, "shares": dict(s.shares)} for s in self.stages]
        if template := self.config.prompt_template:
            plan["prompt_template"] = template.model_dump(mode="json", exclude_none=True)
        drawn = None
        if samples is not None:
            plan["samples"] = limits.whole_number("samples", samples, 0, limits.POSITION)
            drawn = self.expected_draws(plan["samples"])
            for dataset in plan["datasets"]:
                dataset["passes"] = drawn[dataset["name"]] / max(1, dataset["train_frames"])
        if tasks:
            found = plan_tasks(self.robots, [stage.shares for stage in self.stages], drawn)
            plan["tasks"] = found.tasks
            for dataset in plan["datasets"]:
                if dataset["name"] in found.errors:
                    dataset["tasks_error"] = found.errors[dataset["name"]]
                if dataset["name"] in found.task_passes:
                    dataset["task_passes"] = found.task_passes[dataset["name"]]
        return plan

    def expected_draws(self, samples: int) -> dict[str, float]:
        """Return how many of a stream's first `samples` each entry is expected to supply."""
        edges = [*(min(stage.start, samples) for stage in self.stages), samples]
        shares = np.array([list(stage.shares.values()) for stage in self.stages])
        return dict(zip(self.names, (np.diff(edges) @ shares).tolist(), strict=True))

    def entry(self, name: str) -> Entry:
        """Return the entry with this name. Raises a `ConfigError` if there is none."""
        if name not in self._by_name:
            raise ConfigError(
                f"The mixture has no entry {name!r}. {nearest(str(name), self.names)}"
            )
        return self._by_name[name]

    def identity(self, name: str) -> str:
        """Return the `repo_id` of an entry's dataset, or else the name of its folder."""
        return source_name(self.entry(name).config)

    @property
    def robots(self) -> list[RobotEntry]:
        """The entries that have actions: neither VQA nor empty."""
        return [e for e in self.entries if isinstance(e, RobotEntry) and e.whole.frames]

    @cached_property
    def features(self) -> Features:
        """The parts of a sample. A named feature that no entry has is left out."""
        robots, features = self.robots, Features.of(self.config)
        stored = {name for entry in robots for name in entry.roles.features}
        named = tuple(feature for feature in features.named if feature.name in stored)
        return replace(features, named=named).with_widths(feature_widths(robots))

    @cached_property
    def has_loss_weights(self) -> bool:
        """Whether any entry has a `loss_weight`, so that batches have that key."""
        return any(entry.config.loss_weight for entry in self.robots)

    def require_actions(self) -> None:
        """Raise unless some entry with actions has a share, as a bundle needs."""
        first, *later = self.stages
        if not any(first.shares[entry.name] for entry in self.robots):
            raise ConfigError(
                "The mixture has no actions to fit on. Add a robot dataset with a positive weight"
                f"{' in the first stage' if later else ''}."
            )

    def load(self, engine: Engine | None = None) -> None:
        """Decode all columns into the cache now, in parallel, and warn about suspicious prompts."""
        robots = self.robots
        for entry, error in zip(robots, load_columns(robots, engine or LocalEngine()), strict=True):
            if error is not None:
                raise named(entry.name, error)
        if not self._texts_were_checked:
            require_matching_corrections(robots, self.config)
            require_trained_values(robots)
            self._texts_were_checked = True
            _warn_about_texts(robots)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides the samples' values and weights. Moving a dataset keeps it.

        It covers only the first stage's weights, so later stages can be added to a running stream.
        """
        further = _features_in_a_fingerprint(self.features, self.robots)
        further += [(e.name, e.signal_digests) for e in self.robots if e.signal_digests]
        balanced = ((entry.name, balanced_tasks(entry)) for entry in self.robots)
        further += [(name, "balance", tasks.digest) for name, tasks in balanced if tasks]
        return digest(self.data_fingerprint, further) if further else self.data_fingerprint

    @cached_property
    def data_fingerprint(self) -> str:
        """`fingerprint` without edge frames, features, side tables, loss weights and balance."""
        self.load()
        # Stream states and bundles store this value, so its inputs are fixed.
        drawn = [
            (e.name, e.head, f"{self.shares[e.name]:.12g}", e.split_digest, e.content_digest)
            for e in self.entries
            if e.whole.frames
        ]
        steps = [_steps_in_a_fingerprint(entry) for entry in self.robots]
        versions = [entry.config.conventions for entry in self.robots]
        newer_versions = [versions] if max(versions, default=1) > 1 else []
        return digest(drawn, steps, *newer_versions)

    def _shares_from(self, start: int) -> Shares:
        weights = [_weight_of(entry, self._weights[start]) for entry in self.entries]
        total = math.fsum(weights)
        if total == 0:
            raise ConfigError(
                f"There is nothing to train on{f' from sample {start:,} on' if start else ''}: "
                "every entry has weight 0 or no episodes. "
                'Check "weights", "episodes" and "excluded_episodes".'
            )
        shares = Shares(zip(self.names, (weight / total for weight in weights), strict=True))
        shares.heads = self.heads
        return shares


def _with_options(
    config: MixtureConfig, chunk_size: int | None, seed: int | None, skip_broken: bool
) -> MixtureConfig:
    """`config` with the caller's choices in place of the file's."""
    options: dict[str, object] = {"skip_broken": skip_broken or config.skip_broken}
    if chunk_size is not None:
        options["action_chunk"] = limits.whole_number(
            "chunk_size", chunk_size, 1, limits.CHUNK_SIZE
        )
    if seed is not None:
        options["seed"] = limits.whole_number("seed", seed, 0, limits.SEED)
    return config.model_copy(update=options)


def _weight_of(entry: Entry, weights: Weights | None) -> float:
    # This does not use `entry.train`, so that leaving out edge frames changes no share.
    frames = int(entry.kept.counts[~entry.held_out].sum())
    if not frames:
        return 0.0
    if isinstance(weights, list):
        return weights[entry.position]
    if isinstance(weights, PowerWeights):
        return entry.config.weight_factor * frames**weights.power
    return entry.config.weight_factor * (1 if weights == "uniform" else frames)


def _steps_in_a_fingerprint(entry: RobotEntry) -> tuple[object, ...]:
    """Describe the steps as format version 1 did, and append whatever that cannot express."""
    pipeline, resample = entry.pipeline, entry.pipeline.resample
    timing = (
        resample.chunk_size,
        resample.action_freq,
        resample.strategy,
        entry.features.state.span,
    )
    more: list[object] = [pipeline.to_json()] if pipeline.extensions.steps else []
    more += [transform["digest"] for transform in entry.transforms]
    return timing, pipeline.delta_pairs, resample.fps, *more


def _features_in_a_fingerprint(features: Features, entries: Sequence[RobotEntry]) -> list[object]:
    """Offsets other than the usual ones, edge frames, and what each named feature reads."""
    usual = Features.usual(len(features.actions.offsets), features.state.span)
    parts: list[object] = [
        (feature.name, feature.offsets)
        for feature, usual_feature in zip(features, usual, strict=False)
        if feature.offsets != usual_feature.offsets
    ]
    parts += [(entry.name, entry.edge_frames) for entry in entries if any(entry.edge_frames)]
    # An entry's `extra_columns` have no source of the mixture's. A stream's state covers those.
    for feature in (feature for feature in features.named if feature.source):
        name = feature.name
        read = [e.feature_digests.get(name) or e.roles.feature_cameras.get(name) for e in entries]
        parts.append((name, feature.kind, feature.offsets, feature.normalize, read))
    return parts


def _require_groups_for_action_space(entries: Sequence[RobotEntry], config: MixtureConfig) -> None:
    """Refuse an `action_space` that applies to no entry. Loading warns if it misses only some."""
    is_asked = config.action_space.model_dump(exclude_defaults=True)
    if not is_asked or any(item.has_groups for item in config.datasets):
        return
    for entry in entries:
        if entry.config.conventions >= 2 and not entry.config.use_delta_joint_actions:
            entry.refuse(
                "action_space applies only to groups, and no entry has any, so the actions would "
                "stay as they are stored. Declare action_groups and state_groups, or remove "
                "action_space.",
                "no_groups",
            )


def _warn_about_skips(skipped: Mapping[str, str]) -> None:
    """Warn about skipped entries. Their reasons differ, so the first few get a warning each."""
    skips = [(f"Skipped {reason}", "unusable_entry", name) for name, reason in skipped.items()]
    for skip in skips[:_SKIPS_REPORTED_SEPARATELY]:
        warn(*skip)
    with grouped_warnings():
        for skip in skips[_SKIPS_REPORTED_SEPARATELY:]:
            warn(*skip)


@grouped_warnings(by_topic=False)
def _warn_about_oddities(entries: Sequence[RobotEntry]) -> None:
    """Warn about each dataset's oddities once, under the name of its first entry."""
    told = set()
    for entry in entries:
        by_kind = defaultdict(list)
        for oddity in [*entry.info.oddities, *entry.roles.oddities]:
            if (entry.origin, oddity) not in told and not entry.accepts(oddity.kind):
                told.add((entry.origin, oddity))
                by_kind[oddity.kind].append(f"{oddity.message} {oddity.fix}")
        for kind, messages in by_kind.items():
            entry.warn(" Also, ".join(messages), kind)


@grouped_warnings(by_topic=False)
def _warn_about_texts(entries: Sequence[RobotEntry]) -> None:
    for entry in entries:
        for oddity, _ in text_oddities(entry):
            entry.warn(f"{oddity.message} {oddity.fix}", oddity.kind)


def _planned(entry: Entry, share: float) -> PlannedDataset:
    planned: PlannedDataset = {
        "name": entry.name,
        "head": entry.head,
        "share": share,
        "train_episodes": entry.train.episodes.tolist(),
        "val_episodes": entry.val.episodes.tolist(),
        "train_frames": entry.train.frames,
        "val_frames": entry.val.frames,
        "kind": "vqa",
    }
    if not isinstance(entry, RobotEntry):
        return planned
    if entry.tables:
        planned["join"] = entry.tables
    if entry.config.loss_weight:
        planned["loss_weight"] = entry.config.loss_weight
    if entry.config.balance:
        planned["balance"] = entry.config.balance
    if template := entry.roles.template:
        stored = entry.roles.template_roles
        planned["missing_template_columns"] = [n for n in template.columns if n not in stored]
    if recipe := entry.config.recipe_record:
        planned["recipe"] = planned_recipe(recipe, entry.config)
    if entry.transforms:
        planned["transforms"] = entry.transforms
    if entry.filtered:
        planned["filters"] = list(entry.filtered)
    if aligned := what_was_aligned(entry):
        planned["aligned"] = aligned
    if entry.corrections:
        planned["camera_options"] = deepcopy(entry.corrections)
    return {
        **planned,
        "kind": "robot",
        "fps": entry.fps,
        "action_dim": entry.action_dim,
        "state_dim": entry.state_dim,
        "action_names": entry.dimension_names("actions"),
        "cameras": list(entry.cameras.values()),
    }
