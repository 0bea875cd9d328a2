"""Filling the frame cache: what it will cost, what is left to do, and the work on an engine."""

import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from typing import NamedTuple

from typing_extensions import TypedDict

from robomix.base import progress
from robomix.base.errors import ConfigError, DataError, grouped_warnings, nearest, readable, warn
from robomix.engine import Engine
from robomix.media import (
    STORAGES,
    Caveat,
    Clip,
    FrameCache,
    Storage,
    encode,
    file_bytes,
    in_passes,
    read_pass,
)
from robomix.mixture import Entry, Mixture
from robomix.storage import cache_dir, writing_cache
from robomix.stream.cameras import Camera, cameras_of, checked_cameras, checked_size, fetch_clips


class Cost(NamedTuple):
    """The cache space that one dataset needs. `size` is in bytes, estimated from sample frames."""

    name: str
    cameras: int
    frames: int
    size: int


@dataclass
class Outcome:
    """What filling the cache did, counted in clips. A clip is one camera in one episode."""

    written: int = 0
    written_bytes: int = 0
    already_cached: int = 0
    over_the_limit: int = 0
    faults: list[str] = field(default_factory=list)


class Coverage(TypedDict):
    """How many of a dataset's clips the cache has, in either storage."""

    name: str
    clips: int
    cached: int


class _Written(NamedTuple):
    size: int = 0
    caveat: Caveat | None = None
    fault: str | None = None


class _Job(NamedTuple):
    name: str
    camera: Camera
    frame_bytes: int


