"""Record Meta-World's scripted experts as LeRobot datasets, with a mixture file beside them.

    python -m examples.metaworld.record out/metaworld

The tasks are the first four of Meta-World's MT10. The arm executes each action with noise while
the dataset keeps the clean one, so the data also shows how to recover (DART, Laskey et al. 2017).
"""

import argparse
import json
import shutil
from itertools import count, islice
from pathlib import Path

import numpy as np

from examples.metaworld.second_robot import STATE_UNITS, to_command
from robomix.demo.writer import Episode, Recording, write_dataset
from robomix.sim.metaworld import MetaWorld, scripted_expert

HERE = Path(__file__).parent
# Goals come from the seeds 0, 1, 2 and so on. Rollouts start at seed 1,000,000.
EPISODES = {"reach": 100, "push": 300, "pick-place": 400, "door-open": 150}
SECOND_ROBOT = {"push"}
MOST_NOISE = 0.5
MOST_STEPS = 200
STEPS_AFTER_SUCCESS = 8


def demonstrate(env, expert, seed):
    """One episode's (frames, 39) observations and (frames, 4) actions; None if it fails."""
    rng = np.random.default_rng([seed, 1])
    noise = rng.uniform(0, MOST_NOISE)
    observation, _ = env.reset(seed=seed)
    observations, actions, successes = [], [], 0
    for _ in range(MOST_STEPS):
        observations.append(observation)
        actions.append(expert(observation))
        observation, *_, info = env.step(np.clip(actions[-1] + rng.normal(0, noise, 4), -1, 1))
        successes += bool(info["success"])
        if successes > STEPS_AFTER_SUCCESS:
            return np.array(observations), np.array(actions)
    return None


def record(name, prompt, episodes, root):
    env, expert = MetaWorld(f"{name}-v3"), scripted_expert(f"{name}-v3")
    attempts = (demonstrate(env, expert, seed) for seed in count())
    kept = []
    for states, actions in islice(filter(None, attempts), episodes):
        if name in SECOND_ROBOT:
            states = states * STATE_UNITS
            actions = np.array(list(map(to_command, actions, states)))
        columns = {"observation.state": np.float32(states), "action": np.float32(actions)}
        kept.append(Episode(columns, prompt))
    robot, names = "sawyer", ["vx", "vy", "vz", "gripper"]
    if name in SECOND_ROBOT:
        robot, names = "sawyer_mm", ["gripper_percent", "x_mm", "y_mm", "z_mm"]
    write_dataset(root, kept, Recording(fps=env.fps, robot_type=robot, names={"action": names}))
    print(f"{root}: {len(kept)} episodes, {sum(map(len, kept)):,} frames", flush=True)


def record_all(out, share=1.0):
    for task in json.loads((HERE / "tasks.json").read_text())["tasks"]:
        name = task["name"]
        record(name, task["prompt"], max(4, round(share * EPISODES[name])), out / name)
    shutil.copyfile(HERE / "mixture.json", out / "mixture.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the datasets and mixture.json")
    parser.add_argument("--share", type=float, default=1.0, help="record this share of episodes")
    record_all(**vars(parser.parse_args()))
