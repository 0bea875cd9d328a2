"""`robomix rollout` as a function."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robomix.base.errors import ConfigError, flush_warnings, require_extra
from robomix.mixture.config import parse
from robomix.serving import Policy

if TYPE_CHECKING:
    from robomix.serving.rollouts import RolloutReport


def rollout(
    run: str | os.PathLike[str],
    tasks: str | os.PathLike[str] | Mapping[str, Any],
    head: str | None = None,
    *,
    episodes: int = 50,
    seed: int = 1_000_000,
    execute: int | None = None,
    max_steps: int = 1000,
    parallel: int = 10,
    processes: int = 0,
    videos: str | os.PathLike[str] | None = None,
    film: Sequence[int] = (),
    **load_options: Any,
) -> "RolloutReport":
    """Run a trained policy in Gymnasium environments, and measure its success on each task.

    It needs the `sim` extra.

    >>> task = {"env": "metaworld/push-v3", "prompt": "push the puck to the goal"}
    >>> robomix.rollout("run", task, episodes=20)["mean"]["success_rate"]

    Args:
        run: a run's folder, or one of its checkpoints.
        tasks: a tasks file, or one task as a dict with the keys that such a file uses.
        head: a dataset's name or a normalization head's key, for tasks without a `dataset`.
        episodes: how many episodes to play of each task.
        seed: episode `n` of each task resets with `seed + n`.
        execute: how many steps of each chunk to execute; by default half, up to 0.4 s.
        max_steps: end an episode after this many steps.
        parallel: how many environments share one call of the policy.
        processes: run the environments in this many worker processes.
        videos: a folder to save videos in.
        film: the episodes to save videos of, counted from 0; the first one by default.
        load_options: passed to `Policy.load`, such as `device` and `which`.

    Returns:
        What `robomix rollout --json` prints: the results of each of the `tasks`, and their `mean`.
    """
    require_extra("sim", "torch", "gymnasium")
    from robomix.serving.rollouts import Schedule, Task, read_tasks, roll_out

    if isinstance(tasks, Mapping):
        chosen = [parse(Task, dict(tasks), "the task")]
    else:
        chosen = read_tasks(Path(tasks).expanduser())
    if film and videos is None:
        raise ConfigError("--film needs a folder for its videos. Add --videos FOLDER.")
    schedule = Schedule(
        episodes=episodes,
        seed=seed,
        execute=execute,
        max_steps=max_steps,
        parallel=parallel,
        processes=processes,
        videos=None if videos is None else Path(videos).expanduser(),
        filmed=film or [0],
    )
    policy = Policy.load(run, head, seed=seed, **load_options)
    flush_warnings()
    return roll_out(policy, chosen, schedule)
