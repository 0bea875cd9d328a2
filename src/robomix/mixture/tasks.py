"""Which task each frame of an entry belongs to.

A frame's task is its prompt after corrections. The rewordings that samples get (substitutions,
further prompt columns and the template) leave it the same task.
"""

from typing import NamedTuple

import numpy as np

from robomix.base.errors import naming
from robomix.mixture.entries import Part, RobotEntry
from robomix.transforms import Ints


class TaskRuns(NamedTuple):
    """An entry's rows, as runs of one task. No run crosses from one episode into the next.

    Attributes:
        texts: the distinct tasks, in the order in which they first occur.
        starts: `(runs,)`, the first row of each run, ascending.
        codes: `(runs,)`, each run's task as an index into `texts`.
        episodes: `(runs,)`, the id of each run's episode.
    """

    texts: list[str]
    starts: Ints
    codes: Ints
    episodes: Ints

    def lengths_in(self, part: Part) -> Ints:
        """`(runs,)`: how many frames of each run `part` has.

        Those frames have consecutive numbers in the part, and follow those of the run before.
        """
        firsts, lengths = part.stretches
        if not len(firsts):
            return np.zeros_like(self.starts)
        stretches = np.maximum(firsts.searchsorted(self.starts, side="right") - 1, 0)
        within = np.clip(self.starts - firsts[stretches], 0, lengths[stretches])
        before = (np.cumsum(lengths) - lengths)[stretches] + within
        return np.append(before[1:], part.frames) - before

    def counts_in(self, part: Part) -> tuple[Ints, Ints]:
        """Count the episodes and the frames that `part` has of each task, as `(tasks,)` arrays."""
        lengths, tasks = self.lengths_in(part), len(self.texts)
        slots = np.cumsum(np.append(0, self.episodes[1:] != self.episodes[:-1]))
        pairs = np.unique((slots * tasks + self.codes)[lengths > 0])
        episodes = np.bincount(pairs % tasks, minlength=tasks)
        return episodes, np.bincount(self.codes, lengths, tasks).astype(np.int64)


def task_runs(entry: RobotEntry) -> TaskRuns:
    """Find the tasks of all of an entry's rows, both training and held-out ones.

    Raises:
        DataError: if the entry's columns cannot be decoded, or a task's id has no text.
    """
    whole = entry.whole
    if not whole.frames:
        return TaskRuns([], *np.empty((3, 0), np.int64))
    starts = whole.first_rows
    for role, column in entry.roles.prompt_roles.items():
        if column is not None:
            with naming(entry.name):
                stored = entry.columns.array(role)[:, 0]
            starts = np.union1d(starts, np.flatnonzero(stored[1:] != stored[:-1]) + 1)
    known: dict[str, int] = {}
    codes = [known.setdefault(text, len(known)) for text in entry.prompts(starts)]
    episodes = whole.episodes[whole.first_rows.searchsorted(starts, side="right") - 1]
    return TaskRuns(list(known), starts, np.array(codes, np.int64), episodes)


def episode_tasks(entry: RobotEntry) -> dict[int, list[str]]:
    """Map the id of each of an entry's episodes to its distinct tasks, in their order in time."""
    runs = task_runs(entry)
    tasks: dict[int, list[str]] = {}
    for episode, code in dict.fromkeys(
        zip(runs.episodes.tolist(), runs.codes.tolist(), strict=True)
    ):
        tasks.setdefault(episode, []).append(runs.texts[code])
    return tasks