class CacheBuild:
    """Fills the frame cache with a mixture's images at one size.

    Before `run` writes anything, `costs` has each dataset's estimated size, and `faults` has the
    errors that rule out whole entries.
    """

    @grouped_warnings()
    def __init__(
        self,
        mixture: Mixture,
        image_size: object,
        storage: Storage = "exact",
        max_cameras: int | None = None,
    ) -> None:
        self._storage = storage
        self._cache = FrameCache(cache_dir(), checked_size(image_size))
        self._jobs: list[_Job] = []
        # The cache holds colour alone, so the videos of these are only downloaded.
        self._depth: list[Camera] = []
        self.folder, self.space = self._cache.folder, self._cache.space
        self.costs: list[Cost] = []
        self.faults: list[str] = []
        slots = checked_cameras(max_cameras)
        entries = [entry for entry in mixture.entries if entry.whole.frames]
        for entry in progress.track(entries, "Sizing the cache", len(entries)):
            try:
                self._plan(entry, slots)
            except DataError as fault:
                self.faults.append(str(fault))

    def coverage(self) -> list[Coverage]:
        """Count each dataset's cached clips.

        A video that is not on this machine counts as uncached.
        """
        found = {cost.name: Coverage(name=cost.name, clips=0, cached=0) for cost in self.costs}
        for name, camera, _ in self._jobs:
            numbers = camera.clip_numbers()
            present = [number for number in numbers if not any(camera.missing([number]))]
            found[name]["clips"] += len(numbers)
            found[name]["cached"] += sum(
                bool(self._cache.find(clip)) for clip in _clips(camera, present, [])
            )
        return list(found.values())

    @grouped_warnings()
    def run(self, engine: Engine) -> Outcome:
        """Write the clips that are missing or out of date. Faulty ones are recorded and skipped."""
        outcome, started = Outcome(faults=list(self.faults)), time.time()
        self.space.sweep()
        pending = self._pending(outcome)
        passes = engine.map(partial(_write, self._cache, self._storage), list(in_passes(pending)))
        for result in progress.track(chain.from_iterable(passes), "Caching frames", len(pending)):
            if result.caveat:
                result.caveat.warn()
            if result.fault:
                outcome.faults.append(result.fault)
            else:
                outcome.written += 1
                outcome.written_bytes += result.size
        if outcome.written:
            self.space.sweep(started)
        if (limit := self.space.limit) is not None:
            # The sizes of JPEG frames were only estimates, so the cache may now be over its limit.
            outcome.over_the_limit += len(self.space.shrink(limit)[0])
            if outcome.over_the_limit:
                warn(
                    f"The cache's limit of {readable(limit)} leaves {outcome.over_the_limit:,} "
                    "clips uncached, so they are decoded during training. Raise --limit, or use "
                    "--storage jpeg."
                )
        return outcome

    def _plan(self, entry: Entry, slots: int | None) -> None:
        cameras = cameras_of(entry, slots).values()
        self._depth += [camera for camera in cameras if camera.is_depth]
        jobs = [_Job(entry.name, c, self._probe(c)) for c in cameras if not c.is_depth]
        jobs = [job for job in jobs if job.frame_bytes]
        size = entry.whole.frames * sum(job.frame_bytes for job in jobs)
        self.costs.append(Cost(entry.name, len(jobs), entry.whole.frames * len(jobs), size))
        self._jobs += jobs

    def _probe(self, camera: Camera) -> int:
        """Estimate the bytes of one cached frame from the first clip that can be read."""
        first_fault = None
        for number in camera.clip_numbers():
            try:
                clip = camera.clip(number)
                if clip and clip.files:
                    [image] = clip.read([0], self._cache.box)
                    return len(encode(image, self._storage))
            except DataError as fault:
                first_fault = first_fault or fault
        if first_fault:
            raise first_fault
        return 0

    def _pending(self, outcome: Outcome) -> list[Clip]:
        """Return the clips that must be written and fit in the cache, and count the others."""
        lacking, seen = [], set()
        # A download that fails is tried again below, where it is noted as that clip's fault.
        with suppress(DataError):
            cameras = [*(job.camera for job in self._jobs), *self._depth]
            fetch_clips((camera, camera.clip_numbers()) for camera in cameras)
        for job in progress.track(self._jobs, "Finding videos", len(self._jobs)):
            for clip in _clips(job.camera, job.camera.clip_numbers(), outcome.faults):
                if clip.address in seen:
                    continue
                seen.add(clip.address)
                if self._cache.holds(clip, self._storage):
                    outcome.already_cached += 1
                else:
                    lacking.append((clip, file_bytes(clip.frames, job.frame_bytes)))
        if (limit := self.space.limit) is not None:
            sizes = list(accumulate(size for _, size in lacking))
            fitting = bisect_right(sizes, self.space.make_room(min(limit, max(sizes, default=0))))
            outcome.over_the_limit, lacking = len(lacking) - fitting, lacking[:fitting]
        needed = sum(size for _, size in lacking)
        if needed > (free := self.space.free_bytes()):
            raise DataError(
                f"The cache needs {readable(needed)} more, and {self.folder} has {readable(free)} "
                "free. Use --storage jpeg or a smaller --image-size, or set ROBOMIX_CACHE."
            )
        return [clip for clip, _ in lacking]


def checked_storage(text: str) -> Storage:
    """Parse the name of a cache storage, or raise a `ConfigError`."""
    for storage in STORAGES:
        if str(text).strip().lower() == storage:
            return storage
    raise ConfigError(f"There is no storage {text!r}. {nearest(str(text), STORAGES)}")


def _clips(camera: Camera, numbers: list[int], faults: list[str]) -> Iterator[Clip]:
    for number in numbers:
        try:
            if (clip := camera.clip(number)) and clip.files:
                yield clip
        except DataError as fault:
            faults.append(str(fault))


def _write(cache: FrameCache, storage: Storage, clips: list[Clip]) -> list[_Written]:
    """Cache the clips of one decoding pass. This runs as a task of the engine."""
    written, images = [], None
    with writing_cache():
        for number, clip in enumerate(clips):
            try:
                caveat = clip.caveat()
                images = images or read_pass(clips[number:], cache.box)
                size = cache.write(clip, storage, islice(images, clip.frames))
                written.append(_Written(size, caveat))
            except DataError as fault:
                # Retry the clip alone, so that its error names its episode.
                alone = _write(cache, storage, [clip]) if len(clips) > 1 else []
                written += alone or [_Written(fault=str(fault))]
                images = None
    return written
