"""The random numbers of an order, as hashes of the seed and of what they are for."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from robomix.base.jit import kernel
from robomix.base.random_numbers import mix
from robomix.transforms import Ints


class Purpose(IntEnum):
    """What a random number is for, so that uses of one seed are independent.

    Stored stream states depend on these values.
    """

    SHUFFLE, TIES, KEYS, BLOCK_EDGES, BLOCK_ROWS = range(5)


def hashes(seed: int, purpose: Purpose, variant: int, values: Ints) -> NDArray[np.uint64]:
    """A random number for each of `values`, which follows from it and the other arguments."""
    return _hashes(seed, purpose.value, variant, values)


@kernel
def _hashes(seed: int, purpose: int, variant: int, values: Ints) -> NDArray[np.uint64]:
    key = mix(mix(mix(0, seed), purpose), variant)
    mixed = np.empty(len(values), np.uint64)
    for number in range(len(values)):
        mixed[number] = mix(key, values[number])
    return mixed
