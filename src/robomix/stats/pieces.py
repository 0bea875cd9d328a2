"""The values that statistics describe, cut into pieces that depend on the data alone.

Sums are merged piece by piece in a fixed order, so every engine gives the same last bit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.mixture import RobotEntry

PIECE_VALUES = 1 << 19
TASK_VALUES = 1 << 23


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
        """`(rows, dims)`: a row per frame, or for delta actions a row per step of its chunk."""
        return np.concatenate(self.blocks())

    def blocks(self) -> list[NDArray[Any]]:
        """`values`, in parts that need no copying."""
        entry, frames = self.entry, self.frames
        if _over_chunks(entry, self.role):
            rows = entry.train.rows(np.arange(frames.start, frames.stop, frames.step))
            return [entry.chunks(rows)[0].reshape(-1, entry.action_dim)]
        stored = entry.values(self.role)
        return [stored[rows] for rows in entry.train.slices(frames.start, frames.stop)]


def pieces_of(entry: RobotEntry, role: str, most_chunks: int | None) -> list[Piece]:
    """All of an entry's training values; for delta actions at most `most_chunks`, evenly spaced."""
    frames = range(entry.train.frames)
    if most_chunks and _over_chunks(entry, role):
        frames = frames[:: -(-len(frames) // most_chunks)]
    step = max(1, PIECE_VALUES // _values_per_frame(entry, role))
    return [Piece(entry, role, frames[at : at + step]) for at in range(0, len(frames), step)]


def batched(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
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


def _over_chunks(entry: RobotEntry, role: str) -> bool:
    return role == "actions" and bool(entry.delta.pairs)


def _values_per_frame(entry: RobotEntry, role: str) -> int:
    width = entry.action_dim if role == "actions" else max(1, entry.state_dim)
    return width * (entry.timing.chunk_size if _over_chunks(entry, role) else 1)
