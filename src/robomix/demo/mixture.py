"""The demo's datasets and the mixture file over them."""

import math
from pathlib import Path

from robomix.demo.arms import Arm
from robomix.demo.writer import write_dataset
from robomix.errors import ConfigError, listing
from robomix.storage import atomic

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
