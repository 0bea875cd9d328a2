"""Opening the items of `datasets` as entries: choosing their episodes, frames, columns and steps.

Opening records each fault and continues. `Mixture.open` then raises the first or skips the entry,
and `robomix check` reports them all, so the two always agree.
"""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from robomix.base import progress
from robomix.base.errors import ConfigError, DataError, RobomixError, listing, named
from robomix.engine import Engine
from robomix.mixture.alignment import align
from robomix.mixture.column_cache import ColumnCache, FaultyEpisodesError, Verified
from robomix.mixture.column_mapping import resolve_roles
from robomix.mixture.config import (
    EntryConfig,
    MixtureConfig,
    entry_names,
    refuse_repeated_transforms,
)
from robomix.mixture.entries import Entry, Part, RobotEntry, VqaEntry, lacks_rate
from robomix.mixture.episode_edits import by_number, trims_of
from robomix.mixture.episode_filters import filters_of
from robomix.mixture.episode_names import episode_numbers, no_such_episode, require_reliable_ids
from robomix.mixture.episode_transforms import run_transforms
from robomix.mixture.feature_sources import feature_misfits, unstored_features
from robomix.mixture.features import Features
from robomix.mixture.frame_signals import Frames, Runs, find_kept_runs, weight_column, weight_faults
from robomix.mixture.heads import assemble_heads
from robomix.mixture.idle_frames import Activity, find_activity
from robomix.mixture.pipelines import pipeline_of
from robomix.mixture.plan import Filtered
from robomix.mixture.recorded import Recorded
from robomix.mixture.side_tables import join_tables
from robomix.mixture.source_lookup import Opened, attempt, find_root, open_sources
from robomix.mixture.trims import Trims
from robomix.mixture.usage import usage_of
from robomix.mixture.user_code import CodeFinder
from robomix.sources import EpisodeSource, Fault, SourceInfo, recorded_source
from robomix.transforms import Ints, Resample


