"""Rounding to the number types that trainers compute in."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomix.stats.summary import Floats

Precision = Literal["float64", "float32", "bfloat16"]


def rounded(values: ArrayLike, precision: Precision) -> Floats:
    """The nearest numbers of that type, ties to even, as float64."""
    if precision == "float64":
        return np.asarray(values, np.float64)
    single = np.array(values, np.float32)
    return (_shortened(single) if precision == "bfloat16" else single).astype(np.float64)


def min_max_in_bfloat16(values: ArrayLike, low: Floats, half_range: Floats) -> Floats:
    """`(x - low) / half_range - 1`, rounded after each operation as torch does, to the bit."""
    single = _shortened(np.array(values, np.float32))
    single = _shortened(single - low.astype(np.float32))
    single /= half_range.astype(np.float32)
    return _shortened(_shortened(single) - 1).astype(np.float64)


def _shortened(single: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round in place to bfloat16, which is the upper half of a float32."""
    bits = single.view(np.uint32)
    bits += 0x7FFF + ((bits >> 16) & 1)
    bits &= 0xFFFF0000
    return single
