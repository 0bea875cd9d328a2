"""Simulated arms that fetch an object, as a person would teleoperate them."""

from dataclasses import dataclass

import numpy as np

from robomix.demo.writer import Episode, Recording
from robomix.transforms import Floats

# Each leg of the task: the pose that it ends in, its usual seconds, and the gripper's opening.
_LEGS = [
    ("object", 1.6, 1.0),
    ("object", 0.5, 0.0),
    ("target", 1.8, 0.0),
    ("target", 0.5, 1.0),
    ("home", 1.4, 1.0),
]
_TARGETS = ("bin", "shelf", "tray")
# How far a joint trails its command, in seconds.
_LAG = 0.08


@dataclass(frozen=True)
class Arm:
    robot_type: str
    joints: tuple[str, ...]
    fps: int
    # The stored unit, per radian.
    unit: float

    def recording(self, version: str) -> Recording:
        names = [*self.joints, "gripper"]
        columns = {"action": names, "observation.state": names}
        return Recording(self.fps, self.robot_type, version, columns)

    def episodes(self, count: int, seed: int) -> list[Episode]:
        """Joint commands as the action, and the joints that follow them as the state."""
        rng = np.random.default_rng(seed)
        # The furniture stands in the same place for every dataset of one arm.
        room = np.random.default_rng(len(self.joints))
        poses = {
            name: room.uniform(-1, 1, len(self.joints)) for name in ("home", "object", *_TARGETS)
        }
        return [self._episode(poses, _TARGETS[number % 3], rng) for number in range(count)]

    def _episode(self, poses: dict[str, Floats], target: str, rng: np.random.Generator) -> Episode:
        visited = {
            "home": poses["home"] + rng.normal(0, 0.05, len(self.joints)),
            "object": poses["object"] + rng.normal(0, 0.2, len(self.joints)),
            "target": poses[target] + rng.normal(0, 0.08, len(self.joints)),
        }
        legs = [np.append(visited["home"], 1.0)[None]]
        for pose, seconds, opening in _LEGS:
            frames = round(seconds * rng.uniform(0.8, 1.25) * self.fps)
            legs.append(_minimum_jerk(legs[-1][-1], np.append(visited[pose], opening), frames))
        command = np.concatenate(legs)
        command[:, :-1] += rng.normal(0, 0.002, command[:, :-1].shape).cumsum(axis=0)
        state = _trailing(command, 1 - np.exp(-1 / (_LAG * self.fps)))
        units = np.append(np.full(len(self.joints), self.unit), 1.0)
        columns = {"action": command * units, "observation.state": state * units}
        task = f"put the block on the {target}"
        return Episode({name: values.astype(np.float32) for name, values in columns.items()}, task)


def _minimum_jerk(start: Floats, end: Floats, frames: int) -> Floats:
    time = np.linspace(0, 1, frames + 1)[1:, None]
    return start + (end - start) * (10 * time**3 - 15 * time**4 + 6 * time**5)


def _trailing(command: Floats, gain: float) -> Floats:
    state = command.copy()
    for frame in range(1, len(state)):
        state[frame] = state[frame - 1] + gain * (command[frame - 1] - state[frame - 1])
    return state