@dataclass
class Opening:
    """The result of opening one item of `datasets`: its entry, if it opened, and its faults."""

    name: str
    # Its index in the file, which stays the same when other entries are left out.
    position: int
    config: EntryConfig
    features: Features
    info: SourceInfo | None = None
    # The whole dataset as it is stored, before any side table or transform.
    stored_info: SourceInfo | None = None
    # The selected episodes that the source can read. Their values may still turn out to be invalid.
    readable: list[int] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    filtered: list[Filtered] = field(default_factory=list)
    # For each episode that is not selected or is filtered out, the entry's field that does that.
    left_out: dict[int, str] = field(default_factory=dict)
    # The episodes that a side table does not fit. They are faults unless a filter removes them.
    unmatched: list[Fault] = field(default_factory=list)
    trims: Trims = field(default_factory=Trims)
    # What `keep_frames` leaves of each episode, or None without that field.
    kept_runs: Runs | None = None
    # The entry, with the selected episodes that have no faults. None are held out yet.
    entry: Entry | None = None
    # What rules out the whole entry, and its kind of finding. The message names the entry.
    error: RobomixError | None = None
    error_kind: str = "unusable_entry"

    def note(self, error: RobomixError) -> None:
        """Record the first error.

        One that is not the entry's fault, like a full cache, is raised.
        """
        if not isinstance(error, ConfigError | DataError):
            raise named(self.name, error)
        if self.error is None:
            self.error = named(self.name, error)
            self.error.kind = error.kind or self.error_kind


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Run the garbage collector rarely inside the block.

    Indexes are millions of small objects without cycles, and scanning them doubles the time to open
    a mixture.
    """
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 500_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_garbage_collection()
def open_entries(
    config: MixtureConfig,
    engine: Engine,
    *,
    drop_faulty: bool = False,
    is_partial: bool = False,
    recorded: Recorded | None = None,
    names: Sequence[str] | None = None,
    verify_later: bool = False,
) -> list[Opening]:
    """Open every item of `config.datasets`, reading each dataset once however many share it.

    Unless `drop_faulty` or the mixture's `skip_broken` is set, the first error is raised and no row
    is read.

    Args:
        config: the mixture file.
        engine: where datasets are indexed and decoded.
        drop_faulty: leave out faulty episodes, instead of treating them as errors of their entry.
        is_partial: whether these are only some entries of a mixture, so that others may have a
            feature that they lack.
        recorded: a bundle's record, whose orders of joints and cameras the entries then follow.
        names: what the entries are called in the whole mixture, if these are only some of them.
        verify_later: with `drop_faulty`, leave columns that are cached unread until their first
            use. Columns with faults are never cached, so the same episodes are dropped.
    """
    items = zip(names or entry_names(config.datasets), config.datasets, strict=True)
    features = Features.of(config)
    openings = [
        Opening(name, position, item, features) for position, (name, item) in enumerate(items)
    ]
    continues_after_errors = drop_faulty or config.skip_broken
    sources = open_sources(
        {o.name: o.config for o in openings if not o.config.is_vqa},
        partial(usage_of, features=features.named, template=config.prompt_template),
        engine,
    )
    find_code = CodeFinder()
    for opening in openings:
        try:
            if opening.config.is_vqa:
                opening.entry = _vqa_entry(opening)
            else:
                source = _with_episodes(opening, sources[opening.name])
                if opening.config.join and opening.readable:
                    source = _joined(opening, source)
                if opening.config.transforms and (drop_faulty or not opening.faults):
                    source = _transformed(opening, source, config, find_code, engine)
                _open_robot(opening, source, config, drop_faulty)
        except RobomixError as error:
            opening.note(error)
        if opening.error and not continues_after_errors:
            raise opening.error
    if continues_after_errors:
        # Faults in the values show only on decoding, and must be known before shares are set.
        _decode(openings, config, engine, drop_faulty, verify_later)
    _skip_idle(openings, config, engine, continues_after_errors)
    valid = [o.entry for o in openings if isinstance(o.entry, RobotEntry) and not o.error]
    by_name = {opening.name: opening for opening in openings}
    placed, misfits = assemble_heads(align(valid, config, recorded))
    for entry in placed:
        by_name[entry.name].entry = entry
    broken = [o.name for o in openings if o.error and not o.config.is_vqa]
    unstored = {} if is_partial else unstored_features(valid, broken)
    if unstored and not drop_faulty:
        # This is a fault of the mixture, so `skip_broken` must not skip sound datasets for it.
        raise named(*next(iter(unstored.items())))
    unusable = feature_misfits(valid) | unstored
    for kind, errors in (("unusable_entry", unusable), ("head_widths", misfits)):
        for name, misfit in errors.items():
            misfit.kind = kind
            by_name[name].error, by_name[name].error_kind = named(name, misfit), kind
            if not continues_after_errors:
                raise named(name, misfit)
    return openings


def load_columns(entries: Sequence[RobotEntry], engine: Engine) -> list[RobomixError | None]:
    """Verify or decode each entry's cached columns. Returns each one's error, without its name."""
    waiting = {e.columns.path: e.columns for e in entries if not e.columns.verified}
    results = progress.track(engine.map(_load, waiting.values()), "Reading columns", len(waiting))
    outcomes = dict(zip(waiting, results, strict=True))
    errors: list[RobomixError | None] = []
    for entry in entries:
        outcome = outcomes.get(entry.columns.path)
        errors.append(outcome if isinstance(outcome, RobomixError) else None)
        if isinstance(outcome, dict):
            entry.columns.verified.update(outcome)
    return errors


def _load(columns: ColumnCache) -> Verified | RobomixError:
    try:
        columns.load()
    except RobomixError as error:
        return error
    return columns.verified


def _with_episodes(opening: Opening, source: Opened) -> EpisodeSource:
    """Record which episodes the entry selects, and return `source`. Raise it if it is an error."""
    if isinstance(source, RobomixError):
        raise source
    info = opening.info = opening.stored_info = source.info
    known = {*info.lengths, *(fault.episode for fault in info.faults)}
    selected = _selection(opening.config, source, known - set(info.unlisted), known)
    if unselected := known.difference(selected):
        listed = opening.config.excluded_episodes or ()
        excluded = unselected.intersection(episode_numbers(source, listed, "excluded_episodes"))
        opening.left_out = dict.fromkeys(unselected, "episodes")
        opening.left_out |= dict.fromkeys(excluded, "excluded_episodes")
    opening.readable = [episode for episode in selected if episode in info.lengths]
    if broken := set(selected).difference(opening.readable):
        opening.faults = [fault for fault in info.faults if fault.episode in broken]
    return source


def _joined(opening: Opening, source: EpisodeSource) -> EpisodeSource:
    source, opening.config, opening.unmatched = join_tables(
        source, opening.config, opening.readable
    )
    opening.info = source.info
    return source


def _transformed(
    opening: Opening,
    source: EpisodeSource,
    mixture: MixtureConfig,
    find_code: CodeFinder,
    engine: Engine,
) -> EpisodeSource:
    """The selected episodes after the entry's `transforms`, which may leave fewer."""
    selected = set(opening.readable)
    if not selected:
        return source
    # This is not done on loading, because a bundle may supply an earlier version of the recipe.
    if recipe := opening.config.recipe:
        refuse_repeated_transforms(opening.config, recipe.written, recipe.record["name"])
    items = opening.config.transforms or ()
    resample = Resample(
        mixture.action_chunk, source.info.fps or opening.config.fps, mixture.action_freq
    )
    chunk_frames = max(1, round(resample.chunk_size * resample.stride))
    source, filtered = run_transforms(
        source, items, opening.readable, find_code, engine, chunk_frames
    )
    opening.info, opening.readable = source.info, list(source.info.lengths)
    opening.faults += [fault for fault in source.info.faults if fault.episode in selected]
    opening.filtered += filtered
    opening.left_out |= dict.fromkeys(selected.difference(opening.readable), "transforms")
    return source


