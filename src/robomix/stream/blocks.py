"""`shuffle="blocks"`: an order in which each decoded run of frames serves many samples.

Decoding a random frame of a video costs all the frames since its keyframe. So an epoch is shuffled
in blocks of consecutive frames, and each window of 8,192 positions draws whole blocks, which a rank
decodes once and keeps. The datasets come at the same positions as with `shuffle="frames"`.

The difficulty is that an order knows neither the batch size nor the number of ranks, and yet each
block should go to one rank. Write a window as 32 rows of 256 positions, and deal out each dataset's
frames column by column. A batch is part of a row, so it meets a new block in every column. And if
the batches of all ranks together divide a row evenly, a rank has the same columns in every row.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from robomix.mixture import TaskFrames
from robomix.stream.hashing import Purpose, hashes
from robomix.stream.order import Shuffle
from robomix.stream.permutation import shuffled
from robomix.stream.schedule import WINDOW, Schedule
from robomix.transforms import Ints

_COLUMNS = 256
BLOCK_FRAMES = _ROWS = WINDOW // _COLUMNS
# Down a column, frames go first to the even rows, among those first to every fourth, and so on.
# Where batches together fill 2, 4 or 8 rows, a rank's frames are then still consecutive.
_ROW_RANKS = np.array([int(f"{row:05b}"[::-1], 2) for row in range(_ROWS)])


class _Window(NamedTuple):
    """The draws in a window, sorted by stratum and number, and each one's index in its sequence."""

    strata: Ints
    draws: Ints
    indices: Ints


class BlockOrder(Shuffle):
    """The shuffle of blocks of consecutive frames.

    A dataset's epochs form one endless sequence of shuffled blocks. Its draws within a window take
    the same indices of that sequence as their own numbers, but in another order, and never cross
    from one epoch into another.

    A stage may start within a window. Each dataset then finishes the window that it had begun, as
    it was laid out, before it joins the windows of the new stage.

    In a balanced entry, all of this holds for each task instead of the dataset. See `Strata`.
    """

    name = fingerprint = "blocks"
    decode_window = WINDOW

    def __init__(
        self, schedule: Schedule, balanced: Mapping[int, TaskFrames] | None = None
    ) -> None:
        super().__init__(schedule, balanced)
        self._sizes = self._strata.sizes
        # A dataset whose epoch lasts only a few rows gets shorter blocks, or a batch would hold
        # only a few blocks. Later stages must not change earlier samples, so only the first stage's
        # shares count.
        rows = self._sizes / np.maximum(self._strata.shares * _COLUMNS, 1 / _ROWS)
        self._lengths = np.clip(np.minimum(rows, self._sizes), 1, BLOCK_FRAMES).astype(np.int64)
        self._windows: dict[tuple[int, int, int], _Window] = {}
        self._known_floors: tuple[int, Ints] | None = None

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        stages, datasets, draws = self._schedule.draws(positions, seed)
        windows = positions // WINDOW
        floors = self._floors(seed)
        while (is_left_over := draws < floors[stages, datasets]).any():
            windows = np.where(is_left_over, (self._schedule.starts[stages] - 1) // WINDOW, windows)
            stages = stages - is_left_over
        strata, draws = self._strata.draws(datasets, draws, seed)
        indices = np.empty_like(draws)
        for stage, number in set(zip(stages.tolist(), windows.tolist(), strict=True)):
            inside = (stages == stage) & (windows == number)
            window = self._window_layout(stage, number, seed)
            firsts = window.strata.searchsorted(strata[inside])
            indices[inside] = window.indices[firsts + draws[inside] - window.draws[firsts]]
        return datasets, self._strata.numbers(datasets, strata, self._frames(strata, indices, seed))

    def _frames(self, strata: Ints, indices: Ints, seed: int) -> Ints:
        """Return the frame at each index of its stratum's sequence.

        A short last block stays last.
        """
        sizes, lengths = self._sizes[strata], self._lengths[strata]
        passes, within = np.divmod(indices, sizes)
        blocks, frames = np.divmod(within, lengths)
        whole = sizes // lengths
        moved = shuffled(seed, strata, passes * whole + blocks, self._sizes // self._lengths)
        # Each epoch starts at a different frame, so that its blocks have different boundaries.
        epochs = passes * len(self._schedule.sizes) + strata
        starts = hashes(seed, Purpose.BLOCK_EDGES, 0, epochs) >> 2
        frames += np.where(blocks < whole, moved, blocks) * lengths
        return (frames + starts.astype(np.int64)) % sizes

    def _window_layout(self, stage: int, number: int, seed: int) -> _Window:
        """Lay out window `number` of a stage. The latest few windows are cached."""
        known = self._windows  # One read, as other threads may replace it.
        if (window := known.get((stage, number, seed))) is None:
            datasets, draws = self._schedule.window(stage, number, seed)
            draws = draws + self._schedule.offsets(seed)[stage, datasets]
            slots = np.flatnonzero(draws >= self._floors(seed)[stage, datasets])
            strata, draws = self._strata.draws(datasets[slots], draws[slots], seed)
            rows, columns = divmod(slots, _COLUMNS)
            turns = hashes(seed, Purpose.BLOCK_ROWS, number, columns) % _ROWS
            down = _ROW_RANKS[rows] ^ turns.astype(np.int64)
            by_column = np.lexsort((down, columns, draws // self._sizes[strata], strata))
            by_draw = np.lexsort((draws, strata))
            indices = np.empty_like(draws)
            indices[by_column] = draws[by_draw]
            window = _Window(strata[by_draw], draws[by_draw], indices[by_draw])
            self._windows = dict([*list(known.items())[-3:], ((stage, number, seed), window)])
        return window

    def _floors(self, seed: int) -> Ints:
        """`(stages, datasets)`: how many draws belong to windows that earlier stages began."""
        known = self._known_floors
        if known is None or known[0] != seed:
            ends = [
                self._schedule.offsets(seed)[stage]
                + self._schedule.drawn_before(stage, -(-start // WINDOW) * WINDOW, seed)
                for stage, start in enumerate(self._schedule.starts[1:].tolist())
            ]
            floors = np.maximum.accumulate(np.array([np.zeros_like(self._schedule.sizes), *ends]))
            known = self._known_floors = seed, floors
        return known[1]
