"""The passes over the values. Each takes a C-ordered `(rows, dims)` block, float32 or float64."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from robomix.base.jit import kernel
from robomix.transforms import Floats

# A robot has too few dimensions to fill a vector register, so this many rows are taken as one.
_FOLD = 32
# A tile of rows stays in the processor's cache while its dimensions are taken in turn.
_TILE = 1024


@kernel
def extremes_and_sums(values: NDArray[Any], origin: Floats) -> Floats:
    """`(4, lanes, dims)`: per lane of rows, the minimum, the maximum, and the sums of
    `value - origin` and of its square. Lane `k` holds rows `k`, `k + lanes`, and so on."""
    flat, dims = values.reshape(values.size), values.shape[1]
    width = _FOLD * dims
    origins, totals = np.empty(width), np.zeros((4, width))
    low, high, sums, squares = totals[0], totals[1], totals[2], totals[3]
    for lane in range(width):
        origins[lane] = origin[lane % dims]
        low[lane], high[lane] = np.inf, -np.inf
    for start in range(0, flat.size, max(width, 1)):
        row = flat[start : start + width]
        for lane in range(row.size):
            low[lane] = row[lane] if row[lane] < low[lane] else low[lane]
            high[lane] = row[lane] if row[lane] > high[lane] else high[lane]
        for lane in range(row.size):
            distance = row[lane] - origins[lane]
            sums[lane] += distance
            squares[lane] += distance * distance
    return totals.reshape((4, _FOLD, dims))


@kernel(error_model="numpy")
def tally(values: NDArray[Any], first: NDArray[np.int64], bounds: Floats, bins: Floats) -> None:
    """Count the values inside some intervals into equal bins, and those in the gaps before them.

    Dimension `d` has the intervals `bounds[first[d]:first[d + 1]]`: closed, sorted and disjoint.
    `bins[interval]` is updated in place: its row 0 counts the gap before the interval, and each
    other row is a bin's (count, lowest, highest).
    """
    size = bins.shape[1] - 1
    for tile in range(0, len(values), _TILE):
        for dim in range(values.shape[1]):
            column = values[tile : tile + _TILE, dim]
            start, stop = first[dim], first[dim + 1]
            row = 0 if stop > start else len(column)
            while row < len(column):
                value, interval = np.float64(column[row]), start
                while interval < stop and value > bounds[interval, 1]:
                    interval += 1
                high = bounds[interval, 0] if interval < stop else np.inf
                if value >= high:
                    low, span = high, bounds[interval, 1] - high
                    slot = 1 + (min(int((value - low) / span * size), size - 1) if span else 0)
                    bins[interval, slot, 0] += 1
                    bins[interval, slot, 1] = min(bins[interval, slot, 1], value)
                    bins[interval, slot, 2] = max(bins[interval, slot, 2], value)
                    row += 1
                    continue
                # Robots move smoothly, so the values that follow are usually in the same gap.
                low = bounds[interval - 1, 1] if interval > start else -np.inf
                run = _leading_between(column[row:], low, high)
                if interval < stop:
                    bins[interval, 0, 0] += run
                row += run


@numba.njit(inline="always")
def _leading_between(column: NDArray[Any], low: float, high: float) -> int:
    for row in range(len(column)):
        if not low < column[row] < high:
            return row
    return len(column)
