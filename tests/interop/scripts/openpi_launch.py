"""Run in openpi's environment: its two scripts through `robomix.launch`, then its policy.

The argument is JSON: the `mixture`, and the `args` of a run that is then resumed.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path

import numpy as np
import openpi_stand_ins
import watched
from openpi import transforms
from openpi.policies.policy_config import create_trained_policy
from openpi.training import checkpoints
from openpi.training import config as configs

import robomix


def act(name, checkpoint, head, width):
    """With openpi alone, as in docs/trainers/openpi.md, and the state as the model gets it."""
    data = configs.SimpleDataConfig(data_transforms=lambda _: transforms.Group())
    config = dataclasses.replace(configs.get_config(name), data=data)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, action_horizon=8))
    stats = checkpoints.load_norm_stats(f"{checkpoint}/assets", head)
    policy = create_trained_policy(config, checkpoint, norm_stats=stats)
    cameras = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
    observation = {
        "image": {key: np.zeros((480, 640, 3), np.uint8) for key in cameras},
        "image_mask": {key: np.bool_(key == cameras[0]) for key in cameras},
        "state": np.linspace(-1, 1, width),
        "prompt": "lift",
    }
    return {
        "actions": policy.infer(observation)["actions"].tolist(),
        "state": policy._input_transform(dict(observation))["state"].tolist(),
    }


job = json.loads(sys.argv[1])
openpi_stand_ins.stand_in_tokenizer()
openpi_stand_ins.shrink()
watched.watch()
out = robomix.launch("openpi", job["mixture"], [*job["args"], "--num-train-steps=3"], val_samples=3)
resumed = [*job["args"], "--num-train-steps=4", "--no-overwrite", "--resume"]
robomix.launch("openpi", job["mixture"], resumed, val_samples=3)
result = {"narrow": act(job["args"][0], out / "3", "narrow", 2)}
os.environ["DRAWN"] = "drawn_by_pytorch"
pytorch = ["train_pytorch.py", *job["args"], "--exp-name=pytorch"]
pytorch += ["--pytorch-training-precision=float32"]
robomix.launch("openpi", job["mixture"], [*pytorch, "--num-train-steps=3"], val_samples=3)
resumed = [*pytorch, "--num-train-steps=4", "--no-overwrite", "--resume"]
robomix.launch("openpi", job["mixture"], resumed, val_samples=3)
Path("result.json").write_text(json.dumps(result))
