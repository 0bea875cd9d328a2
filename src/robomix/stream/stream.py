"""The endless training stream and the finite validation pass, which deal an order into batches."""

import copy
import json
import math
import multiprocessing
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
from typing_extensions import Self, TypedDict

from robomix.base import limits
from robomix.base.errors import ConfigError, DataError, grouped_warnings, listing, nearest
from robomix.base.properties import cached_property
from robomix.bundle import Bundle
from robomix.media import ImageBuffers
from robomix.mixture import Entry, Mixture, RobotEntry, texts_digest
from robomix.storage import digest
from robomix.stream.blocks import BlockOrder
from robomix.stream.building import BatchBuilder, build_batches
from robomix.stream.cache_filling import checked_storage
from robomix.stream.collate import Batch, collate, split_batch
from robomix.stream.images import ImageReader
from robomix.stream.migrations import MIGRATIONS, earliest_camera_slots
from robomix.stream.order import (
    FrameOrder,
    Order,
    RowOrder,
    SequentialOrder,
    Shuffle,
    StreamOrder,
    UserOrder,
)
from robomix.stream.reading import PartName, Reader
from robomix.stream.slow_loading import Watched, remedy
from robomix.stream.video_faults import require_videos
from robomix.stream.workers import UserObjects, Workers, choose_workers
from robomix.transforms import ROLES, Ints

_MOST_SAMPLES = 2**20
_MOST_RANKS = 2**20
_MOST_WORKERS = 1024
_MOST_TOKENS = 2**20
_SHUFFLES: dict[str, type[Shuffle]] = {kind.name: kind for kind in (FrameOrder, BlockOrder)}

# Without images, several batches are read as one run, of about this size.
_RUN_SAMPLES = 2048
_RUN_SAMPLES_PER_DATASET = 16
_RUN_BYTES = 64 * 2**20


class ChangedPastError(ConfigError):
    """Raised when a saved state's mixture differs only in a stage that had already begun."""


class StreamState(TypedDict):
    """What `Stream.state_dict` returns. Changing the order of samples needs a new version."""

    version: int
    fingerprint: str
    seed: int
    position: int
    # A fingerprint of the texts, the order of the stored columns and the column features.
    contents: str | None
    # The start and the shares' fingerprint of each later stage that has begun.
    stages: list[list[int | str]]
    # The newest version of the conventions among the entries.
    conventions: int
    shuffle: str


@dataclass(frozen=True)
class _Sharding:
    """How samples are dealt out to batches, ranks and workers."""

    batch_size: int
    rank: int
    world_size: int
    workers: int | None

    @classmethod
    def checked(
        cls, batch_size: int, rank: int, world_size: int, workers: int | None
    ) -> "_Sharding":
        world_size = limits.whole_number("world_size", world_size, 1, _MOST_RANKS)
        return cls(
            limits.whole_number("batch_size", batch_size, 1, _MOST_SAMPLES),
            limits.whole_number("rank", rank, 0, world_size - 1),
            world_size,
            None if workers is None else limits.whole_number("workers", workers, 0, _MOST_WORKERS),
        )