def _open_robot(
    opening: Opening, source: EpisodeSource, mixture: MixtureConfig, drop_faulty: bool
) -> None:
    info = opening.info
    assert info is not None
    opening.trims = trims_of(opening.config, source, set(opening.readable))
    if opening.readable and (drop_faulty or not opening.faults):
        _filter_episodes(opening, source, info)
    _record_gaps_as_faults(opening, info)
    _record_faults(opening, opening.unmatched)
    if opening.config.keep_frames and opening.readable and (drop_faulty or not opening.faults):
        _filter_frames(opening, source)
    if opening.config.loss_weight and opening.readable and (drop_faulty or not opening.faults):
        frames = Frames(source, opening.readable, opening.trims)
        _record_faults(opening, weight_faults(frames, opening.config, opening.kept_runs))
    if opening.faults and not drop_faulty:
        broken = {fault.episode for fault in opening.faults}
        episodes = f"episode {listing(sorted(broken))}"
        problem = opening.faults[0].message.removeprefix(f"{episodes}: ")
        raise DataError(
            f"{episodes} cannot be read: {problem} To "
            'continue without these episodes, list them under "excluded_episodes", or run '
            "`robomix check --write`.",
            kind=opening.faults[0].kind,
            episode=opening.faults[0].episode,
        )
    if not info.lengths:
        raise DataError(f"{info.location or 'it'} holds no readable episode. Restore its data.")
    try:
        entry = opening.entry = _robot_entry(opening, source, opening.readable, mixture)
    except RobomixError as error:
        has_nothing_selected = opening.info is opening.stored_info and not opening.readable
        if has_nothing_selected and (opening.config.transforms or opening.config.join):
            raise ConfigError(
                "it uses no episode, so its transforms and side tables cannot add their columns. "
                "Keep at least one episode, or remove the entry from the mixture."
            ) from error
        raise
    require_reliable_ids(entry)
    for tag in ("robot_type", "control_mode"):
        if getattr(mixture, f"require_non_empty_{tag}") and not getattr(entry, tag).strip():
            raise ConfigError(
                f'{tag} is empty, and require_non_empty_{tag} is set. Give this entry a "{tag}".'
            )


def _record_gaps_as_faults(opening: Opening, info: SourceInfo) -> None:
    """An episode that lacks frames in the middle is a fault, unless the entry accepts that."""
    config = opening.config
    if not info.with_gaps or config.conventions < 2 or "frame_gaps" in (config.accept or ()):
        return
    message = (
        "frames are missing in the middle, so its chunks would jump there. To read the rows as "
        'consecutive frames, give the entry "accept": ["frame_gaps"].'
    )
    _record_faults(opening, [Fault(e, "frame_gaps", message) for e in sorted(info.with_gaps)])


def _record_faults(opening: Opening, faults: Sequence[Fault]) -> None:
    """Record those of `faults` whose episodes are still in use, and leave these episodes out."""
    faulty = {fault.episode for fault in faults}.intersection(opening.readable)
    opening.faults += [fault for fault in faults if fault.episode in faulty]
    opening.readable = [episode for episode in opening.readable if episode not in faulty]


def _filter_episodes(opening: Opening, source: EpisodeSource, info: SourceInfo) -> None:
    """Narrow `opening.readable` by the entry's `keep`, `trim` and `episode_trims`."""
    config = opening.config
    if config.keep:
        prompts = resolve_roles(info, config).prompts
        for name, test in filters_of(config, source, info, prompts):
            kept, faults = test(opening.readable)
            opening.faults += faults
            unjudged = {fault.episode for fault in faults}
            before = {e: info.lengths[e] for e in opening.readable if e not in unjudged}
            if before:
                _record_filter(opening, name, before, {e: before[e] for e in kept})
            opening.readable = kept
    before = {episode: info.lengths[episode] for episode in opening.readable}
    for name, trims, applies in (
        ("trim", Trims(opening.trims.usual), any(opening.trims.usual)),
        ("episode_trims", opening.trims, bool(config.episode_trims)),
    ):
        if applies:
            lengths = {episode: trims.length(episode, info.lengths[episode]) for episode in before}
            after = {episode: length for episode, length in lengths.items() if length}
            _record_filter(opening, name, before, after)
            opening.readable, before = list(after), after


