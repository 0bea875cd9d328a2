"""gym-pusht with the nine points on the block that the demonstrations record.

gym-pusht's own keypoints are the block's eight corners, which the dataset does not have.
"""

import gymnasium
import numpy as np
from gym_pusht.envs import PushTEnv

# In the block's own frame: the dataset's `keypoint`, moved back by the pose in its `state`.
POINTS = np.array(
    [
        [9.270, 90.041],
        [-60.983, -1.187],
        [60.913, -1.393],
        [-0.270, 25.544],
        [-14.065, 122.816],
        [39.003, 32.858],
        [-39.966, 32.730],
        [-16.824, 62.863],
        [23.542, -1.700],
    ]
)


def keypoints(x, y, angle):
    """(9, 2), in pixels, for a block in that pose."""
    cos, sin = np.cos(angle), np.sin(angle)
    return POINTS @ [[cos, sin], [-sin, cos]] + [x, y]


class WithKeypoints(gymnasium.ObservationWrapper):
    def __init__(self, **options):
        super().__init__(PushTEnv(obs_type="state", **options))
        pixels = {"agent_pos": (2,), "keypoints": POINTS.shape}
        self.observation_space = gymnasium.spaces.Dict(
            {
                key: gymnasium.spaces.Box(-np.inf, np.inf, shape, float)
                for key, shape in pixels.items()
            }
        )

    def observation(self, state):
        return {"agent_pos": state[:2], "keypoints": keypoints(*state[2:])}


gymnasium.register(
    "PushTKeypoints-v0",
    lambda **options: WithKeypoints(**options),
    max_episode_steps=300,
    disable_env_checker=True,
)
