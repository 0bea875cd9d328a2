"""The closed loop: observe, ask the policy for a chunk, execute its first steps, and repeat.

The result is a success rate and a mean score for each task. Each rate comes with a Wilson interval,
because rollouts are few and their rates are often 0% or 100%, where the normal approximation has no
width.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.base import limits, progress
from robomix.base.errors import DataError, naming, warn
from robomix.serving import KeyMap, Policy
from robomix.serving.rollouts.environments import Command, Report, environments
from robomix.serving.rollouts.episodes import Rules
from robomix.serving.rollouts.results import Outcome, RolloutReport, Score
from robomix.serving.rollouts.tasks import Task

_Z = NormalDist().inv_cdf(0.975)
_LONGEST_NAME = 50
# By default, a policy does not act for longer than this without seeing a new observation.
_MOST_BLIND_SECONDS = 0.4


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How many episodes to play of each task, and how."""

    episodes: int = 50
    # Episode `n` of each task resets with `seed + n`.
    seed: int = 1_000_000
    # How many steps of a chunk to execute before predicting again. See `default_execute`.
    execute: int | None = None
    max_steps: int = 1000
    # How many environments share one call of the policy.
    parallel: int = 10
    # How many worker processes run the environments. This does not change the results.
    processes: int = 0
    # The folder for videos, and the numbers `n` of the episodes to record.
    videos: Path | None = None
    filmed: Sequence[int] = (0,)

    def __post_init__(self) -> None:
        limits.whole_number("episodes", self.episodes, 1, 10**6)
        limits.whole_number("seed", self.seed, 0, limits.SEED)
        limits.whole_number("max_steps", self.max_steps, 1, 10**9)
        limits.whole_number("parallel", self.parallel, 1, 1024)
        limits.whole_number("processes", self.processes, 0, 256)
        for number in self.filmed:
            limits.whole_number("An episode to record", number, 0, self.episodes - 1)


def roll_out(
    policy: Policy,
    tasks: Sequence[Task],
    schedule: Schedule,
    on_chunk: Callable[[], None] = lambda: None,
) -> RolloutReport:
    """Play every task, and score the outcomes.

    Actions are clipped to the environment's bounds. An episode succeeds when its info says so
    under `success` or `is_success`; without those, or if the task sets `success_return`, its
    return decides. `on_chunk` is called before each call of the policy, and may raise to stop.

    >>> report = roll_out(policy, read_tasks(Path("tasks.json")), Schedule(episodes=20))
    >>> report["mean"]["success_rate"], report["mean"]["interval"]
    """
    by_task = {}
    for number, task in enumerate(tasks, start=1):
        KeyMap(task.keys).require_roles(policy.metadata["features"])
        rules = Rules(
            task=task,
            offsets={name: sent["offsets"] for name, sent in policy.metadata["features"].items()},
            max_steps=schedule.max_steps,
            videos=_video_files(schedule, f"{number}-{task.label}"),
        )
        with naming(None, place=task.label):
            episodes = _play(policy, rules, schedule, on_chunk)
            played = progress.track(episodes, task.label, schedule.episodes)
            by_task[task.label] = sorted(played, key=lambda outcome: outcome["seed"])
    return {
        "tasks": [
            {"name": name, **score(outcomes), "outcomes": outcomes}
            for name, outcomes in by_task.items()
        ],
        "mean": score([outcome for outcomes in by_task.values() for outcome in outcomes]),
    }


def default_execute(chunk_size: int, fps: float | None) -> int:
    """How many steps of a chunk to execute: half of them, but at most 0.4 s if `fps` is known."""
    most = round(_MOST_BLIND_SECONDS * fps) if fps else chunk_size
    return max(min(chunk_size // 2, most), 1)


def _video_files(schedule: Schedule, name: str) -> dict[int, Path]:
    if schedule.videos is None:
        return {}
    schedule.videos.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"\W+", "-", name)[:_LONGEST_NAME].rstrip("-")
    return {schedule.seed + n: schedule.videos / f"{stem}-{n}.mp4" for n in schedule.filmed}


def _play(
    policy: Policy, rules: Rules, schedule: Schedule, on_chunk: Callable[[], None]
) -> Iterator[Outcome]:
    """Yield episodes as they end. An environment that is done takes the next seed."""
    chunk_size = policy.metadata["chunk_size"]
    execute = schedule.execute
    if execute is None:
        execute = default_execute(chunk_size, policy.metadata["fps"])
    limits.whole_number("execute", execute, 1, chunk_size)
    seeds = deque(range(schedule.seed, schedule.seed + schedule.episodes))
    idle = list(range(min(schedule.parallel, schedule.episodes)))
    with environments(rules, min(schedule.processes, len(idle))) as envs:
        # By slot, in the order in which the episodes began.
        running: dict[int, Report] = {}
        while seeds or running:
            starts: dict[int, Command] = {
                idle.pop(): seeds.popleft() for _ in range(min(len(seeds), len(idle)))
            }
            running |= envs.execute(starts)
            on_chunk()
            observations = [report.observation for report in running.values()]
            chunks = [chunk[:execute] for chunk in _predict(policy, observations)]
            running |= envs.execute(dict(zip(running, chunks, strict=True)))
            for slot, report in list(running.items()):
                if report.outcome:
                    del running[slot]
                    idle.append(slot)
                    yield report.outcome


def _predict(policy: Policy, observations: Sequence[Any]) -> list[NDArray[np.float32]]:
    """Predict a chunk for each observation. A chunk with a pose out of reach gets no steps."""
    try:
        return [reply["actions"] for reply in policy.infer_batch(observations)]
    except DataError as error:
        if error.kind != "out_of_reach":
            raise
        if len(observations) > 1:
            return [_predict(policy, [observation])[0] for observation in observations]
        warn(f"{error} The episode counts as a failure.", error.kind, error.dataset)
        return [np.empty((0, 0), np.float32)]


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate."""
    middle = successes + _Z**2 / 2
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    low = 0.0 if successes == 0 else (middle - margin) / (trials + _Z**2)
    high = 1.0 if successes == trials else (middle + margin) / (trials + _Z**2)
    return low, high


def score(outcomes: Sequence[Outcome]) -> Score:
    """The success rate and the mean score of `outcomes`, with their intervals."""
    from scipy.special import stdtrit

    count = len(outcomes)
    successes = sum(outcome["success"] for outcome in outcomes)
    scores = [outcome["score"] for outcome in outcomes]
    mean = fmean(scores)
    interval = None
    if count > 1:
        margin = float(stdtrit(count - 1, 0.975)) * stdev(scores) / math.sqrt(count)
        interval = [mean - margin, mean + margin]
    return {
        "episodes": count,
        "successes": successes,
        "success_rate": successes / count,
        "interval": list(wilson_interval(successes, count)),
        "score": mean,
        "score_interval": interval,
        "mean_steps": fmean(outcome["steps"] for outcome in outcomes),
    }
