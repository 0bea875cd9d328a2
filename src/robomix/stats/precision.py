"""Rounding to the number types that trainers compute in."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from robomix.stats.summary import Floats

Precision = Literal["float64", "float32", "bfloat16"]


def rounded(values: ArrayLike, precision: Precision) -> Floats:
    """The nearest numbers of that type, ties to even, as float64."""
    if precision == "float64":
        return np.asarray(values, np.float64)
    single = np.array(values, np.float32)
    if precision == "bfloat16":
        # A bfloat16 is the upper half of a float32.
        bits = single.view(np.uint32)
        bits += 0x7FFF + ((bits >> 16) & 1)
        bits &= 0xFFFF0000
    return single.astype(np.float64)
