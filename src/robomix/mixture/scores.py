"""Random-looking numbers that, unlike NumPy's generators, are the same in every release."""

import numpy as np
import xxhash
from numpy.typing import NDArray


def scores(numbers: NDArray[np.int64], seed: int, label: str) -> NDArray[np.uint64]:
    """A score for each number, by SplitMix64. Distinct numbers never tie."""
    key = np.uint64(xxhash.xxh3_64_intdigest(f"{seed}:{label}".encode(errors="replace")))
    score = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    score = (score ^ (score >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    score = (score ^ (score >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return score ^ (score >> np.uint64(31))
