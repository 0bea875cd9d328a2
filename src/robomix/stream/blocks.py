"""`shuffle="blocks"`: an order in which a decoder's work serves many samples.

A random frame of a video costs all the frames since its keyframe. So a pass is shuffled in blocks
of consecutive frames, and each window of 8,192 positions draws whole blocks, which a rank decodes
once and holds. The datasets come at the same positions as under the shuffle of frames.

The difficulty is that an order may know neither the batch size nor the ranks, and yet a block
should fall to one rank. Write a window as 32 rows of 256 positions, and deal each dataset's frames
out column by column. A batch is part of a row, so it meets a new block in every column. And where
the batches of all ranks together divide a row, a rank has the same columns in every row.
"""

from typing import NamedTuple

import numpy as np

from robomix.stream.hashing import Purpose, hashes
from robomix.stream.order import Shuffle, shuffled
from robomix.stream.schedule import WINDOW, Schedule
from robomix.transforms import Ints

_COLUMNS = 256
BLOCK_FRAMES = _ROWS = WINDOW // _COLUMNS
# Down a column, frames go first to the even rows, among those first to every fourth, and so on.
# Where batches together fill 2, 4 or 8 rows, a rank's frames are then still consecutive.
_ROW_RANKS = np.array([int(f"{row:05b}"[::-1], 2) for row in range(_ROWS)])


class _Window(NamedTuple):
    """The draws in a window, sorted by dataset and number, and the place that each takes."""

    datasets: Ints
    draws: Ints
    places: Ints


class BlockOrder(Shuffle):
    """A dataset's passes are one endless line of shuffled blocks. Its draws in a window take the
    places of their own numbers on that line, in another order, and none of another pass.

    A stage may start within a window. Each dataset then finishes the window that it had begun, as
    it was laid out, before it joins those of the new stage.
    """

    name = fingerprint = "blocks"
    decode_window = WINDOW

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self._sizes = schedule.sizes
        # A pass that lasts only a few rows has blocks as short, or a batch would be a few blocks.
        # Later stages may not change earlier samples, so only the first one's shares count.
        rows = self._sizes / np.maximum(schedule.shares * _COLUMNS, 1 / _ROWS)
        self._lengths = np.clip(np.minimum(rows, self._sizes), 1, BLOCK_FRAMES).astype(np.int64)
        self._windows: dict[tuple[int, int, int], _Window] = {}
        self._known_floors: tuple[int, Ints] | None = None

    def at(self, positions: Ints, seed: int) -> tuple[Ints, Ints]:
        stages, datasets, draws = self._schedule.draws(positions, seed)
        windows, floors = positions // WINDOW, self._floors(seed)
        while (is_left_over := draws < floors[stages, datasets]).any():
            windows = np.where(is_left_over, (self._schedule.starts[stages] - 1) // WINDOW, windows)
            stages = stages - is_left_over
        places = np.empty_like(draws)
        for stage, number in set(zip(stages.tolist(), windows.tolist(), strict=True)):
            inside, window = (
                (stages == stage) & (windows == number),
                self._laid(stage, number, seed),
            )
            firsts = window.datasets.searchsorted(datasets[inside])
            places[inside] = window.places[firsts + draws[inside] - window.draws[firsts]]
        return datasets, self._frames(datasets, places, seed)

    def _frames(self, datasets: Ints, places: Ints, seed: int) -> Ints:
        """The frame at each place of its dataset's line. The short last block stays last."""
        sizes, lengths = self._sizes[datasets], self._lengths[datasets]
        passes, within = np.divmod(places, sizes)
        blocks, frames = np.divmod(within, lengths)
        whole = sizes // lengths
        moved = shuffled(seed, datasets, passes * whole + blocks, self._sizes // self._lengths)
        # Each pass starts at another frame, so that its blocks have other edges.
        starts = hashes(seed, Purpose.BLOCK_EDGES, 0, passes * len(self._sizes) + datasets) >> 2
        frames += np.where(blocks < whole, moved, blocks) * lengths
        return (frames + starts.astype(np.int64)) % sizes

    def _laid(self, stage: int, number: int, seed: int) -> _Window:
        known = self._windows  # One read, as other threads may replace it.
        if (window := known.get((stage, number, seed))) is None:
            datasets, draws = self._schedule.window(stage, number, seed)
            draws = draws + self._schedule.offsets(seed)[stage, datasets]
            slots = np.flatnonzero(draws >= self._floors(seed)[stage, datasets])
            datasets, draws, (rows, columns) = (
                datasets[slots],
                draws[slots],
                divmod(slots, _COLUMNS),
            )
            turns = hashes(seed, Purpose.BLOCK_ROWS, number, columns) % _ROWS
            down = _ROW_RANKS[rows] ^ turns.astype(np.int64)
            by_column = np.lexsort((down, columns, draws // self._sizes[datasets], datasets))
            by_draw, places = np.lexsort((draws, datasets)), np.empty_like(draws)
            places[by_column] = draws[by_draw]
            window = _Window(datasets[by_draw], draws[by_draw], places[by_draw])
            self._windows = dict([*list(known.items())[-3:], ((stage, number, seed), window)])
        return window

    def _floors(self, seed: int) -> Ints:
        """`(stages, datasets)`: the draws that belong to windows which earlier stages began."""
        known = self._known_floors
        if known is None or known[0] != seed:
            ends = [
                self._schedule.offsets(seed)[stage]
                + self._schedule.drawn_before(stage, -(-start // WINDOW) * WINDOW, seed)
                for stage, start in enumerate(self._schedule.starts[1:].tolist())
            ]
            floors = np.maximum.accumulate(np.array([np.zeros_like(self._sizes), *ends]))
            known = self._known_floors = seed, floors
        return known[1]
