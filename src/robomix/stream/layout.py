"""How samples are dealt out to batches, ranks and workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np

from robomix import limits
from robomix.engine import in_order
from robomix.stream.batches import Assembler, Batch, Picks
from robomix.stream.order import Ints

_MOST_SAMPLES = 2**20
_MOST_RANKS = 2**20
_MOST_WORKERS = 1024


@dataclass(frozen=True)
class Layout:
    batch_size: int
    rank: int
    world_size: int
    workers: int

    @classmethod
    def checked(cls, batch_size: int, rank: int, world_size: int, workers: int) -> "Layout":
        world_size = limits.whole_number("world_size", world_size, 1, _MOST_RANKS)
        return cls(
            limits.whole_number("batch_size", batch_size, 1, _MOST_SAMPLES),
            limits.whole_number("rank", rank, 0, world_size - 1),
            world_size,
            limits.whole_number("workers", workers, 0, _MOST_WORKERS),
        )

    def batches(
        self,
        assembler: Assembler,
        pick: Callable[[Ints], Picks],
        firsts: Iterable[int],
        *,
        seed: int = 0,
        stop: int | None = None,
    ) -> Generator[Batch]:
        """Yield a batch from each position in `firsts`. Only the last may reach `stop`."""

        def assemble(run: list[int]) -> list[Batch]:
            positions = np.add.outer(run, np.arange(self.batch_size)).ravel()
            if stop is not None:
                positions = positions[positions < stop]
            return assembler.batches(pick(positions), self.batch_size, seed)

        remaining, per_run = iter(firsts), assembler.batches_per_run(self.batch_size)
        runs = iter(lambda: list(islice(remaining, per_run)), [])
        # Decoding, resizing and tokenizing release the GIL, so threads scale as processes would,
        # with no batch to copy between them and no `__main__` guard in the user's script.
        with closing(in_order(assemble, runs, self.workers, ahead=self.workers + 1)) as assembled:
            for batches in assembled:
                yield from batches


class BatchSource(ABC):
    """What the training stream and a validation pass have in common."""

    _layout: Layout
    _assembler: Assembler

    @property
    def cameras(self) -> int:
        """The length of the camera axis of `images`."""
        return self._assembler.cameras

    @property
    def world_size(self) -> int:
        return self._layout.world_size

    @abstractmethod
    def shard(self, index: int, shards: int) -> Generator[Batch]:
        """Every `shards`-th of this rank's coming batches, from number `index`. Changes nothing."""
