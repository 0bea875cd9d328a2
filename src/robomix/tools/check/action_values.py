"""Checks of the action and state values: constant dimensions, outliers and idle stretches."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from robomix.base.errors import listing
from robomix.bundle.pooling import dimension_label, examples
from robomix.bundle.statistics import Summary
from robomix.mixture import RobotEntry, judged_fps
from robomix.tools.check.finding import EXCLUDE, Finding, FrameRange
from robomix.transforms import Floats, Ints, Normalizer

# An outlier lies this many usual ranges outside the usual range. Real arms reach about one.
_FAR = 10
# The square of a larger value is infinite in float32, in which batches and losses are held.
_LARGEST = 1e19
_IDLE_SECONDS = 5
# Motion below this fraction of an episode's usual range is idle. A hand resting on a leader arm
# stays below it.
_STILL = 0.005
_BINS = 25
_VALUES_AT_ONCE = 2**23


class _Extents(NamedTuple):
    """The range of each dimension in each episode, as `(episodes, dims)` arrays.

    `least` and `most` are the extremes. `low` and `high` leave out 1% of the frames on each side.
    """

    least: Floats
    low: Floats
    high: Floats
    most: Floats


def episode_digests(entry: RobotEntry) -> dict[int, int]:
    """A hash of each episode's actions, by episode, for finding duplicates.

    Episodes that never move get no hash, because they can be equal by chance.
    """
    digests: dict[int, int] = {}
    for slots, actions in _by_length(entry, "actions"):
        moves = (actions != actions[:, :1]).any(axis=(1, 2))
        # As float32, so that a copy stored in another type is still found.
        stored = np.clip(actions[moves], -3e38, 3e38).astype(np.float32)
        episodes = entry.whole.episodes[slots[moves]].tolist()
        digests.update(zip(episodes, map(xxhash.xxh3_128_intdigest, stored), strict=True))
    return dict(sorted(digests.items()))


def check_signals(entry: RobotEntry, summaries: Mapping[str, Summary]) -> Iterator[Finding]:
    """Find huge values, outliers, constant dimensions and idle stretches in one entry.

    `summaries` has the statistics by role. It lacks a role whose values are too large to have any.
    """
    for role, width in entry.widths.items():
        if width:
            extents = _extents(entry, role)
            yield from _too_large(entry, role, extents)
            yield from _dimensions(entry, role, extents, summaries.get(role))
            if role == "actions":
                yield from _idling(entry, extents)


def _by_length(entry: RobotEntry, role: str) -> Iterator[tuple[Ints, NDArray[Any]]]:
    """Yield batches of episodes of equal length, so that NumPy can process them together.

    Each batch is the episodes' indices in the entry, and a copy of their `(episodes, frames, dims)`
    values.
    """
    whole = entry.whole
    parts = whole.first_rows * max(1, entry.widths[role]) // _VALUES_AT_ONCE
    order = np.lexsort((whole.lengths, parts))
    is_new = (np.diff(parts[order]) != 0) | (np.diff(whole.lengths[order]) != 0)
    for slots in np.split(order, np.flatnonzero(is_new) + 1):
        rows = whole.first_rows[slots, None] + np.arange(whole.lengths[slots[0]])
        yield slots, entry.values(role).take(rows, axis=0)


def _extents(entry: RobotEntry, role: str) -> _Extents:
    extents = np.empty((4, len(entry.whole.episodes), entry.widths[role]))
    for slots, values in _by_length(entry, role):
        edge = values.shape[1] // 100
        by_dim = values.transpose(0, 2, 1).copy()
        by_dim.sort()
        extents[:, slots] = by_dim[..., [0, edge, -1 - edge, -1]].transpose(2, 0, 1)
    return _Extents(*extents)


def _usual_range(extents: _Extents) -> tuple[Floats, Floats, Floats]:
    """The `(dims,)` low end, high end and width of a typical episode's range.

    They use quartiles over the episodes, so up to a quarter of the episodes can be outliers.
    """
    low = np.quantile(extents.low, 0.25, axis=0, method="higher")
    high = np.quantile(extents.high, 0.75, axis=0, method="lower")
    low, high = np.minimum(low, high), np.maximum(low, high)
    return low, high, np.maximum(high - low, _usual_travel(extents))


def _usual_travel(extents: _Extents) -> Floats:
    """The median over episodes of each dimension's range, `(dims,)`."""
    return np.quantile(extents.high - extents.low, 0.5, axis=0, method="lower")


def _too_large(entry: RobotEntry, role: str, extents: _Extents) -> Iterator[Finding]:
    sizes = np.maximum(np.abs(extents.least), np.abs(extents.most)).max(axis=1)
    if (is_large := sizes > _LARGEST).any():
        message = f"the {role} reach {sizes.max():.3g}, which is too large to train on."
        yield Finding.at(
            entry.whole.episodes[is_large].tolist(), "error", "too_large", message, EXCLUDE
        )


