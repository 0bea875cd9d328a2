"""`Trims`: how many frames an entry cuts from the two ends of each episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from robomix.transforms import Ints


@dataclass(frozen=True)
class Trims:
    """The entry's `trim` and its `episode_trims`, as counts of frames after its transforms.

    Attributes:
        usual: the frames cut from the start and from the end of an episode.
        by_episode: the same for the episodes that lose more than `usual`.
    """

    usual: tuple[int, int] = (0, 0)
    by_episode: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(self.usual) or bool(self.by_episode)

    @property
    def key(self) -> tuple[object, ...]:
        """A value to hash, which is equal for equal trims."""
        return (*self.usual, *sorted(self.by_episode.items()))

    def kept(self, episode: int, length: int) -> slice:
        """The frames that remain of an episode with `length` frames. There may be none."""
        start, end = self.by_episode.get(episode, self.usual)
        return slice(start, max(length - end, start))

    def length(self, episode: int, length: int) -> int:
        """The number of frames in `kept`."""
        return max(length - sum(self.by_episode.get(episode, self.usual)), 0)

    def starts(self, episodes: ArrayLike) -> Ints:
        """The number of frames cut from the start of each of `episodes`, in the same shape."""
        numbers = np.asarray(episodes, np.int64)
        if not self.by_episode:
            return np.full(numbers.shape, self.usual[0], np.int64)
        distinct, slots = np.unique(numbers, return_inverse=True)
        starts = [self.by_episode.get(episode, self.usual)[0] for episode in distinct.tolist()]
        return np.array(starts, np.int64)[slots].reshape(numbers.shape)
