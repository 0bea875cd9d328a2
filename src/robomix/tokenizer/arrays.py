"""What goes in and out of the tokenizer: chunks of actions, and token sequences in flat arrays.

Callers' arrays and numbers are checked here, once, because the kernels check no bounds.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits
from robomix.base.errors import ConfigError, TokenError
from robomix.engine import LocalEngine

Array = NDArray[Any]
R = TypeVar("R")

_TILE_VALUES = 2**19
_TILES_WORTH_THREADS = 4
_LARGEST_SCALE = 1e6
_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Packed:
    """The ids of n chunks. Chunk i has `ids[offsets[i] : offsets[i + 1]]`.

    Sequences differ in length, and a list for each would cost more than encoding them.

    >>> packed = Packed.from_lists([[7, 8, 9], [5]])
    >>> packed.ids, packed.offsets  # [7, 8, 9, 5] and [0, 3, 4]
    >>> tokens, mask = packed.padded()  # both (2, 3)
    """

    ids: Array  # int32, flat
    offsets: Array  # int64, (n + 1,)
    clipped: Array  # int64, (n,): coefficients that were moved into the alphabet

    @classmethod
    def of(cls, ids: Array, offsets: Array) -> "Packed":
        """Pack `ids` and `offsets`, with no coefficient counted as clipped."""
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
        """Return right-padded int32 tokens `(n, length)`, and a bool mask of the real ones.

        The padding is zeros. `length` defaults to that of the longest sequence. Longer sequences
        are cut, which can be seen from `lengths`.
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


def as_chunks(values: object) -> Array:
    """`values` as a (n, chunk, dims) array of numbers. One (chunk, dims) array gives n = 1."""
    try:
        chunks = np.asarray(_without_torch(values))
    except (TypeError, ValueError) as error:
        raise TokenError(f"Actions must be one array of numbers: {error}") from error
    if chunks.dtype.kind not in "fiub":
        raise TokenError(f"Actions must be an array of real numbers, not of {chunks.dtype}.")
    if chunks.ndim not in (2, 3) or 0 in chunks.shape[-2:]:
        raise TokenError(
            f"Actions must have shape (chunk, dims) or (n, chunk, dims), not {chunks.shape}."
        )
    check_shape(*chunks.shape[-2:])
    return chunks[None] if chunks.ndim == 2 else chunks


def check_shape(chunk_size: object, action_dim: object) -> tuple[int, int]:
    """The shape of one chunk as ints, if it is within the limits."""
    return (
        limits.whole_number("chunk_size", chunk_size, 1, limits.CHUNK_SIZE),
        limits.whole_number("action_dim", action_dim, 1, limits.ACTION_DIM),
    )


def check_scale(scale: object) -> float:
    """Validate `scale`. A whole number is returned as an int, so 10 and 10.0 save identically.

    Raises `ConfigError` unless it is from 1e-6 to 1e6.
    """
    number: Any = scale if isinstance(scale, Real) and not isinstance(scale, bool) else 0
    if not 1 / _LARGEST_SCALE <= number <= _LARGEST_SCALE:
        raise ConfigError(
            f"scale must be a number from {1 / _LARGEST_SCALE:g} to {_LARGEST_SCALE:g}, "
            f"not {scale!r}."
        )
    return int(number) if float(number).is_integer() else float(number)


def padded_width(chunks: Array, width: int | None) -> int:
    """The number of dimensions to tokenize: that of `chunks`, or a larger `width` to pad to."""
    if width is None:
        return chunks.shape[2]
    return limits.whole_number("width", width, chunks.shape[2], limits.ACTION_DIM)


def tiles(count: int, values_each: int) -> list[slice]:
    """Cut `count` chunks into slices whose dense coefficients stay in the processor's cache."""
    step = max(1, _TILE_VALUES // values_each)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def map_tiles(work: Callable[[slice], R], count: int, values_each: int) -> list[R]:
    """Return `work(tile)` for each of the `tiles`, using threads if there are enough tiles."""
    slices = tiles(count, values_each)
    if len(slices) < _TILES_WORTH_THREADS:
        return list(map(work, slices))
    return list(LocalEngine().map(work, slices))


def _without_torch(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    # NumPy has no bfloat16.
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