class _Batches(ABC):
    """What the training stream and a validation pass have in common: read, then collate."""

    @grouped_warnings()
    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        part: PartName,
        order: StreamOrder,
        sharding: _Sharding,
        image_size: tuple[int, int] | None,
        max_cameras: int | None,
        min_cameras: int,
        max_tokens: int | None,
        raw: bool,
        cache: str | None,
    ) -> None:
        if max_tokens is not None:
            limits.whole_number("max_tokens", max_tokens, 1, _MOST_TOKENS)
        self._mixture = mixture
        self._bundle = bundle
        self._order = order
        self._sharding = sharding
        self._max_tokens = max_tokens
        self._max_cameras = max_cameras
        self._user_objects = UserObjects.of(mixture.entries, order)
        try:
            self._images = ImageReader(
                mixture,
                order.entries,
                image_size,
                max_cameras,
                augment=part == "train",
                min_cameras=min_cameras,
                fill=None if cache is None else checked_storage(cache),
            )
        except DataError:
            # Some entry has no videos. Report the faults of the other entries along with that.
            self._require_videos(image_size)
            raise
        self._require_memory()
        self._reader = Reader(mixture, bundle, part, self._images, raw=raw)

    @property
    def cameras(self) -> int:
        """The length of the camera axis of `images`."""
        return self._images.slots

    @property
    def world_size(self) -> int:
        return self._sharding.world_size

    @property
    def workers(self) -> int:
        """The number of workers: as given, or else as chosen for this machine."""
        return self._choose_workers().count

    @abstractmethod
    def shard(self, index: int, shards: int) -> Generator[Batch]:
        """Yield every `shards`-th of this rank's coming batches, starting with batch `index`.

        This does not move the stream's position. The workers of a `DataLoader` use it.
        """

    def _batches(
        self, firsts: range, shards: int, seed: int, stop: int | None = None
    ) -> Generator[Batch]:
        """Yield a batch from each position in `firsts`. Only the last may reach `stop`."""
        # This holds no reference to `self`, so a stream that is dropped stops its workers at once.
        builder = BatchBuilder(
            self._order,
            self._reader,
            self._images,
            self._bundle,
            self._mixture.features,
            self._sharding.batch_size,
            self._max_tokens,
            seed,
            stop,
        )
        workers = self._choose_workers(math.inf if stop is None else len(firsts), shards)
        return build_batches(builder, firsts, self._batches_per_run(), workers)

    def _choose_workers(self, batches: float = math.inf, shards: int = 1) -> Workers:
        asked = self._sharding.workers
        # The workers of a `DataLoader` are the parallel work, and need none of their own.
        if asked is None and (shards > 1 or multiprocessing.current_process().daemon):
            asked = 0
        batch_bytes = self._images.sample_bytes * self._sharding.batch_size
        return choose_workers(asked, batch_bytes, batches, self._user_objects)

    def require_videos(self) -> None:
        """Check all videos now, instead of failing when a sample first needs a broken one.

        This reads the index of every video on this machine, and decodes none.

        Raises:
            DataError: if any video is missing, too short or unreadable. It lists all of them.
        """
        if self._images.has_images:
            self._require_videos(self._images.size)

    def _require_videos(self, image_size: tuple[int, int] | None) -> None:
        entries = [self._mixture.entries[number] for number in self._order.entries]
        require_videos(entries, self._max_cameras, image_size)

    def _require_memory(self) -> None:
        sharding, pixels = self._sharding, self._images.sample_bytes
        # On its way into a batch, each value exists as three float64 copies and one float32.
        sample = pixels + 28 * self._values_per_sample() + 18 * (self._max_tokens or 0)
        # Count the batch that the caller holds and those that are being prepared.
        held = 2 + self._choose_workers().threads
        history = self._mixture.features.history or 1
        shape = f"chunks of {self._bundle.chunk_size:,} steps, a history of {history:,}"
        height, width = self._images.size
        count = pixels // (3 * height * width) if pixels else 0
        images = f" and {count:,} image(s) at {height} x {width}" if count else ""
        limits.require_memory(
            f"{held} batches of {sharding.batch_size:,} samples, with {shape}{images},",
            held * min(sharding.batch_size, self._most_samples()) * sample,
            "Lower the batch size, the workers, the history or the image size.",
        )

    def _values_per_sample(self) -> int:
        """Count the values in one sample's actions, state and column features."""
        bundle, features = self._bundle, self._mixture.features
        widths = {"actions": bundle.action_dim, "state": bundle.state_dim}
        return sum(len(f.offsets) * (f.width or widths.get(f.name, 0)) for f in features)

    def _most_samples(self) -> int:
        return limits.POSITION

    def _batches_per_run(self) -> int:
        """Choose how many batches to read at once, to spread each dataset's fixed cost."""
        if self._images.has_images:
            return 1
        sample_bytes = 4 * self._values_per_sample() + 8 * (self._max_tokens or 64)
        samples = max(_RUN_SAMPLES, _RUN_SAMPLES_PER_DATASET * len(self._order.entries))
        return max(1, min(samples, _RUN_BYTES // sample_bytes) // self._sharding.batch_size)


class ValidationPass(_Batches):
    """One pass over this rank's share of the held-out samples. Every loop gives the same batches.

    Across all ranks, each sample comes exactly once, and none is repeated to fill a batch. So the
    last batch may be short, and ranks may differ by one batch. Images are not augmented.

    >>> for batch in Stream.validation(mixture, bundle, max_per_dataset=1000):
    ...     predictions = model(batch)

    The arguments are those of `Stream`, with two more.

    Args:
        dataset: the name of the only entry to read. By default, all are read.
        max_per_dataset: take at most this many evenly spaced frames of each dataset.
    """

    _order: SequentialOrder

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
        workers: int | None = None,
        image_size: tuple[int, int] | None = (224, 224),
        max_cameras: int | None = None,
        min_cameras: int = 0,
        max_tokens: int | None = None,
        raw: bool = False,
        cache: str | None = None,
    ) -> None:
        sharding = _Sharding.checked(batch_size, rank, world_size, workers)
        mixture = bundle.as_recorded(mixture)
        counts = sizes = np.array([entry.val.frames for entry in mixture.entries], np.int64)
        if max_per_dataset is not None:
            counts = np.minimum(
                sizes, limits.whole_number("max_per_dataset", max_per_dataset, 1, 2**62)
            )
        order = SequentialOrder(counts, sizes)
        if dataset is not None:
            order = _only(order, mixture.names, dataset)
        super().__init__(
            mixture,
            bundle,
            "val",
            order,
            sharding,
            image_size,
            max_cameras,
            min_cameras,
            max_tokens,
            raw,
            cache,
        )

    @property
    def samples(self) -> dict[str, int]:
        """The number of samples over all ranks, for each dataset that has any."""
        counts = zip(self._mixture.names, self._order.counts.tolist(), strict=True)
        return {name: count for name, count in counts if count}

    def per_dataset(self) -> dict[str, "ValidationPass"]:
        """Return a separate validation pass for each dataset in `samples`."""
        passes = {name: copy.copy(self) for name in self.samples}
        for name, single in passes.items():
            single._order = _only(self._order, self._mixture.names, name)
        return passes

    def __len__(self) -> int:
        return len(self._firsts())

    def __iter__(self) -> Generator[Batch]:
        return self.shard(0, 1)

    def shard(self, index: int, shards: int) -> Generator[Batch]:
        firsts = self._firsts()
        return self._batches(firsts[index::shards], shards, seed=0, stop=firsts.stop)

    def _most_samples(self) -> int:
        return int(self._order.counts.sum())

    def _firsts(self) -> range:
        """Return where this rank's batches start. Its range is contiguous, to decode in order."""
        total = int(self._order.counts.sum())
        sharding = self._sharding
        ranks = sharding.rank, sharding.rank + 1
        start, stop = (-(-total * rank // sharding.world_size) for rank in ranks)
        return range(start, stop, sharding.batch_size)


class RowPass(ValidationPass):
    """One pass over this rank's share of chosen frames, from either side of the split.

    A sample is the same wherever it comes in the pass: it has no augmentation, and no drawn prompt.
    `rows` has the `(n,)` rows to read of each entry, by name. The entries come in the mixture's
    order. The other arguments are those of `Stream`.
    """

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        rows: Mapping[str, Ints],
        *,
        batch_size: int,
        rank: int,
        world_size: int,
        workers: int | None,
        image_size: tuple[int, int] | None,
        min_cameras: int,
        cache: str | None,
    ) -> None:
        _Batches.__init__(
            self,
            bundle.as_recorded(mixture),
            bundle,
            "whole",
            RowOrder([rows.get(name, np.empty(0, np.int64)) for name in mixture.names]),
            _Sharding.checked(batch_size, rank, world_size, workers),
            image_size,
            max_cameras=None,
            min_cameras=min_cameras,
            max_tokens=None,
            raw=False,
            cache=cache,
        )


class Stream(_Batches):
    """An endless iterator of batches from a mixture's training episodes.

    The sample at a position depends only on the mixture, `seed` and that position. Batch `k` of
    rank `r` starts at position `start + (k * world_size + r) * batch_size`, so a run can resume
    with any batch size, world size and number of workers. Like a file, a stream remembers its
    position: a second loop continues where the first one stopped.

    >>> for batch in Stream(mixture, bundle, batch_size=64, workers=2):
    ...     batch["actions"].shape  # (64, chunk, bundle.action_dim); see `Batch`

    Args:
        mixture: the datasets to sample from.
        bundle: the statistics and the tokenizer that were fitted for the mixture.
        batch_size: the number of samples in a batch of one rank.
        seed: decides the shuffle, the augmentation and the prompt substitutions.
        rank: this process's index in distributed training, from 0.
        world_size: the number of processes in distributed training.
        start: the position of the first sample, counted over all ranks.
        workers: the number of threads or processes that prepare batches ahead. By default, it
            follows the cores that this process may use. With 0, each batch is read when it is
            requested.
        image_size: the height and width to letterbox images to, or None to read no images.
        max_cameras: keep only this many camera slots, counted from the first.
        min_cameras: add empty camera slots to reach this number.
        max_tokens: pad or cut the tokens to this length. By default, they are padded to the longest
            in the batch.
        raw: give actions, states and features without normalization. The samples and their tokens
            stay the same.
        cache: "exact", "jpeg" or "video" to put each clip in the frame cache when it is first read.
        shuffle: "frames" shuffles single frames. "blocks" shuffles runs of consecutive frames and
            decodes each run once, which is faster for video that is slow to decode.
        order: a custom `Order`, which replaces the shuffle.
    """

    _order: Shuffle | UserOrder

    validation = ValidationPass
    """`Stream.validation(mixture, bundle, ...)` is a finite pass over the held-out episodes."""

    def __init__(
        self,
        mixture: Mixture,
        bundle: Bundle,
        batch_size: int = 64,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        workers: int | None = None,
        image_size: tuple[int, int] | None = (224, 224),
        *,
        max_cameras: int | None = None,
        min_cameras: int = 0,
        max_tokens: int | None = None,
        raw: bool = False,
        cache: str | None = None,
        shuffle: str = "frames",
        order: Order | None = None,
    ) -> None:
        sharding = _Sharding.checked(batch_size, rank, world_size, workers)
        self._seed = limits.whole_number("seed", seed, 0, limits.SEED)
        self._position = limits.whole_number("start", start, 0, limits.POSITION)
        kind = order_of(shuffle)
        if order is not None and kind is not FrameOrder:
            raise ConfigError(
                "An order of your own replaces the shuffle. Pass either `order` or `shuffle`, not "
                "both."
            )
        mixture = bundle.as_recorded(mixture)
        balanced = [entry.name for entry in mixture.robots if entry.config.balance]
        if order is not None and balanced:
            raise ConfigError(
                f"{listing(balanced)}: an order of your own chooses every frame, so balance would "
                "have no effect. Remove that field, or pass no `order`.",
                dataset=balanced[0],
            )
        sizes = np.array([entry.train.frames for entry in mixture.entries])
        super().__init__(
            mixture,
            bundle,
            "train",
            kind.of(mixture) if order is None else UserOrder(order, sizes),
            sharding,
            image_size,
            max_cameras,
            min_cameras,
            max_tokens,
            raw,
            cache,
        )
        # The batches under way, and the process whose workers make them.
        self._running: tuple[Generator[Batch], int] | None = None

    @property
    def stride(self) -> int:
        """How far one batch moves `position`: the batch size times the world size."""
        return self._sharding.batch_size * self._sharding.world_size

    @property
    def shuffle(self) -> str:
        return self._order.name

    @property
    def position(self) -> int:
        """The position after the last batch that was handed out. It is the same on every rank.

        Assign to it to jump to another position.
        """
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        self._position = limits.whole_number("position", position, 0, limits.POSITION)
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if self._running is None or self._running[1] != os.getpid():
            self._running = self.shard(0, 1), os.getpid()
        try:
            batch = next(self._running[0])
        except BaseException:
            self._running = None  # The next call tries the same batch again.
            raise
        self._position += self.stride
        return batch

    def shard(self, index: int, shards: int) -> Generator[Batch]:
        rank_offset = self._sharding.rank * self._sharding.batch_size
        first = self._position + index * self.stride + rank_offset
        return self._batches(range(first, 2**63, shards * self.stride), shards, self._seed)

    def state_dict(self, position: int | None = None) -> StreamState:
        """Return what is needed to resume, as plain JSON values. It is the same on every rank.

        >>> state = stream.state_dict()
        >>> Stream(mixture, bundle).load_state_dict(state)

        Args:
            position: the first sample that training has not used yet. Pass it if your loop
                prefetches batches. It defaults to the stream's own `position`.
        """
        position = self._position if position is None else position
        return {
            "version": MIGRATIONS.newest,
            "fingerprint": self._fingerprint(_camera_slots),
            "seed": self._seed,
            "position": position,
            "contents": self._contents,
            "stages": self._stages_before(position),
            "conventions": self._conventions,
            "shuffle": self.shuffle,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a state that `state_dict` returned, taking its seed and its position.

        The mixture must be the same, except for stages that start at or after that position.

        Raises:
            ConfigError: if the mixture, its data or the shuffle has changed.
            DataError: if `state` is not a stream's state.
        """
        state = _checked_state(state)
        if (shuffle := state["shuffle"]) != self.shuffle:
            raise ConfigError(
                f"This state comes from a stream that shuffles {shuffle!s:.20}, not "
                f"{self.shuffle}. Pass the same `shuffle`, or pass start={state['position']} to "
                "continue in the new order."
            )
        saved_conventions = state["conventions"]
        if saved_conventions < self._conventions:
            raise ConfigError(
                "This state was saved under earlier defaults than the current bundle was fitted "
                'with. Load the bundle that the state was saved with, or add "defaults": '
                f'{{"conventions": {saved_conventions}}} to the mixture and fit again.'
            )
        fingerprints = [self._fingerprint(_camera_slots)]
        if state["contents"] is None:
            fingerprints.append(self._fingerprint(earliest_camera_slots))
        changed = state["fingerprint"] not in fingerprints
        if changed or state["contents"] not in (None, self._contents):
            what = (
                "its fingerprint differs"
                if changed
                else "the fingerprint of its texts and columns differs"
            )
            raise ConfigError(
                f"The mixture has changed since this stream's state was saved ({what}), so the "
                "samples would differ too. Restore the mixture and its data, or pass "
                f"start={state['position']} to continue in the new order."
            )
        seed = limits.whole_number("seed", state["seed"], 0, limits.SEED)
        position = limits.whole_number("position", state["position"], 0, limits.POSITION)
        self._require_same_past(state["stages"], position)
        self.position = position
        self._seed = seed

    def watched(self) -> Iterator[Batch]:
        """Iterate over the batches. If the loop often waits for them, rank 0 warns with advice."""
        advice = partial(remedy, self._mixture, self._images, self.workers, self.shuffle)
        return self if self._sharding.rank else Watched(self, advice)

    def close(self) -> None:
        """Stop the workers and free what they prepared. Reading again starts new ones."""
        running, self._running = self._running, None
        if running is not None:
            running[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def _stages_before(self, position: int) -> list[list[int | str]]:
        later = self._mixture.stages[1:]
        return [[s.start, s.shares.fingerprint] for s in later if s.start < position]

    def _require_same_past(self, saved: list[list[int | str]], position: int) -> None:
        changed = {*map(tuple, saved)} ^ {*map(tuple, self._stages_before(position))}
        if changed:
            raise ChangedPastError(
                f"The stage from sample {min(start for start, _ in changed):,} was added, changed "
                f"or removed, but {position:,} samples have been drawn already. Restore the "
                "stages that have already begun. To change the weights, add a new stage with "
                f'"from": {position} or later.'
            )

    @property
    def _conventions(self) -> int:
        return max((entry.config.conventions for entry in self._mixture.robots), default=1)

    @cached_property
    def _contents(self) -> str:
        """Hash the texts and columns.

        Stored states fix `_fingerprint`'s inputs, so this is apart.
        """
        contents = []
        for entry in self._mixture.robots:
            features = ((f"extra column {name}", d) for name, d in entry.feature_digests.items())
            contents.append((texts_digest(entry), *map(entry.column_order, ROLES), *features))
        return digest(contents)

    def _fingerprint(self, camera_slots: Callable[[Entry], dict[int, str] | None]) -> str:
        """Hash the mixture's fingerprint with the settings that decide the prompts and images."""
        shown = [
            (
                entry.config.prompt_substitutions,
                entry.config.image_transforms,
                camera_slots(entry),
            )
            for entry in self._mixture.entries
        ]
        order = [self._order.fingerprint] if self._order.fingerprint else []
        corrections = {e.name: e.corrections for e in self._mixture.robots if e.corrections}
        corrected = [json.dumps(corrections, sort_keys=True)] if corrections else []
        return digest(
            self._mixture.fingerprint, json.dumps(shown, sort_keys=True), *order, *corrected
        )


def _camera_slots(entry: Entry) -> dict[int, str] | None:
    return entry.cameras if isinstance(entry, RobotEntry) else None


def read_samples(
    mixture: Mixture,
    bundle: Bundle,
    name: str,
    part: Literal["train", "val"],
    numbers: Ints,
    positions: Ints,
    image_size: tuple[int, int] | None,
) -> Batch:
    """Chosen frames of one entry's `part`, as a stream gives them at these `positions`."""
    index = mixture.names.index(name)
    images = ImageReader(mixture, [index], image_size, None, augment=part == "train")
    reader, datasets = Reader(mixture, bundle, part, images), np.full(len(numbers), index)
    buffers = images.take_buffers(len(numbers), ImageBuffers())
    samples = reader.read(datasets, numbers, positions, mixture.seed, {}, buffers)
    whole = collate(samples, bundle, mixture.features, None)
    return next(split_batch(whole, len(numbers), None))


def order_of(shuffle: str) -> type[Shuffle]:
    """Return the class of the shuffle with this name, or raise a `ConfigError`."""
    if (kind := _SHUFFLES.get(str(shuffle).strip().lower())) is None:
        raise ConfigError(
            f"There is no shuffle {shuffle!r}. {nearest(str(shuffle), list(_SHUFFLES))}"
        )
    return kind


def _only(order: SequentialOrder, names: list[str], name: str) -> SequentialOrder:
    if name not in names:
        raise ConfigError(f"No dataset is named {name!r}. {nearest(str(name), names)}")
    return SequentialOrder(order.counts * (np.arange(len(names)) == names.index(name)), order.sizes)


def _checked_state(given: object) -> StreamState:
    """Migrate `given` to the newest version, or raise if it is not a stream's state."""
    if isinstance(given, Mapping) and "version" in given:
        state = MIGRATIONS.apply(dict(given), "The stream's state")
        if StreamState.__required_keys__ <= state.keys():
            return cast(StreamState, state)
    raise DataError("This is not a stream's state. Pass what Stream.state_dict() returned.")
