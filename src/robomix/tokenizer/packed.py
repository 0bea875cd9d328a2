"""Token sequences of unequal length in flat arrays."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from robomix import limits
from robomix.errors import TokenError
from robomix.tokenizer.arrays import Array

_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Packed:
    """The ids of n chunks. Chunk i has `ids[offsets[i] : offsets[i + 1]]`."""

    ids: Array  # int32, flat
    offsets: Array  # int64, (n + 1,)
    clipped: Array  # int64, (n,): coefficients that were moved into the alphabet

    @classmethod
    def of(cls, ids: Array, offsets: Array) -> "Packed":
        """Sequences in which nothing was clipped."""
        return cls(ids, offsets, np.zeros(len(offsets) - 1, np.int64))

    @classmethod
    def from_lists(cls, sequences: Any) -> "Packed":
        """Pack lists, arrays or tensors of ids. One flat sequence counts as one chunk."""
        try:
            rows = _rows(sequences)
            return cls.of(_flat_ids(rows), offsets_of(list(map(len, rows))))
        except (TypeError, OverflowError) as error:
            raise TokenError(
                f"Ids must be whole numbers, in one sequence for each chunk: {error}"
            ) from error

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> "Packed":
        """The sequences of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls.from_lists([])
        return cls(
            np.concatenate([part.ids for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.clipped for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "Packed":
        """A run of consecutive chunks, sharing the ids."""
        start, stop, _ = rows.indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        return Packed(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0], self.clipped[rows])

    @property
    def lengths(self) -> Array:
        """The number of ids of each chunk, (n,)."""
        return self.offsets[1:] - self.offsets[:-1]

    def tolist(self) -> list[list[int]]:
        """One list of ids for each chunk."""
        # Sharing one int object per id is faster than making one per token, and smaller.
        shared = len(self.ids) > 4096 and 0 <= self.ids.min() <= self.ids.max() < limits.VOCAB_SIZE
        ids = _int_objects().take(self.ids) if shared else self.ids
        return [ids[start:stop].tolist() for start, stop in pairwise(self.offsets.tolist())]

    def padded(self, length: int | None = None) -> tuple[Array, Array]:
        """int32 tokens (n, length), zero-padded on the right, and a bool mask of the real ones.

        `length` defaults to the longest sequence. Longer ones are cut; `lengths` tells which.
        """
        if length is None:
            length = int(self.lengths.max(initial=0))
        columns = np.arange(limits.whole_number("length", length, 0, _LARGEST_ID))
        mask = columns < self.lengths[:, None]
        tokens = np.zeros(mask.shape, np.int32)
        tokens[mask] = self.ids[(self.offsets[:-1, None] + columns)[mask]]
        return tokens, mask


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where consecutive sequences of these lengths start, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


@cache
def _int_objects() -> Array:
    return np.arange(limits.VOCAB_SIZE).astype(object)


def _rows(sequences: Any) -> list[Any]:
    rows = list(sequences.tolist() if hasattr(sequences, "tolist") else sequences)
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    return [rows] if rows and not isinstance(rows[0], Iterable) else rows


def _flat_ids(rows: list[Any]) -> Array:
    # Unlike NumPy, `array` refuses floats and text instead of converting them.
    ids = array("i")
    for row in rows:
        ids.fromlist(row if isinstance(row, list) else list(row))
    return np.array(ids, np.int32)
