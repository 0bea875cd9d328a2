"""A BPE vocabulary with one character for each coefficient: `chr(value - min_token)`."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numba import njit

from robomix.tokenizer import runs
from robomix.tokenizer.arrays import Array
from robomix.tokenizer.merging import Merges
from robomix.tokenizer.packed import Packed, offsets_of


@dataclass(frozen=True)
class Vocabulary:
    """Turns integer coefficients into ids and back. Its tables are built on first use."""

    tokens: tuple[str, ...]  # by id; empty for an unused id
    merges: tuple[tuple[int, int], ...]  # pairs of ids, in order of rank
    min_token: int

    byte_level: ClassVar[bool] = False

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.tokens, self.merges, self.min_token)

    @cached_property
    def encodable(self) -> Array:
        """The coefficients that have ids, in rising order."""
        letters = [ord(token) for token in self.tokens if len(token) == 1]
        return np.sort(np.array(letters, np.int32)) + self.min_token

    @cached_property
    def token_lengths(self) -> Array:
        """How many coefficients each id stands for."""
        return np.diff(self._units.offsets)

    def encode(self, coefficients: Array, width: int) -> Packed:
        """The ids of encodable (n, frequency, dims) coefficients, zero-padded to `width`."""
        symbols = runs.spell(coefficients, width, self._letter_ids, self.min_token, self._ladder)
        return self._merges.apply(symbols)

    def sizes(self, packed: Packed) -> Array:
        """How many coefficients each sequence of known ids stands for, or -1 if not whole ones."""
        return np.diff(offsets_of(self.token_lengths[packed.ids])[packed.offsets])

    def expand(self, packed: Packed) -> Array:
        """The int32 coefficients of all sequences, end to end."""
        table = self._units
        out = np.empty(self.token_lengths[packed.ids].sum(), np.int32)
        _expand(packed.ids, table.ids, table.offsets, out)
        return out

    def coefficients(self, token: int) -> Array:
        """The coefficients that one id stands for."""
        return self._units[token : token + 1].ids

    @cached_property
    def is_used(self) -> Array:
        """For each id, whether it stands for anything."""
        return np.array([bool(token) for token in self.tokens])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens) if token}

    @cached_property
    def _merges(self) -> Merges:
        tokens = self.tokens
        return Merges([(a, b, self._ids[tokens[a] + tokens[b]]) for a, b in self.merges])

    @cached_property
    def _units(self) -> Packed:
        values = code_points("".join(self.tokens)) + self.min_token
        return Packed.of(values, offsets_of([len(token) for token in self.tokens]))

    @cached_property
    def _letter_ids(self) -> Array:
        letters = range(self.encodable[-1] - self.min_token + 1)
        return np.array([self._ids.get(chr(letter), 0) for letter in letters], np.int32)

    @cached_property
    def _ladder(self) -> Array:
        """The ids for 1, 2, 4... zeros, as far as the very first merges make them."""
        ladder = [self._ids[chr(-self.min_token)]]
        for pair in self.merges:
            if pair != (ladder[-1], ladder[-1]):
                break
            ladder.append(self._ids[2 * self.tokens[ladder[-1]]])
        return np.array(ladder, np.int32)


def code_points(text: str) -> Array:
    """The characters of `text` as int32."""
    return np.frombuffer(text.encode("utf-32-le"), "<i4")


def text_of(points: Array) -> str:
    """The inverse of `code_points`."""
    return points.astype("<i4").tobytes().decode("utf-32-le")


@njit(cache=True, nogil=True)
def _expand(ids: Array, values: Array, offsets: Array, out: Array) -> None:
    end = 0
    for token in ids:
        start, size = offsets[token], offsets[token + 1] - offsets[token]
        for at in range(size):
            out[np.uint64(end + at)] = values[np.uint64(start + at)]
        end += size
