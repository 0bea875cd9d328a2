"""Which frame of which entry stands at a position.

An order is a pure function, so a stream resumes at any position without replaying any other, and
ranks and workers need not talk to each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.base.jit import kernel
from robomix.base.random_numbers import mix
from robomix.mixture import Mixture
from robomix.stream.hashing import Purpose, hashes
from robomix.stream.schedule import WINDOW, Schedule
from robomix.transforms import Ints

_ROUNDS = 8


class Order(Protocol):
    """What a stream takes as `order`. It is picklable, and several threads call it at once."""

    @property
    def entries(self) -> Sequence[int]:
        """The places in `mixture.names` of the entries that it ever draws."""
        ...

    @property
    def fingerprint(self) -> str:
        """A text that differs between orders of one mixture, so that a state resumes its own."""
        ...

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        """The entry at each position, and the frame's number among that entry's frames.

        All are `(n,)`. A position's result depends on nothing but that position and `seed`.
        """
        ...


class StreamOrder(Order, Protocol):
    """An order as a stream uses it."""

    @property
    def decode_window(self) -> int:
        """If it draws neighbouring frames within windows of so many positions, else 0.

        The images of such a window are prefetched together, so that each clip is decoded once.
        """
        ...


class SequentialOrder:
    """Entry after entry, `counts[e]` evenly spaced frames of its `sizes[e]`, each once."""

    fingerprint = "sequential"
    decode_window = 0

    def __init__(self, counts: Ints, sizes: Ints) -> None:
        self.counts, self.sizes = counts, sizes
        self.entries = np.flatnonzero(counts).tolist()

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        ends = np.cumsum(self.counts)
        datasets = np.searchsorted(ends, positions, side="right")
        counts = self.counts[datasets]
        taken = positions - (ends[datasets] - counts)
        # The middle frame of each of `counts` equal stretches: every frame, without a cap.
        return datasets, (2 * taken + 1) * self.sizes[datasets] // (2 * counts)


class Shuffle(ABC):
    """An endless order whose `schedule` chooses the dataset. A subclass chooses the frame."""

    # Its name as a stream's `shuffle`.
    name: ClassVar[str]
    fingerprint: str
    decode_window = 0

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.entries = schedule.entries

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        """Over a mixture's training frames, by the shares of its stages."""
        return cls(Schedule.of(mixture))

    @abstractmethod
    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        """As `Order.at`."""


class FrameOrder(Shuffle):
    """The shuffle of single frames.

    A dataset's nth draw goes through a keyed permutation of its frames, a new one for each pass,
    which needs no table.
    """

    name = "frames"
    # Empty, because a stream's state covers the mixture's shares, stages and sizes.
    fingerprint = ""

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        _, datasets, draws = self._schedule.draws(positions, seed)
        return datasets, shuffled(seed, datasets, draws, self._schedule.sizes)


class UserOrder:
    """A user's `order` over entries with these `sizes`. Its answers are checked."""

    # A stream's state knows it by its fingerprint, and names the default shuffle.
    name = FrameOrder.name

    def __init__(self, order: Order, sizes: Ints) -> None:
        self._order, self._sizes = order, sizes
        self.entries, self.fingerprint = order.entries, order.fingerprint
        wanted = getattr(order, "decode_window", 0)
        self.decode_window = limits.whole_number("decode_window", wanted, 0, WINDOW)

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        datasets, numbers = (np.asarray(part, np.int64) for part in self._order.at(positions, seed))
        is_drawn = datasets.shape == numbers.shape == positions.shape
        is_drawn = is_drawn and bool(np.isin(datasets, self.entries).all())
        # NumPy would take a negative number for a frame from the end.
        if not (is_drawn and ((numbers >= 0) & (numbers < self._sizes[datasets])).all()):
            raise ConfigError(
                f"{type(self._order).__name__}.at must give, for each position, an index from its "
                "`entries` and a frame number below that entry's count of training frames."
            )
        return datasets, numbers


def random_keys(seed: int, positions: Ints, purpose: int) -> NDArray[np.uint64]:
    """A random number for each position. Those of different purposes are independent."""
    return hashes(seed, Purpose.KEYS, purpose, positions)


@kernel
def shuffled(seed: int, datasets: Ints, draws: Ints, sizes: Ints) -> Ints:
    """The frame of each draw: a Feistel network, applied until its result is a frame."""
    frames = np.empty_like(draws)
    for sample in range(len(draws)):
        size = sizes[datasets[sample]]
        epoch, frame = divmod(draws[sample], size)
        key = mix(mix(mix(mix(0, seed), Purpose.SHUFFLE.value), datasets[sample]), epoch)
        bits = 2
        while 1 << 2 * bits < size:
            bits += 1
        mask = (1 << bits) - 1
        while True:
            left, right = frame >> bits, frame & mask
            for turn in range(_ROUNDS):
                left, right = right, left ^ (np.int64(mix(key, right * _ROUNDS + turn)) & mask)
            frame = left << bits | right
            if frame < size:
                break
        frames[sample] = frame
    return frames
