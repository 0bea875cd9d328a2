"""A mixture's entries. `RobotEntry.chunks` is the only place where action chunks are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from robomix.config import EntryConfig
from robomix.errors import RobomixError
from robomix.mixture.heads import head_key, is_blank
from robomix.mixture.part import Part
from robomix.mixture.transforms import Delta, Floats, Rows, Window, step_offsets
from robomix.sources.frames import Frames
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.roles import dimension_names

if TYPE_CHECKING:
    from robomix.sources.vqa import VqaSource


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the entry's name in front of any of our errors raised in the block."""
    try:
        yield
    except RobomixError as error:
        if str(error).startswith((f"{name}:", f"{name},")):
            raise
        raise type(error)(f"{name}: {error}") from None


def digest(*values: object) -> str:
    """A fingerprint of plain values, the same on every machine."""
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


@dataclass(frozen=True)
class Timing:
    """The mixture's settings for cutting chunks and histories."""

    chunk_size: int
    action_freq: float | None
    strategy: str
    history: int


@dataclass(frozen=True, eq=False)
class _Entry:
    name: str
    # Its place in the file's `datasets`, which stays the same when others are skipped.
    position: int
    config: EntryConfig
    # Every selected episode, and for each whether it is held out.
    whole: Part
    held_out: NDArray[np.bool_]

    @cached_property
    def train(self) -> Part:
        return self.whole.subset(~self.held_out)

    @cached_property
    def val(self) -> Part:
        return self.whole.subset(self.held_out)

    def locate(self, rows: ArrayLike) -> tuple[Rows, Rows]:
        """The episode id of each row, and its frame within that episode."""
        slots = self._slots(rows)
        return self.whole.episodes[slots], np.asarray(rows) - self.whole.first_rows[slots]

    @cached_property
    def split_digest(self) -> str:
        return digest(self.train.episodes.tolist(), self.val.episodes.tolist())

    def _slots(self, rows: ArrayLike) -> NDArray[np.intp]:
        return self.whole.first_rows.searchsorted(np.asarray(rows), side="right") - 1


@dataclass(frozen=True, eq=False)
class VqaEntry(_Entry):
    """Image, question and answer rows. Each is an episode of one frame, whose id is its row."""

    source: "VqaSource"

    @property
    def head(self) -> str:
        return head_key(self.name, "", "")

    @property
    def content_digest(self) -> str:
        return self.source.fingerprint


@dataclass(frozen=True, eq=False)
class RobotEntry(_Entry):
    """A LeRobot dataset with one entry's choice of episodes and columns. See `Part` for rows."""

    frames: Frames
    robot_type: str
    control_mode: str
    delta: Delta
    timing: Timing

    @cached_property
    def head(self) -> str:
        return head_key(self.name, self.robot_type, self.control_mode)

    @property
    def falls_back(self) -> bool:
        """Whether missing tags leave it with a head of its own."""
        return is_blank(self.robot_type) or is_blank(self.control_mode)

    @property
    def dataset(self) -> Dataset:
        return self.frames.dataset

    @property
    def action_dim(self) -> int:
        return self.frames.roles.actions.width

    @property
    def state_dim(self) -> int:
        return self.frames.roles.state.width

    @property
    def action_names(self) -> list[str] | None:
        return dimension_names(self.dataset.index, self.frames.roles.actions)

    @property
    def state_names(self) -> list[str] | None:
        return dimension_names(self.dataset.index, self.frames.roles.state)

    @property
    def cameras(self) -> dict[int, str]:
        """Camera slot to feature key."""
        return self.frames.roles.cameras

    @cached_property
    def content_digest(self) -> str:
        """Follows the actions, states and episode lengths, not the files that hold them."""
        digests = self.load()["digests"]
        return digest(digests["actions"], digests["state"], self.whole.lengths.tolist())

    def load(self) -> dict[str, Any]:
        """Decode the columns into the cache unless they are there; see `Frames.summary`."""
        with naming(self.name):
            return self.frames.summary

    def values(self, role: str) -> NDArray[Any]:
        """Every row of "actions" or "state", columns chosen but not yet transformed."""
        with naming(self.name):
            return self.frames.array(role)

    def chunks(self, rows: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """The chunk that starts at each row: `(n, chunk, dims)` in robot units, and `(n, chunk)`.

        Select, resample, delta. Steps past the episode's end repeat its last action and are true
        in the mask.
        """
        rows = np.asarray(rows, np.int64)
        window = self._window(rows, range(self.timing.chunk_size))
        actions = window.sample(self.values("actions"), self.timing.strategy)
        if self.delta.pairs:
            actions = self.delta.apply(actions, self.values("state")[rows])
        return actions, window.is_pad

    def states(self, rows: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """The states up to each row, oldest first: `(n, history, dims)` and `(n, history)`."""
        window = self._history(rows)
        return window.sample(self.values("state"), self.timing.strategy), window.is_pad

    def history_rows(self, rows: ArrayLike) -> tuple[Rows, NDArray[np.bool_]]:
        """The nearest row for each step of `states`, and its mask: both `(n, history)`."""
        window = self._history(rows)
        return window.nearest_rows(), window.is_pad

    def prompts(self, rows: ArrayLike) -> list[str]:
        """The task of each row, as stored."""
        if self.frames.roles.prompt is not None:
            return self._texts("prompt", rows)
        tasks = self.dataset.index.episode_tasks
        return [tasks[self.dataset.slot(e)] or "" for e in self.locate(rows)[0].tolist()]

    def responses(self, rows: ArrayLike) -> list[str]:
        """The mapped response of each row; empty without one."""
        if self.frames.roles.response is not None:
            return self._texts("response", rows)
        return [""] * np.size(rows)

    def _texts(self, role: str, rows: ArrayLike) -> list[str]:
        with naming(self.name):
            return self.frames.texts(role, np.asarray(rows, np.int64))

    def _history(self, rows: ArrayLike) -> Window:
        return self._window(np.asarray(rows, np.int64), range(1 - self.timing.history, 1))

    def _window(self, rows: Rows, steps: range) -> Window:
        slots = self._slots(rows)
        first_rows = self.whole.first_rows[slots]
        offsets = step_offsets(steps, self.dataset.fps, self.timing.action_freq)
        return Window.around(first_rows, rows - first_rows, self.whole.lengths[slots], offsets)


Entry = RobotEntry | VqaEntry
