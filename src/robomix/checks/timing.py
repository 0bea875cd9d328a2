"""Timestamps. robomix counts frames and never reads them, but they show where frames were lost."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from robomix.checks.finding import Finding, examples

# In frame periods. A real clock jitters, and one late frame is routine; this means two or more.
_GAP = 2.5
_RATE_TOLERANCE = 0.1


class Clock:
    """Gathers the timestamps of one dataset, an episode at a time."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._pieces: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        self._periods: list[float] = []
        self._gaps: dict[int, tuple[float, int]] = {}
        self._disordered: dict[int, int] = {}

    def add(self, episode: int, frame: int, times: np.ndarray) -> None:
        """Take the `(rows,)` timestamps from `frame` on. Pieces may come in any order."""
        self._pieces[episode][frame] = times.astype(np.float64)

    def finish(self, episode: int) -> None:
        pieces = self._pieces.pop(episode, {})
        if not pieces:
            return
        with np.errstate(invalid="ignore"):
            steps = np.diff(np.concatenate([pieces[frame] for frame in sorted(pieces)]))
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
                "warning", "wrong_fps", "meta/info.json",
                f"fps is {self._fps:g}, but the timestamps give {rate:.3g} frames a second.",
                "Correct fps, unless the timestamps are not in seconds. Resampling relies on it.",
            )  # fmt: skip


def _gap(steps: np.ndarray, period: float) -> float:
    """The step beyond which frames were lost. On an exact grid, even one lost frame shows."""
    periods = steps / period
    is_exact = np.abs(periods - np.round(periods)).max() < 0.02
    return period * (1.5 if is_exact else _GAP)
