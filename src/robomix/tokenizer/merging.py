"""Applying a list of merges as every BPE encoder does: lowest rank first, then leftmost first.

Each position keeps the rank of the pair that starts there, and a bitset holds the ranks that have
come up. A merge only makes pairs of higher rank, so one sweep over the bitset does it all.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from robomix.tokenizer.arrays import Array
from robomix.tokenizer.intrinsics import LANES, equal_mask, lowest_bit
from robomix.tokenizer.packed import Packed

KEY, RANK = range(2)

_EMPTY = 2**32 - 1
_SLOTS_PER_MERGE = 16
_MIXER = 0x9E3779B1
# Stands at both ends of a sequence. It is no id, so no rule matches it.
_EDGE = 2**15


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


@njit(cache=True, nogil=True)
def _slot(slots: Array, left: int, right: int) -> np.uint32:
    """Where the pair is in the hash table, or the empty slot where it would go."""
    key = np.int64(left) << 16 | right
    slot = np.uint32((key * _MIXER >> 16) & (len(slots) - 1))
    # One test for both endings: a branch on which it was could not be predicted.
    while min(slots[slot, KEY] ^ key, slots[slot, KEY] ^ _EMPTY):
        slot = np.uint32((slot + 1) & (len(slots) - 1))
    return slot


@njit(cache=True, nogil=True)
def _fill(slots: Array, rules: Array) -> None:
    for rank in range(len(rules)):
        slot = _slot(slots, rules[rank, 0], rules[rank, 1])
        slots[slot, KEY], slots[slot, RANK] = rules[rank, 0] << 16 | rules[rank, 1], rank


@njit(cache=True, nogil=True)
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
