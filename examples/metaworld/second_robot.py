"""The same arm as another maker might ship it, so that a wrong inverse makes it fail.

Meta-World's arm speaks metres and takes hand velocities within [-1, 1], then the gripper. This one
speaks millimetres and takes the gripper first, in percent, then where the hand should go. Its
sibling takes steps as Meta-World does, but in millimetres and with the gripper the other way round.
"""

import gymnasium
import numpy as np

from robomix.serving.rollouts.metaworld import MetaWorld

# How far a full Meta-World action moves the hand's target in one step.
STEP_MM = 10
# Observations are positions, but for the gripper's opening and the objects' quaternions.
_FRAME_UNITS = [1000] * 3 + [100] + ([1000] * 3 + [1] * 4) * 2
STATE_UNITS = np.array(_FRAME_UNITS * 2 + [1000] * 3)


def to_command(action, state):
    """This robot's command for Meta-World's `action`, in this robot's `state`."""
    return np.array([100 * action[3], *(state[:3] + STEP_MM * action[:3])])


def to_action(command, state):
    """The inverse of `to_command`."""
    return np.clip([*((command[1:] - state[:3]) / STEP_MM), command[0] / 100], -1, 1)


def to_step(action, _state):
    """The sibling's command. Meta-World closes at 1 and opens at -1; this at 0 and 100."""
    return np.array([*(STEP_MM * action[:3]), 50 * (1 - action[3])])


def from_step(command, _state):
    """The inverse of `to_step`."""
    return np.clip([*(command[:3] / STEP_MM), 1 - command[3] / 50], -1, 1)


class MillimetreArm(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, STATE_UNITS.shape, np.float64)
    action_space = gymnasium.spaces.Box(-2000, 2000, (4,), np.float64)

    def __init__(self, task, to_action=to_action):
        self._arm, self._to_action = MetaWorld(task), to_action

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation, info = self._arm.reset(seed=seed)
        self._state = observation * STATE_UNITS
        return self._state.copy(), info

    def step(self, command):
        observation, *outcome = self._arm.step(self._to_action(command, self._state))
        self._state = observation * STATE_UNITS
        return self._state.copy(), *outcome

    def close(self):
        self._arm.close()


gymnasium.register("MillimetreArm-v0", MillimetreArm, disable_env_checker=True)
gymnasium.register(
    "ReversedArm-v0", MillimetreArm, disable_env_checker=True, kwargs={"to_action": from_step}
)
