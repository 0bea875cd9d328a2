"""Running the real OpenTau and LeRobot offline, on copies of the shared datasets."""

import json
import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path

from benchmarks.measure import SHARED, peer

_FAST_COMMIT = "ec4d7aa71691cac0b8bed6942be45684db2110f4"
_MAPPING = {"state": "observation.state", "actions": "action", "prompt": "task"}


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
    return peer(name).env | {"HF_HOME": str(Path(folder).absolute() / "hf"), "OMP_NUM_THREADS": "1"}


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


def run_peer(name, folder, *args, env=None):
    """Run the peer's Python with `args` in `folder`, and return what it printed."""
    done = subprocess.run(
        [peer(name).python, *map(str, args)],
        env=os.environ | (env or offline_env(name, folder)),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout
