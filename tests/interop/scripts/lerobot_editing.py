"""Edit a dataset with each of LeRobot's tools, and print the last frame of each result."""

import json
import sys
from pathlib import Path

from lerobot.datasets import dataset_tools as tools
from lerobot.datasets.lerobot_dataset import LeRobotDataset

root = Path(sys.argv[1])
dataset = LeRobotDataset("local/merged", root=root)
results = {
    "whole": dataset,
    "deleted": tools.delete_episodes(dataset, [0], root.with_name("deleted"), "local/deleted"),
    "split": tools.split_dataset(dataset, {"a": [0, 2], "b": [1]}, root.with_name("split"))["a"],
    "merged": tools.merge_datasets([dataset, dataset], "local/twice", root.with_name("twice")),
    "removed": tools.remove_feature(dataset, "source", root.with_name("removed"), "local/removed"),
}
found = {}
for name, result in results.items():
    frame = result[len(result) - 1]
    found[name] = {
        "episodes": result.num_episodes,
        "brightness": round(255 * float(frame[result.meta.camera_keys[0]].mean())),
        "reward": float(frame["next.reward"]),
        "said": [message["content"] for message in frame["language_persistent"]],
    }
print(json.dumps(found))
