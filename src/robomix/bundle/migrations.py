"""Reading the older versions of a bundle's `manifest.json`. Only the newest version is written.

| Version | What it changed |
|---|---|
| 2 | Each dataset lists the steps of its pipeline |
| 3 | Each entry records its conventions and its split, and `episodes.bin` identifies episodes |

To change the format, add a function from the newest version to the next to `MIGRATIONS`, and add a
bundle of the new version to `tests/released`.
"""

from pathlib import Path

import numpy as np

from robomix.mixture import written_ids
from robomix.storage import Json, Migrations
from robomix.transforms import Pipeline, Relative, Resample, Select, Step


def _version_1_to_2(manifest: Json) -> Json:
    """Build each dataset's pipeline from its `index`, the `chunking` and its head's `delta`."""
    chunking, datasets = manifest["chunking"], {}
    timing = (chunking["action_freq"], chunking["vector_resample_strategy"])
    for name, dataset in manifest["datasets"].items():
        steps: list[Step] = [Resample(chunking["chunk_size"], dataset["fps"], *timing)]
        indices = {role: dataset[role]["index"] for role in ("actions", "state")}
        if any(indices.values()):
            steps.insert(0, Select.from_json(indices))
        if pairs := manifest["heads"][dataset["head"]]["delta"]:
            steps.append(Relative.from_json({"pairs": pairs}))
        datasets[name] = dataset | {"pipeline": Pipeline(tuple(steps)).to_json()}
    return manifest | {"datasets": datasets}


def _version_2_to_3(manifest: Json) -> Json:
    """Every entry has the first conventions, and its episodes are known only by their numbers."""
    entries = manifest["recipe"]["entries"]
    roots = {entry["name"]: entry["fields"].get("root") for entry in entries}
    datasets = manifest["datasets"]
    first = {"conventions": 1}
    return manifest | {
        "datasets": {name: dataset | first for name, dataset in datasets.items()},
        "recipe": manifest["recipe"] | {"entries": [entry | first for entry in entries]},
        "numbered_splits": [
            _numbered_split(name, dataset, roots.get(name)) for name, dataset in datasets.items()
        ],
    }


def _numbered_split(name: str, dataset: Json, root: str | None) -> Json:
    """The fields of the `NumberedSplit` of one dataset, given its entry's name and root."""
    identity = dataset["repo_id"] or (Path(root).name if root else name)
    return {
        "marks": [mark for mark in (identity, root, dataset["content"]) if mark],
        "trained": written_ids(np.array(dataset["train_episodes"], np.int64)),
        "held_out": written_ids(np.array(dataset["val_episodes"], np.int64)),
        "content": dataset["content"],
    }


MIGRATIONS = Migrations({1: _version_1_to_2, 2: _version_2_to_3})
