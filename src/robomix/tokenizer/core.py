"""`Tokenizer`: from normalized action chunks to token ids, and back.

Encoding takes the DCT of each dimension over time, then scales and rounds it (`dct`). The integers,
lowest frequency first, are then turned into ids (`vocabulary`, or `short`). The *alphabet* is the
range of integers that have an id. No data is lost silently: a coefficient outside the alphabet, or
ids that are not exactly one chunk, raise an error unless the caller asks to clip or repair them.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from robomix.base import limits
from robomix.base.errors import TokenError, listing, warn
from robomix.base.properties import cached_property
from robomix.engine import LocalEngine
from robomix.tokenizer import dct, saving, short
from robomix.tokenizer.arrays import (
    Array,
    Packed,
    as_chunks,
    check_scale,
    check_shape,
    map_tiles,
    offsets_of,
    padded_width,
)
from robomix.tokenizer.blocks import Block, batches, quantize_block
from robomix.tokenizer.fitting import fit_vocabulary
from robomix.tokenizer.vocabulary import Vocabulary


class Tokenizer:
    """Turns chunks of normalized actions into FAST token ids, and back.

    Create one with `fit` or `load`. It is immutable, so threads and forked processes can share it.

    >>> tokenizer = Tokenizer.fit(chunks)                   # (n, 50, 7), within about [-1, 1]
    >>> ids = tokenizer.encode(chunks[:2])                  # two lists of ints
    >>> tokenizer.decode(ids, chunk_size=50, action_dim=7)  # (2, 50, 7)
    """

    def __init__(self, contents: saving.Contents) -> None:
        self._contents = contents
        self._vocabulary = contents.vocabulary

    @classmethod
    def fit(
        cls, arrays: object, vocab_size: int = 2048, scale: float = 10, *, encoding: str = "nearest"
    ) -> "Tokenizer":
        """Fit a tokenizer on normalized action chunks.

        The result depends only on the chunks, and not on their order.

        >>> tokenizer = Tokenizer.fit(chunks, vocab_size=1024)  # chunks: (10_000, 50, 7)

        Args:
            arrays: one `(n, chunk, dims)` array, or an iterable of arrays whose shapes may differ.
                The values should lie within about [-1, 1].
            vocab_size: the number of token ids.
            scale: DCT coefficients are multiplied by this before rounding. A larger scale gives
                less error and more tokens.
            encoding: "nearest" rounds each coefficient to the nearest integer, as FAST does.
                "short" rounds it the other way where that saves enough tokens.

        Raises:
            ConfigError: if `vocab_size` cannot hold one id for each coefficient value. The message
                gives the size that is needed.
        """
        blocks = LocalEngine().map(partial(quantize_block, scale=scale), batches(arrays))
        return cls.fit_blocks(blocks, vocab_size, scale, encoding=encoding)

    @classmethod
    def fit_blocks(
        cls, blocks: Iterable[Block], vocab_size: int, scale: float, *, encoding: str = "nearest"
    ) -> "Tokenizer":
        """Like `fit`, but on blocks from `quantize_block`. Their order and sizes do not matter."""
        vocab_size = limits.whole_number("vocab_size", vocab_size, 1, limits.VOCAB_SIZE)
        scale, encoding = check_scale(scale), saving.check_encoding(encoding)
        return cls(saving.Contents(fit_vocabulary(blocks, vocab_size, scale), scale, encoding))

    @classmethod
    def load(cls, source: str | PathLike[str]) -> "Tokenizer":
        """Load a tokenizer that robomix or FAST saved. No code from the folder is run.

        >>> tokenizer = Tokenizer.load("physical-intelligence/fast")

        Args:
            source: a local folder, or the id of a model repository on the Hugging Face Hub.

        Raises:
            ConfigError: if there is no such folder or repository.
            DataError: if its files are damaged.
        """
        return cls(saving.read(source))

    def save(self, path: str | PathLike[str]) -> None:
        """Save to the folder `path`, in the format that transformers' `AutoProcessor` loads.

        The write is atomic, and the same tokenizer always gives the same bytes.
        """
        saving.write(Path(path), self._contents)

    @property
    def vocab_size(self) -> int:
        """The number of token ids. They run from 0 to `vocab_size - 1`."""
        return len(self._vocabulary.tokens)

    @property
    def scale(self) -> float:
        """Coefficients are rounded to multiples of 1 / scale."""
        return self._contents.scale

    @property
    def encoding(self) -> str:
        """How coefficients are rounded: "nearest" or "short". See `fit`."""
        return self._contents.encoding

    @property
    def min_token(self) -> int:
        """The lowest scaled coefficient that can be encoded."""
        return self._vocabulary.min_token

    @property
    def max_token(self) -> int:
        """The highest scaled coefficient that can be encoded."""
        return int(self._vocabulary.encodable[-1])

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides the ids."""
        return self._contents.fingerprint

    @property
    def token_lengths(self) -> Array:
        """How many coefficients each id stands for, `(vocab_size,)`.

        An id with length 0 should never be generated.
        """
        return self._vocabulary.token_lengths.copy()

    @property
    def token_values(self) -> Array:
        """The scaled coefficients of all ids, concatenated. Split them by `token_lengths`."""
        whole = np.flatnonzero(self._vocabulary.token_lengths)
        return self._vocabulary.expand(Packed.from_lists([whole.tolist()]))

    def encode(self, normalized: object) -> list[list[int]]:
        """Encode normalized action chunks as token ids.

        A chunk's ids do not depend on the other chunks in its batch. They decode to within `0.5 /
        scale` RMS in each dimension, or `1 / scale` with the "short" encoding.

        Args:
            normalized: a `(chunk, dims)` or `(n, chunk, dims)` array or tensor.

        Returns:
            One list of ids for each chunk. The lists differ in length.

        Raises:
            TokenError: for NaN or infinity, or a coefficient outside the range that has ids.
        """
        return self.encode_packed(normalized, clip=False).tolist()

    def encode_packed(self, normalized: object, *, clip: bool, width: int | None = None) -> Packed:
        """Like `encode`, but return flat arrays, which is faster for large batches.

        Args:
            normalized: a `(chunk, dims)` or `(n, chunk, dims)` array or tensor.
            clip: replace an out-of-range coefficient with the nearest encodable one, instead of
                raising. The result's `clipped` counts these for each chunk.
            width: pad the dimensions with zeros to this number.
        """
        chunks = as_chunks(normalized)
        width = padded_width(chunks, width)

        def encode(rows: slice) -> Packed:
            coefficients = dct.quantize(chunks[rows], self.scale, rows.start)
            clipped = self._clip_to_alphabet(coefficients, clip, rows.start)
            return replace(self._ids(chunks[rows], coefficients, width), clipped=clipped)

        return Packed.join(map_tiles(encode, len(chunks), chunks.shape[1] * width))

    def decode(
        self, ids: object, chunk_size: int = 50, action_dim: int = 7, *, repair: bool = False
    ) -> Array:
        """Decode token ids back to normalized action chunks.

        Args:
            ids: n sequences of ids, as lists, arrays or tensors. One flat sequence is one chunk.
            chunk_size: the number of steps in a chunk.
            action_dim: the number of dimensions that were encoded, including any padding.
            repair: accept sequences that are not exactly one chunk, with a warning that names them.
                Unknown ids are dropped, and the coefficients are cut or padded with zeros.

        Returns:
            float64 chunks, `(n, chunk_size, action_dim)`.

        Raises:
            TokenError: without `repair`, naming each sample whose ids are not exactly one chunk.
        """
        return self.decode_packed(Packed.from_lists(ids), chunk_size, action_dim, repair=repair)

    def decode_packed(
        self, packed: Packed, chunk_size: int, action_dim: int, *, repair: bool = False
    ) -> Array:
        """Like `decode`, for the result of `encode_packed`. `action_dim` includes any padding."""
        shape = check_shape(chunk_size, action_dim)
        return _decode(packed, self._vocabulary, self.scale, shape, repair)

    def __repr__(self) -> str:
        return (
            f"<Tokenizer vocab_size={self.vocab_size} scale={self.scale} "
            f"encoding={self.encoding} fingerprint={self.fingerprint[:12]}>"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._contents,)

    @cached_property
    def _trie(self) -> short.Trie:
        return short.build_trie(self._vocabulary)

    def _ids(self, chunks: Array, coefficients: Array, width: int) -> Packed:
        if self.encoding == "nearest":
            return self._vocabulary.encode(coefficients, width)
        exact = np.ascontiguousarray(dct.transform(chunks.astype(np.float64), self.scale))
        return short.encode(exact, coefficients, width, self._trie, self._vocabulary.encodable)

    def _clip_to_alphabet(self, coefficients: Array, clip: bool, first: int) -> Array:
        """Clip coefficients to the alphabet in place, or raise a `TokenError` if `clip` is off.

        Returns how many were clipped in each chunk. Errors number the chunks from `first`.
        """
        alphabet = self._vocabulary.encodable
        low, high = int(coefficients.min()), int(coefficients.max())
        if alphabet.searchsorted(high, "right") - alphabet.searchsorted(low) == high - low + 1:
            return np.zeros(len(coefficients), np.int64)
        outside = ~np.isin(coefficients, alphabet)
        if outside.any() and not clip:
            row, frequency, dim = np.argwhere(outside)[0]
            value = coefficients[row, frequency, dim]
            gaps = ", with gaps" if self.min_token <= value <= self.max_token else ""
            raise TokenError(
                f"Chunk {first + row}, dimension {dim}, frequency {frequency}: the coefficient "
                f"{value} is outside the alphabet, the range that this tokenizer can encode "
                f"({self.min_token} to {self.max_token}{gaps}). Normalize the actions in the same "
                "way as for the fit, or fit on data that covers this range."
            )
        midpoints = (alphabet[:-1] + alphabet[1:]) / 2
        coefficients[outside] = alphabet[midpoints.searchsorted(coefficients[outside])]
        return outside.sum(axis=(1, 2))


