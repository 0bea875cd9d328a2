"""An entry's `skip_idle`: finding the frames whose whole chunk is at rest.

Constant actions are not enough. A constant velocity is motion, and a gripper keeps closing after
its command. So the state must be constant too, and delta actions must be 0. In any doubtful case,
the frame is kept.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.mixture.action_form import has_delta_actions
from robomix.mixture.config import SkipIdle
from robomix.mixture.entries import RobotEntry
from robomix.mixture.grippers import named_grippers, switches
from robomix.storage import CachedResult, digest
from robomix.transforms import Floats, Ints

# Raise this when a rule changes: older answers are then no longer found.
_FORMAT = 1
_SAMPLED_ROWS = 100_000
# Poses are rarely 0 in this fraction of their dimensions at once, but deltas are at every pause.
_MOSTLY = 2 / 3

_Mask = NDArray[np.bool_]


class Activity(NamedTuple):
    # `(runs, 3)`: the episode, the first frame and the count of each run of frames that are kept.
    runs: Ints
    # Whether the actions were treated as velocities or deltas.
    are_steps: bool


def idle_shares(entry: RobotEntry) -> dict[int, float]:
    """By episode, the share of its frames that `skip_idle` skips if it applies to all pauses."""
    options = (entry.config.skip_idle or SkipIdle()).model_copy(update={"where": ["anywhere"]})
    episodes, _, counts = find_activity(entry, options).runs.T
    whole = entry.whole
    active = np.bincount(whole.episodes.searchsorted(episodes), counts, len(whole.episodes))
    return dict(zip(whole.episodes.tolist(), (1 - active / whole.lengths).tolist(), strict=True))


def find_activity(entry: RobotEntry, options: SkipIdle | None = None) -> Activity:
    """Find the entry's frames that are not idle, by `options` or else by its `skip_idle`.

    The result is cached beside its columns.
    """
    options, resample = options or entry.config.skip_idle, entry.pipeline.resample
    assert options is not None
    frames = math.ceil((resample.chunk_size - 1) * resample.stride) + 1
    are_deltas = has_delta_actions(entry) if options.steps is None else options.steps
    key = digest(
        _FORMAT, options.model_dump(), frames, are_deltas, named_grippers(entry, "actions").tolist()
    )
    # The column cache removes files of this name when the dataset changes.
    cached = CachedResult(f"{entry.columns.path.with_suffix('')}-{key}.active", key)
    if stored := cached.read_json():
        return Activity(np.array(stored["runs"], np.int64).reshape(-1, 3), stored["are_steps"])
    found = _IdleFinder(entry, options, frames).activity(are_deltas)
    cached.write_json({"runs": found.runs.tolist(), "are_steps": bool(found.are_steps)})
    return found


class _IdleFinder:
    """Finds one entry's idle frames. `frames` is the number of frames that a chunk covers."""

    def __init__(self, entry: RobotEntry, options: SkipIdle, frames: int) -> None:
        self._entry, self._where, self._frames = entry, options.where, frames
        actions, state = entry.values("actions"), entry.values("state")
        rows = np.arange(0, len(actions), -(-len(actions) // _SAMPLED_ROWS))
        low, high = _value_range(actions[rows])
        self._tolerance = options.threshold * (high - low)
        is_gripper = named_grippers(entry.as_frames, "actions") | switches(actions[rows], low, high)
        self._arm = ~is_gripper
        self._varies = self._arm & (high > low)
        low, high = _value_range(state[rows])
        self._state_tolerance = options.threshold * (high - low)
        # Ignore a sensor that is mostly noise, because it would never be at rest.
        jumps = np.abs(state[rows] - state[np.maximum(rows - 1, 0)])
        self._state_tolerance[np.median(jumps, axis=0) > (high - low) / 10] = np.inf

    def activity(self, are_steps: bool | None) -> Activity:
        if are_steps is None:
            are_steps = any(
                self._pauses_at_zero(actions, is_still) for _, actions, is_still in self._episodes()
            )
        runs = []
        for episode, actions, is_idle in self._episodes():
            if are_steps:
                sizes = _max_over_chunks(np.abs(actions[:, self._arm]), self._frames)
                is_idle &= (sizes <= self._tolerance[self._arm]).all(axis=1)
            edges = np.flatnonzero(
                np.diff(~self._only_where_asked(is_idle), prepend=False, append=False)
            )
            runs += [
                (episode, first, stop - first) for first, stop in edges.reshape(-1, 2).tolist()
            ]
        return Activity(np.array(runs, np.int64).reshape(-1, 3), are_steps)

    def _episodes(self) -> Iterator[tuple[int, NDArray[Any], _Mask]]:
        """Yield each episode's id, its actions, and whether each frame's chunk is constant."""
        whole = self._entry.whole
        actions, state = self._entry.values("actions"), self._entry.values("state")
        tolerance = np.concatenate([self._tolerance, self._state_tolerance])
        for episode, first, length in zip(
            whole.episodes, whole.first_rows, whole.lengths, strict=True
        ):
            rows = slice(first, first + length)
            values = np.hstack([actions[rows], state[rows]]).astype(np.float64)
            travel = _max_over_chunks(values, self._frames) + _max_over_chunks(
                -values, self._frames
            )
            yield int(episode), actions[rows], (travel <= tolerance).all(axis=1)

    def _pauses_at_zero(self, actions: NDArray[Any], is_still: _Mask) -> bool:
        """Whether the actions are mostly 0 during a pause, which shows that they are deltas."""
        is_zero = (np.abs(actions[is_still]) <= self._tolerance)[:, self._varies]
        # Without a state, nothing else would tell a steady velocity from a pose.
        needed = _MOSTLY if np.isfinite(self._state_tolerance).any() else 1 / 2
        return bool(is_zero.size and (is_zero.mean(axis=1) >= needed).any())

    def _only_where_asked(self, is_idle: _Mask) -> _Mask:
        """Keep only the idle frames that `skip_idle.where` asks to skip."""
        if "anywhere" in self._where:
            return is_idle
        leading = np.logical_and.accumulate(is_idle) & ("start" in self._where)
        trailing = np.logical_and.accumulate(is_idle[::-1])[::-1] & ("end" in self._where)
        return leading | trailing


def _value_range(values: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return the 1st and the 99th percentile of each dimension of `(rows, dims)` values."""
    low, high = (
        np.quantile(values.astype(np.float64), [0.01, 0.99], axis=0)
        if values.size
        else np.empty((2, 0))
    )
    return low, high


def _max_over_chunks(values: NDArray[Any], frames: int) -> NDArray[Any]:
    """For each frame, return the maximum of `(rows, dims)` values over the chunk that it starts.

    The frame before is included, so that the frame in which a motion ends is kept.
    """
    from scipy.ndimage import maximum_filter1d

    size = min(frames, len(values)) + 1
    return maximum_filter1d(values, size, axis=0, mode="nearest", origin=1 - size // 2)
