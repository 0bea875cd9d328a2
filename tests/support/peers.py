"""Running the real trainers offline, on the shared datasets or on copies of them."""

import json
import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import pytest

from benchmarks.measure import CHECKOUT, SHARED, peer

_FAST_COMMIT = "ec4d7aa71691cac0b8bed6942be45684db2110f4"
_MAPPING = {"state": "observation.state", "actions": "action", "prompt": "task"}

# The environments of LeRobot 0.7.1 and 0.6.1.
LEROBOTS = [
    pytest.param(name, marks=pytest.mark.skipif(not peer(name), reason="run `make interop`"))
    for name in ("lerobot", "lerobot06")
]


def three_robots():
    """A mixture of v2.1 and v3.0 data, whose robots differ in their widths and their cameras."""
    arm = {"root": str(SHARED / "datasets/dobot_cr5"), "val_split_ratio": 0.34}
    narrow = {"action_index": [2, 1, 0], "state_index": [1, 0]}
    piper = {"root": str(SHARED / "datasets/piper_write_light"), "val_split_ratio": 0}
    datasets = [
        arm | narrow | {"name": "narrow", "episodes": [0, 1, 2]},
        arm | {"name": "cr5", "episodes": [3, 4, 5], "action_index": [0, 1, 2, 3, 4]},
        piper | {"name": "piper"},
    ]
    return {"datasets": datasets, "weights": [5, 2, 1]}


def drawn(prefix, rank=0):
    """The batches that scripts/watched.py noted, each a list of (dataset, episode, frame)."""
    lines = Path(f"{prefix}.{rank}.jsonl").read_text().splitlines()
    return [list(map(tuple, json.loads(line))) for line in lines]


def opentau_mixture(name, folder, **fields):
    """Copy the datasets of the shared mixture `name` into `folder`, and return a mixture of them.

    robomix and OpenTau both read the result. The copies have no cameras, because OpenTau wants
    every video that is declared. It also needs mappings, and dobot_cr5 a wider tolerance.
    """
    folder = Path(folder).absolute()
    mixture = json.loads((SHARED / "mixtures" / name).read_text())
    for entry in mixture["datasets"]:
        source = (SHARED / "mixtures" / entry["root"]).resolve()
        entry["root"] = str(copy_without_cameras(source, folder / "datasets" / source.name))
        entry["data_features_name_mapping"] = _MAPPING
    path = folder / name
    path.write_text(json.dumps(mixture | {"tolerance_s": 0.5} | fields, indent=2))
    return path


def copy_without_cameras(source, target):
    if not target.exists():
        ignore = shutil.ignore_patterns("videos")
        shutil.copytree(source, target, ignore=ignore, copy_function=shutil.copyfile)
        for path in (target, *target.rglob("*/")):
            path.chmod(0o755)
        info = json.loads((target / "meta/info.json").read_text())
        info["features"] = {k: f for k, f in info["features"].items() if f["dtype"] != "video"}
        (target / "meta/info.json").write_text(json.dumps(info))
    return target


def offline_env(name, folder):
    """The variables to run the peer `name` with, its caches under `folder`."""
    own = {"HF_HOME": str(Path(folder).absolute() / "hf"), "PYTHONPATH": str(CHECKOUT / "src")}
    return peer(name).env | own | {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled"}


def opentau_fit_env(folder):
    """As `offline_env`, with a stand-in for `physical-intelligence/fast` in the Hub cache.

    OpenTau's fit takes only the processor class from that repository, to wrap, save and try the
    vocabulary that it trains itself. The stand-in is FAST+'s data files with our processor module.
    """
    env = offline_env("opentau", folder)
    repo = Path(env["HF_HOME"]) / "hub" / "models--physical-intelligence--fast"
    snapshot = repo / "snapshots" / _FAST_COMMIT
    snapshot.mkdir(parents=True, exist_ok=True)
    module = resources.files("robomix.tokenizer") / "template" / "processing_action_tokenizer.py"
    for file in (*(SHARED / "fast-plus").iterdir(), module):
        (snapshot / file.name).write_bytes(file.read_bytes())
    (repo / "refs").mkdir(exist_ok=True)
    (repo / "refs" / "main").write_text(_FAST_COMMIT)
    return env


def run_peer(name, folder, *args, env=None, code=0):
    """Run the peer's Python with `args` in `folder`, and return what it printed."""
    done = subprocess.run(
        [peer(name).python, *map(str, args)],
        env=os.environ | (env or offline_env(name, folder)),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr[-6000:]
    return done.stdout
