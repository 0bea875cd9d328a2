"""A finite pass over the held-out episodes."""

import copy
from collections.abc import Generator

import numpy as np

from robomix import limits
from robomix.bundle import Bundle
from robomix.errors import ConfigError, nearest
from robomix.mixture import Mixture
from robomix.stream.batches import Assembler, Batch, Picks, Wanted
from robomix.stream.layout import BatchSource, Layout
from robomix.stream.order import Ints


class ValidationPass(BatchSource):
    """This rank's batches of held-out samples; every loop over it gives the same ones.

    Across ranks each sample comes exactly once, and none is repeated to fill a batch. So the last
    batch may be short, and ranks may differ by one batch. `dataset` limits the pass to one name.
    `max_per_dataset` takes at most that many evenly spaced frames of each dataset. The other
    arguments are those of `Stream`.
    """

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        batch_size: int = 64,
        *,
        dataset: str | None = None,
        max_per_dataset: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        workers: int = 0,
        image_size: tuple[int, int] | None = (224, 224),
        max_cameras: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        self._layout = Layout.checked(batch_size, rank, world_size, workers)
        self._names = [entry.name for entry in mixture.entries]
        self._frames = np.array([entry.val.frames for entry in mixture.entries], np.int64)
        self._counts = self._frames
        if max_per_dataset is not None:
            cap = limits.whole_number("max_per_dataset", max_per_dataset, 1, 2**62)
            self._counts = np.minimum(self._frames, cap)
        if dataset is not None:
            self._keep_only(dataset)
        used = np.flatnonzero(self._counts).tolist()
        wanted = Wanted(image_size, max_cameras, max_tokens)
        self._assembler = Assembler(mixture, bundle, "val", used, wanted)

    @property
    def samples(self) -> dict[str, int]:
        """The number of samples over all ranks, for each dataset that has any."""
        return {name: n for name, n in zip(self._names, self._counts.tolist(), strict=True) if n}

    def per_dataset(self) -> dict[str, "ValidationPass"]:
        """A pass of its own for each dataset in `samples`."""
        passes = {name: copy.copy(self) for name in self.samples}
        for name, own in passes.items():
            own._keep_only(name)
        return passes

    def __len__(self) -> int:
        return len(self._firsts())

    def __iter__(self) -> Generator[Batch]:
        return self.shard(0, 1)

    def shard(self, index: int, shards: int) -> Generator[Batch]:
        firsts = self._firsts()
        own = firsts[index::shards]
        return self._layout.batches(self._assembler, self._pick, own, stop=firsts.stop)

    def _keep_only(self, name: str) -> None:
        if name not in self._names:
            raise ConfigError(f"No dataset is named {name!r}. {nearest(str(name), self._names)}")
        self._counts = self._counts * (np.arange(len(self._names)) == self._names.index(name))

    def _firsts(self) -> range:
        """Each rank takes one equal stretch, so that videos are decoded in order."""
        total, layout = int(self._counts.sum()), self._layout
        start, stop = (-(-total * r // layout.world_size) for r in (layout.rank, layout.rank + 1))
        return range(start, stop, layout.batch_size)

    def _pick(self, positions: Ints) -> Picks:
        ends = np.cumsum(self._counts)
        datasets = np.searchsorted(ends, positions, side="right")
        counts = self._counts[datasets]
        taken = positions - (ends[datasets] - counts)
        # The middle frame of each of `counts` equal stretches: every frame, without a cap.
        numbers = (2 * taken + 1) * self._frames[datasets] // (2 * counts)
        return Picks(datasets, numbers, positions)
