"""Save up to 60 frames of each dataset, as LeRobot loads them. v2.1 is converted first."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

for root in map(Path, sys.argv[1:]):
    if json.loads((root / "meta/info.json").read_text())["codebase_version"] == "v2.1":
        convert_dataset("local/merged", root=root, push_to_hub=False)
    for backend in ("torchcodec", "pyav"):
        dataset = LeRobotDataset("local/merged", root=root, video_backend=backend)
        # Shuffled, so that each picture is sought.
        order = np.random.default_rng(0).permutation(len(dataset))[:60].tolist()
        frames = torch.utils.data.default_collate([dataset[number] for number in order])
        assert frames["index"].tolist() == order
        for key in dataset.meta.camera_keys:
            frames[key] = (frames[key] * 255).round().byte().permute(0, 2, 3, 1)
        frames["mean"] = dataset.meta.stats["action"]["mean"]
        np.savez(f"{root}-{backend}.npz", **{k: np.asarray(v) for k, v in frames.items()})
