"""Orders: which frame of which entry comes at each position of a stream.

An order is a pure function, so a stream resumes at any position without replaying any other, and
ranks and workers need not talk to each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from robomix.base import limits
from robomix.base.errors import ConfigError
from robomix.mixture import Mixture, TaskFrames, balanced_tasks
from robomix.stream.hashing import Purpose, hashes
from robomix.stream.permutation import shuffled
from robomix.stream.schedule import WINDOW, Schedule
from robomix.stream.strata import Strata
from robomix.transforms import Ints


class Order(Protocol):
    """A custom sampling order, which `Stream` takes as `order`.

    An order is a pure function from a position to an entry and a frame. It must be picklable and
    thread-safe.

    >>> class FirstDataset:
    ...     entries, fingerprint = [0], "first-dataset"
    ...
    ...     def at(self, positions, seed):
    ...         return np.zeros_like(positions), positions % 1000
    >>> stream = Stream(mixture, bundle, order=FirstDataset())
    """

    @property
    def entries(self) -> Sequence[int]:
        """The indices in `mixture.names` of all entries that it can draw."""
        ...

    @property
    def fingerprint(self) -> str:
        """A text that identifies this order, so that a saved state resumes only the same order."""
        ...

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        """Return the sample at each position. It must depend only on that position and `seed`.

        Args:
            positions: `(n,)` int64 positions in the stream.
            seed: the stream's seed.

        Returns:
            Two `(n,)` integer arrays: the index of each sample's entry, and the index of its frame
            among that entry's training frames.
        """
        ...


class StreamOrder(Order, Protocol):
    """An order as a stream uses it."""

    @property
    def decode_window(self) -> int:
        """The size of the windows of positions within which it draws neighbouring frames, or 0.

        The images of such a window are prefetched together, so that each clip is decoded once.
        """
        ...


class SequentialOrder:
    """The order of validation: entry by entry, `counts[e]` evenly spaced frames of `sizes[e]`."""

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
        # Take the middle frame of each of `counts` equal stretches. Without a cap, that is every
        # frame.
        return datasets, (2 * taken + 1) * self.sizes[datasets] // (2 * counts)


class RowOrder(SequentialOrder):
    """Entry by entry, the frames at `rows[e]`. It numbers frames among all of an entry's frames."""

    def __init__(self, rows: Sequence[Ints]) -> None:
        counts = np.array([len(chosen) for chosen in rows], np.int64)
        super().__init__(counts, counts)
        self._rows = np.concatenate(rows)

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        return super().at(positions, seed)[0], self._rows[positions]


class Shuffle(ABC):
    """An endless order whose `schedule` chooses the dataset. A subclass chooses the frame.

    `balanced` has the tasks of each entry that draws them equally often, by the entry's index.
    """

    # Its name as a stream's `shuffle`.
    name: ClassVar[str]
    fingerprint: str
    decode_window = 0

    def __init__(
        self, schedule: Schedule, balanced: Mapping[int, TaskFrames] | None = None
    ) -> None:
        self._schedule = schedule
        self._strata = Strata(schedule, balanced or {})
        self.entries = schedule.entries

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        """Build the order over a mixture's training frames, with the shares of its stages."""
        found = enumerate(map(balanced_tasks, mixture.entries))
        return cls(Schedule.of(mixture), {entry: tasks for entry, tasks in found if tasks})

    @abstractmethod
    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        """As `Order.at`."""


class FrameOrder(Shuffle):
    """The shuffle of single frames.

    The nth draw of a dataset, or of a task in a balanced one, goes through a keyed permutation of
    its frames. Each epoch has a new permutation, and none needs a table in memory.
    """

    name = "frames"
    # Empty, because a stream's state covers the mixture's shares, stages, sizes and tasks.
    fingerprint = ""

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        _, datasets, draws = self._schedule.draws(positions, seed)
        strata, draws = self._strata.draws(datasets, draws, seed)
        frames = shuffled(seed, strata, draws, self._strata.sizes)
        return datasets, self._strata.numbers(datasets, strata, frames)


class UserOrder:
    """Wraps a user's `order` and checks its results against the entries' frame counts, `sizes`."""

    # A stream's state identifies this order by its fingerprint, and stores the default shuffle's
    # name.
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
