"""The corpus of a fit, in sparse pieces that can be made anywhere and in any order.

A million dense chunks do not fit in memory, and the alphabet is not known until all have been
seen. So each batch shrinks at once to a `Block` of provisional uint16 codes: j for a run of 2**j
zeros, and ZERO_CODE + value for any other coefficient.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.tokenizer import dct
from robomix.tokenizer.arrays import Array, Packed, as_chunks, check_scale, padded_width, tiles
from robomix.tokenizer.vocabulary import spell

RUNGS = 13
ZERO_CODE = 2**15
LARGEST_VALUE = ZERO_CODE - RUNGS

_CODES = np.arange(2**16, dtype=np.int32)
_BLOCK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Block:
    """Distinct quantized chunks, with runs of zeros folded."""

    codes: Array  # uint16, all chunks end to end
    lengths: Array  # (n,) codes in each chunk
    counts: Array  # (n,) how often each chunk occurs
    lowest: int  # the extreme coefficients
    highest: int
    longest_rung: int  # the largest j for which a run of 2**j zeros occurs
    chunk_size: int
    scale: float

    def mean_bits(self) -> float:
        """Estimate the bits of information in a chunk. Its token count is roughly proportional."""
        values = np.where(self.codes < RUNGS, 0, np.abs(self.codes.astype(np.int64) - ZERO_CODE))
        weights = np.repeat(self.counts, self.lengths)
        return float((np.log2(1 + values) * weights).sum() / self.counts.sum())

    def extremes(self) -> "Block":
        """A copy with the range of coefficients but no chunks.

        A fit gives ids to that range, and learns no merges from it.
        """
        emptied = {name: getattr(self, name)[:0].copy() for name in ("codes", "lengths", "counts")}
        return replace(self, **emptied, longest_rung=0)


def quantize_block(
    chunks: object, scale: float, counts: object = None, *, width: int | None = None
) -> Block:
    """Prepare normalized (n, chunk, dims) `chunks` for `Tokenizer.fit_blocks`.

    `counts` says how many times each chunk was drawn. `width` pads the dims with zeros.
    A block is small and can be pickled, so workers may make blocks for one process to fit on.

    >>> blocks = [quantize_block(chunks, scale=10) for chunks in batches]
    >>> tokenizer = Tokenizer.fit_blocks(blocks, vocab_size=2048, scale=10)
    """
    array = as_chunks(chunks)
    scale = check_scale(scale)
    width = padded_width(array, width)
    draws = _check_counts(counts, len(array))
    if not draws.all():
        array, draws = array[draws > 0], draws[draws > 0]
    parts, lowest, highest = [], 0, 0
    for rows in tiles(len(array), array.shape[1] * width):
        values = dct.quantize(array[rows], scale, rows.start)
        lowest, highest = min(lowest, int(values.min())), max(highest, int(values.max()))
        # Such values fit no vocabulary. The fit says so, once it knows the size that all need.
        if max(-lowest, highest) < LARGEST_VALUE:
            spelled = spell(values, width, _CODES, -ZERO_CODE, _CODES[:RUNGS])
            parts.append(Packed.of(spelled.ids.copy(), spelled.offsets))
    codes, lengths, totals = _distinct(Packed.join(parts), draws)
    longest_rung = int(np.where(codes < RUNGS, codes, 0).max(initial=0))
    return Block(codes, lengths, totals, lowest, highest, longest_rung, array.shape[1], scale)


def batches(arrays: Any) -> Iterator[Array]:
    """Regroup one array, or any iterable of them, into (n, chunk, dims) arrays of a good size."""
    if hasattr(arrays, "shape") or not isinstance(arrays, Iterable):
        arrays = [arrays]
    waiting: dict[object, list[Array]] = {}
    for piece in _pieces(arrays):
        if len(piece) > 1:
            yield piece
            continue
        kind = (piece.shape, piece.dtype)
        waiting.setdefault(kind, []).append(piece)
        if len(waiting[kind]) * piece.size >= _BLOCK_VALUES:
            yield np.concatenate(waiting.pop(kind))
    yield from map(np.concatenate, waiting.values())


def _pieces(arrays: Iterable[object]) -> Iterator[Array]:
    seen = 0
    for chunks in map(as_chunks, arrays):
        step = max(1, _BLOCK_VALUES // (chunks.shape[1] * chunks.shape[2]))
        for start in range(0, len(chunks), step):
            piece = chunks[start : start + step]
            # Only here is a chunk's number in the whole input still known.
            dct.require_finite(piece, range(seen, seen + len(piece)))
            seen += len(piece)
            # A generator may refill the array that it yielded while a thread still reads it.
            yield piece if isinstance(arrays, list | tuple) else piece.copy()


def _check_counts(counts: object, chunks: int) -> Array:
    draws = np.ones(chunks, np.int64) if counts is None else np.asarray(counts)
    whole = draws.dtype.kind in "iu" or not draws.size
    if draws.shape != (chunks,) or not whole or ((draws < 0) | (draws > limits.TOTAL_CHUNKS)).any():
        raise ConfigError(
            f"counts must be {chunks:,} whole numbers from 0 to {limits.TOTAL_CHUNKS:,}, "
            "one for each chunk."
        )
    return draws.astype(np.int64)


def _distinct(spelled: Packed, draws: Array) -> tuple[Array, Array, Array]:
    """The codes, lengths and summed draws of the distinct sequences."""
    data = spelled.ids.tobytes()
    totals: dict[bytes, int] = {}
    bounds = pairwise((2 * spelled.offsets).tolist())
    for (start, stop), count in zip(bounds, draws.tolist(), strict=False):
        sequence = data[start:stop]
        totals[sequence] = totals.get(sequence, 0) + count
    lengths = np.fromiter(map(len, totals), np.int64) // 2
    return (
        np.frombuffer(b"".join(totals), np.uint16),
        lengths,
        np.fromiter(totals.values(), np.int64),
    )
