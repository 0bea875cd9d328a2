"""Which changes a key selects, and their amounts: what `numpy.random.default_rng(key)` draws.

Making one of NumPy's generators for each image, and asking it, holds the GIL for about as long as
the changes themselves take. So its seeding and its PCG64 are written out here. That also keeps a
seed's augmentation the same on every NumPy, which does not promise it.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from robomix.kernels import kernel

_Ints = NDArray[np.int64]
_Floats = NDArray[np.float64]
# The high and the low half of the state, the same of the increment, and an unused half of a draw.
_Generator = NDArray[np.uint64]

_HALF, _LOW = uint64(32), uint64(0xFFFFFFFF)
_MULTIPLIER = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)
_NO_SPARE = uint64(1 << 32)


@kernel
def draw_steps(
    keys: NDArray[np.uint64],
    slot: int,
    odds: _Floats,
    count: int,
    shuffles: bool,
    firsts: _Ints,
    ranges: _Floats,
) -> tuple[_Ints, _Floats]:
    """For each key, the steps of `count` transforms that are drawn by `odds` without replacement.

    Transform `t` has the steps from `firsts[t]` to `firsts[t + 1]`, each with a `(low, high)` in
    `ranges`. Returns `(keys, steps)` arrays: the steps in order, filled up with -1, and their
    amounts.
    """
    steps = np.full((len(keys), len(ranges)), -1)
    amounts = np.zeros(steps.shape)
    for row, key in enumerate(keys):
        generator, filled = _seeded(key, uint64(slot)), 0
        chosen = _choose(generator, odds, count)
        if shuffles:
            _shuffle(generator, chosen)
        elif count:
            chosen = np.flatnonzero(np.bincount(chosen))
        for transform in chosen:
            for step in range(firsts[transform], firsts[transform + 1]):
                low, high = ranges[step, 0], ranges[step, 1]
                steps[row, filled] = step
                amounts[row, filled] = low + (high - low) * _fraction(generator)
                filled += 1
    return steps, amounts


@kernel
def _choose(generator: _Generator, odds: _Floats, count: int) -> _Ints:
    """`Generator.choice`: it draws all that are lacking at once, and again for the repeats."""
    left, chosen, found = odds.copy(), np.empty(count, np.int64), 0
    while found < count:
        edges = np.cumsum(left)
        for _ in range(count - found):
            fraction, pick = _fraction(generator), 0
            while edges[pick] / edges[-1] <= fraction:
                pick += 1
            if left[pick]:
                chosen[found], left[pick] = pick, 0
                found += 1
    return chosen


@kernel
def _shuffle(generator: _Generator, items: _Ints) -> None:
    for last in range(len(items) - 1, 0, -1):
        mask, other = 1, last + 1
        while mask < last:
            mask = 2 * mask + 1
        while other > last:
            if generator[4] == _NO_SPARE:
                bits = _next(generator)
                half, generator[4] = bits & _LOW, bits >> _HALF
            else:
                half, generator[4] = generator[4], _NO_SPARE
            other = int(np.int64(half) & mask)
        items[last], items[other] = items[other], items[last]


@kernel
def _fraction(generator: _Generator) -> float:
    return (_next(generator) >> uint64(11)) / 2.0**53


@kernel
def _next(generator: _Generator) -> np.uint64:
    """Step the 128-bit state, and fold it into 64 bits."""
    high, low = generator[0], generator[1]
    a, b, c, d = low >> _HALF, low & _LOW, _MULTIPLIER[1] >> _HALF, _MULTIPLIER[1] & _LOW
    middle = a * d + (b * d >> _HALF)
    carry = a * c + (middle >> _HALF) + (b * c + (middle & _LOW) >> _HALF)
    generator[0] = high * _MULTIPLIER[1] + low * _MULTIPLIER[0] + carry
    generator[1] = low * _MULTIPLIER[1]
    _add(generator, generator[2], generator[3])
    folded, turn = generator[0] ^ generator[1], generator[0] >> uint64(58)
    return folded >> turn | folded << (uint64(64) - turn & uint64(63))


@kernel
def _add(generator: _Generator, high: np.uint64, low: np.uint64) -> None:
    generator[1] += low
    generator[0] += high + uint64(generator[1] < low)


@kernel
def _seeded(key: np.uint64, slot: np.uint64) -> _Generator:
    """`PCG64(SeedSequence((key, slot)))`, which takes each number as its 32-bit words."""
    pool = np.zeros(4, uint64)
    pool[0], pool[1] = key & _LOW, key >> _HALF
    pool[2 if pool[1] else 1] = slot
    constant = uint64(0x43B0D7E5)
    for word in range(4):
        pool[word], constant = _hashed(pool[word], constant, uint64(0x931E8875))
    for source, target in np.ndindex(4, 4):
        if source != target:
            hashed, constant = _hashed(pool[source], constant, uint64(0x931E8875))
            mixed = uint64(0xCA01F9DD) * pool[target] - uint64(0x4973F715) * hashed & _LOW
            pool[target] = mixed ^ mixed >> uint64(16)
    seeds, constant = np.zeros(4, uint64), uint64(0x8B51F9DD)
    for word in range(8):
        hashed, constant = _hashed(pool[word % 4], constant, uint64(0x58F38DED))
        seeds[word // 2] |= hashed << uint64(32 * (word % 2))
    generator, one = np.zeros(5, uint64), uint64(1)
    generator[2], generator[3] = seeds[2] << one | seeds[3] >> uint64(63), seeds[3] << one | one
    generator[4] = _NO_SPARE
    _next(generator)
    _add(generator, seeds[0], seeds[1])
    _next(generator)
    return generator


@kernel
def _hashed(word: np.uint64, constant: np.uint64, factor: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The word's hash, and the constant for the next word."""
    following = constant * factor & _LOW
    word = (word ^ constant) * following & _LOW
    return word ^ word >> uint64(16), following
