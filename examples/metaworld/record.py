"""Record Meta-World's scripted experts as LeRobot datasets, with mixture files beside them.

    python -m examples.metaworld.record out/metaworld

The tasks are the first four of Meta-World's MT10. The arm executes each action with noise while
the dataset keeps the clean one, so the data also shows how to recover (DART, Laskey et al. 2017).
"""

import argparse
import json
import shutil
from collections.abc import Callable
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.metaworld.second_robot import STATE_UNITS, to_command, to_step
from robomix.serving.rollouts.metaworld import MetaWorld, scripted_expert
from robomix.sources.lerobot.writer import Episode, Recording, write_dataset

HERE = Path(__file__).parent
# Goals come from the seeds 0, 1, 2 and so on. Rollouts start at seed 1,000,000.
EPISODES = {"reach": 100, "push": 300, "pick-place": 400, "door-open": 150}
FEW_EPISODES = 5
MOST_NOISE = 0.5
MOST_STEPS = 200
STEPS_AFTER_SUCCESS = 8


class Robot(NamedTuple):
    type: str
    names: list[str]
    # From Meta-World's action; a robot that has one stores millimetres.
    to_command: Callable | None = None


SAWYER = Robot("sawyer", ["vx", "vy", "vz", "gripper"])
SECOND_ROBOT = Robot("sawyer_mm", ["gripper_percent", "x_mm", "y_mm", "z_mm"], to_command)
REVERSED_ROBOT = Robot("sawyer_reversed", ["dx_mm", "dy_mm", "dz_mm", "open_percent"], to_step)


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


def record(task, prompt, episodes, root, robot=SAWYER, first_seed=0):
    env, expert = MetaWorld(f"{task}-v3"), scripted_expert(f"{task}-v3")
    attempts = (demonstrate(env, expert, seed) for seed in count(first_seed))
    kept = []
    for states, actions in islice(filter(None, attempts), episodes):
        if robot.to_command:
            states = states * STATE_UNITS
            actions = np.array(list(map(robot.to_command, actions, states)))
        columns = {"observation.state": np.float32(states), "action": np.float32(actions)}
        kept.append(Episode(columns, prompt))
    recording = Recording(fps=env.fps, robot_type=robot.type, names={"action": robot.names})
    write_dataset(root, kept, recording)
    print(f"{root}: {len(kept)} episodes, {sum(map(len, kept)):,} frames", flush=True)


def record_all(out, share=1.0):
    tasks = {t["name"]: t["prompt"] for t in json.loads((HERE / "tasks.json").read_text())["tasks"]}
    for name, prompt in tasks.items():
        robot = SECOND_ROBOT if name == "push" else SAWYER
        record(name, prompt, max(4, round(share * EPISODES[name])), out / name, robot)
    few = FEW_EPISODES, out / "pick-place-reversed", REVERSED_ROBOT
    record("pick-place", tasks["pick-place"], *few, first_seed=500_000)
    for name in ("mixture.json", "one-head.yaml"):
        shutil.copyfile(HERE / name, out / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the datasets and mixtures")
    parser.add_argument("--share", type=float, default=1.0, help="record this share of episodes")
    record_all(**vars(parser.parse_args()))
