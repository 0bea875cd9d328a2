"""Between integer coefficients and token ids, by byte-pair encoding (BPE).

A token is a string with one character for each coefficient, `chr(value - min_token)`. Encoding
has two stages.

*Spelling.* Most coefficients are zero, and visiting them one by one would be most of the work. A
vocabulary that we fit therefore starts with a *ladder*: its first merges join two zeros, then two
such pairs, and so on, so that rung j stands for 2**j zeros. What those merges make of a run is
known in advance (the binary digits of its length, largest first), so the fit and the encoder both
start from there.

*Merging*, as every BPE encoder does it: lowest rank first, then leftmost first. Each position
keeps the rank of the pair that starts there, and a bitset holds the ranks that have come up. A
merge only makes pairs of higher rank, so one sweep over the bitset does it all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robomix.base.jit import kernel
from robomix.base.properties import cached_property
from robomix.tokenizer.arrays import Array, Packed, offsets_of
from robomix.tokenizer.intrinsics import LANES, equal_mask, highest_bit, lowest_bit, nonzero_mask

KEY, RANK = range(2)

_EMPTY = 2**32 - 1
_SLOTS_PER_MERGE = 16
_MIXER = 0x9E3779B1
# Stands at both ends of a sequence. It is no id, so no rule matches it.
_EDGE = 2**15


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
        symbols = spell(coefficients, width, self._letter_ids, self.min_token, self._ladder)
        return self._merges.apply(symbols)

    def sizes(self, packed: Packed) -> Array:
        """How many coefficients each sequence of known ids stands for; -1 if it splits one."""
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
    def _merges(self) -> "Merges":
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


@kernel
def _expand(ids: Array, values: Array, offsets: Array, out: Array) -> None:
    end = 0
    for token in ids:
        start, size = offsets[token], offsets[token + 1] - offsets[token]
        for at in range(size):
            out[np.uint64(end + at)] = values[np.uint64(start + at)]
        end += size


def spell(coefficients: Array, width: int, symbols: Array, lowest: int, ladder: Array) -> Packed:
    """Flatten (n, frequency, dims) coefficients, zero-padded to `width`, into uint16 symbols.

    A value becomes `symbols[value - lowest]`, and zeros become rungs from `ladder`.
    """
    count, steps, dims = coefficients.shape
    out = np.empty(count * steps * width, np.uint16)
    offsets = np.zeros(count + 1, np.int64)
    positions = (np.arange(steps)[:, None] * width + np.arange(dims)).ravel()
    _spell(coefficients.ravel(), positions, steps * width, symbols, lowest, ladder, out, offsets)
    return Packed.of(out[: offsets[-1]], offsets)


@kernel
def _spell(
    values: Array,
    positions: Array,
    length: int,
    symbols: Array,
    lowest: int,
    ladder: Array,
    out: Array,
    offsets: Array,
) -> None:
    size, end = len(positions), 0
    for row in range(len(offsets) - 1):
        spelled = 0
        for window in range(0, size, LANES):
            nonzero = nonzero_mask(values, row * size + window, size - window)
            while nonzero:
                at = window + lowest_bit(nonzero)
                nonzero &= nonzero - 1
                end = _spell_zeros(positions[at] - spelled, ladder, out, end)
                out[end] = symbols[values[row * size + at] - lowest]
                end, spelled = end + 1, positions[at] + 1
        end = _spell_zeros(length - spelled, ladder, out, end)
        offsets[row + 1] = end


@kernel
def _spell_zeros(run: int, ladder: Array, out: Array, end: int) -> int:
    top = len(ladder) - 1
    while run >> top:
        out[end] = ladder[top]
        end, run = end + 1, run - (1 << top)
    while run:
        rung = highest_bit(run)
        out[end] = ladder[rung]
        end, run = end + 1, run - (1 << rung)
    return end


class Merges:
    """Rules `(left, right, made)` in order of rank. A rule uses only what earlier ones made."""

    def __init__(self, rules: Sequence[tuple[int, int, int]]) -> None:
        table = np.array(rules, np.uint32).reshape(-1, 3)
        self._made = table[:, 2].copy()
        # A hash table from pair to rank. An empty slot holds a rank past the last.
        self._slots = np.empty((1 << (_SLOTS_PER_MERGE * len(rules)).bit_length(), 2), np.uint32)
        self._slots[:] = _EMPTY, len(rules)
        _fill(self._slots, table)

    def apply(self, symbols: Packed) -> Packed:
        """Merge within each sequence of `symbols`."""
        ids = np.empty(len(symbols.ids), np.int32)
        offsets = np.zeros(len(symbols.offsets), np.int64)
        room = int(symbols.lengths.max(initial=0)) + 2 + LANES
        value, before, after = np.empty((3, room), np.uint32)
        ranks = np.zeros(room, np.uint16)
        waiting = np.zeros(len(self._made) // 64 + 1, np.int64)
        scratch = value, before, after, ranks, waiting
        _apply(symbols.ids, symbols.offsets, self._slots, self._made, *scratch, ids, offsets)
        return Packed.of(ids[: offsets[-1]].copy(), offsets)


@kernel
def _slot(slots: Array, left: int, right: int) -> np.uint32:
    """Where the pair is in the hash table, or the empty slot where it would go."""
    key = np.int64(left) << 16 | right
    slot = np.uint32((key * _MIXER >> 16) & (len(slots) - 1))
    # One test for both endings: a branch on which it was could not be predicted.
    while min(slots[slot, KEY] ^ key, slots[slot, KEY] ^ _EMPTY):
        slot = np.uint32((slot + 1) & (len(slots) - 1))
    return slot


@kernel
def _fill(slots: Array, rules: Array) -> None:
    for rank in range(len(rules)):
        slot = _slot(slots, rules[rank, 0], rules[rank, 1])
        slots[slot, KEY], slots[slot, RANK] = rules[rank, 0] << 16 | rules[rank, 1], rank


@kernel
def _apply(
    symbols: Array,
    bounds: Array,
    slots: Array,
    made: Array,
    value: Array,
    before: Array,
    after: Array,
    ranks: Array,
    waiting: Array,
    ids: Array,
    offsets: Array,
) -> None:
    """`value`, `before` and `after` hold one sequence as a linked list, from position 1 on."""
    no_rank, end = len(made), 0

    def note_pair(at: int | np.uint32, left: int, right: int) -> None:
        rank = slots[_slot(slots, left, right), RANK]
        ranks[at] = rank
        waiting[rank >> 6] |= np.int64(rank != no_rank) << (rank & 63)

    def merge(at: np.uint32, new: int) -> None:
        gone = after[at]
        beyond = after[gone]
        value[at], ranks[gone] = new, no_rank
        after[at], before[beyond] = beyond, at
        note_pair(before[at], value[before[at]], new)
        note_pair(at, new, value[beyond])

    for row in range(len(bounds) - 1):
        start, size = bounds[row], bounds[row + 1] - bounds[row]
        value[0] = value[size + 1] = _EDGE
        for at in range(size):
            value[at + 1] = symbols[np.uint64(start + at)]
        for at in range(size + 1):
            after[at], before[at + 1] = at + 1, at
            note_pair(at, value[at], value[at + 1])
        ranks[size + 1 : size + 1 + LANES] = no_rank
        for word in range(len(waiting)):
            while waiting[word]:
                rank = 64 * word + lowest_bit(waiting[word])
                waiting[word] &= waiting[word] - 1
                for window in range(0, size, LANES):
                    hits = equal_mask(ranks, window, rank)
                    while hits:
                        hit = np.uint32(window + lowest_bit(hits))
                        hits &= hits - 1
                        if ranks[hit] == rank:  # In `a a a`, the first merge undoes the second.
                            merge(hit, made[rank])
        kept = after[0]
        while kept <= size:
            ids[np.uint64(end)] = value[kept]
            end, kept = end + 1, after[kept]
        offsets[row + 1] = end
