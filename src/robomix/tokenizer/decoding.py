"""From ids back to chunks. Ids that are not exactly one chunk are refused, or repaired aloud."""

import numpy as np

from robomix.errors import TokenError, listing, warn
from robomix.tokenizer import dct
from robomix.tokenizer.arrays import Array, map_tiles
from robomix.tokenizer.packed import Packed, offsets_of
from robomix.tokenizer.vocabulary import Vocabulary


def decode(
    packed: Packed, vocabulary: Vocabulary, scale: float, shape: tuple[int, int], repair: bool
) -> Array:
    """The float64 chunks (n, *shape) of `packed`."""
    size = shape[0] * shape[1]
    known, unknown = known_ids(packed, vocabulary)
    sizes = vocabulary.sizes(known)
    faulty = (sizes != size) | (unknown > 0)
    if faulty.any():
        faults = [_fault(row, sizes[row], unknown[row]) for row in np.flatnonzero(faulty).tolist()]
        problem = (
            f"{len(faults)} of {len(packed)} samples are not one chunk of {shape[0]} x {shape[1]} "
            f"= {size} coefficients: {listing(faults)}."
        )
        if not repair:
            raise TokenError(f"{problem} Check chunk_size and action_dim, or pass repair=True.")
        warn(f"{problem} Repaired by dropping unknown ids, then cutting or padding with zeros.")
    chunks = np.empty((len(packed), *shape))

    def restore(rows: slice) -> None:
        if faulty[rows].any():
            coefficients = _expand_repaired(known[rows], vocabulary, size)
        else:
            coefficients = vocabulary.expand(known[rows])
        dct.restore(coefficients.reshape(-1, *shape), scale, chunks[rows])

    map_tiles(restore, len(packed), size)
    return chunks


def known_ids(packed: Packed, vocabulary: Vocabulary) -> tuple[Packed, Array]:
    """`packed` without the ids that stand for nothing, and how many each sequence lost."""
    ids = packed.ids
    known = vocabulary.is_used.take(ids, mode="clip") & (ids >= 0) & (ids < len(vocabulary.tokens))
    if known.all():
        ids, offsets = np.require(ids, np.int32, ["C", "A", "W"]), packed.offsets
    else:
        ids, offsets = ids[known].astype(np.int32), offsets_of(known)[packed.offsets]
    kept = Packed.of(ids, offsets)
    return kept, packed.lengths - kept.lengths


def _fault(row: int, size: int, unknown: int) -> str:
    if unknown:
        return f"sample {row} has {unknown} id{'s' * int(unknown > 1)} outside the vocabulary"
    return f"sample {row} has {size if size >= 0 else 'a broken coefficient'}"


def _expand_repaired(packed: Packed, vocabulary: Vocabulary, size: int) -> Array:
    coefficients = np.zeros((len(packed), size), np.int32)
    for row in range(len(packed)):
        values = vocabulary.expand(packed[row : row + 1])[:size]
        coefficients[row, : len(values)] = values
    return coefficients
