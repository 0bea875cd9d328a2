"""What the stored values of a depth image mean in metres, where the dataset's files say so."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MILLIMETRE = 0.001
CODE_BITS = 12


class Channel(NamedTuple):
    """An image with one channel, as it is stored."""

    # (height, width)
    values: NDArray[Any]
    # How many bits each value has, which in a video may be fewer than its type holds.
    bits: int


class Quantization(NamedTuple):
    """How LeRobot spreads distances over the 12-bit codes of a depth video. All are in metres."""

    # The distances of the first code and of the last.
    nearest: float
    farthest: float
    # With `is_logarithmic`, the codes are evenly spaced in log(distance + shift).
    shift: float
    is_logarithmic: bool

    @property
    def is_valid(self) -> bool:
        is_defined = not self.is_logarithmic or 0 < self.nearest + self.shift < math.inf
        return is_defined and 0 <= self.nearest < self.farthest < math.inf


DepthUnit = float | Quantization
"""The metres in one stored unit, or the quantization of a video."""


@lru_cache(maxsize=64)
def metres_by_code(quantization: Quantization) -> NDArray[np.float32]:
    """Return the distance in metres of each of the 4,096 codes. Code 0 gives 0.

    LeRobot writes a missing reading, and any that is too near, as code 0. It reads that back as
    `nearest`, which would turn every hole into a surface in front of the lens.
    """
    nearest, farthest, shift, is_logarithmic = quantization
    if is_logarithmic:
        metres = np.geomspace(nearest + shift, farthest + shift, 2**CODE_BITS) - shift
    else:
        metres = np.linspace(nearest, farthest, 2**CODE_BITS)
    metres[0] = 0
    return metres.astype(np.float32)
