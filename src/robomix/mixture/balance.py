"""An entry's `balance: task`: its training frames, grouped by their task."""

from dataclasses import dataclass

import numpy as np

from robomix.mixture.entries import Entry, RobotEntry
from robomix.mixture.tasks import task_runs
from robomix.storage import digest
from robomix.transforms import Ints


@dataclass(frozen=True, eq=False)
class TaskFrames:
    """An entry's training frames, sorted by task and then by time. Nothing is stored per frame.

    Attributes:
        sizes: `(tasks,)`, the number of frames of each task, which is at least 1.
        starts: `(tasks,)`, the index of each task's first frame in this order.
        run_ends: `(runs,)`, the index at which each run of consecutive frames ends.
        run_shifts: `(runs,)`, each run's frame numbers in `entry.train`, minus their indices.
    """

    sizes: Ints
    starts: Ints
    run_ends: Ints
    run_shifts: Ints

    def numbers(self, tasks: Ints, frames: Ints) -> Ints:
        """The number in `entry.train` of frame `frames[i]` of task `tasks[i]`; all are `(n,)`."""
        indices = self.starts[tasks] + frames
        return indices + self.run_shifts[self.run_ends.searchsorted(indices, side="right")]

    @property
    def digest(self) -> str:
        """A hash of which frames form a task, whatever its text is."""
        return digest(self.sizes.tolist(), self.run_ends.tolist(), self.run_shifts.tolist())


def balanced_tasks(entry: Entry) -> TaskFrames | None:
    """The tasks that an entry draws equally often, or None if it draws its frames equally often.

    A task without training frames does not count, and one task alone needs no balancing.
    """
    if not (isinstance(entry, RobotEntry) and entry.config.balance):
        return None
    runs = task_runs(entry)
    lengths = runs.lengths_in(entry.train)
    codes, lengths = runs.codes[lengths > 0], lengths[lengths > 0]
    # Join neighbouring runs of one task, so that the result does not depend on how it is stored.
    firsts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(firsts) < 2:
        return None
    codes, lengths = codes[firsts], np.add.reduceat(lengths, firsts)
    # Tasks come in the order of their first training frames, which held-out episodes cannot change.
    _, first_runs, tasks = np.unique(codes, return_index=True, return_inverse=True)
    by_task = np.argsort(first_runs[tasks], kind="stable")
    sizes = np.bincount(tasks, lengths).astype(np.int64)[np.argsort(first_runs)]
    ends = np.cumsum(lengths[by_task])
    return TaskFrames(sizes, np.cumsum(sizes) - sizes, ends, np.cumsum(lengths)[by_task] - ends)
