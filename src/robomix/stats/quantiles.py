"""Exact quantiles, equal to `numpy.quantile`'s default, in memory that does not grow with the data.

A quantile lies between two values of known rank. Data that fits in memory is sorted. Otherwise
each rank starts with the interval from minimum to maximum; a pass counts the values in that
interval into bins; and the extremes of the rank's bin become its next interval. Counts from any
part of the data add up exactly, and two or three passes leave a single value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.stats import kernels
from robomix.stats.summary import QUANTILES, Floats, Moments

# For all intervals together: 3 MB of counts, which stay in cache and are cheap to send.
_BINS = 1 << 17


def sorted_quantiles(values: NDArray[Any]) -> Floats:
    """`(len(QUANTILES), dims)` from `(rows, dims)` values."""
    columns = values.T.copy()
    columns.sort()
    return _interpolate(columns[:, _ranks(len(values))].T.astype(np.float64), len(values))


@dataclass(frozen=True)
class Intervals:
    """What one pass counts; see `kernels.tally`."""

    first: NDArray[np.int64]
    bounds: Floats

    def empty_bins(self) -> Floats:
        size = max(256, _BINS // len(self.bounds))
        return np.tile([0.0, np.inf, -np.inf], (len(self.bounds), size, 1))

    def tally(self, values: NDArray[Any], bins: Floats) -> None:
        kernels.tally(values, self.first, self.bounds, bins)


def merge_bins(into: Floats, other: Floats) -> Floats:
    into[..., 0] += other[..., 0]
    np.minimum(into[..., 1], other[..., 1], out=into[..., 1])
    np.maximum(into[..., 2], other[..., 2], out=into[..., 2])
    return into


class Search:
    """The narrowing intervals of one head's ranks. All arrays are `(ranks, dims)`."""

    def __init__(self, moments: Moments) -> None:
        self._count = moments.count
        ranks = _ranks(moments.count)
        self._low = np.tile(moments.min, (len(ranks), 1))
        self._high = np.tile(moments.max, (len(ranks), 1))
        # Each wanted value's rank among the values in its interval.
        self._rank = np.tile(ranks[:, None], (1, len(moments.min)))

    def intervals(self) -> Intervals | None:
        """What the next pass must count, or None when every rank is found."""
        per_dim = [
            sorted({(low, high) for low, high in zip(lows, highs, strict=True) if low < high})
            for lows, highs in zip(self._low.T.tolist(), self._high.T.tolist(), strict=True)
        ]
        if not any(per_dim):
            return None
        first = np.cumsum([0, *map(len, per_dim)])
        return Intervals(first, np.array([bounds for dim in per_dim for bounds in dim]))

    def narrow(self, intervals: Intervals, bins: Floats) -> None:
        """Take in the merged `bins` of a whole pass over `intervals`."""
        for at in map(tuple, np.argwhere(self._low < self._high)):
            start, stop = intervals.first[at[1] : at[1] + 2]
            interval = start + intervals.bounds[start:stop, 0].searchsorted(self._low[at])
            totals = np.cumsum(bins[interval, :, 0])
            slot = totals.searchsorted(self._rank[at], side="right")
            count, low, high = bins[interval, slot]
            self._rank[at] = rank = self._rank[at] - (totals[slot] - count)
            self._low[at] = high if rank == count - 1 else low
            self._high[at] = low if rank == 0 else high

    def quantiles(self) -> Floats:
        return _interpolate(self._low, self._count)


def _positions(count: int) -> Floats:
    return np.array(list(QUANTILES.values())) * (count - 1)


def _ranks(count: int) -> NDArray[np.int64]:
    """The rank below each quantile, then the rank above each."""
    below = np.floor(_positions(count)).astype(np.int64)
    return np.concatenate([below, np.minimum(below + 1, count - 1)])


def _interpolate(at_ranks: Floats, count: int) -> Floats:
    below, above = np.split(at_ranks, 2)
    fraction = (_positions(count) % 1)[:, None]
    # From the nearer end, as NumPy does, so that the last bit agrees too.
    gap = above - below
    return np.where(fraction < 0.5, below + gap * fraction, above - gap * (1 - fraction)) + 0.0
