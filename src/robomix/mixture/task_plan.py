"""The tasks of a whole mixture, as `plan` lists them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from robomix.base.errors import RobomixError, named
from robomix.engine import LocalEngine
from robomix.mixture.entries import RobotEntry
from robomix.mixture.opening import load_columns
from robomix.mixture.plan import PlannedTask
from robomix.mixture.tasks import task_runs

_SECONDS_PER_HOUR = 3600


def plan_tasks(
    entries: Sequence[RobotEntry],
    stages: Sequence[Mapping[str, float]],
    draws: Mapping[str, float] | None,
) -> tuple[list[PlannedTask], dict[str, str]]:
    """List the tasks of `entries`. Equal texts in different datasets are one task.

    Args:
        entries: the entries with actions.
        stages: for each stage, the share of each entry by its name.
        draws: how many samples of a planned run each entry supplies, if a run is planned.

    Returns:
        The tasks, largest share first, and the reason for each entry whose tasks cannot be read.
    """
    worded = [entry for entry in entries if any(entry.roles.prompts)]
    errors = zip(worded, load_columns(worded, LocalEngine()), strict=True)
    unread = {entry.name: str(named(entry.name, error)) for entry, error in errors if error}
    tasks: dict[str, PlannedTask] = {}
    for entry in entries:
        if entry.name in unread:
            continue
        shares = [stage[entry.name] for stage in stages]
        try:
            for task in _tasks_of(entry, shares, None if draws is None else draws[entry.name]):
                if (known := tasks.setdefault(task["task"], task)) is not task:
                    _add(known, task)
        except RobomixError as error:
            unread[entry.name] = str(error)
    return sorted(tasks.values(), key=_largest_first), unread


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
