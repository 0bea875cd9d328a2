"""The closed loop: observe, ask the policy for a chunk, execute its first steps, and repeat.

The result is a success rate for each task. Rollouts are few and their rates often 0% or 100%, where
the usual interval has no width, so each rate comes with Wilson's.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any, TypedDict

import gymnasium
import numpy as np
from numpy.typing import NDArray

from robomix import limits, progress
from robomix.errors import ConfigError, naming
from robomix.serving import Policy
from robomix.sim.tasks import Task

_SUCCESS_KEYS = ("success", "is_success")

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How many episodes to play of each task, and how."""

    episodes: int = 50
    # Episode `n` of each task resets with `seed + n`.
    seed: int = 1_000_000
    # Steps of each chunk to execute before asking again. None means half of it.
    execute: int | None = None
    max_steps: int = 1000
    # Environments that share one call of the policy.
    parallel: int = 10

    def __post_init__(self) -> None:
        limits.whole_number("episodes", self.episodes, 1, 10**6)
        limits.whole_number("seed", self.seed, 0, limits.SEED)
        limits.whole_number("max_steps", self.max_steps, 1, 10**9)
        limits.whole_number("parallel", self.parallel, 1, 1024)


class Outcome(TypedDict):
    """How one episode ended."""

    seed: int
    success: bool
    steps: int
    total_reward: float


class Score(TypedDict):
    """The success of some episodes."""

    episodes: int
    successes: int
    success_rate: float
    # The low and the high end of its 95% interval.
    interval: list[float]
    mean_steps: float


class TaskScore(Score):
    """One task's score, with its episodes in order of seed."""

    name: str
    outcomes: list[Outcome]


class RolloutReport(TypedDict):
    """What `robomix rollout --json` prints. Tasks are equally long, so `mean` pools them."""

    tasks: list[TaskScore]
    mean: Score


def roll_out(policy: Policy, tasks: Sequence[Task], schedule: Schedule) -> RolloutReport:
    """Play every task, and score the outcomes.

    Actions are clipped to the environment's bounds. An episode succeeds when its info says so
    under `success` or `is_success`; without those, or if the task sets `success_return`, its
    return decides.

    >>> report = roll_out(policy, read_tasks(Path("tasks.json")), Schedule(episodes=20))
    >>> report["mean"]["success_rate"], report["mean"]["interval"]
    """
    by_task = {}
    for task in tasks:
        with naming(task.label):
            played = progress.track(_play(policy, task, schedule), task.label, schedule.episodes)
            by_task[task.label] = sorted(played, key=lambda outcome: outcome["seed"])
    return {
        "tasks": [{"name": name, **_score(own), "outcomes": own} for name, own in by_task.items()],
        "mean": _score([outcome for own in by_task.values() for outcome in own]),
    }


def _play(policy: Policy, task: Task, schedule: Schedule) -> Iterator[Outcome]:
    """Yield episodes as they end. An environment that is done takes the next seed."""
    chunk_size, history = policy.bundle.chunk_size, policy.metadata["history"]
    execute = max(chunk_size // 2, 1) if schedule.execute is None else schedule.execute
    limits.whole_number("execute", execute, 1, chunk_size)
    seeds = deque(range(schedule.seed, schedule.seed + schedule.episodes))
    with ExitStack() as stack:
        count = min(schedule.parallel, schedule.episodes)
        idle = [stack.enter_context(closing(task.make())) for _ in range(count)]
        running: list[_Episode] = []
        while seeds or running:
            while seeds and idle:
                running.append(_Episode(idle.pop(), task, seeds.popleft(), history))
            replies = policy.infer_batch([episode.observation() for episode in running])
            for episode, reply in zip(list(running), replies, strict=True):
                if outcome := episode.execute(reply["actions"][:execute], schedule.max_steps):
                    running.remove(episode)
                    idle.append(episode.env)
                    yield outcome


class _Episode:
    """It succeeds, and ends, at the first step whose info says so."""

    def __init__(self, env: gymnasium.Env[Any, Any], task: Task, seed: int, history: int) -> None:
        self.env = env
        self._task = task
        self._seed = seed
        # Copies, because an environment may reuse its array.
        self._states = deque([np.array(env.reset(seed=seed)[0])], maxlen=history)
        self._steps = 0
        self._reward = 0.0
        self._flagged: bool | None = None

    def observation(self) -> dict[str, Any]:
        task = self._task
        return {"state": np.stack(self._states), "prompt": task.prompt, "dataset": task.dataset}

    def execute(self, actions: NDArray[np.float32], max_steps: int) -> Outcome | None:
        """Step through `(steps, dims)` actions. Returns the outcome if the episode ends."""
        for action in self._within_bounds(actions):
            state, reward, terminated, truncated, info = self.env.step(action)
            self._states.append(np.array(state))
            self._steps += 1
            self._reward += float(reward)
            flags = [bool(info[key]) for key in _SUCCESS_KEYS if key in info]
            if flags and self._task.success_return is None:
                self._flagged = any(flags)
            if self._flagged or terminated or truncated or self._steps >= max_steps:
                return Outcome(
                    seed=self._seed,
                    success=self._succeeded(),
                    steps=self._steps,
                    total_reward=self._reward,
                )
        return None

    def _within_bounds(self, actions: NDArray[np.float32]) -> NDArray[Any]:
        space: Any = self.env.action_space
        if actions.shape[1:] != space.shape:
            raise ConfigError(
                f"the policy gives {actions.shape[1]} values a step, but {self._task.env} takes "
                f"{space.shape[0]}. Choose the dataset that was recorded in this environment."
            )
        return np.clip(actions, space.low, space.high).astype(space.dtype)

    def _succeeded(self) -> bool:
        if self._flagged is not None:
            return self._flagged
        needed = self._task.success_return
        if needed is None and self.env.spec:
            needed = self.env.spec.reward_threshold
        if needed is None:
            raise ConfigError(
                "the environment has no `success` or `is_success` in its info, and no reward "
                f"threshold. Give --success-return; an episode's return was {self._reward:.4g}."
            )
        return self._reward >= needed


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate."""
    middle = successes + _Z**2 / 2
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    low, high = (middle - reach) / (trials + _Z**2), (middle + reach) / (trials + _Z**2)
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


def _score(outcomes: Sequence[Outcome]) -> Score:
    successes = sum(outcome["success"] for outcome in outcomes)
    return {
        "episodes": len(outcomes),
        "successes": successes,
        "success_rate": successes / len(outcomes),
        "interval": list(wilson_interval(successes, len(outcomes))),
        "mean_steps": fmean(outcome["steps"] for outcome in outcomes),
    }
