"""The sets of frames that have separate epochs: whole entries, or the tasks of balanced ones."""

from collections.abc import Mapping

import numpy as np

from robomix.mixture import TaskFrames
from robomix.stream.permutation import shuffled
from robomix.stream.schedule import Schedule
from robomix.transforms import Ints


class Strata:
    """Divides each entry's draws among its strata, whose frames a shuffle then orders.

    An entry is one stratum, unless it has `balance: task`. Its draws then go in rounds, and each
    round has every task once, in a new random order. A draw's round is therefore also its task's
    number of earlier draws, so nothing has to be counted or replayed.

    Stratum `e` is entry `e`, and the tasks are numbered after all entries. Balancing one entry
    therefore changes no sample of an entry that is not balanced.

    Args:
        schedule: the schedule of the entries.
        balanced: the tasks of each balanced entry, by the entry's index.

    Attributes:
        sizes: `(strata,)`, each stratum's number of frames.
        shares: `(strata,)`, each stratum's share in the first stage.
    """

    def __init__(self, schedule: Schedule, balanced: Mapping[int, TaskFrames]) -> None:
        self._balanced = dict(sorted(balanced.items()))
        self._task_counts = np.zeros_like(schedule.sizes)
        for entry, tasks in self._balanced.items():
            self._task_counts[entry] = len(tasks.sizes)
        counts = self._task_counts
        self._first_tasks = len(counts) + np.cumsum(counts) - counts
        self.sizes = np.concatenate([schedule.sizes, *(t.sizes for t in self._balanced.values())])
        task_shares = np.repeat(schedule.shares / np.maximum(counts, 1), counts)
        self.shares = np.concatenate([schedule.shares, task_shares])

    def draws(self, datasets: Ints, draws: Ints, seed: int) -> tuple[Ints, Ints]:
        """Return the stratum of each draw, and that stratum's number of earlier draws."""
        if not self._balanced:
            return datasets, draws
        chosen = np.flatnonzero(self._task_counts[datasets])
        entries = datasets[chosen]
        strata, rounds = datasets.copy(), draws.copy()
        tasks = shuffled(seed, entries, draws[chosen], self._task_counts)
        strata[chosen] = self._first_tasks[entries] + tasks
        rounds[chosen] //= self._task_counts[entries]
        return strata, rounds

    def numbers(self, datasets: Ints, strata: Ints, frames: Ints) -> Ints:
        """Convert frames of strata to their numbers among their entries' training frames."""
        numbers = frames.copy()
        for entry in np.unique(datasets[strata != datasets]).tolist():
            inside = datasets == entry
            tasks = strata[inside] - self._first_tasks[entry]
            numbers[inside] = self._balanced[entry].numbers(tasks, frames[inside])
        return numbers
