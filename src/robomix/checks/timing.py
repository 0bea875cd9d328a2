"""Timestamps. robomix counts frames and never reads them, but they show where frames were lost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from robomix.checks.finding import Finding, examples
from robomix.mixture import RobotEntry
from robomix.sources import NUMERIC, Fault, SourceInfo

_COLUMN = "timestamp"
# In frame periods. A real clock jitters, and one late frame is routine; this means two or more.
_GAP = 2.5
_RATE_TOLERANCE = 0.1


def check_timestamps(entry: RobotEntry, episodes: Sequence[int]) -> Iterator[Finding]:
    """Gaps, disorder and a wrong rate, for a source that has a timestamp column."""
    info = entry.info
    if _COLUMN not in info.columns or info.columns[_COLUMN].kind not in NUMERIC:
        return
    clock = _Clock(info)
    for episode, times in _episode_times(entry, episodes):
        clock.add(episode, times)
    yield from clock.findings()


def _episode_times(entry: RobotEntry, episodes: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Each episode's `(frames,)` timestamps, once all have come. Malformed ones are NaN."""
    lengths, slots = entry.info.lengths, {episode: slot for slot, episode in enumerate(episodes)}
    pieces: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for block in entry.source.read(episodes, [_COLUMN]):
        if isinstance(block, Fault):
            if block.kind == "malformed_rows":
                yield block.episode, np.full(lengths[block.episode], np.nan)
            continue
        times = np.asarray(block.columns[_COLUMN], np.float64)[:, 0]
        slot, frame = slots[block.episode], block.frame
        while len(times):
            episode, own = episodes[slot], pieces[episodes[slot]]
            own[frame], times = times[: lengths[episode] - frame], times[lengths[episode] - frame :]
            if sum(map(len, own.values())) == lengths[episode]:
                yield episode, np.concatenate([p for _, p in sorted(pieces.pop(episode).items())])
            slot, frame = slot + 1, 0


class _Clock:
    """Gathers the timestamps of one dataset, an episode at a time."""

    def __init__(self, info: SourceInfo) -> None:
        self._fps, self._metadata = info.fps, info.metadata
        self._periods: list[float] = []
        self._gaps: dict[int, tuple[float, int]] = {}
        self._disordered: dict[int, int] = {}

    def add(self, episode: int, times: np.ndarray) -> None:
        with np.errstate(invalid="ignore"):
            steps = np.diff(times)
        forward = np.isfinite(steps) & (steps > 0)
        if not forward.all():
            self._disordered[episode] = int(np.argmin(forward)) + 1
        if forward.any():
            # Against the episode's own pace, so that a wrong fps is one finding and not many.
            period = float(np.quantile(steps[forward], 0.5, method="lower"))
            self._periods.append(period)
            longest = int(np.argmax(np.where(forward, steps, 0)))
            if steps[longest] > _gap(steps[forward], period):
                self._gaps[episode] = float(steps[longest]), longest

    def findings(self) -> Iterator[Finding]:
        if self._gaps:
            longest_first = sorted(self._gaps.items(), key=lambda item: -item[1][0])
            where = examples(
                f"{s:.3g} s in episode {e} after frame {f}" for e, (s, f) in longest_first
            )
            yield Finding.at(
                self._gaps, "warning", "timestamp_gap",
                f"frames should be {1 / self._fps:.3g} s apart, but there are gaps: {where}.",
                "Rows are taken as evenly spaced. Exclude the episodes if such a jump matters.",
            )  # fmt: skip
        if self._disordered:
            where = examples(f"episode {e}, frame {f}" for e, f in self._disordered.items())
            yield Finding.at(
                self._disordered, "warning", "timestamp_order",
                f"timestamps stand still, go back or are missing at {where}.",
                "Check that these rows are one recording, in order; otherwise exclude them.",
            )  # fmt: skip
        rate = 1 / float(np.median(self._periods)) if self._periods else self._fps
        if abs(rate / self._fps - 1) > _RATE_TOLERANCE:
            yield Finding(
                "warning", "wrong_fps", self._metadata,
                f"fps is {self._fps:g}, but the timestamps give {rate:.3g} frames a second.",
                "Correct fps, unless the timestamps are not in seconds. Resampling relies on it.",
            )  # fmt: skip


def _gap(steps: np.ndarray, period: float) -> float:
    """The step beyond which frames were lost. On an exact grid, even one lost frame shows."""
    periods = steps / period
    is_exact = np.abs(periods - np.round(periods)).max() < 0.02
    return period * (1.5 if is_exact else _GAP)
