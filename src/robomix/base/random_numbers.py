"""Random numbers that are a pure function of a key, for the order and for augmentation.

They need no generator, so they are the same in any process and on any version of NumPy. Stored
stream states depend on these values.
"""

import numpy as np
from numpy.typing import NDArray

from robomix.base.jit import kernel


@kernel
def mix(key: int | np.uint64, value: int) -> np.uint64:
    """Output number `value` of the SplitMix64 generator whose state is `key`."""
    z = np.uint64(key) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def uniform(keys: NDArray[np.uint64], variant: int, count: int) -> NDArray[np.float64]:
    """Return `(len(keys), count)` random numbers strictly between 0 and 1.

    Row i depends only on `keys[i]` and `variant`. Different variants give independent numbers.
    """
    numbers = np.empty((len(keys), count))
    for row in range(len(keys)):
        state = mix(mix(0, keys[row]), variant)
        for column in range(count):
            numbers[row, column] = ((mix(state, column) >> np.uint64(12)) + 0.5) / 2.0**52
    return numbers
