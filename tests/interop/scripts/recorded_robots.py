"""Small robots in memory, one for each kind of conversion, and what each of them recorded."""

import numpy as np

from robomix import MemorySource

CHUNK, FRAMES = 4, 12
TASK = "move the block"
# A stream's tokens round each coefficient to a tenth of the normalized range.
TOKEN_ROUNDING = 0.12

_JOINTS = {"arm": {"kind": "joints", "dims": [0, 1, 2], "angle_unit": "deg"}}
_HAND = {"kind": "pose", "dims": [0, 1, 2, 3, 4, 5], "unit": "mm", "rotation": "rotvec"}
_DELTA = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0, 2: 2}}
# By name: the range of each dimension, the cameras, and the entry's fields.
_ROBOTS = {
    "plain": ([90] * 3, ["top", "wrist"], {"cameras": ["wrist", "top"]}),
    "delta": ([90] * 3, ["top"], {"action_index": [2, 0, 1], **_DELTA}),
    "degrees": ([90] * 3, ["top"], {"action_groups": _JOINTS, "state_groups": _JOINTS}),
    "pose": (
        [200] * 3 + [0.5] * 3,
        ["top"],
        {"action_groups": {"hand": _HAND}, "state_groups": {"hand": _HAND}},
    ),
    "no_cameras": ([90] * 2, ["top"], {"cameras": []}),
    "no_state": ([90] * 2, ["top"], {}),
}
CONVERTED = ["plain", "delta", "degrees", "pose"]
ALL = list(_ROBOTS)


def episode_of(name, number):
    ranges, cameras, _ = _ROBOTS[name]
    rng = np.random.default_rng([ALL.index(name), number])
    phases = 0.15 * np.arange(FRAMES + 1)[:, None] + rng.uniform(0, 7, len(ranges))
    motion = np.float32(np.sin(phases) * ranges)
    episode = {"action": motion[1:], "task": TASK}
    if name != "no_state":
        episode["observation.state"] = motion[:-1]
    for camera in cameras:
        episode[f"observation.images.{camera}"] = rng.integers(1, 256, (FRAMES, 24, 32, 3), "u1")
    return episode


def mixture_of(names, **fields):
    datasets = [
        {"source": MemorySource([episode_of(name, n) for n in range(3)], 10), "name": name}
        | _ROBOTS[name][2]
        for name in names
    ]
    relative = {"action_space": {"relative": True}} if {"degrees", "pose"} & set(names) else {}
    return {"datasets": datasets, "val_split_ratio": 0.34, **relative, **fields}


def observation_at(name, episode, frame):
    """What the robot sends at that frame, with its cameras under their short names."""
    recorded = episode_of(name, episode)
    images = {
        camera: recorded[f"observation.images.{camera}"][frame] for camera in _ROBOTS[name][1]
    }
    state = recorded["observation.state"][frame] if name != "no_state" else []
    return {"images": images, "state": state, "prompt": TASK}


def error_of(actions, name, episode, frame):
    """The largest difference from the recorded chunk, as a share of its dimension's range."""
    steps = np.minimum(frame + np.arange(CHUNK), FRAMES - 1)
    recorded = episode_of(name, episode)["action"][steps]
    assert actions.shape == recorded.shape
    return float((np.abs(actions - recorded) / _ROBOTS[name][0]).max())
