"""The training or the validation side of an entry, with a table per episode and none per frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Part:
    """Some episodes of an entry. Their frames are numbered from 0 to `frames - 1`, in order.

    A *row* is a frame's place among all of the entry's episodes, training and validation alike.
    """

    episodes: NDArray[np.int64]
    lengths: NDArray[np.int64]
    first_rows: NDArray[np.int64]

    @cached_property
    def frames(self) -> int:
        return int(self.lengths.sum())

    def rows(self, numbers: ArrayLike) -> NDArray[np.int64]:
        """The rows of the frames with these numbers."""
        numbers = np.asarray(numbers, np.int64)
        return numbers + self._shifts[self._ends.searchsorted(numbers, side="right")]

    def slices(self, start: int, stop: int) -> list[slice]:
        """The rows of frames `start` to `stop` (not empty), as few slices as possible."""
        first, last = self._ends.searchsorted([start, stop - 1], side="right")
        breaks = first + np.flatnonzero(np.diff(self._shifts[first : last + 1]))
        edges = [start, *self._ends[breaks].tolist(), stop]
        shifts = self._shifts[[*breaks, last]].tolist()
        return [slice(edges[n] + shift, edges[n + 1] + shift) for n, shift in enumerate(shifts)]

    def subset(self, mask: NDArray[np.bool_]) -> "Part":
        return Part(self.episodes[mask], self.lengths[mask], self.first_rows[mask])

    @cached_property
    def _ends(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths)

    @cached_property
    def _shifts(self) -> NDArray[np.int64]:
        return self.first_rows - (self._ends - self.lengths)