def _filter_frames(opening: Opening, source: EpisodeSource) -> None:
    """Apply `keep_frames`. An episode in which no frame is kept is left out."""
    frames = Frames(source, opening.readable, opening.trims)
    runs, faults = find_kept_runs(frames, opening.config.keep_frames or {})
    _record_faults(opening, faults)
    lengths = frames.lengths
    before = {episode: lengths[episode] for episode in opening.readable}
    after = {episode: int(runs[episode][:, 1].sum()) for episode in before if episode in runs}
    if before:
        _record_filter(opening, "keep_frames", before, after)
    opening.readable, opening.kept_runs = list(after), runs


def _record_filter(
    opening: Opening, name: str, before: dict[int, int], after: dict[int, int]
) -> Filtered:
    """Record what a filter removed, from the frame count of each episode before and after it."""
    if before and not after:
        message = f"{name} leaves nothing of {len(before):,} episodes. Loosen or remove it."
        if name.startswith("keep.where"):
            message += ' If one matching frame per episode is enough, add "frames": "any".'
        raise ConfigError(message)
    frames = sum(before.values()) - sum(after.values())
    removed = Filtered(filter=name, episodes=len(before) - len(after), frames=frames)
    opening.filtered.append(removed)
    opening.left_out |= dict.fromkeys(before.keys() - after.keys(), name)
    return removed


def _skip_idle(
    openings: list[Opening], mixture: MixtureConfig, engine: Engine, continues_after_errors: bool
) -> None:
    robots = [(o, o.entry) for o in openings if o.config.skip_idle and not o.error]
    asking = [(o, e) for o, e in robots if isinstance(e, RobotEntry) and e.whole.frames]
    tasks = [(find_activity, entry) for _, entry in asking]
    found = progress.track(engine.map(attempt, tasks), "Finding idle frames", len(tasks))
    for (opening, entry), activity in zip(asking, found, strict=True):
        try:
            if isinstance(activity, RobomixError):
                raise activity
            opening.entry = _without_idle(opening, entry, activity, mixture)
        except RobomixError as error:
            opening.note(error)
            if opening.error and not continues_after_errors:
                raise opening.error from None


def _without_idle(
    opening: Opening, entry: RobotEntry, activity: Activity, mixture: MixtureConfig
) -> RobotEntry:
    episodes, frames, counts = activity.runs.T
    if entry.active is not None:
        whole = entry.whole
        first_rows = whole.first_rows[whole.episodes.searchsorted(episodes)] + frames
        first_rows, counts = _overlaps(np.stack([first_rows, counts], axis=1), entry.active).T
        slots = whole.first_rows.searchsorted(first_rows, side="right") - 1
        episodes, frames = whole.episodes[slots], first_rows - whole.first_rows[slots]
    before = dict(zip(entry.whole.episodes.tolist(), entry.kept.counts.tolist(), strict=True))
    after: Counter[int] = Counter()
    for episode, count in zip(episodes.tolist(), counts.tolist(), strict=True):
        after[episode] += count
    removed = _record_filter(opening, "skip_idle", before, after)
    removed["steps"] = activity.are_steps
    # Drop episodes that are entirely idle, so that neither side of the split has only those.
    entry = _robot_entry(opening, entry.source, list(after), mixture)
    first_rows = entry.whole.first_rows[entry.whole.episodes.searchsorted(episodes)] + frames
    if not removed["frames"]:
        return entry
    return replace(entry, active=np.stack([first_rows, counts], axis=1))


def _overlaps(first: Ints, second: Ints) -> Ints:
    """The runs of rows that lie in both of two sets of runs. All have the form of `Part.runs`."""
    runs = np.concatenate([first, second])
    starts, stops = np.sort(runs[:, 0]), np.sort(runs.sum(axis=1))
    # The runs of one set never overlap, so a run that starts before another stops is in both sets.
    counts = stops[:-1] - starts[1:]
    return np.stack([starts[1:], counts], axis=1)[counts > 0]


