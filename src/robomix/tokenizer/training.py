"""Fitting a vocabulary: the alphabet, the ladder of zeros, then the commonest pair each time."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from robomix import limits, progress
from robomix.engine import thread_count
from robomix.errors import ConfigError
from robomix.tokenizer.arrays import Array
from robomix.tokenizer.blocks import LARGEST_VALUE, ZERO_CODE, Block
from robomix.tokenizer.corpus import Corpus
from robomix.tokenizer.pairs import PairCounts
from robomix.tokenizer.vocabulary import Vocabulary

_SPARE_IDS_PER_HEADROOM = 40


def fit_vocabulary(source: Iterable[Block], vocab_size: int, scale: float) -> Vocabulary:
    """The vocabulary for these blocks, whatever their order, their sizes or the thread count."""
    blocks = [block for block in source if len(block.counts) or block.lowest or block.highest]
    if not blocks:
        raise ConfigError("There are no chunks to fit a tokenizer on.")
    if others := {block.scale for block in blocks} - {scale}:
        raise ConfigError(f"A block was quantized at scale {others.pop()}, not at {scale}.")
    rungs = max(block.longest_rung for block in blocks)
    lowest, highest = _alphabet(blocks, scale, vocab_size, rungs)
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


def _alphabet(blocks: list[Block], scale: float, vocab_size: int, rungs: int) -> tuple[int, int]:
    """The extreme coefficients that get an id."""
    # The DCT is orthonormal, so no coefficient of a chunk within [-1, 1] exceeds sqrt(steps).
    reach = math.ceil(scale * math.sqrt(max(block.chunk_size for block in blocks)))
    lowest = min(-reach, *(block.lowest for block in blocks))
    highest = max(reach, *(block.highest for block in blocks))
    needed = highest - lowest + 1 + rungs
    _require_room(vocab_size, needed, lowest, highest)
    # New episodes go a little past the fitted ones. Each id spent on that is a merge less.
    spare = (vocab_size - needed) // _SPARE_IDS_PER_HEADROOM
    return lowest - min(-lowest // 2, spare), highest + min(highest // 2, spare)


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
    threads = thread_count()
    corpus = Corpus(blocks, symbol_of_code, vocab_size, threads)
    pairs = PairCounts(vocab_size)
    for neighbours in corpus.first_pairs(symbols):
        pairs.add(neighbours)
    with ThreadPoolExecutor(threads) as pool:
        while pairs.symbols < vocab_size and (pair := pairs.pop()):
            pairs.add_merged(*pair, corpus.merge(*pair, pairs.symbols, pool))
            yield pair