def _dimensions(
    entry: RobotEntry, role: str, extents: _Extents, summary: Summary | None
) -> Iterator[Finding]:
    low, high, width = _usual_range(extents)
    beyond = np.maximum(low - extents.least, extents.most - high)
    normalizer = Normalizer.of(summary, "quantile") if summary else None
    resting = np.isin(np.arange(len(low)), normalizer.nearly_constant if normalizer else ())
    # A joint that seldom moves is no outlier while it moves no further than the others do.
    others = np.where(resting | (width == 0), width.max(), np.median(width))
    yardstick = np.maximum(width, others / 4)
    is_far = (beyond > _FAR * yardstick) & (yardstick > 0)
    if is_far.any():
        yield _outliers(entry, role, extents, np.where(is_far, beyond, 0), (low, high))
    if summary is None or normalizer is None:
        return
    if dims := list(normalizer.constant):
        yield Finding(
            "warning", "constant", dimension_label(entry, role, dims),
            f"the value is constant, at {listing((f'{summary.min[d]:.4g}' for d in dims), 4)}.",
            "A constant normalizes to 0, so a policy learns nothing from it. To drop it, leave "
            f"it out of the entry's {_index_field(entry, role)}.",
        )  # fmt: skip
    if dims := np.flatnonzero(resting & ~is_far.any(axis=0)).tolist():
        ranges = examples(
            f"98% of frames lie from {summary.q01[d]:.3g} to {summary.q99[d]:.3g}, "
            f"all of them from {summary.min[d]:.3g} to {summary.max[d]:.3g}"
            for d in dims
        )
        yield Finding(
            "warning", "nearly_constant", dimension_label(entry, role, dims),
            f"the value is nearly constant: {ranges}.",
            "Normalization widens its range to keep the rare values bounded. If they are noise, "
            f"leave the dimension out of the entry's {_index_field(entry, role)}.",
        )  # fmt: skip


def _index_field(entry: RobotEntry, role: str) -> str:
    """The field that selects the entry's dimensions. An index cannot be combined with groups."""
    groups = "action_groups" if role == "actions" else "state_groups"
    if getattr(entry.config, groups):
        return f'"{groups}"'
    return '"action_index"' if role == "actions" else '"state_index"'


def _outliers(
    entry: RobotEntry, role: str, extents: _Extents, excess: Floats, usual: tuple[Floats, Floats]
) -> Finding:
    def describe(slot: int) -> str:
        dim = int(excess[slot].argmax())
        low, high = usual[0][dim], usual[1][dim]
        least, most = extents.least[slot, dim], extents.most[slot, dim]
        return (
            f"{dimension_label(entry, role, [dim])} reaches "
            f"{least if low - least > most - high else most:.4g} in episode "
            f"{entry.whole.episodes[slot]}, while its usual range is {low:.3g} to {high:.3g}"
        )

    def furthest_frame(slot: int) -> FrameRange:
        dim, first_row = int(excess[slot].argmax()), entry.whole.first_rows[slot]
        values = entry.values(role)[first_row : first_row + entry.whole.lengths[slot], dim]
        row = first_row + np.maximum(usual[0][dim] - values, values - usual[1][dim]).argmax()
        episodes, frames = entry.locate([row])
        return FrameRange(int(episodes[0]), int(frames[0]), int(frames[0]))

    slots = np.flatnonzero(excess.any(axis=1)).tolist()
    slots.sort(key=lambda slot: -excess[slot].max())
    return Finding.at(
        entry.whole.episodes[slots].tolist(), "warning", "outlier",
        f"{examples(map(describe, slots))}.",
        "Unless the values are real, list the episodes under excluded_episodes, because they "
        "distort the statistics.",
    ).in_frames(map(furthest_frame, slots))  # fmt: skip


def _idling(entry: RobotEntry, extents: _Extents) -> Iterator[Finding]:
    fps = judged_fps(entry)
    tolerance = _STILL * _usual_travel(extents)
    stretches = {
        int(entry.whole.episodes[slots[number]]): still
        for slots, actions in _by_length(entry, "actions")
        for number, still in _longest_still(actions, max(2, round(_IDLE_SECONDS * fps)), tolerance)
    }
    if stretches and not entry.config.skip_idle:
        longest_first = sorted(stretches.items(), key=lambda item: (-len(item[1]), item[0]))
        where = examples(
            (f"{len(frames) / fps:.1f} s" if entry.fps else f"{len(frames)} frames")
            + f" in episode {episode}, from frame {entry.columns.recorded(episode, frames.start)}"
            for episode, frames in longest_first
        )
        ranges = (
            FrameRange(e, *entry.columns.recorded([e, e], [still[0], still[-1]]).tolist())
            for e, still in stretches.items()
        )
        yield Finding.at(
            stretches, "warning", "idle", f"the actions stand still for {where}.",
            'A policy learns to wait from idle frames. Give the entry "skip_idle": true.',
        ).in_frames(ranges)  # fmt: skip


def _longest_still(
    actions: NDArray[Any], frames: int, tolerance: Floats
) -> Iterator[tuple[int, range]]:
    """Find the longest idle stretch in each of the `(episodes, frames, dims)` actions.

    A window of `frames` frames is idle if no dimension moves by more than its `tolerance` within
    it. Using windows, and not single steps, keeps slow and steady motion from counting as idle.
    Yields the index and the range of idle frames of each episode that has any.
    """
    step = max(1, frames // _BINS)
    bins = -(-frames // step)
    count, length, dims = actions.shape
    if length // step < bins:
        return
    binned = actions[:, : length // step * step].reshape(count, -1, step, dims)
    high = sliding_window_view(binned.max(axis=2), bins, axis=1).max(axis=-1)
    low = sliding_window_view(binned.min(axis=2), bins, axis=1).min(axis=-1)
    still = (high.astype(np.float64) - low <= tolerance).all(axis=2)
    for number in np.flatnonzero(still.any(axis=1)).tolist():
        runs = np.flatnonzero(np.diff(still[number], prepend=False, append=False)).reshape(-1, 2)
        first, stop = runs[np.argmax(runs[:, 1] - runs[:, 0])].tolist()
        yield number, range(first * step, (stop - 1 + bins) * step)
