"""One shard's index: where each feature and each picture lies, so that it can be read alone.

A record is a whole episode, and its checksum covers all of it. So a shard is read once, from end to
end. That verifies it, and gives each part a checksum of its own for later reads.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomix.base.errors import DataError
from robomix.base.properties import cached_property
from robomix.sources.rlds import records
from robomix.sources.rlds.schema import Feature
from robomix.sources.source import cache_folder
from robomix.storage import (
    AnyPath,
    CachedResult,
    Stamp,
    bounded_cache,
    digest,
    is_remote,
    require_stamp,
)

# Raise this when a rule of indexing changes: older indexes are then no longer found.
_FORMAT = 2
_PLACE = np.dtype([("start", "<i8"), ("size", "<u4"), ("checksum", "<u4")])
_ABSENT = (-1, 0, 0)
_INDEX_BYTES = 2**30
_REMOTE_BUFFER = 32 * 2**20
_USUAL_CLOSING_STEPS = 2

Place = tuple[int, int, int]
"""Some bytes of a shard: their start, size and checksum."""


class ShardIndex(NamedTuple):
    # (records,): each one's steps; 0 if it has none, or a problem.
    steps: NDArray[np.int64]
    # (records,): how many of its final steps are marked `is_last`, and whether any other is.
    closing_steps: NDArray[np.int64]
    has_early_end: NDArray[np.bool_]
    # (records, tensors) places.
    tensors: NDArray[Any]
    # Places, record after record and camera after camera; and where each such run ends.
    pictures: NDArray[Any]
    picture_ends: NDArray[np.int64]
    # (records + 1,): what is wrong with each, or "". The last is about all that should follow.
    problems: NDArray[np.str_]


@dataclass(frozen=True)
class Shard:
    """A file as it was when its `stamp` was taken. Any process can find or rebuild its index."""

    path: AnyPath
    stamp: Stamp
    tensors: tuple[Feature, ...]
    cameras: tuple[Feature, ...]

    @cached_property
    def identity(self) -> str:
        return digest(_FORMAT, str(self.path), self.stamp, self.tensors, self.cameras)

    def index(self) -> ShardIndex:
        return _index(self)

    def pictures(self, record: int, camera: int) -> NDArray[Any]:
        """The place of each step's picture."""
        index, run = self.index(), record * len(self.cameras) + camera
        return index.pictures[index.picture_ends[run] : index.picture_ends[run + 1]]

    def read(self, places: Sequence[Place]) -> Iterator[bytes]:
        try:
            with self.path.open("rb", buffering=0) as file:
                for start, size, checksum in places:
                    file.seek(start)
                    if _checksum(data := file.read(size)) != checksum:
                        require_stamp(self.path, self.stamp)
                        raise DataError(f"{self.path} is damaged at byte {start:,}. Restore it.")
                    yield data
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}. Restore it.") from None


@bounded_cache(
    _INDEX_BYTES,
    lambda index: min(sum(array.nbytes for array in index), _INDEX_BYTES),
    key=lambda shard: shard.identity,
)
def _index(shard: Shard) -> ShardIndex:
    # A new index replaces the old one by name. Searching the folder for it would be quadratic.
    folder = cache_folder(str(shard.path.parent))
    cached = CachedResult(f"{folder}/{digest(shard.path.name)}.npz", shard.identity)
    if stored := cached.read():
        with np.load(io.BytesIO(stored)) as arrays:
            return ShardIndex(**arrays)
    try:
        index = _scan(shard)
    except OSError as error:
        raise DataError(f"Cannot read {shard.path}: {error.strerror}. Restore it.") from None
    require_stamp(shard.path, shard.stamp)
    packed = io.BytesIO()
    np.savez(packed, **index._asdict())
    cached.write(packed.getvalue())
    return index


class _Episode(NamedTuple):
    steps: int
    tensors: list[Place]
    pictures: list[list[Place]]
    closing_steps: int = 0
    has_early_end: bool = False
    problem: str = ""


def _scan(shard: Shard) -> ShardIndex:
    episodes, ending = [], ""
    buffer = _REMOTE_BUFFER if is_remote(shard.path) else io.DEFAULT_BUFFER_SIZE
    with io.BufferedReader(cast(io.RawIOBase, shard.path.open("rb", buffering=0)), buffer) as file:
        try:
            for start, data in records.read_records(file, shard.stamp[0]):
                episodes.append(_episode(shard, start, data))
        except ValueError as error:
            ending = str(error)
    runs = [run for episode in episodes for run in episode.pictures]
    tensors = np.array([place for episode in episodes for place in episode.tensors], _PLACE)
    return ShardIndex(
        steps=np.array([episode.steps for episode in episodes], np.int64),
        closing_steps=np.array([episode.closing_steps for episode in episodes], np.int64),
        has_early_end=np.array([episode.has_early_end for episode in episodes], bool),
        tensors=tensors.reshape(len(episodes), len(shard.tensors)),
        pictures=np.array([place for run in runs for place in run], _PLACE),
        picture_ends=np.cumsum([0, *map(len, runs)]),
        problems=np.array([*(episode.problem for episode in episodes), ending]),
    )


def _episode(shard: Shard, start: int, data: bytes | None) -> _Episode:
    def place(span: records.Span | None) -> Place:
        if span is None:
            return _ABSENT
        return start + span[0], span[1] - span[0], _checksum(view[span[0] : span[1]])

    try:
        if data is None:
            raise ValueError("fails its checksum")
        view, found = memoryview(data), records.features(data)
        cells = [
            camera.image_spans(data, found.get(camera.key, (0, 0))) for camera in shard.cameras
        ]
        tensors = [place(found.get(tensor.key)) for tensor in shard.tensors]
        images, steps = [[*map(place, spans)] for spans in cells], _steps(shard, data, found)
        return _Episode(steps, tensors, images, *_ending(_last_flags(shard, data, found, steps)))
    except ValueError as error:
        problem = f"has a record at byte {start:,} that {error}"
        tensors = [_ABSENT] * len(shard.tensors)
        return _Episode(0, tensors, [[]] * len(shard.cameras), problem=problem)


def _steps(shard: Shard, data: bytes, found: dict[str, records.Span]) -> int:
    """What most features say. `is_last` cannot tell, since some files never set it."""
    votes: Counter[int] = Counter()
    for tensor in shard.tensors:
        if tensor.is_per_step and tensor.key in found:
            with suppress(ValueError):  # It is a fault only if that column is read.
                count = records.count(data, found[tensor.key], tensor.stored_as)
                votes[count // tensor.items_per_step] += 1
    if not votes:
        raise ValueError("has none of the step features that features.json lists")
    return votes.most_common(1)[0][0]


def _last_flags(
    shard: Shard, data: bytes, found: dict[str, records.Span], steps: int
) -> list[bool]:
    """Each step's `is_last`. Empty if the record has no such flag for each step."""
    for tensor in shard.tensors:
        if tensor.key == "steps/is_last" and tensor.key in found and tensor.dtype != "str":
            with suppress(ValueError):
                flags = tensor.values(data[slice(*found[tensor.key])])
                return flags.reshape(steps).astype(bool).tolist()
    return []


def _ending(flags: list[bool]) -> tuple[int, bool]:
    """A record's `closing_steps` and `has_early_end`."""
    first = flags.index(True) if any(flags) else len(flags)
    # Flags that are set from the first step of a real episode on say nothing about its end.
    if not all(flags[first:]) or (first == 0 and len(flags) > _USUAL_CLOSING_STEPS):
        return 0, True
    return len(flags) - first, False


def _checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF
