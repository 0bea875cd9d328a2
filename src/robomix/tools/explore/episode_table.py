"""Every episode of every dataset as columns of arrays, so that a sort of them all is quick.

The table also has the episodes that the mixture leaves out, with the reason. VQA entries have no
episodes, so they are not in it.
"""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import RobomixError
from robomix.mixture import Opening, RobotEntry, episode_tasks
from robomix.sources import SourceInfo
from robomix.tools.explore.snapshot import Snapshot
from robomix.transforms import Floats, Ints

Key = TypeVar("Key", bound=Hashable)

SPLITS = ("train", "val", "excluded", "filtered", "broken")
"""Where an episode ends up. Only the first two are used, and the others have a reason."""

EXCLUDED = "Listed in excluded_episodes"

_TRAIN, _VAL, _EXCLUDED, _FILTERED, _BROKEN = range(len(SPLITS))
_SELECTION_REASONS = {
    "excluded_episodes": EXCLUDED,
    "episodes": "Not listed in episodes",
}


class _Codes(dict[Key, int], Generic[Key]):
    """Gives each distinct key the next number."""

    def __missing__(self, key: Key) -> int:
        return self.setdefault(key, len(self))


class EpisodeTable:
    """The episodes in the order of the mixture file. Each array has one value for each episode.

    Attributes:
        names: the names of the datasets.
        task_lists: the distinct lists of tasks. Most episodes have exactly one task. The list is
            empty if the task is unknown.
        reasons: the distinct reasons for leaving an episode out. The first is empty.
        dataset, tasks, reason, split: indices into `names`, `task_lists`, `reasons` and `SPLITS`.
        episode: the episode's number.
        frames, seconds: its stored length, or NaN if that is unknown.
        used_frames: how many of its frames start a sample.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        openings = [opening for opening in snapshot.openings.values() if opening.stored_info]
        self._task_codes: _Codes[tuple[str, ...]] = _Codes()
        self._reason_codes: _Codes[str] = _Codes({"": 0})
        blocks = [self._block(snapshot, opening) for opening in openings]
        sizes = [block.shape[1] for block in blocks]
        columns = np.hstack([np.empty((6, 0), np.int64), *blocks])
        self.episode, lengths, self.used_frames, self.tasks, self.split, self.reason = columns
        self.names = [opening.name for opening in openings]
        self.task_lists, self.reasons = list(self._task_codes), list(self._reason_codes)
        self.dataset = np.repeat(np.arange(len(sizes)), sizes)
        self.frames = np.where(lengths > 0, lengths, np.nan)
        rates = np.array([_fps(opening) for opening in openings])
        self.seconds = self.frames / rates[self.dataset]
        stops = np.cumsum(sizes, dtype=int).tolist()
        self._rows = {
            name: slice(stop - size, stop)
            for name, size, stop in zip(self.names, sizes, stops, strict=True)
        }

    def __len__(self) -> int:
        return len(self.episode)

    def rows_of(self, dataset: str, episodes: Iterable[int]) -> tuple[Ints, NDArray[np.bool_]]:
        """Return the rows of those `episodes` that the table has, and a mask of which those are."""
        wanted, rows = np.fromiter(episodes, np.int64), self._rows.get(dataset, slice(0, 0))
        known = self.episode[rows]
        slots = known.searchsorted(wanted)
        is_known = np.append(known, -1)[slots] == wanted
        return rows.start + slots[is_known], is_known

    def column(self, by_dataset: Mapping[str, Mapping[int, float]]) -> Floats:
        """Lay out values that are given by dataset and episode. The other rows get NaN."""
        column = np.full(len(self), np.nan)
        for name, values in by_dataset.items():
            rows, is_known = self.rows_of(name, values)
            column[rows] = np.fromiter(values.values(), float)[is_known]
        return column

    def _block(self, snapshot: Snapshot, opening: Opening) -> Ints:
        """`(6, episodes)`: one entry's numbers, lengths, used frames, tasks, splits and reasons."""
        info, entry = opening.stored_info, snapshot.entries.get(opening.name)
        assert info is not None
        episodes = sorted({*info.lengths, *(fault.episode for fault in info.faults)})
        block = np.zeros((6, len(episodes)), np.int64)
        numbers, lengths, used_frames, tasks, split, reason = block
        numbers[:] = episodes
        lengths[:] = [info.lengths.get(episode, 0) for episode in episodes]

        texts: Mapping[int, list[str]] = {}
        if isinstance(entry, RobotEntry):
            # The check reports a task that has no text. The metadata's text is shown in its place.
            with suppress(RobomixError):
                texts = episode_tasks(entry)
            slots = numbers.searchsorted(entry.whole.episodes)
            used_frames[slots] = entry.kept.counts
            split[slots] = np.where(entry.held_out, _VAL, _TRAIN)
        corrected = entry.episode_tasks if isinstance(entry, RobotEntry) else {}
        tasks[:] = [
            self._task_codes[tuple(texts.get(episode) or _listed_task(info, corrected, episode))]
            for episode in episodes
        ]
        if opening.error:
            split[:], used_frames[:] = _BROKEN, 0
            message = str(opening.error).removeprefix(f"{opening.name}: ")
            reason[:] = self._reason_codes[f"The dataset cannot be used: {message}"]
        for episode, (code, text) in _left_out(opening).items():
            slot = numbers.searchsorted(episode)
            split[slot], reason[slot] = code, self._reason_codes[text]
        return block


def _listed_task(info: SourceInfo, corrected: Mapping[int, str], episode: int) -> list[str]:
    """The task of an episode whose rows were not read. Empty if only those rows have it."""
    task = corrected.get(episode, info.tasks.get(episode))
    if task is None:
        return [] if (info.prompt or "task") in info.columns else [""]
    return [task]


def _left_out(opening: Opening) -> dict[int, tuple[int, str]]:
    """By episode, the index in `SPLITS` and the reason of each episode that is not used."""
    reasons = {
        episode: (_EXCLUDED, _SELECTION_REASONS[field])
        if field in _SELECTION_REASONS
        else (_FILTERED, f"Removed by {field}")
        for episode, field in opening.left_out.items()
    }
    return reasons | {fault.episode: (_BROKEN, fault.message) for fault in opening.faults}


def _fps(opening: Opening) -> float:
    assert opening.stored_info is not None
    return opening.stored_info.fps or opening.config.fps or np.nan
