"""The passes over the values. Each takes a C-ordered `(rows, dims)` block, float32 or float64."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from robomix.stats.summary import Floats


@numba.njit(cache=True, nogil=True)
def moments(values: NDArray[Any]) -> tuple[Floats, Floats, Floats, Floats]:
    """Each dimension's minimum, maximum, mean and sum of squared distances from the mean."""
    rows, dims = values.shape
    first, low, high = np.empty(dims), np.empty(dims), np.empty(dims)
    mean, squares = np.zeros(dims), np.zeros(dims)
    for dim in range(dims):
        first[dim] = low[dim] = high[dim] = values[0, dim]
    for row in range(rows):
        for dim in range(dims):
            value = np.float64(values[row, dim])
            low[dim] = value if value < low[dim] else low[dim]
            high[dim] = value if value > high[dim] else high[dim]
            # Measured from the first value, a constant's mean is exactly that constant.
            mean[dim] += value - first[dim]
    for dim in range(dims):
        mean[dim] = first[dim] + mean[dim] / rows
    for row in range(rows):
        for dim in range(dims):
            squares[dim] += (values[row, dim] - mean[dim]) ** 2
    return low, high, mean, squares


@numba.njit(cache=True, nogil=True)
def tally(values: NDArray[Any], first: NDArray[np.int64], bounds: Floats, bins: Floats) -> None:
    """Count the values inside some intervals into equal bins, keeping each bin's extremes.

    Dimension `d` has the intervals `bounds[first[d]:first[d + 1]]`: closed, sorted, disjoint and
    of positive length. `bins[interval, bin]` is (count, lowest, highest), updated in place.
    """
    rows, dims = values.shape
    size = bins.shape[1]
    # A tile stays in the processor's cache while its dimensions are taken in turn.
    for tile in range(0, rows, 2048):
        for dim in range(dims):
            start, stop = first[dim], first[dim + 1]
            # Robots move smoothly, so a value is usually in the same interval or gap as the last.
            interval, low, high, inside = start, np.inf, -np.inf, False
            for row in range(tile, min(tile + 2048, rows) if stop > start else tile):
                value = np.float64(values[row, dim])
                if not (low <= value <= high if inside else low < value < high):
                    interval = start
                    while interval < stop and value > bounds[interval, 1]:
                        interval += 1
                    inside = interval < stop and value >= bounds[interval, 0]
                    if inside:
                        low, high = bounds[interval, 0], bounds[interval, 1]
                    else:
                        low = bounds[interval - 1, 1] if interval > start else -np.inf
                        high = bounds[interval, 0] if interval < stop else np.inf
                if inside:
                    slot = min(int((value - low) / (high - low) * size), size - 1)
                    bins[interval, slot, 0] += 1
                    bins[interval, slot, 1] = min(bins[interval, slot, 1], value)
                    bins[interval, slot, 2] = max(bins[interval, slot, 2], value)
