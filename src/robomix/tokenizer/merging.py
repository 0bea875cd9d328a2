"""Applying a list of merges as every BPE encoder does: lowest rank first, then leftmost first."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from robomix.tokenizer.arrays import Array
from robomix.tokenizer.intrinsics import lowest_bit
from robomix.tokenizer.packed import Packed

LEFT, RIGHT, MADE = range(3)

_SLOTS_PER_MERGE = 16
_MIXER = 0x9E3779B1
_EDGE = 2**15


class Merges:
    """Rules `(left, right, made)` in order of rank. A rule uses only what earlier ones made."""

    def __init__(self, rules: Sequence[tuple[int, int, int]]) -> None:
        self._rules = np.array(rules, np.int32).reshape(-1, 3)
        size = 1 << (_SLOTS_PER_MERGE * len(rules)).bit_length()
        self._slots = np.full((size, 2), -1, np.int32)
        _fill(self._slots, self._rules)

    def apply(self, symbols: Packed) -> Packed:
        """Merge within each sequence of `symbols`."""
        ids = np.empty(len(symbols.ids), np.int32)
        offsets = np.zeros(len(symbols.offsets), np.int64)
        longest = int(symbols.lengths.max(initial=0))
        _apply(symbols.ids, symbols.offsets, longest, self._rules, self._slots, ids, offsets)
        return Packed.of(ids[: offsets[-1]].copy(), offsets)


@njit(cache=True, nogil=True)
def _key(left: int, right: int) -> int:
    return np.int64(left) << 16 | right


@njit(cache=True, nogil=True)
def _slot(slots: Array, key: int) -> int:
    """Where `key` is in the hash table, or the empty place where it would go."""
    slot = (key * _MIXER >> 16) & (len(slots) - 1)
    while (slots[slot, 0] != key) & (slots[slot, 0] >= 0):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@njit(cache=True, nogil=True)
def _fill(slots: Array, rules: Array) -> None:
    for rank in range(len(rules)):
        key = _key(rules[rank, LEFT], rules[rank, RIGHT])
        slot = _slot(slots, key)
        slots[slot, 0], slots[slot, 1] = key, rank


@njit(cache=True, nogil=True)
def _apply(
    symbols: Array, bounds: Array, longest: int, rules: Array, slots: Array, ids: Array, ends: Array
) -> None:
    none = len(rules)
    value = np.empty(longest + 2, np.int32)
    before = np.empty(longest + 2, np.uint32)
    after = np.empty(longest + 2, np.uint32)
    heads = np.zeros(none + 1, np.uint32)
    waiting = np.zeros(none // 64 + 1, np.int64)
    queue = np.empty((3 * longest + 4, 2), np.uint32)
    end = 0

    def push(entry, at, left, right):
        rank = slots[np.uint64(_slot(slots, _key(left, right))), 1]
        rank = np.uint32(none if rank < 0 else rank)
        queue[entry, 0], queue[entry, 1] = at, heads[rank]
        heads[rank] = entry
        waiting[rank >> 6] |= (rank != none) << (rank & 63)

    for row in range(len(bounds) - 1):
        size = bounds[row + 1] - bounds[row]
        value[0] = value[size + 1] = _EDGE
        for at in range(size):
            value[at + 1] = symbols[bounds[row] + at]
        for at in range(size + 1):
            after[at], before[at + 1] = at + 1, at
        for at in range(1, size):
            push(at, at, value[at], value[at + 1])
        entries = size + 1
        for word in range(len(waiting)):
            while waiting[word]:
                rank = 64 * word + lowest_bit(waiting[word])
                at, following = queue[heads[rank], 0], queue[heads[rank], 1]
                left, right, made = rules[rank, LEFT], rules[rank, RIGHT], rules[rank, MADE]
                valid = (value[at] == left) & (value[after[at]] == right)
                if valid & (left == right) & (value[before[at]] == left):
                    while value[before[at]] == left:
                        at = before[at]
                else:
                    heads[rank] = following
                    waiting[word] ^= (following == 0) << (rank & 63)
                while valid:
                    gone = after[at]
                    beyond = after[gone]
                    value[at], value[gone] = made, -1
                    after[at], before[beyond] = beyond, at
                    push(entries, before[at], value[before[at]], made)
                    push(entries + 1, at, made, value[beyond])
                    entries += 2
                    at = beyond
                    valid = value[at] == left and value[after[at]] == right
        at = after[0]
        while at <= size:
            ids[end] = value[at]
            end, at = end + 1, after[at]
        ends[row + 1] = end
