"""A keyed permutation of any number of frames, which needs no table in memory."""

import numpy as np

from robomix.base.jit import kernel
from robomix.base.random_numbers import mix
from robomix.stream.hashing import Purpose
from robomix.transforms import Ints

_ROUNDS = 8


@kernel
def shuffled(seed: int, datasets: Ints, draws: Ints, sizes: Ints) -> Ints:
    """Return each draw's frame. A Feistel network is applied until its result is in range."""
    frames = np.empty_like(draws)
    for sample in range(len(draws)):
        size = sizes[datasets[sample]]
        epoch, frame = divmod(draws[sample], size)
        key = mix(mix(mix(mix(0, seed), Purpose.SHUFFLE.value), datasets[sample]), epoch)
        bits = 2
        while 1 << 2 * bits < size:
            bits += 1
        mask = (1 << bits) - 1
        while True:
            left, right = frame >> bits, frame & mask
            for turn in range(_ROUNDS):
                left, right = right, left ^ (np.int64(mix(key, right * _ROUNDS + turn)) & mask)
            frame = left << bits | right
            if frame < size:
                break
        frames[sample] = frame
    return frames
