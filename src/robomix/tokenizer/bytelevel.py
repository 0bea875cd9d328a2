"""The vocabularies of FAST as published, which treat the coefficients' characters as text.

The text is cut into GPT-2's pieces, and merges run over each piece's UTF-8 bytes. One id may
therefore end in the middle of a coefficient.
"""

from functools import cache
from typing import Any

import numpy as np

from robomix.base.properties import cached_property
from robomix.tokenizer.arrays import Array, Packed, offsets_of
from robomix.tokenizer.vocabulary import Vocabulary, code_points, text_of

# The characters from here on are surrogates, which UTF-8 cannot hold.
CHARACTERS = 0xD800

_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class ByteVocabulary(Vocabulary):
    """A `Vocabulary` whose tokens are bytes, each written as a printable character."""

    byte_level = True

    @cached_property
    def encodable(self) -> Array:
        """The coefficients whose bytes all have ids. FAST silently drops the others."""
        data = np.frombuffer(text_of(np.arange(CHARACTERS)).encode(), np.uint8)
        starts = np.flatnonzero(data & 0xC0 != 0x80)
        complete = np.minimum.reduceat(self._byte_ids[data], starts) >= 0
        return (np.flatnonzero(complete) + self.min_token).astype(np.int32)

    @cached_property
    def token_lengths(self) -> Array:
        """How many coefficients each id stands for; 0 unless it is whole characters."""
        return np.array([max(0, _characters(data)) for data in self._bytes], np.int64)

    @cached_property
    def is_used(self) -> Array:
        return np.array([bool(data) for data in self._bytes])

    def encode(self, coefficients: Array, width: int) -> Packed:
        padded = np.pad(coefficients, ((0, 0), (0, 0), (0, width - coefficients.shape[2])))
        rows = [_splitter().findall(text_of(row - self.min_token)) for row in padded]
        pieces = [piece.encode() for row in rows for piece in row]
        # Most pieces are the same few runs of zeros, so each distinct one is merged once.
        distinct = list(dict.fromkeys(pieces))
        symbols = self._byte_ids[np.frombuffer(b"".join(distinct), np.uint8)]
        merged = self._merges.apply(Packed.of(symbols, offsets_of(list(map(len, distinct)))))
        ids_of = dict(zip(distinct, merged.tolist(), strict=True))
        flat = Packed.from_lists([ids_of[piece] for piece in pieces])
        return Packed.of(flat.ids, flat.offsets[offsets_of(list(map(len, rows)))])

    def sizes(self, packed: Packed) -> Array:
        return np.array([_characters(self._join(ids)) for ids in packed.tolist()], np.int64)

    def expand(self, packed: Packed) -> Array:
        """The int32 coefficients of all sequences, end to end. Broken characters are left out."""
        text = self._join(packed.ids.tolist()).decode(errors="ignore")
        return code_points(text) + self.min_token

    def _join(self, ids: list[int]) -> bytes:
        return b"".join(map(self._bytes.__getitem__, ids))

    @cached_property
    def _byte_ids(self) -> Array:
        return np.array([self._ids.get(letter, -1) for letter in _byte_letters()], np.int32)

    @cached_property
    def _bytes(self) -> list[bytes]:
        """The bytes of each token.

        FAST's fit also adds letters that stand for no byte. They are never emitted, and get b"".
        """
        letters = set(_byte_letters())
        table = {ord(letter): byte for byte, letter in enumerate(_byte_letters())}
        return [
            token.translate(table).encode("latin-1") if letters.issuperset(token) else b""
            for token in self.tokens
        ]


@cache
def _byte_letters() -> str:
    """GPT-2's letter for each byte: itself if printable, else the next one from U+0100 on."""
    spares = map(chr, range(256, 512))
    letters = map(chr, range(256))
    return "".join(c if c.isprintable() and c != " " else next(spares) for c in letters)


@cache
def _splitter() -> Any:
    import regex

    return regex.compile(_PIECES)


def _characters(data: bytes) -> int:
    """The number of characters in `data`, or -1 if it is not valid UTF-8."""
    try:
        return len(data.decode())
    except UnicodeDecodeError:
        return -1