def _decode(
    openings: list[Opening],
    mixture: MixtureConfig,
    engine: Engine,
    drop_faulty: bool,
    verify_later: bool,
) -> None:
    robots = [(o, o.entry) for o in openings if isinstance(o.entry, RobotEntry)]
    robots = [
        (o, entry) for o, entry in robots if entry.whole.frames and (drop_faulty or not o.error)
    ]
    if verify_later:
        robots = [(o, entry) for o, entry in robots if not entry.columns.path.exists()]
    errors = load_columns([entry for _, entry in robots], engine)
    for (opening, entry), error in zip(robots, errors, strict=True):
        if drop_faulty and isinstance(error, FaultyEpisodesError):
            opening.faults += error.faults
            valid = sorted(set(opening.readable) - {fault.episode for fault in error.faults})
            opening.entry = _robot_entry(opening, entry.source, valid, mixture)
        elif error:
            opening.entry = None
            opening.note(error)


def _robot_entry(
    opening: Opening, source: EpisodeSource, episodes: list[int], mixture: MixtureConfig
) -> RobotEntry:
    config, info = opening.config, opening.info
    assert info is not None
    roles = resolve_roles(info, config, opening.features.named, mixture.prompt_template)
    trims = opening.trims
    lengths = np.array([trims.length(e, info.lengths[e]) for e in episodes], np.int64)
    fps = config.fps if info.fps is None else float(info.fps)
    if fps is None and mixture.action_freq:
        raise lacks_rate("action_freq")
    if not (fps is None or 0 < fps < np.inf) or not (lengths > 0).all():
        raise DataError("the source's fps and lengths must all be above 0. Correct its info.")
    pipeline = pipeline_of(config, mixture, info, roles, fps)
    whole = Part(np.array(episodes, np.int64), lengths, np.cumsum(lengths) - lengths)
    recorded = recorded_source(source)
    kept_runs = _as_rows(opening.kept_runs, whole)
    weights = weight_column(source, config) if config.loss_weight and episodes else None
    return RobotEntry(
        name=opening.name,
        position=opening.position,
        config=config,
        whole=whole,
        held_out=np.zeros(len(episodes), bool),
        columns=ColumnCache(
            source, info, episodes, whole.frames, roles, pipeline.on_frames, trims, weights
        ),
        pipeline=pipeline,
        robot_type=info.robot_type if config.robot_type is None else config.robot_type,
        control_mode=info.control_mode if config.control_mode is None else config.control_mode,
        features=opening.features,
        origin=info.location or f"the {type(recorded).__name__} at {id(recorded):#x}",
        active=kept_runs,
        kept_runs=None if config.chunks_cross_runs else kept_runs,
        filtered=tuple(opening.filtered),
        episode_tasks=by_number(config, source, "episode_tasks"),
    )


def _as_rows(runs: Runs | None, whole: Part) -> Ints | None:
    """Convert each episode's runs to the form of `Part.runs`. None if they cover every frame."""
    if runs is None or not whole.frames:
        return None
    episodes = zip(whole.episodes.tolist(), whole.first_rows.tolist(), strict=True)
    rows = np.concatenate([runs[episode] + [first_row, 0] for episode, first_row in episodes])
    return rows if rows[:, 1].sum() < whole.frames else None


def _vqa_entry(opening: Opening) -> VqaEntry:
    from robomix.sources.vqa import open_vqa, wrap_dataset

    config, name = opening.config, opening.name
    mapping = {
        role: names[0] for role, names in (config.data_features_name_mapping or {}).items() if names
    }
    if config.dataset is not None:
        source = wrap_dataset(config.dataset, mapping, name)
    else:
        root = find_root(config)
        assert isinstance(root, Path | None)
        source = open_vqa(config.vqa, root, mapping, revision=config.revision, name=name)
    rows = np.arange(len(source))
    if config.episodes is not None or config.excluded_episodes:
        known = set(range(len(source)))
        rows = np.array(_selection(config, None, known, known), np.int64)
    whole = Part(episodes=rows, lengths=np.ones_like(rows), first_rows=rows)
    return VqaEntry(name, opening.position, config, whole, np.zeros(len(rows), bool), source)


def _selection(
    config: EntryConfig, source: EpisodeSource | None, default: set[int], known: set[int]
) -> list[int]:
    """The numbers of the episodes that an entry asks for, sorted. VQA rows have no `source`."""

    def listed(field: str) -> set[int]:
        ids = getattr(config, field) or ()
        return set(ids if source is None else episode_numbers(source, ids, field))

    chosen = default if config.episodes is None else listed("episodes")
    chosen = chosen - listed("excluded_episodes")
    if absent := sorted(chosen - known):
        raise no_such_episode(absent, known, "episodes")
    return sorted(chosen)
