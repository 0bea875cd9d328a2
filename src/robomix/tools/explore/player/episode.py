"""One episode as the player shows it: all of its recorded frames, and which of them are used."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from robomix.base.errors import DataError
from robomix.base.properties import cached_property
from robomix.mixture import Part, RobotEntry
from robomix.sources import EpisodeSource, Fault, recorded_frames, recorded_source, runs_of
from robomix.transforms import Ints

Mode = Literal["stored", "converted", "normalized"]
"""As the dataset stores it, as the model gets it in robot units, or normalized as well."""


class Shade(TypedDict):
    """The frames that one filter leaves out."""

    # "removed" if no sample holds these frames at all, and otherwise "filtered" or "idle".
    kind: str
    reason: str
    # The first frame and the count of each run.
    runs: list[list[int]]


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode of an entry's dataset, whether or not the entry uses it.

    A frame is always a recorded frame, counted from before any trim or transform.

    Attributes:
        entry: the mixture's entry. For an episode that it leaves out, this is a copy that has only
            that episode, if the episode can be converted.
        faults: those of the entry's episodes, from opening it.
        left_out_by: the entry's field that leaves the whole episode out, if one does.
    """

    entry: RobotEntry
    number: int
    faults: Sequence[Fault] = ()
    left_out_by: str | None = None

    @property
    def is_excluded(self) -> bool:
        return self.left_out_by == "excluded_episodes"

    @cached_property
    def source(self) -> EpisodeSource:
        """The dataset as it is stored."""
        return recorded_source(self.entry.source)

    @cached_property
    def frames(self) -> int:
        if self.number in self.source.info.lengths:
            return int(self.source.info.lengths[self.number])
        raise DataError(
            f"{self.entry.name}: episode {self.number} cannot be read: {self._fault}"
            if self._fault
            else f"{self.entry.name} has no episode {self.number}. Choose one under Episodes.",
            dataset=self.entry.name,
            episode=self.number,
        )

    @cached_property
    def is_converted(self) -> bool:
        return bool((self.entry.whole.episodes == self.number).any())

    @cached_property
    def rows(self) -> Ints:
        """`(frames,)`: the entry's row for each frame, or -1 where it has none."""
        rows = np.full(self.frames, -1, np.int64)
        present = self._rows_in(self.entry.whole)
        if len(present):
            rows[self.entry.locate(present)[1]] = present
        return rows

    @cached_property
    def starts_sample(self) -> NDArray[np.bool_]:
        """`(frames,)`: whether a sample may start at each frame."""
        return np.isin(self.rows, self._rows_in(self.entry.kept))

    def shades(self) -> list[Shade]:
        """The frames that start no sample, each under the first filter that leaves it out."""
        shades, is_left = [], np.ones(self.frames, bool)
        for kind, reason, passes in self._filters():
            if len(removed := np.flatnonzero(is_left & ~passes)):
                shades.append(Shade(kind=kind, reason=reason, runs=runs_of(removed).tolist()))
            is_left &= passes
        return shades

    def _filters(self) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
        """Yield each filter's kind, reason and `(frames,)` mask of kept frames, in their order."""
        entry = self.entry
        if self.left_out_by or not self.is_converted:
            yield "removed", self._why_unused(), np.zeros(self.frames, bool)
            return
        transformed = np.arange(entry.info.lengths[self.number])
        remaining = recorded_frames(entry.source, self.number, transformed)
        yield "removed", "Dropped by a transform", np.isin(np.arange(self.frames), remaining)
        yield "removed", "Trimmed", self.rows >= 0
        reasons = ["Idle (skip_idle)"] if entry.config.skip_idle else []
        if entry.kept_runs is not None:
            whole = entry.whole
            kept = Part(whole.episodes, whole.lengths, whole.first_rows, entry.kept_runs)
            yield "filtered", "Left out by keep_frames", np.isin(self.rows, self._rows_in(kept))
        elif entry.config.keep_frames and entry.config.chunks_cross_runs:
            # Such an entry records only what both filters leave together.
            reasons.append("left out by keep_frames" if reasons else "Left out by keep_frames")
        yield "idle", " or ".join(reasons), self.starts_sample

    def _why_unused(self) -> str:
        if self.is_excluded:
            return "The episode is excluded"
        if self._fault:
            return f"The episode has a fault: {self._fault}"
        return f'The episode is left out by "{self.left_out_by}"'

    def _rows_in(self, part: Part) -> Ints:
        mine = part.subset(part.episodes == self.number)
        return mine.rows(np.arange(mine.frames))

    @property
    def _fault(self) -> str | None:
        faults = (*self.faults, *self.source.info.faults)
        return next((fault.message for fault in faults if fault.episode == self.number), None)
