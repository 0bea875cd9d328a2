"""How often each pair of symbols occurs, in memory that grows with the pairs that exist.

A pair belongs to its newer symbol, its *owner*. All of an owner's pairs appear at the moment it
is made, and their counts only fall afterwards. So they are stored once, in order, and an owner's
last known maximum is an upper bound that rarely needs checking.
"""

import numpy as np
from numba import njit

from robomix.tokenizer.arrays import Array

# A key is the pair's other symbol, plus this if that symbol comes after the owner.
_AFTER = 2**15


class PairCounts:
    """Counts for symbols that are added in order of id."""

    def __init__(self, vocab_size: int) -> None:
        self._keys = np.zeros(2**16, np.uint16)
        self._counts = np.zeros(2**16, np.int64)
        self._starts = np.zeros(vocab_size + 1, np.int64)
        self._bounds = np.zeros(vocab_size, np.int64)
        self.symbols = 0

    def add(self, neighbours: Array) -> None:
        """Add the next symbol, with how often each symbol stands before and after it, (2, n)."""
        while self._starts[self.symbols] + neighbours.size > len(self._keys):
            self._keys = np.resize(self._keys, 2 * len(self._keys))
            self._counts = np.resize(self._counts, len(self._keys))
        _append(self._keys, self._counts, self._starts, self._bounds, self.symbols, neighbours)
        self.symbols += 1

    def add_merged(self, left: int, right: int, neighbours: Array) -> None:
        """Add the symbol that replaced `left, right`, and uncount the pairs that it broke."""
        _uncount(self._keys, self._counts, self._starts, left, right, self.symbols, neighbours)
        # Where two replacements touch, the first saw `left` after it, which the second then took.
        neighbours[1, left] -= neighbours[0, self.symbols]
        self.add(neighbours)

    def pop(self) -> tuple[int, int] | None:
        """Remove the commonest pair that occurs at least twice. Older symbols win a tie."""
        while True:
            owner = int(self._bounds.argmax())
            if self._bounds[owner] < 2:
                return None
            start, stop = self._starts[owner : owner + 2]
            best = start + self._counts[start:stop].argmax()
            if self._counts[best] == self._bounds[owner]:
                self._counts[best] = 0
                key = int(self._keys[best])
                return (owner, key - _AFTER) if key >= _AFTER else (key, owner)
            self._bounds[owner] = self._counts[best]


@njit(cache=True, nogil=True)
def _append(
    keys: Array, counts: Array, starts: Array, bounds: Array, owner: int, neighbours: Array
) -> None:
    end = starts[owner]
    for side in range(2):
        for other in range(owner + 1):
            if neighbours[side, other] >= 2:  # A rarer pair can never be chosen.
                keys[end], counts[end] = side * _AFTER + other, neighbours[side, other]
                bounds[owner] = max(bounds[owner], counts[end])
                end += 1
    starts[owner + 1] = end


@njit(cache=True, nogil=True)
def _uncount(
    keys: Array, counts: Array, starts: Array, left: int, right: int, new: int, neighbours: Array
) -> None:
    for side in range(2):
        for other in range(new):
            if not neighbours[side, other]:
                continue
            first, second = (right, other) if side else (other, left)
            owner, key = (first, _AFTER + second) if first > second else (second, first)
            low, size = starts[owner], starts[owner + 1] - starts[owner]
            while size > 1:
                low += size // 2 * (keys[low + size // 2] <= key)
                size -= size // 2
            if size and keys[low] == key:
                counts[low] -= neighbours[side, other]
