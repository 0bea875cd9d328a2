"""Each entry's cameras: which exist, and where the image of a row lies."""

from collections.abc import Iterator
from itertools import groupby
from typing import Protocol

import numpy as np

from robomix.errors import DataError, listing, warn
from robomix.media import Cells, Clip, FrameCache, Pixels, TableClip, VideoClip
from robomix.mixture import Entry, RobotEntry, VqaEntry
from robomix.mixture.entries import naming
from robomix.storage import bounded_cache
from robomix.stream.order import Ints

_VQA_CLIP_ROWS = 512


# Finding a clip asks the file system several times, which would outweigh reading a cached frame.
@bounded_cache(
    64 * 2**20,
    lambda clip: 8 * len(clip.address) if clip else 200,
    key=lambda camera, number: (camera._token, number),
)
def _cached_clip(camera: "_RobotCamera | _VqaCamera", number: int) -> Clip | None:
    return camera._find(number)


class Camera(Protocol):
    """One slot of one entry. Its images are divided into numbered clips."""

    def clip_numbers(self) -> list[int]:
        """The clips that training or validation reads."""
        ...

    def clip(self, number: int) -> Clip | None:
        """None for images that gain nothing from the frame cache."""
        ...

    def read(self, rows: Ints, store: FrameCache) -> Iterator[Pixels]:
        """Yield the image of each of the entry's `rows`, which ascend strictly."""
        ...


def cameras_of(entry: Entry, slots: int | None) -> dict[int, Camera]:
    """The entry's cameras in the first `slots` slots, but for those that have no video at all."""
    if isinstance(entry, VqaEntry):
        return {0: _VqaCamera(entry)}
    asked = {slot: key for slot, key in entry.cameras.items() if slots is None or slot < slots}
    cameras = {slot: _RobotCamera(entry, key) for slot, key in asked.items()}
    absent = [asked[slot] for slot, camera in cameras.items() if not camera.exists()]
    if absent and len(absent) == len(asked):
        raise DataError(
            f"{entry.name}: there are no videos of {listing(absent)} under {entry.dataset.root}. "
            "Download them, or train without images: pass image_size=None, or --no-images."
        )
    if absent:
        warn(f"{entry.name}: there are no videos of {listing(absent)}; image_mask hides them.")
    return {slot: camera for slot, camera in cameras.items() if asked[slot] not in absent}


class _RobotCamera:
    """A clip is an episode."""

    def __init__(self, entry: RobotEntry, key: str) -> None:
        self._entry = entry
        self._key = key
        self._embedded = entry.dataset.cameras[key] == "image"
        self._token = object()  # Keys `_clips` without keeping the entry alive.

    def exists(self) -> bool:
        """Whether any episode has a video here or on the Hub. Nothing is downloaded."""
        if self._embedded:
            return True
        dataset = self._entry.dataset
        if any((dataset.root / path).is_file() for path in self._candidates()):
            return True
        return not set(dataset.hub.listing() if dataset.hub else ()).isdisjoint(self._candidates())

    def clip_numbers(self) -> list[int]:
        return self._entry.whole.episodes.tolist()

    def clip(self, number: int) -> Clip:
        clip = _cached_clip(self, number)
        assert clip is not None
        return clip

    def read(self, rows: Ints, store: FrameCache) -> Iterator[Pixels]:
        for episode, frames in _runs(*self._entry.locate(rows)):
            yield from store.read(self.clip(episode), frames)

    def _candidates(self) -> Iterator[str]:
        for episode in self.clip_numbers():
            with naming(self._entry.name):
                paths, _ = self._entry.dataset.video_candidates(episode, self._key)
            yield from paths

    def _find(self, episode: int) -> Clip:
        dataset = self._entry.dataset
        place = f"{self._entry.name}, episode {episode}, {self._key}"
        if not self._embedded:
            with naming(self._entry.name):
                return VideoClip(place, *dataset.video(episode, self._key))
        parts = [
            Cells(path, self._key, range(start, start + rows))
            for path, start, rows in dataset.segments(episode)
        ]
        return TableClip(place, parts, dataset.root)


class _VqaCamera:
    """A clip is a fixed number of consecutive rows."""

    def __init__(self, entry: VqaEntry) -> None:
        self._entry = entry
        self._token = object()

    def clip_numbers(self) -> list[int]:
        return np.unique(self._entry.whole.episodes // _VQA_CLIP_ROWS).tolist()

    def clip(self, number: int) -> Clip | None:
        return _cached_clip(self, number)

    def read(self, rows: Ints, store: FrameCache) -> Iterator[Pixels]:
        for number, places in _runs(*np.divmod(rows, _VQA_CLIP_ROWS)):
            if clip := self.clip(number):
                yield from store.read(clip, places)
            else:
                first = number * _VQA_CLIP_ROWS
                yield from self._entry.source.images([first + row for row in places], store.box)

    def _find(self, number: int) -> Clip | None:
        rows = range(len(self._entry.source))[number * _VQA_CLIP_ROWS :][:_VQA_CLIP_ROWS]
        parts = self._entry.source.embedded(rows)
        return TableClip(self._entry.name, parts) if parts else None


def _runs(clips: Ints, numbers: Ints) -> Iterator[tuple[int, list[int]]]:
    """Each run of equal `clips`, with its `numbers`."""
    pairs = zip(clips.tolist(), numbers.tolist(), strict=True)
    for clip, run in groupby(pairs, key=lambda pair: pair[0]):
        yield clip, [number for _, number in run]
