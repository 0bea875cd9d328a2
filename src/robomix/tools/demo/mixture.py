"""The demo's datasets: simulated arms that fetch an object, as a person would teleoperate them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robomix.base.errors import ConfigError, listing
from robomix.sources.lerobot.writer import Episode, Recording, write_dataset
from robomix.storage import atomic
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


_DESK = Arm("desk_arm", ("pan", "lift", "elbow", "flex", "roll"), fps=30, unit=180 / math.pi)
_LAB = Arm("lab_arm", tuple(f"joint_{number}" for number in range(1, 8)), fps=15, unit=1)
_SCARA = Arm("scara", ("shoulder", "elbow", "height"), fps=20, unit=1)

# Name to its arm, episode count and LeRobot version.
_DATASETS = {
    "desk_kitchen": (_DESK, 40, "v3.0"),
    "desk_office": (_DESK, 12, "v2.1"),
    "lab_bench": (_LAB, 30, "v2.0"),
    "scara_line": (_SCARA, 30, "v3.0"),
}
_MARKER = ".robomix-demo"


def write_demo(folder: Path) -> Path:
    """Write the datasets and return the mixture file. Only an earlier demo is ever replaced."""
    taken = [name for name in ("datasets", "mixture.json") if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise ConfigError(
            f"The demo would replace {listing(taken)} in {folder}. Choose another --out."
        )
    atomic.write_text(folder / _MARKER, "`robomix demo` may replace datasets/ and mixture.json.\n")
    for seed, (name, (arm, count, version)) in enumerate(_DATASETS.items()):
        write_dataset(folder / "datasets" / name, arm.episodes(count, seed), arm.recording(version))
    datasets = [
        _entry("desk_kitchen", control_mode="joint"),
        _entry("desk_office", control_mode="joint"),
        _entry("lab_bench", control_mode="joint"),
        # Listed twice, so that its first ten episodes count for more.
        _entry("scara_line", control_mode="joint", episodes=list(range(10))),
        _entry("scara_line", control_mode="joint", episodes=list(range(10, 30))),
    ]
    mixture = {"datasets": datasets, "weights": [3, 1, 3, 2, 1], "val_split_ratio": 0.2}
    atomic.write_json(folder / "mixture.json", mixture | {"action_chunk": 20})
    return folder / "mixture.json"


def _entry(name: str, **fields: object) -> dict[str, object]:
    return {"repo_id": f"demo/{name}", "root": f"datasets/{name}", **fields}


def _minimum_jerk(start: Floats, end: Floats, frames: int) -> Floats:
    time = np.linspace(0, 1, frames + 1)[1:, None]
    return start + (end - start) * (10 * time**3 - 15 * time**4 + 6 * time**5)


def _trailing(command: Floats, gain: float) -> Floats:
    state = command.copy()
    for frame in range(1, len(state)):
        state[frame] = state[frame - 1] + gain * (command[frame - 1] - state[frame - 1])
    return state
