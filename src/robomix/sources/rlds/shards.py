"""The index of one shard: where each feature and each image lies, so that it can be read alone.

A record is a whole episode, and its checksum covers all of it. So a shard is read once, from start
to end. That verifies it, and gives each part a separate checksum for later reads.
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
_BYTE_RANGE = np.dtype([("start", "<i8"), ("size", "<u4"), ("checksum", "<u4")])
_ABSENT = (-1, 0, 0)
_INDEX_BYTES = 2**30
_REMOTE_BUFFER = 32 * 2**20
_USUAL_CLOSING_STEPS = 2

ByteRange = tuple[int, int, int]
"""Some bytes of a shard: their start, size and checksum."""


class ShardIndex(NamedTuple):
    """What a scan of one shard found. The field names are stored in the cached file."""

    # (records,): each record's number of steps; 0 if it has none or cannot be read.
    steps: NDArray[np.int64]
    # (records,): how many of its final steps are marked `is_last`, and whether an earlier one is.
    closing_steps: NDArray[np.int64]
    has_early_end: NDArray[np.bool_]
    # (records, tensors): the byte range of each tensor.
    tensors: NDArray[Any]
    # The byte ranges of all images, by record and then by camera, and where each such run ends.
    pictures: NDArray[Any]
    picture_ends: NDArray[np.int64]
    # (records + 1,): what is wrong with each record, or "". The last says why the scan ended early.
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

    def image_ranges(self, record: int, camera: int) -> NDArray[Any]:
        """The byte range of each step's image, for one record and one camera."""
        index = self.index()
        run = record * len(self.cameras) + camera
        return index.pictures[index.picture_ends[run] : index.picture_ends[run + 1]]

    def read(self, byte_ranges: Sequence[ByteRange]) -> Iterator[bytes]:
        try:
            with self.path.open("rb", buffering=0) as file:
                for start, size, checksum in byte_ranges:
                    file.seek(start)
                    data = file.read(size)
                    if _checksum(data) != checksum:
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
    tensors: list[ByteRange]
    images: list[list[ByteRange]]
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
    runs = [run for episode in episodes for run in episode.images]
    tensors = np.array(
        [byte_range for episode in episodes for byte_range in episode.tensors], _BYTE_RANGE
    )
    return ShardIndex(
        steps=np.array([episode.steps for episode in episodes], np.int64),
        closing_steps=np.array([episode.closing_steps for episode in episodes], np.int64),
        has_early_end=np.array([episode.has_early_end for episode in episodes], bool),
        tensors=tensors.reshape(len(episodes), len(shard.tensors)),
        pictures=np.array([byte_range for run in runs for byte_range in run], _BYTE_RANGE),
        picture_ends=np.cumsum([0, *map(len, runs)]),
        problems=np.array([*(episode.problem for episode in episodes), ending]),
    )


def _episode(shard: Shard, start: int, data: bytes | None) -> _Episode:
    def byte_range(span: records.Span | None) -> ByteRange:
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
        tensors = [byte_range(found.get(tensor.key)) for tensor in shard.tensors]
        images = [list(map(byte_range, spans)) for spans in cells]
        steps = _steps(shard, data, found)
        closing_steps, has_early_end = _ending(_last_flags(shard, data, found, steps))
        return _Episode(steps, tensors, images, closing_steps, has_early_end)
    except ValueError as error:
        problem = f"has a record at byte {start:,} that {error}"
        tensors = [_ABSENT] * len(shard.tensors)
        return _Episode(0, tensors, [[]] * len(shard.cameras), problem=problem)


def _steps(shard: Shard, data: bytes, found: dict[str, records.Span]) -> int:
    """A record's number of steps, by a vote of its features. Some files never set `is_last`."""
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
