"""Checks of timestamps. Training ignores them, but they show where frames were lost."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from robomix.bundle.pooling import examples
from robomix.mixture import RobotEntry
from robomix.sources import NUMERIC, Fault, by_episode
from robomix.tools.check.finding import Finding, FrameRange
from robomix.transforms import Ints

_COLUMN = "timestamp"
# In frame periods. A real clock jitters, and one late frame is routine; this means two or more.
_GAP = 2.5
_RATE_TOLERANCE = 0.1
_TIMES_AT_ONCE = 2**20


def check_timestamps(entry: RobotEntry, episodes: Sequence[int]) -> Iterator[Finding]:
    """Gaps, disorder and a wrong rate, for a source that has a timestamp column."""
    info = entry.info
    if _COLUMN not in info.columns or info.columns[_COLUMN].kind not in NUMERIC:
        return
    checker = _TimestampChecker(
        entry.fps, info.metadata if info.fps else "fps", entry.columns.recorded
    )
    for found in by_episode(entry.source, info, episodes, _COLUMN):
        if not isinstance(found, Fault):
            episode, times = found
            kept = entry.columns.trims.kept(episode, len(times))
            checker.add(episode, np.asarray(times, np.float64)[kept, 0])
        elif found.kind == "malformed_rows":
            checker.add(found.episode, np.full(info.lengths[found.episode], np.nan))
    yield from checker.findings()


class _TimestampChecker:
    """Gathers the timestamps of one dataset, an episode at a time."""

    def __init__(
        self, fps: float | None, metadata: str, recorded: Callable[[int, int], Ints]
    ) -> None:
        """`recorded(episode, frame)` gives a frame's number for messages."""
        self._fps, self._metadata, self._recorded = fps, metadata, recorded
        self._periods: list[float] = []
        self._gaps: dict[int, tuple[float, int]] = {}
        self._disordered: dict[int, int] = {}
        # The timestamps not yet measured, by length and then by episode, and their total count.
        self._waiting: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        self._count = 0

    def add(self, episode: int, times: np.ndarray) -> None:
        if len(times) > 1:
            self._waiting[len(times)][episode] = times
            self._count += len(times)
        if self._count > _TIMES_AT_ONCE:
            self._measure_waiting()

    def _measure_waiting(self) -> None:
        """Episodes of one length go through NumPy together."""
        for group in self._waiting.values():
            with np.errstate(invalid="ignore", divide="ignore"):
                self._measure(np.array(list(group)), np.diff(np.array(list(group.values()))))
        self._waiting.clear()
        self._count = 0

    def _measure(self, episodes: np.ndarray, steps: np.ndarray) -> None:
        """`steps` are the `(episodes, frames - 1)` seconds from each frame to the next."""
        forward = np.isfinite(steps) & (steps > 0)
        counts = forward.sum(axis=1)
        steps = np.where(forward, steps, 0)
        for row in np.flatnonzero(counts < steps.shape[1]):
            self._disordered[int(episodes[row])] = int(forward[row].argmin()) + 1
        # Each episode's frame period is its lower median step. Gaps are measured against that, so
        # that a wrong fps gives one finding instead of many.
        periods = np.sort(steps)[np.arange(len(steps)), -1 - counts // 2]
        self._periods += periods[counts > 0].tolist()
        # On an exact grid, even one lost frame shows.
        multiples = steps / periods[:, None]
        is_exact = np.abs(multiples - np.round(multiples)).max(axis=1) < 0.02
        for row in np.flatnonzero(steps.max(axis=1) > periods * np.where(is_exact, 1.5, _GAP)):
            self._gaps[int(episodes[row])] = (
                float(steps[row].max()),
                int(steps[row].argmax()),
            )

    def _range(self, episode: int, first: int, last: int) -> FrameRange:
        return FrameRange(episode, *(int(self._recorded(episode, f)) for f in (first, last)))

    def findings(self) -> Iterator[Finding]:
        self._measure_waiting()
        rate = 1 / float(np.median(self._periods)) if self._periods else self._fps or 1
        if self._gaps:
            longest_first = sorted(self._gaps.items(), key=lambda item: (-item[1][0], item[0]))
            where = examples(
                f"{seconds:.3g} s in episode {episode} after frame {self._recorded(episode, frame)}"
                for episode, (seconds, frame) in longest_first
            )
            jumps = (self._range(e, frame, frame + 1) for e, (_, frame) in self._gaps.items())
            yield Finding.at(
                self._gaps, "warning", "timestamp_gap",
                f"frames should be {1 / (self._fps or rate):.3g} s apart, but there are gaps: "
                f"{where}.",
                "robomix treats frames as evenly spaced. Exclude the episodes if such a jump "
                "matters.",
            ).in_frames(jumps)  # fmt: skip
        if self._disordered:
            where = examples(
                f"episode {episode}, frame {self._recorded(episode, frame)}"
                for episode, frame in sorted(self._disordered.items())
            )
            firsts = (self._range(e, frame, frame) for e, frame in self._disordered.items())
            yield Finding.at(
                self._disordered, "warning", "timestamp_order",
                f"timestamps repeat, go backwards or are missing at {where}.",
                "Check that these rows are one recording, in order; otherwise exclude them.",
            ).in_frames(firsts)  # fmt: skip
        if self._fps and abs(rate / self._fps - 1) > _RATE_TOLERANCE:
            yield Finding(
                "warning", "wrong_fps", self._metadata,
                f"fps is {self._fps:g}, but the timestamps give {rate:.3g} frames a second.",
                "Correct fps, unless the timestamps are not in seconds. Resampling relies on it.",
            )  # fmt: skip
