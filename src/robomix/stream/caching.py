"""Filling the frame cache: what it will cost, what is left to do, and the work on an engine."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from robomix import progress
from robomix.engine import Engine
from robomix.errors import ConfigError, DataError, nearest, warn
from robomix.media import STORAGES, Clip, FrameCache, Storage, encode
from robomix.mixture import Entry, Mixture
from robomix.storage import cache_dir, writing_cache
from robomix.stream.cameras import Camera, cameras_of, checked_cameras, checked_size, fetch_clips

_ABANDONED_AFTER_SECONDS = 120


class Cost(NamedTuple):
    """What one dataset will take. The bytes are judged from one frame of each camera."""

    name: str
    cameras: int
    frames: int
    size: int


@dataclass
class Outcome:
    """Counts of clips, a clip being one camera in one episode."""

    written: int = 0
    written_bytes: int = 0
    already_cached: int = 0
    faults: list[str] = field(default_factory=list)


class _Written(NamedTuple):
    size: int = 0
    caveat: str | None = None
    fault: str | None = None


class _Job(NamedTuple):
    camera: Camera
    frame_bytes: int


class CacheBuild:
    """The caching of a mixture's images at one size.

    Before `run` writes anything, `costs` is known, as are the `faults` that rule out whole entries.
    """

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
        self.folder = self._cache.folder
        self.costs: list[Cost] = []
        self.faults: list[str] = []
        slots = checked_cameras(max_cameras)
        entries = [entry for entry in mixture.entries if entry.whole.frames]
        for entry in progress.track(entries, "Sizing the cache", len(entries)):
            try:
                self._plan(entry, slots)
            except DataError as fault:
                self.faults.append(str(fault))

    def free_bytes(self) -> int:
        existing = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def run(self, engine: Engine) -> Outcome:
        """Write the clips that are not yet current. A faulty one is noted and stops no other."""
        outcome, started = Outcome(faults=list(self.faults)), time.time()
        self._cache.sweep(started - _ABANDONED_AFTER_SECONDS)
        pending = self._pending(outcome)
        results = engine.map(partial(_write, self._cache, self._storage), pending)
        for result in progress.track(results, "Caching frames", len(pending)):
            if result.caveat:
                warn(result.caveat)
            if result.fault:
                outcome.faults.append(result.fault)
            else:
                outcome.written += 1
                outcome.written_bytes += result.size
        if outcome.written:
            self._cache.sweep(started)
        return outcome

    def _plan(self, entry: Entry, slots: int | None) -> None:
        jobs = [
            job for job in map(self._probe, cameras_of(entry, slots).values()) if job.frame_bytes
        ]
        size = entry.whole.frames * sum(job.frame_bytes for job in jobs)
        self.costs.append(Cost(entry.name, len(jobs), entry.whole.frames * len(jobs), size))
        self._jobs += jobs

    def _probe(self, camera: Camera) -> _Job:
        """Judge a frame's size by the first clip that can be read."""
        first_fault = None
        for number in camera.clip_numbers():
            try:
                clip = camera.clip(number)
                if clip and clip.files:
                    [image] = clip.read([0], self._cache.box)
                    return _Job(camera, len(encode(image, self._storage)))
            except DataError as fault:
                first_fault = first_fault or fault
        if first_fault:
            raise first_fault
        return _Job(camera, 0)

    def _pending(self, outcome: Outcome) -> list[Clip]:
        pending, seen, needed = [], set(), 0
        # A download that fails is tried again below, where it is noted as that clip's fault.
        with suppress(DataError):
            fetch_clips((job.camera, job.camera.clip_numbers()) for job in self._jobs)
        for job in progress.track(self._jobs, "Finding videos", len(self._jobs)):
            for clip in _clips(job.camera, outcome.faults):
                if clip.address in seen:
                    continue
                seen.add(clip.address)
                if self._cache.holds(clip, self._storage):
                    outcome.already_cached += 1
                else:
                    pending.append(clip)
                    needed += clip.frames * job.frame_bytes
        if needed > (free := self.free_bytes()):
            raise DataError(
                f"The cache needs {readable(needed)} more, and {self.folder} has {readable(free)} "
                "free. Use --storage jpeg or a smaller --image-size, or set ROBOMIX_CACHE."
            )
        return pending


def checked_storage(text: str) -> Storage:
    for storage in STORAGES:
        if text.lower() == storage:
            return storage
    raise ConfigError(f"There is no storage {text!r}. {nearest(text, STORAGES)}")


def readable(size: float) -> str:
    """A number of bytes for people: `1.2 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _clips(camera: Camera, faults: list[str]) -> Iterator[Clip]:
    for number in camera.clip_numbers():
        try:
            if (clip := camera.clip(number)) and clip.files:
                yield clip
        except DataError as fault:
            faults.append(str(fault))


def _write(cache: FrameCache, storage: Storage, clip: Clip) -> _Written:
    """The engine's task."""
    with writing_cache():
        try:
            return _Written(cache.write(clip, storage), clip.caveat())
        except DataError as fault:
            return _Written(fault=str(fault))
