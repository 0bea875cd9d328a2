"""Fitting a vocabulary: first the alphabet, then runs of zeros, then the most frequent pairs.

All counts are integers and ties go to the older symbol, so the result depends on neither the order
of the chunks nor the number of threads. `vocabulary` explains the *ladder* of zeros and its rungs.
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from robomix.base import limits, progress
from robomix.base.errors import ConfigError
from robomix.base.jit import kernel
from robomix.engine import thread_count
from robomix.tokenizer.arrays import Array
from robomix.tokenizer.blocks import LARGEST_VALUE, ZERO_CODE, Block
from robomix.tokenizer.corpus import Corpus
from robomix.tokenizer.vocabulary import Vocabulary

_SPARE_IDS_PER_HEADROOM = 40

# In `PairCounts`, a key is the pair's other symbol, plus this if that comes after the owner.
_AFTER = 2**15


def fit_vocabulary(source: Iterable[Block], vocab_size: int, scale: float) -> Vocabulary:
    """The vocabulary for these blocks, whatever their order, their sizes or the thread count."""
    blocks = [block for block in source if len(block.counts) or block.lowest or block.highest]
    if not blocks:
        raise ConfigError("There are no chunks to fit a tokenizer on.")
    if others := {block.scale for block in blocks} - {scale}:
        raise ConfigError(
            f"A block was quantized at scale {others.pop()}, not at {scale}. Use the same scale "
            "for the blocks and the fit."
        )
    rungs = max(block.longest_rung for block in blocks)
    lowest, highest = alphabet_of(blocks, vocab_size)
    letters = highest - lowest + 1

    ladder = [-lowest, *range(letters, letters + rungs)]
    symbol_of_code = np.zeros(2**16, np.uint16)
    symbol_of_code[: len(ladder)] = ladder
    symbol_of_code[ZERO_CODE + lowest : ZERO_CODE + highest + 1] = np.arange(letters)
    merges = [(rung, rung) for rung in ladder[:-1]]
    learned = _learn(blocks, symbol_of_code, letters + rungs, vocab_size)
    merges += progress.track(learned, "Learning merges", vocab_size - letters - rungs)

    tokens = [chr(letter) for letter in range(letters)]
    for left, right in merges:
        tokens.append(tokens[left] + tokens[right])
    return Vocabulary(tuple(tokens + [""] * (vocab_size - len(tokens))), tuple(merges), lowest)


def alphabet_of(blocks: list[Block], vocab_size: int) -> tuple[int, int]:
    """The lowest and highest coefficient that get an id, including headroom for new data.

    Raises a `ConfigError` if `vocab_size` is too small for the coefficients in `blocks`.
    """
    scale = blocks[0].scale
    rungs = max(block.longest_rung for block in blocks)
    # The DCT is orthonormal, so no coefficient of a chunk within [-1, 1] exceeds sqrt(steps).
    reach = math.ceil(scale * math.sqrt(max(block.chunk_size for block in blocks)))
    lowest = min(-reach, *(block.lowest for block in blocks))
    highest = max(reach, *(block.highest for block in blocks))
    needed = highest - lowest + 1 + rungs
    _require_room(vocab_size, needed, lowest, highest)
    # New episodes go a little past the fitted ones. Each id spent on that is a merge less.
    spare = (vocab_size - needed) // _SPARE_IDS_PER_HEADROOM
    return lowest - min(-lowest // 2, spare), highest + min(highest // 2, spare)


def with_reach_of(scale: float, blocks: Iterable[Block], vocab_size: int) -> Iterator[Block]:
    """Yield `blocks`, then an empty block that widens the alphabet to its range at a lower `scale`.

    Headroom is a number of ids, so it covers less motion at a higher scale. Without the extra
    block, a higher scale would clip new episodes that the lower one can encode.
    """
    extremes = []
    for block in blocks:
        factor = block.scale / scale
        lowest, highest = math.floor(block.lowest / factor), math.ceil(block.highest / factor)
        extremes.append(replace(block.extremes(), lowest=lowest, highest=highest, scale=scale))
        yield block
    if extremes and factor > 1:
        lowest, highest = (round(end * factor) for end in alphabet_of(extremes, vocab_size))
        yield replace(block.extremes(), lowest=lowest, highest=highest)


def _require_room(vocab_size: int, needed: int, lowest: int, highest: int) -> None:
    span = f"The coefficients run from {lowest} to {highest}"
    if needed > limits.VOCAB_SIZE or max(-lowest, highest) >= LARGEST_VALUE:
        raise ConfigError(
            f"{span}, which needs a vocab_size of at least {needed}, and the limit is "
            f"{limits.VOCAB_SIZE}. Normalize the actions, or lower the scale."
        )
    if needed > vocab_size:
        raise ConfigError(
            f"vocab_size {vocab_size} is too small. {span}, which needs a vocab_size of at least "
            f"{needed}, and more to leave room for merges. Raise it, lower the scale, or check "
            "that the actions are normalized."
        )


def _learn(
    blocks: list[Block], symbol_of_code: Array, symbols: int, vocab_size: int
) -> Iterator[tuple[int, int]]:
    """Yield the (left, right) symbols of each BPE merge, most frequent pair first."""
    threads = thread_count()
    corpus = Corpus(blocks, symbol_of_code, vocab_size, threads)
    pairs = PairCounts(vocab_size)
    for neighbours in corpus.first_pairs(symbols):
        pairs.add(neighbours)
    with ThreadPoolExecutor(threads) as pool:
        while pairs.symbols < vocab_size:
            pair = pairs.pop()
            if pair is None:
                break
            neighbours = corpus.merge(*pair, pairs.symbols, pool)
            pairs.add_merged(*pair, neighbours)
            yield pair


class PairCounts:
    """How often each pair of symbols occurs, in memory that grows with the pairs that exist.

    A pair belongs to its newer symbol, its *owner*. All of an owner's pairs appear at the moment it
    is made, and their counts only fall afterwards. So they are stored once, in order, and an
    owner's last known maximum is an upper bound that rarely needs checking.
    """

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


@kernel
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


@kernel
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
