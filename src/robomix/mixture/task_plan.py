"""The tasks of a whole mixture, as `plan` lists them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robomix.base.errors import RobomixError, named
from robomix.engine import LocalEngine
from robomix.mixture.entries import RobotEntry
from robomix.mixture.opening import load_columns
from robomix.mixture.plan import PlannedTask
from robomix.mixture.tasks import task_runs

_SECONDS_PER_HOUR = 3600
# Of a dataset whose decoded columns are larger than this, only the prompts are read.
SMALL_BYTES = 8 << 20


class TaskPlan(NamedTuple):
    """What `plan_tasks` has found.

    Attributes:
        tasks: the tasks, largest share first.
        errors: for each entry whose tasks cannot be read, the reason.
        task_passes: for each entry that balances several tasks in a planned run, the epochs over
            its largest task and over its smallest.
    """

    tasks: list[PlannedTask]
    errors: dict[str, str]
    task_passes: dict[str, list[float]]


def plan_tasks(
    entries: Sequence[RobotEntry],
    stages: Sequence[Mapping[str, float]],
    draws: Mapping[str, float] | None,
) -> TaskPlan:
    """List the tasks of `entries`. Equal texts in different datasets are one task.

    Args:
        entries: the entries with actions.
        stages: for each stage, the share of each entry by its name.
        draws: how many samples of a planned run each entry supplies, if a run is planned.
    """
    worded = [entry for entry in entries if any(entry.roles.prompts)]
    # A fault in another column does not keep a dataset's prompts from being read below.
    load_columns(list(filter(_is_small_and_local, worded)), LocalEngine())
    narrowed = {entry.name: replace(entry, columns=entry.columns.for_prompts()) for entry in worded}
    outcomes = zip(narrowed, load_columns(list(narrowed.values()), LocalEngine()), strict=True)
    errors = {name: str(named(name, error)) for name, error in outcomes if error}
    tasks: dict[str, PlannedTask] = {}
    task_passes = {}
    for entry in (narrowed.get(e.name, e) for e in entries if e.name not in errors):
        shares = [stage[entry.name] for stage in stages]
        try:
            its_tasks = list(_tasks_of(entry, shares, None if draws is None else draws[entry.name]))
        except RobomixError as error:
            errors[entry.name] = str(error)
            continue
        passes = [task["passes"] for task in its_tasks if task["frames"] and "passes" in task]
        if entry.config.balance and len(passes) > 1:
            task_passes[entry.name] = [min(passes), max(passes)]
        for task in its_tasks:
            if task["task"] in tasks:
                _add(tasks[task["task"]], task)
            else:
                tasks[task["task"]] = task
    return TaskPlan(sorted(tasks.values(), key=_largest_first), errors, task_passes)


def _is_small_and_local(entry: RobotEntry) -> bool:
    """Whether all of its columns cost little more to read than its prompts alone.

    Opening its files then takes most of the time, which `fit` and `explore` need not spend again.
    """
    is_local = os.path.exists(entry.info.location or "")  # noqa: PTH110  (any text is allowed)
    return is_local and entry.columns.data_bytes <= SMALL_BYTES


def _tasks_of(
    entry: RobotEntry, shares: Sequence[float], draws: float | None
) -> Iterator[PlannedTask]:
    """Yield each task at which the entry has a training sample or a held-out sample."""
    runs = task_runs(entry)
    train, val = runs.counts_in(entry.train), runs.counts_in(entry.val)
    weights = train[1] > 0 if entry.config.balance else train[1]
    fractions = weights / max(1, weights.sum())
    substitutions, fps = entry.config.prompt_substitutions or {}, entry.fps
    for text, fraction, (episodes, frames, val_episodes, val_frames) in zip(
        runs.texts, fractions.tolist(), np.stack([*train, *val], axis=1).tolist(), strict=True
    ):
        if not frames + val_frames:
            continue
        task: PlannedTask = {
            "task": text,
            "share": fraction * shares[0],
            "episodes": episodes,
            "frames": frames,
            "hours": frames / fps / _SECONDS_PER_HOUR if fps else None,
            "val_episodes": val_episodes,
            "val_frames": val_frames,
            "datasets": [entry.name],
        }
        if len(shares) > 1:
            task["stage_shares"] = [fraction * share for share in shares]
        if draws is not None:
            task["passes"] = fraction * draws / max(1, frames)
        if text in substitutions:
            task["wordings"] = {entry.name: list(substitutions[text])}
        yield task


def _add(total: PlannedTask, task: PlannedTask) -> None:
    """Add one more dataset's part of a task to `total`."""
    if "passes" in task:
        draws = total["passes"] * total["frames"] + task["passes"] * task["frames"]
        total["passes"] = draws / max(1, total["frames"] + task["frames"])
    if "stage_shares" in task:
        pairs = zip(total["stage_shares"], task["stage_shares"], strict=True)
        total["stage_shares"] = [earlier + share for earlier, share in pairs]
    if "wordings" in task:
        total.setdefault("wordings", {}).update(task["wordings"])
    hours, more_hours = total["hours"], task["hours"]
    total["hours"] = None if hours is None or more_hours is None else hours + more_hours
    total["share"] += task["share"]
    total["episodes"] += task["episodes"]
    total["frames"] += task["frames"]
    total["val_episodes"] += task["val_episodes"]
    total["val_frames"] += task["val_frames"]
    total["datasets"] += task["datasets"]


def _largest_first(task: PlannedTask) -> tuple[float, int, str]:
    # Rounded, so that equal shares stay equal whatever order they were summed in.
    return -round(task["share"], 12), -task["frames"], task["task"]
