"""A mixture with one of each fault and filter that the Overview and Episodes screens must show."""

import numpy as np

from tests.support.datasets import make_dataset, smooth, write_mixture

MARKUP = '<img src=x onerror="window.injected=1">'
ODD_NAME = "lab/a&b #1 <i>"
LENGTHS = [40, 41, 42, 43, 44, 45, 12, 47]
TASKS = ["fold the towel", MARKUP, "fold the towel", "Open the Drawer", *["stack cups"] * 4]


def write_untidy(folder):
    """Write the datasets, and return the mixture file.

    `ODD_NAME` excludes episode 2, filters out episode 6, has NaN at frame 7 of episode 3, and rests
    in the second half of episode 5. `radians` has the wrong unit, `wide` does not fit their head,
    and `absent` does not exist. `many` has enough episodes for a second page.
    """
    odd = [90 * smooth(length, 3, seed) for seed, length in enumerate(LENGTHS)]
    odd[3][7, 1] = np.nan
    odd[5][20:] = odd[5][20]
    degrees = [90 * smooth(60, 3, seed) for seed in range(10, 18)]
    radians = [np.deg2rad(90 * smooth(60, 3, seed)) for seed in range(20, 26)]
    names = {"action": ["shoulder", "elbow", "<b>wrist</b>"]}

    def arm(name, actions, **fields):
        root = make_dataset(folder / name, actions, robot_type="arm", names=names, **fields)
        return {"root": root, "control_mode": "joint"}

    filters = {"excluded_episodes": [2], "keep": {"min_frames": 20}, "val_episodes": [0]}
    entries = [
        {**arm("odd", odd, tasks=TASKS), "name": ODD_NAME, **filters},
        arm("degrees", degrees),
        arm("radians", radians),
        {"root": make_dataset(folder / "wide", dims=5, robot_type="arm"), "control_mode": "joint"},
        make_dataset(folder / "many", lengths=[20] * 40, seed=1, tasks=["wipe"] * 40),
        folder / "absent",
    ]
    return write_mixture(folder / "mixture.json", entries, action_chunk=10)