def _decode(
    packed: Packed, vocabulary: Vocabulary, scale: float, shape: tuple[int, int], repair: bool
) -> Array:
    """The float64 chunks (n, *shape) of `packed`."""
    size = shape[0] * shape[1]
    known, unknown = known_ids(packed, vocabulary)
    sizes = vocabulary.sizes(known)
    faulty = (sizes != size) | (unknown > 0)
    if faulty.any():
        faults = [
            _describe_bad_sample(row, sizes[row], unknown[row])
            for row in np.flatnonzero(faulty).tolist()
        ]
        problem = (
            f"{len(faults)} of {len(packed)} samples are not one chunk of {shape[0]} x {shape[1]} "
            f"= {size} coefficients: {listing(faults)}."
        )
        if not repair:
            raise TokenError(f"{problem} Check chunk_size and action_dim, or pass repair=True.")
        warn(
            f"{problem} Repaired by dropping unknown ids, then cutting or padding with zeros.",
            "repaired_tokens",
        )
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


def _describe_bad_sample(row: int, size: int, unknown: int) -> str:
    if unknown:
        noun = "ids" if unknown > 1 else "id"
        return f"sample {row} has {unknown} {noun} outside the vocabulary"
    if size < 0:
        return f"sample {row} has a broken coefficient"
    return f"sample {row} has {size}"


def _expand_repaired(packed: Packed, vocabulary: Vocabulary, size: int) -> Array:
    coefficients = np.zeros((len(packed), size), np.int32)
    for row in range(len(packed)):
        values = vocabulary.expand(packed[row : row + 1])[:size]
        coefficients[row, : len(values)] = values
    return coefficients
