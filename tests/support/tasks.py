"""Datasets in memory whose frames have chosen tasks."""

import numpy as np

from robomix.sources import MemorySource


def entry_with_tasks(name, episodes, /, fps=10, **fields):
    """A mixture entry. Each of `episodes` lists (task, frames) pairs in their order in time.

    The column `good` is false in every fourth frame.
    """
    rng = np.random.default_rng(list(name.encode()))
    stored = []
    for runs in episodes:
        tasks = [task for task, frames in runs for _ in range(frames)]
        values = rng.normal(size=(len(tasks), 2))
        good = np.arange(len(tasks)) % 4 != 3
        stored.append({"action": values, "observation.state": values, "task": tasks, "good": good})
    return {"name": name, "source": MemorySource(stored, fps=fps), **fields}
