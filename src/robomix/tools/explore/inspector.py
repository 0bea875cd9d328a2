"""The slow work that runs in the background: measuring idle frames, and checking the data.

It gives way to requests, because Python runs one thread at a time and the user is waiting for them.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from robomix.base import progress
from robomix.base.errors import RobomixError, without_any_warning
from robomix.base.properties import cached_property
from robomix.engine import LocalEngine
from robomix.mixture import RobotEntry, idle_shares
from robomix.storage import Json
from robomix.tools.explore.snapshot import Snapshot

if TYPE_CHECKING:
    from robomix.tools.check import Finding

T = TypeVar("T")
R = TypeVar("R")

# A page sends its requests one after another, so the work resumes only after a pause this long.
_QUIET_SECONDS = 0.15
# While a video plays there is no such pause, so the work takes one step after this long anyway.
_LONGEST_WAIT_SECONDS = 1
_SECONDS_TO_STOP = 5


@dataclass(frozen=True, eq=False)
class Checked:
    """The result of a check."""

    findings: list["Finding"]

    @cached_property
    def by_dataset(self) -> Mapping[str, list["Finding"]]:
        found: dict[str, list[Finding]] = {}
        for finding in self.findings:
            found.setdefault(finding.dataset, []).append(finding)
        return found


@dataclass(frozen=True, eq=False)
class IdleShares:
    """By entry and episode, the share of the frames that `skip_idle` would skip."""

    by_dataset: Mapping[str, Mapping[int, float]]


class _CancelledError(Exception):
    """Ends a job whose results are no longer wanted."""


@dataclass(eq=False)
class _Job:
    snapshot: Snapshot
    is_thorough: bool
    cancelled: threading.Event = field(default_factory=threading.Event)
    finished: threading.Event = field(default_factory=threading.Event)
    # The current step, and how many of its units are done.
    label: str = "Checking datasets"
    done: int = 0
    total: int = 0

    @contextmanager
    def display(self, label: str, total: int) -> Iterator[progress.Advance]:
        self.label, self.done, self.total = label, 0, total

        def advance(units: int) -> None:
            self.done += units

        yield advance


class _YieldingEngine:
    """An `Engine` that calls `pause` before it starts each task."""

    def __init__(self, pause: Callable[[], None], threads: int | None) -> None:
        self._pause, self._engine = pause, LocalEngine(threads)

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self._engine.map(task, self._paced(items))

    def _paced(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self._pause()
            yield item


class Inspector:
    """Inspects the newest snapshot on a background thread.

    The results for an earlier snapshot stay until the new ones replace them, so that the page does
    not lose its findings after each edit.

    Attributes:
        checked: the latest findings, or None until the first check has finished.
        idle: the latest idle shares, or None until they have first been measured.
        error: what stopped the latest check, or "".
    """

    def __init__(self) -> None:
        self.checked: Checked | None = None
        self.idle: IdleShares | None = None
        self.error = ""
        self._valid_clips: set[str] = set()
        self._revision = 0
        self._job: _Job | None = None
        self._lock = threading.Lock()
        self._requests = 0
        self._last_request = 0.0

    def inspect(self, snapshot: Snapshot, *, thoroughly: bool | None = None) -> None:
        """Start on `snapshot`, unless that was done already.

        `thoroughly` says whether to decode every image. By default it stays as it was, so that
        excluding one damaged video does not make the findings of the others disappear.
        """
        with self._lock:
            previous = self._job
            if thoroughly is None:
                thoroughly = previous is not None and previous.is_thorough
            if previous:
                if previous.snapshot is snapshot and previous.is_thorough == thoroughly:
                    return
                previous.cancelled.set()
            job = self._job = _Job(snapshot, thoroughly)
            self.error = ""
        threading.Thread(target=self._run, args=(job,), name="robomix-check", daemon=True).start()

    def forget_videos(self) -> None:
        """Have the next thorough check decode all videos again, since their files have changed."""
        self._valid_clips = set()

    def status(self) -> Json:
        """The `progress` of the running job or None, and a `revision` that rises with results."""
        job, running = self._job, None
        if job and not job.finished.is_set():
            running = {"label": job.label, "done": job.done, "total": job.total}
        is_thorough = job is not None and job.is_thorough
        return {"progress": running, "revision": self._revision, "is_thorough": is_thorough}

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """Hold back the background work during the block."""
        with self._lock:
            self._requests += 1
        try:
            yield
        finally:
            with self._lock:
                self._requests -= 1
                self._last_request = time.monotonic()

    def wait(self, seconds: float | None = None) -> None:
        """Wait until the running job, if there is one, has finished."""
        if job := self._job:
            job.finished.wait(seconds)

    def close(self) -> None:
        if job := self._job:
            job.cancelled.set()
        self.wait(_SECONDS_TO_STOP)

    def _run(self, job: _Job) -> None:
        try:
            with without_any_warning(), progress.shown_for_this_thread(job.display):
                self._publish(job, idle=self._measure_idle(job))
                self._publish(job, checked=self._check(job))
        except _CancelledError:
            pass
        except Exception as error:
            self._publish(job, error=str(error) or type(error).__name__)
            if not isinstance(error, RobomixError | OSError):
                raise
        finally:
            job.finished.set()

    def _publish(self, job: _Job, **results: object) -> None:
        with self._lock:
            if not job.cancelled.is_set():
                vars(self).update(results)
                self._revision += 1

    def _measure_idle(self, job: _Job) -> IdleShares:
        entries = job.snapshot.entries.values()
        robots = [e for e in entries if isinstance(e, RobotEntry) and e.whole.frames]
        shares = {}
        for entry in progress.track(robots, "Measuring idle frames", len(robots)):
            self._pause(job)
            # The check reports an entry whose columns cannot be read.
            with suppress(RobomixError):
                shares[entry.name] = idle_shares(entry)
        return IdleShares(shares)

    def _check(self, job: _Job) -> Checked:
        from robomix.tools.check import check_mixture

        # Only decoding gains from more threads. The rest would just take turns from requests.
        engine = _YieldingEngine(lambda: self._pause(job), None if job.is_thorough else 1)
        result = check_mixture(
            job.snapshot.config,
            engine,
            quick=not job.is_thorough,
            openings=list(job.snapshot.openings.values()),
            valid_clips=self._valid_clips,
        )
        return Checked(result.findings)

    def _pause(self, job: _Job) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not job.cancelled.is_set():
            now = time.monotonic()
            if now > deadline or not (self._requests or now < self._last_request + _QUIET_SECONDS):
                return
            job.cancelled.wait(_QUIET_SECONDS)
        raise _CancelledError
