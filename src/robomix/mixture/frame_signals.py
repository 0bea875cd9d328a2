"""An entry's `keep_frames` and `loss_weight`: which frames it keeps, and whether their weights are
valid.

Both read a column of every episode when a mixture opens. The results are cached, so that opening
it again reads no rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, nearest
from robomix.mixture.conditions import frame_test, passing_by_metadata
from robomix.mixture.config import Condition, EntryConfig
from robomix.mixture.trims import Trims
from robomix.sources import (
    NUMERIC,
    EpisodeSource,
    Fault,
    by_episode,
    cache_folder,
    recorded_frames,
    runs_of,
)
from robomix.storage import CachedResult, digest
from robomix.transforms import Ints

# Raise this when a rule changes: older answers are then no longer found.
_FORMAT = 1

Runs = dict[int, Ints]
"""By episode, `(runs, 2)`: the first frame and the count of each run, counted after the trim."""


class Frames(NamedTuple):
    """The frames of some ascending `episodes`, without those that `trims` cuts from each end."""

    source: EpisodeSource
    episodes: Sequence[int]
    trims: Trims

    @property
    def lengths(self) -> dict[int, int]:
        lengths = self.source.info.lengths
        return {episode: self.trims.length(episode, lengths[episode]) for episode in self.episodes}

    def column(self, name: str, faults: list[Fault]) -> Iterator[tuple[int, Any]]:
        """Yield each episode with its cells of one column, and add any fault to `faults`."""
        for found in by_episode(self.source, self.source.info, self.episodes, name):
            if isinstance(found, Fault):
                faults.append(found)
            else:
                episode, cells = found
                yield episode, cells[self.trims.kept(episode, len(cells))]

    def place(self, episode: int, frame: int) -> str:
        recorded = recorded_frames(self.source, episode, frame + self.trims.starts(episode))
        return f"episode {episode}, frame {recorded}"

    def cached(self, suffix: str, question: object) -> CachedResult:
        source = self.source
        asked = digest(question, self.lengths, self.trims.key)
        key = digest(_FORMAT, type(source).__qualname__, source.identity, asked)
        return CachedResult(f"{cache_folder(source.info.location or key)}/{key}.{suffix}", key)


def find_kept_runs(frames: Frames, conditions: Mapping[str, Condition]) -> tuple[Runs, list[Fault]]:
    """Find the frames that meet all `conditions`.

    Returns:
        The runs of each episode that has such frames, and the faults of the episodes that could not
        be tested.
    """
    cached = frames.cached("runs", {name: test.model_dump() for name, test in conditions.items()})
    if (stored := cached.read_json()) is not None:
        return {episode: np.array(runs, np.int64) for episode, runs in stored}, []
    info = frames.source.info
    is_kept = {episode: np.ones(length, bool) for episode, length in frames.lengths.items()}
    is_unknown: dict[tuple[int, str], NDArray[np.bool_]] = {}
    faults: list[Fault] = []
    for written, condition in conditions.items():
        name = info.column_named(written)
        if name is None:
            passing = passing_by_metadata(
                frames.source, "keep_frames", written, condition, frames.episodes
            )
            for episode in is_kept.keys() - set(passing):
                is_kept[episode][:] = False
            continue
        test = frame_test("keep_frames", name, info.columns[name], condition)
        for episode, cells in frames.column(name, faults):
            is_met = test(cells)
            if info.columns[name].kind != "text":
                is_nan = np.isnan(cells[:, condition.dim or 0])
                if is_nan.any():
                    is_unknown[episode, name] = is_nan
                    is_met |= is_nan
            is_kept[episode] &= is_met
    # NaN is a fault only in a frame that no other condition rules out.
    for (episode, name), is_nan in is_unknown.items():
        if len(undecided := np.flatnonzero(is_nan & is_kept[episode])):
            message = (
                f"{frames.place(episode, undecided[0])}: {name} is NaN, so keep_frames cannot test "
                'it. Fill in the value, or give its table a "default" under "join".'
            )
            faults.append(Fault(episode, "not_finite", message))
    faulty = {fault.episode for fault in faults}
    runs = {
        episode: runs_of(np.flatnonzero(mask))
        for episode, mask in is_kept.items()
        if mask.any() and episode not in faulty
    }
    if not faults:
        cached.write_json([(episode, found.tolist()) for episode, found in runs.items()])
    return runs, faults


def weight_faults(frames: Frames, config: EntryConfig, runs: Runs | None) -> list[Fault]:
    """Find the episodes with a `loss_weight` that is negative or not finite.

    Frames outside the `runs` of `keep_frames` start no samples, so their weights may be anything.
    """
    name = weight_column(frames.source, config)
    kept = runs and [runs[episode].tolist() for episode in frames.episodes]
    cached = frames.cached("weights", (name, kept))
    if cached.read_json():
        return []
    faults: list[Fault] = []
    has_weight = False
    for episode, cells in frames.column(name, faults):
        numbers = np.arange(len(cells))
        if runs is not None:
            numbers = np.concatenate([numbers[first:][:count] for first, count in runs[episode]])
        with np.errstate(over="ignore"):
            weights = cells[numbers, 0].astype(np.float32)
        has_weight |= bool(weights.any())
        if len(invalid := numbers[~(np.isfinite(weights) & (weights >= 0))]):
            message = (
                f"{frames.place(episode, invalid[0])}: the loss weight {name} is "
                f"{cells[invalid[0], 0]:g}, but a weight must be a finite number of 0 or more. "
                "Correct the column, or leave such frames out with "
                f'"keep_frames": {{"{name}": {{"at_least": 0}}}}.'
            )
            faults.append(Fault(episode, "invalid_weight", message))
    if not (faults or has_weight):
        raise ConfigError(
            f"loss_weight: {name} is 0 in every frame, so nothing would be learned from this "
            "entry. Correct the column, or remove the entry."
        )
    if not faults:
        cached.write_json(True)
    return faults


def weight_column(source: EpisodeSource, config: EntryConfig) -> str:
    """Return the column that the entry's `loss_weight` names. It must hold one number per frame."""
    assert config.loss_weight is not None
    columns = source.info.columns
    name = source.info.column_named(config.loss_weight)
    if name is None:
        raise ConfigError(
            f"loss_weight names {config.loss_weight!r:.80}, which is not a column. "
            + nearest(config.loss_weight, list(columns))
        )
    if columns[name].kind not in NUMERIC or columns[name].width != 1:
        raise ConfigError(
            f"loss_weight: the column {name} is {columns[name].width} wide ({columns[name].kind}). "
            "Name a column with one number per frame."
        )
    return name
