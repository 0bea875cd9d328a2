"""Meta-World's tasks as plain Gymnasium environments, and their scripted experts."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from numpy.typing import NDArray

from robomix.base.errors import ConfigError, nearest

Vector = NDArray[Any]


class MetaWorld(gymnasium.Env[Vector, Vector]):
    """One Meta-World task, such as "push-v3", with a visible goal and at most 500 steps.

    Meta-World's own wrappers ignore the seed of `reset` and cycle through 50 fixed goals. Here the
    seed draws the goal and the object's position from the task's whole range, so different seeds
    never share a goal.
    """

    def __init__(self, task: str, render_mode: str | None = None) -> None:
        view: Any = {"render_mode": render_mode, "camera_name": "corner"} if render_mode else {}
        self._env = ALL_V3_ENVIRONMENTS[_known(task)](**view)
        self.render_mode = render_mode
        # Meta-World has no public switch for these; its own goal-observable classes set them too.
        self._env._set_task_called = True
        self._env._freeze_rand_vec = False
        self._env._partially_observable = False
        self._env.seeded_rand_vec = True
        del self._env.sawyer_observation_space
        self.observation_space = self._env.sawyer_observation_space
        self.action_space = self._env.action_space
        self.fps = round(1 / self._env.dt)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self.fps}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.np_random = self.np_random
        return self._env.reset()

    def step(self, action: Vector) -> tuple[Vector, Any, bool, bool, dict[str, Any]]:
        return self._env.step(action)

    def render(self) -> Any:
        return np.rot90(self._env.render(), 2)  # That camera is mounted upside down.

    def close(self) -> None:
        self._env.close()


def scripted_expert(task: str) -> Callable[[Vector], Vector]:
    """Return Meta-World's controller for `task`. It maps observations to actions in [-1, 1]."""
    make: Any = ENV_POLICY_MAP[_known(task)]
    expert = make()

    def act(observation: Vector) -> Vector:
        # The experts warn whenever they saturate, and some write into their argument.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.clip(expert.get_action(observation.copy()), -1, 1)

    return act


def _known(task: str) -> str:
    if task not in ALL_V3_ENVIRONMENTS:
        hint = nearest(task, list(ALL_V3_ENVIRONMENTS))
        raise ConfigError(f"Meta-World has no task {task!r}. {hint}")
    return task
