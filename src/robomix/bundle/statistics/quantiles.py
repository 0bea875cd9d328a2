"""Exact quantiles, equal to `numpy.quantile`'s default, in memory that does not grow with the data.

A quantile lies between two values of known rank. Data that fits in memory is sorted. Otherwise a
sample suggests an interval for each rank. A pass counts the values below each interval, and those
inside it into bins; the extremes of the rank's bin become its next interval. Counts from any part
of the data add up exactly, and two or three passes leave a single value. A misleading sample
costs a pass, never exactness.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.bundle.statistics import kernels
from robomix.bundle.statistics.summary import QUANTILES, Moments
from robomix.transforms import Floats

# For all intervals together: 3 MB of counts, which stay in cache and are cheap to send.
_BINS = 1 << 17


def sorted_quantiles(values: NDArray[Any]) -> Floats:
    """`(len(QUANTILES), dims)` from `(rows, dims)` values."""
    return _interpolate(_at_ranks(values, _ranks(len(values))), len(values))


@dataclass(frozen=True)
class Intervals:
    """What one pass counts; see `kernels.tally`."""

    first: NDArray[np.int64]
    bounds: Floats

    def empty_bins(self) -> Floats:
        size = max(256, _BINS // len(self.bounds))
        return np.tile([0.0, np.inf, -np.inf], (len(self.bounds), 1 + size, 1))

    def tally(self, values: NDArray[Any], bins: Floats) -> None:
        kernels.tally(values, self.first, self.bounds, bins)


def merge_bins(into: Floats, other: Floats) -> Floats:
    into[..., 0] += other[..., 0]
    np.minimum(into[..., 1], other[..., 1], out=into[..., 1])
    np.maximum(into[..., 2], other[..., 2], out=into[..., 2])
    return into


class Search:
    """The narrowing intervals of one head's ranks. The arrays are `(ranks, dims)`."""

    def __init__(self, moments: Moments, sample: NDArray[Any]) -> None:
        self._moments, self._ranks = moments, _ranks(moments.count)
        share = self._ranks / moments.count
        # Three standard errors of a rank in the sample, to either side.
        middle, margin = share * len(sample), 1 + 3 * np.sqrt(len(sample) * share * (1 - share))
        guesses = np.clip([middle - margin, middle + margin], 0, len(sample) - 1).astype(np.int64)
        self._low, self._high = np.split(_at_ranks(sample, guesses.ravel()), 2)
        self._open = np.ones(self._low.shape, bool)

    def intervals(self) -> Intervals | None:
        """What the next pass must count, or None when every rank is found."""
        if not self._open.any():
            return None
        per_dim = [
            _disjoint(self._low[wanted, dim], self._high[wanted, dim])
            for dim, wanted in enumerate(self._open.T)
        ]
        first = np.cumsum([0, *map(len, per_dim)])
        return Intervals(first, np.array([bounds for dim in per_dim for bounds in dim]))

    def narrow(self, intervals: Intervals, bins: Floats) -> None:
        """Take in the merged `bins` of a whole pass over `intervals`."""
        for dim in np.flatnonzero(self._open.any(axis=0)).tolist():
            of_dim = slice(*intervals.first[dim : dim + 2])
            counts, lows, highs = self._cells(dim, intervals.bounds[of_dim], bins[of_dim])
            totals = np.cumsum(counts)
            for at in np.flatnonzero(self._open[:, dim]):
                cell = totals.searchsorted(self._ranks[at], side="right")
                self._low[at, dim], self._high[at, dim] = lows[cell], highs[cell]
        self._open = self._low < self._high

    def quantiles(self) -> Floats:
        return _interpolate(self._low, self._moments.count)

    def _cells(self, dim: int, bounds: Floats, bins: Floats) -> Floats:
        """The count and the limits of each gap and bin of a dimension, in order: `(3, cells)`."""
        after = np.append(self._moments.min[dim], np.nextafter(bounds[:, 1], np.inf))
        bins[:, 0, 1], bins[:, 0, 2] = after[:-1], np.nextafter(bounds[:, 0], -np.inf)
        last_gap = [self._moments.count - bins[..., 0].sum(), after[-1], self._moments.max[dim]]
        return np.vstack([bins.reshape(-1, 3), last_gap]).T


def _disjoint(lows: Floats, highs: Floats) -> list[list[float]]:
    joined: list[list[float]] = []
    for low, high in sorted(zip(lows.tolist(), highs.tolist(), strict=True)):
        if joined and low <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], high)
        else:
            joined.append([low, high])
    return joined


def _at_ranks(values: NDArray[Any], ranks: NDArray[np.int64]) -> Floats:
    columns = values.T.copy()
    columns.sort()
    return columns[:, ranks].T.astype(np.float64)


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
