"""The sequences that a fit rewrites, merge by merge.

A merge touches few rows, so the work is in finding them. Each symbol has a bitmap of the rows
that may hold it. Only rows in both symbols' bitmaps are searched, 64 positions at a time.
"""

from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from robomix.base.jit import kernel
from robomix.tokenizer.arrays import Array, offsets_of
from robomix.tokenizer.blocks import Block
from robomix.tokenizer.intrinsics import (
    LANES,
    equal_mask,
    first_bits,
    lowest_bit,
    prefetch,
    shift_left,
)

START, END, WEIGHT = range(3)

# Beyond this many symbols, several share a bitmap. That costs some searching, but no memory.
_BITMAPS = 4096
_PAIR_TABLE_SIZE = 2**22
# Waking another thread takes as long as searching this many rows.
_ROWS_WORTH_A_THREAD = 3000
_BATCH = 1024
_AHEAD = 8


class Corpus:
    """The fit's training sequences, as weighted rows of symbols that `merge` rewrites in place.

    Threads divide the rows and only add up integers, so the thread count never changes a result.
    """

    def __init__(
        self, blocks: list[Block], symbol_of_code: Array, vocab_size: int, threads: int
    ) -> None:
        """Copy the rows from `blocks`, emptying that list so that the data is never held twice."""
        offsets = offsets_of(np.concatenate([block.lengths for block in blocks]))
        weights = np.concatenate([block.counts for block in blocks])
        self._rows = np.stack([offsets[:-1], offsets[1:], weights], axis=1)
        self._symbols = np.zeros(offsets[-1] + LANES + 1, np.uint16)
        end = int(offsets[-1])
        while blocks:
            codes = blocks.pop().codes
            symbol_of_code.take(codes, out=self._symbols[end - len(codes) : end], mode="clip")
            end -= len(codes)
        words = -(-len(weights) // 64)
        self._bitmaps = np.zeros((min(vocab_size, _BITMAPS), words), np.int64)
        self._threads = threads
        self._searched = len(weights)

    def first_pairs(self, symbols: int) -> Iterator[Array]:
        """Index the rows, and yield each initial symbol's neighbour counts, `(2, symbols)`."""
        band = max(1, _PAIR_TABLE_SIZE // (2 * symbols))
        for lowest in range(0, symbols, band):
            table = np.zeros((min(band, symbols - lowest), 2, symbols), np.int64)
            _count_pairs(self._symbols, self._rows, self._bitmaps, lowest, table)
            yield from table

    def merge(self, left: int, right: int, new: int, pool: Executor) -> Array:
        """Replace each `left, right` with `new`, from left to right.

        Returns (2, new + 1): how often each symbol stood before, and after, a replacement.
        """
        parts = max(1, min(self._threads, self._searched // _ROWS_WORTH_A_THREAD))
        words = self._bitmaps.shape[1]
        neighbours = np.zeros((parts, 2, new + 1), np.int64)

        def run(part: int) -> int:
            arrays = self._symbols, self._rows, self._bitmaps, neighbours[part]
            share = words * part // parts, words * (part + 1) // parts
            return _merge(*arrays, left, right, new, *share)

        others = [pool.submit(run, part) for part in range(1, parts)]
        searched = run(0) + sum(other.result() for other in others)
        # Recent merges predict the next one's work.
        self._searched = (3 * self._searched + searched) // 4
        return neighbours.sum(axis=0) if others else neighbours[0]


@kernel
def _count_pairs(symbols: Array, rows: Array, bitmaps: Array, lowest: int, table: Array) -> None:
    """Fill the bitmaps, and count the pairs whose larger symbol is in the table's band."""
    for row in range(len(rows)):
        start, end, weight = rows[row, START], rows[row, END], rows[row, WEIGHT]
        for at in range(start, end):
            bitmaps[symbols[at] & (_BITMAPS - 1), row >> 6] |= 1 << (row & 63)
        for at in range(start, end - 1):
            left, right = symbols[at], symbols[at + 1]
            owner = max(left, right) - lowest
            if 0 <= owner < len(table):
                table[owner, np.uint8(left > right), min(left, right)] += weight


@kernel
def _merge(
    symbols: Array,
    rows: Array,
    bitmaps: Array,
    neighbours: Array,
    left: int,
    right: int,
    new: int,
    word: int,
    last_word: int,
) -> int:
    """Merge in the rows of the given bitmap words. Returns how many rows were searched."""
    has_left, has_right = bitmaps[left % _BITMAPS], bitmaps[right % _BITMAPS]
    has_new = bitmaps[new % _BITMAPS]
    batch = np.zeros(_BATCH + 64 + 2 * _AHEAD, np.uint32)
    searched = 0
    while word < last_word:
        size = 0
        while word < last_word and size < _BATCH:
            both = has_left[word] & has_right[word]
            while both:
                batch[size] = 64 * word + lowest_bit(both)
                size, both = size + 1, both & (both - 1)
            word += 1
        for at in range(size):
            # A large corpus does not fit the cache, so ask for later rows while searching this one.
            prefetch(rows, 3 * batch[at + 2 * _AHEAD])
            for line in range(3):
                prefetch(symbols, rows[batch[at + _AHEAD], START] + 32 * line)
            row = batch[at]
            lefts, rights, pairs = _search_row(
                symbols, rows[row, START], rows[row, END], left, right
            )
            if pairs:
                rows[row, END] = _replace(symbols, rows, row, neighbours, left, right, new)
                has_new[row >> 6] |= 1 << (row & 63)
            if new < _BITMAPS:  # Until bitmaps are shared, a row without the symbol can leave it.
                has_left[row >> 6] &= ~(np.int64(lefts == 0) << (row & 63))
                has_right[row >> 6] &= ~(np.int64(rights == 0) << (row & 63))
        searched += size
    return searched


@kernel
def _search_row(
    symbols: Array, start: int, end: int, left: int, right: int
) -> tuple[int, int, int]:
    """Three numbers that are nonzero if the row holds `left`, `right`, and the pair of them."""
    lefts = rights = pairs = carry = 0
    for window in range(start, end, LANES):
        is_left = equal_mask(symbols, window, left) & first_bits(end - window)
        is_right = equal_mask(symbols, window, right) & first_bits(end - window)
        lefts, rights = lefts | is_left, rights | is_right
        pairs |= (is_left << 1 | carry) & is_right
        carry = (is_left >> (LANES - 1)) & 1
    return lefts, rights, pairs


@kernel
def _replace(
    symbols: Array, rows: Array, row: int, neighbours: Array, left: int, right: int, new: int
) -> int:
    """Merge within one row, and count the neighbours. Returns where the row now ends."""
    start, end, weight = rows[row, START], rows[row, END], rows[row, WEIGHT]
    found = _find(symbols, start, end, left, right)
    while found < end:
        if found > start:
            neighbours[0, symbols[found - 1]] += weight
        if found + 2 < end:
            neighbours[1, symbols[found + 2]] += weight
        following = _find(symbols, found + 2, end, left, right)
        symbols[found] = new
        shift_left(symbols, found + 1, end - found - 2)
        found, end = following - 1, end - 1
    return end


@kernel
def _find(symbols: Array, start: int, end: int, left: int, right: int) -> int:
    """The first position of `left, right` from `start` on, or `end`."""
    while start < end - 1:
        hits = equal_mask(symbols, start, left) & equal_mask(symbols, start + 1, right)
        if hits:
            found = start + lowest_bit(hits)
            return found if found < end - 1 else end
        start += LANES
    return end
