"""Statistics of a mixture: its training episodes, through the pipeline, pooled per head.

The values are cut into pieces that depend on the data alone, and sums are merged piece by piece in
a fixed order. So every engine, with any number of threads, gives the same last bit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix import progress
from robomix.engine import Engine
from robomix.errors import DataError, listing
from robomix.mixture import Mixture, RobotEntry, members_by_head
from robomix.records import DatasetStats
from robomix.stats import kernels
from robomix.stats.quantiles import Intervals, Search, merge_bins, sorted_quantiles
from robomix.stats.summary import Moments, Summary
from robomix.transforms import ROLES, Floats

PIECE_VALUES = 1 << 19
TASK_VALUES = 1 << 23
_SAMPLE_VALUES = 1 << 21


@dataclass(frozen=True)
class Statistics:
    """Each maps to "actions" and "state"."""

    heads: dict[str, dict[str, Summary]]
    # Per entry, to show how the members of a head differ.
    members: dict[str, dict[str, Moments]]

    def of_members(self, heads: Mapping[str, str]) -> dict[str, DatasetStats]:
        """`members` as `stats.json` holds them, given each name's head."""
        return {
            name: DatasetStats(
                head=heads[name], actions=own["actions"].to_json(), state=own["state"].to_json()
            )
            for name, own in self.members.items()
        }


@dataclass(frozen=True)
class Piece:
    """Some training frames of one entry, by their numbers in `entry.train`."""

    entry: RobotEntry
    role: str
    frames: range

    @property
    def size(self) -> int:
        return len(self.frames) * _values_per_frame(self.entry, self.role)

    def values(self) -> NDArray[Any]:
        """`(rows, dims)`: a row per frame, or else per step of each frame's sample."""
        return np.concatenate(self.blocks())

    def blocks(self) -> list[NDArray[Any]]:
        """`values`, in parts that need no copying."""
        entry, frames = self.entry, self.frames
        if _is_over_samples(entry, self.role):
            rows = entry.train.rows(np.arange(frames.start, frames.stop, frames.step))
            values = getattr(entry.samples(rows, history=1), self.role)
            return [
                np.ascontiguousarray(values).reshape(len(rows) * values.shape[1], values.shape[2])
            ]
        stored = entry.values(self.role)
        return [stored[rows] for rows in entry.train.slices(frames.start, frames.stop)]


def compute_statistics(mixture: Mixture, engine: Engine) -> Statistics:
    """The exact statistics of every head, in memory that does not grow with the data."""
    mixture.load(engine)
    most = mixture.config.delta_stats_max_rows
    pools = {
        (head, role): list(_batched([p for e in members for p in _pieces(e, role, most)]))
        for head, members in members_by_head(mixture.robots).items()
        for role in ROLES
    }
    steps = {key: _step(batches) for key, batches in pools.items()}
    tasks = [(batch, steps[key]) for key, batches in pools.items() for batch in batches]
    results = iter(list(progress.track(engine.map(_measure, tasks), "Statistics", len(tasks))))
    statistics = Statistics(defaultdict(dict), defaultdict(dict))
    for (head, role), batches in pools.items():
        parts, kept = zip(*islice(results, len(batches)), strict=True)
        members = _by_member(batches, parts)
        pooled = _pooled(members, role)
        if steps[head, role] is None:
            quantiles = kept[0]
        else:
            quantiles = _search(Search(pooled, np.concatenate(kept)), batches, engine)
        statistics.heads[head][role] = Summary.of(pooled, quantiles)
        for name, moments in members.items():
            statistics.members[name][role] = moments
    return Statistics(dict(statistics.heads), dict(statistics.members))


def moments_of(values: NDArray[Any]) -> Moments:
    """The moments of C-ordered `(rows, dims)` values, of which there is at least one row."""
    count, first = len(values), values[0].astype(np.float64)
    # Measured from the first value, a constant's mean is exactly that constant.
    with np.errstate(over="ignore", invalid="ignore"):
        mean = first + kernels.extremes_and_sums(values, first)[2].sum(axis=0) / count
        low, high, _, squares = kernels.extremes_and_sums(values, mean)
        return Moments(count, low.min(axis=0), high.max(axis=0), mean, squares.sum(axis=0))


def _pieces(entry: RobotEntry, role: str, most_chunks: int | None) -> list[Piece]:
    """All of an entry's training values; of samples at most `most_chunks`, evenly spaced."""
    frames = range(entry.train.frames)
    if most_chunks and _is_over_samples(entry, role):
        frames = frames[:: -(-len(frames) // most_chunks)]
    step = max(1, PIECE_VALUES // _values_per_frame(entry, role))
    return [Piece(entry, role, frames[at : at + step]) for at in range(0, len(frames), step)]


def _batched(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Consecutive pieces, in groups that are worth a task and fit in memory."""
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        if batch and size + piece.size > TASK_VALUES:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.size
    yield batch


def _is_over_samples(entry: RobotEntry, role: str) -> bool:
    """Values that depend on the sample, as delta actions do, cannot be taken frame by frame."""
    return any(role == "actions" or step.changes_state for step in entry.pipeline.on_samples.steps)


def _values_per_frame(entry: RobotEntry, role: str) -> int:
    if _is_over_samples(entry, role):
        return entry.action_dim * entry.pipeline.resample.chunk_size
    return max(1, entry.widths[role])


def _step(batches: Sequence[Sequence[Piece]]) -> int | None:
    """Every how many rows of a pool are sampled; None for one that is small enough to sort."""
    if len(batches) == 1:
        return None
    return max(1, sum(piece.size for batch in batches for piece in batch) // _SAMPLE_VALUES) | 1


def _measure(task: tuple[list[Piece], int | None]) -> tuple[list[Moments], NDArray[Any]]:
    """Each piece's moments, and a sample of their rows or else their quantiles."""
    pieces, step = task
    moments, kept = [], []
    for piece in pieces:
        values = piece.values()
        moments.append(moments_of(values))
        kept.append(values if step is None else values[::step].copy())
    rows = np.concatenate(kept)
    return moments, sorted_quantiles(rows) if step is None else rows


def _by_member(
    batches: Sequence[Sequence[Piece]], measured: Sequence[Sequence[Moments]]
) -> dict[str, Moments]:
    parts = defaultdict(list)
    for batch, moments in zip(batches, measured, strict=True):
        for piece, part in zip(batch, moments, strict=True):
            parts[piece.entry.name].append(part)
    return {name: reduce(Moments.merged, own) for name, own in parts.items()}


def _pooled(members: dict[str, Moments], role: str) -> Moments:
    pooled = reduce(Moments.merged, members.values())
    if not np.isfinite(pooled.squares).all():
        raise DataError(
            f"{listing(members)}: {role} dimension {np.argmin(np.isfinite(pooled.squares))} holds "
            "values too large to square. Find them with `robomix check`, and exclude them."
        )
    return pooled


def _search(search: Search, batches: Sequence[list[Piece]], engine: Engine) -> Floats:
    while intervals := search.intervals():
        counted = engine.map(partial(_count, intervals), batches)
        bins = reduce(
            merge_bins, progress.track(counted, "Quantiles", len(batches)), intervals.empty_bins()
        )
        search.narrow(intervals, bins)
    return search.quantiles()


def _count(intervals: Intervals, pieces: list[Piece]) -> Floats:
    bins = intervals.empty_bins()
    for piece in pieces:
        for block in piece.blocks():
            intervals.tally(block, bins)
    return bins
