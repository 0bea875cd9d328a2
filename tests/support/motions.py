"""One motion, and entries that store it in any form of rotation and any units."""

import numpy as np
from scipy.spatial.transform import Rotation

import robomix
from robomix import MemorySource, Mixture

FRAMES, CHUNK = 14, 4
FORMS = ["rotvec", "quat_xyzw", "quat_wxyz", "rot6d", "rot6d_columns", "matrix"]
EULER = ["xyz", "ZYX", "zxz", "YXY", "XZY"]
TAGS = {"robot_type": "arm", "control_mode": "eef"}


def motion(seed):
    """Positions, rotations and a gripper, through gimbal lock and turns of nearly or just pi."""
    rng = np.random.default_rng(seed)
    axis = Rotation.random(random_state=seed).apply([1, 0, 0])
    hard = [
        Rotation.from_euler("xyz", [[0.3, np.pi / 2, -1], [2, -np.pi / 2, 0.5]]),
        Rotation.from_rotvec(np.outer([np.pi - 1e-7, np.pi, 1e-9, 0], axis)),
        Rotation.from_rotvec([[0, 0, 1.0]]),
    ]
    rotations = Rotation.concatenate([*hard, Rotation.random(FRAMES - 7, random_state=seed)])
    order = rng.permutation(FRAMES)
    return rng.normal(size=(FRAMES, 3)), rotations[order], rng.integers(0, 2, (FRAMES, 1)) * 1.0


def written(rotations, form, degrees=False):
    if form in EULER:
        return rotations.as_euler(form, degrees=degrees)
    matrices, quaternions = rotations.as_matrix(), rotations.as_quat()
    quaternions[1::3] *= -1
    return {
        "rotvec": rotations.as_rotvec(degrees=degrees),
        "quat_xyzw": quaternions,
        "quat_wxyz": quaternions[:, [3, 0, 1, 2]],
        "rot6d": matrices[:, :2].reshape(-1, 6),
        "rot6d_columns": matrices[:, :, :2].transpose(0, 2, 1).reshape(-1, 6),
        "matrix": matrices.reshape(-1, 9),
    }[form]


def read(values, form, degrees=False):
    """The matrices of `written` values."""
    if form in EULER:
        return Rotation.from_euler(form, values, degrees=degrees).as_matrix()
    if form == "rotvec":
        return Rotation.from_rotvec(values, degrees=degrees).as_matrix()
    if form.startswith("quat"):
        return Rotation.from_quat(values[:, [1, 2, 3, 0]] if "wx" in form else values).as_matrix()
    matrices = np.stack([values[:, :3], values[:, 3:6], np.cross(values[:, :3], values[:, 3:6])], 1)
    return matrices.transpose(0, 2, 1) if form == "rot6d_columns" else matrices


def declared(form):
    return {"rotation": "euler", "axes": form} if form in EULER else {"rotation": form}


def entry(actions, states, groups, name="a", **fields):
    episode = {"action": actions, "observation.state": states, "task": "move"}
    source = MemorySource([episode], 10)
    return {"source": source, "name": name, "action_groups": groups, "state_groups": groups} | (
        TAGS | fields
    )


def stored(form, number=0, seed=0):
    """An entry with the gripper first, an unused column, and units that `number` chooses."""
    unit, factor = [("m", 1), ("cm", 100), ("mm", 1000)][number % 3]
    degrees = number % 2 == 1 and form in [*EULER, "rotvec"]
    closed, opened = [(0, 1), (100, 0), (-1, 1)][number % 3]
    actions, states = (
        np.hstack(
            [closed + g * (opened - closed), g * 0 + 7, p * factor, written(r, form, degrees)]
        )
        for p, r, g in (motion(seed), motion(seed + 1000))
    )
    hand = {
        "kind": "pose",
        "dims": list(range(2, actions.shape[1])),
        "unit": unit,
        **declared(form),
    }
    groups = {
        "hand": hand | ({"angle_unit": "deg"} if degrees else {}),
        "gripper": {"kind": "gripper", "dims": [0], "closed": closed, "open": opened},
    }
    return entry(actions, states, groups, f"{form} {number}"), actions, states, degrees


def opened(*entries, **fields):
    return Mixture.open({"datasets": list(entries), "val_split_ratio": 0, **fields}, CHUNK)


def fit(mixture):
    return robomix.fit(mixture, 50, vocab_size=400)


STEPS = np.minimum(np.arange(FRAMES)[:, None] + np.arange(CHUNK), FRAMES - 1).ravel()
STARTS = np.arange(FRAMES).repeat(CHUNK)


def arms(name, seed):
    """An entry with the "left" arm, the "right" one, "both", or only the "grippers" of both."""
    sides, groups, columns = [name] if name in ("left", "right") else ["left", "right"], {}, []
    for number, side in enumerate(sides):
        first = sum(part.shape[-1] for part in columns)
        position, rotation, grip = zip(
            *(motion(10 * seed + number + n) for n in (0, 5)), strict=True
        )
        if name != "grippers":
            columns += [
                np.array(position),
                np.array([r.as_matrix().reshape(-1, 9) for r in rotation]),
            ]
            groups[side] = {
                "kind": "pose",
                "dims": [*range(first, first := first + 12)],
                "rotation": "matrix",
            }
        columns.append(np.array(grip))
        groups[f"{side}_grip"] = {"kind": "gripper", "dims": [first], "closed": 0, "open": 1}
    return entry(*np.concatenate(columns, axis=-1), groups, name)
