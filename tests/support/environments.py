"""Environments for the tests. Other processes find them as `tests.support.environments:Id`."""

import os

import gymnasium
import numpy as np


class Countdown(gymnasium.Env):
    """Ends after ten steps. With a `flag`, even seeds succeed at the fourth."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, flag="success", dims=3):
        self.action_space = gymnasium.spaces.Box(-0.01, 0.01, (dims,))
        self.flag = flag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.even, self.steps = seed % 2 == 0, 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        info = {self.flag: self.even and self.steps == 4} if self.flag else {}
        return np.full(3, self.steps, np.float32), float(self.even), False, self.steps == 10, info


class Watched(gymnasium.Env):
    """Nested observations with a picture, whose shade counts the steps. It reuses its arrays.

    Its reward is the sum of the action, so that each of the policy's numbers shows in the result.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = gymnasium.spaces.Dict({"top": gymnasium.spaces.Box(0, 255, (8, 8, 3))})
    action_space = gymnasium.spaces.Box(-9, 9, (3,))

    def __init__(self, render_mode=None, fault=None):
        self.render_mode, self.fault = render_mode, fault
        self.seen = {
            "arm": {"joints": np.zeros((2, 1)), "grip": 0.5},
            "top": np.zeros((8, 8, 3), "u1"),
        }

    def reset(self, *, seed=None, options=None):
        self.length, self.steps = 5 + seed % 4, 0
        return self.observe(), {}

    def step(self, action):
        if self.fault == "dies":
            os._exit(1)
        if self.fault == "raises":
            raise KeyError("no such body")
        self.steps += 1
        info = {"success": False, "height": -abs(self.steps - 3), "pose": action}
        return self.observe(), float(action.sum()), False, self.steps == self.length, info

    def observe(self):
        self.seen["arm"]["joints"][:] = self.steps / 10
        self.seen["top"][:] = 20 * self.steps
        return self.seen

    def render(self):
        return np.full((33, 47, 3), 20 * self.steps, np.uint8)


gymnasium.register("Countdown-v0", Countdown)
gymnasium.register("Unflagged-v0", Countdown, kwargs={"flag": None})
gymnasium.register("Scored-v0", Countdown, kwargs={"flag": None}, reward_threshold=10)
gymnasium.register("Wide-v0", Countdown, kwargs={"dims": 7})
gymnasium.register("Watched-v0", Watched, disable_env_checker=True)
