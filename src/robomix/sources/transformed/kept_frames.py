"""`KeptFrames`: converting frame numbers between a transformed episode and the original."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]

# A frame and the slot of its episode share one integer, so that one search serves many episodes.
_FRAME_BITS = 36


def runs_of(frames: Ints) -> Ints:
    """`(runs, 2)`: the first frame and the count of each run among ascending `frames`."""
    starts = np.flatnonzero(np.diff(frames, prepend=-2) != 1)
    return np.stack([frames[starts], np.diff(starts, append=len(frames))], axis=1)


class KeptFrames:
    """Records which frames a transform kept. It stores runs, so it needs no memory per frame."""

    def __init__(self, runs: Mapping[int, Ints]) -> None:
        """`runs` has the `runs_of` each episode's kept frames."""
        episodes = sorted(runs)
        self._episodes = np.array(episodes, np.int64)
        before: list[Ints] = [np.empty(0, np.int64)]
        after: list[Ints] = [np.empty(0, np.int64)]
        for slot, episode in enumerate(episodes):
            firsts, counts = runs[episode].T
            before.append((slot << _FRAME_BITS) + firsts)
            after.append((slot << _FRAME_BITS) + np.cumsum(counts) - counts)
        self._before, self._after = np.concatenate(before), np.concatenate(after)

    def before(self, episodes: ArrayLike, frames: ArrayLike) -> Ints:
        """The numbers that these frames of the transformed episodes had before the transform."""
        return self._moved(episodes, frames, self._after, self._before)

    def after(self, episodes: ArrayLike, frames: ArrayLike) -> Ints:
        """The inverse of `before`, for frames that were kept."""
        return self._moved(episodes, frames, self._before, self._after)

    def _moved(self, episodes: ArrayLike, frames: ArrayLike, starts: Ints, targets: Ints) -> Ints:
        numbers = np.asarray(frames, np.int64)
        slots = self._episodes.searchsorted(np.asarray(episodes, np.int64)).astype(np.int64)
        runs = starts.searchsorted((slots << _FRAME_BITS) + numbers, side="right") - 1
        return numbers + targets[runs] - starts[runs]
