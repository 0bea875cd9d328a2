"""Fine-tuning the real LeRobot's policies."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from benchmarks.measure import peer
from robomix.reports.validation import read_metrics
from tests.interop.test_lerobot import ACT, DIFFUSION
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset
from tests.support.peers import run_peer

pytestmark = pytest.mark.skipif(not peer("lerobot"), reason="needs LeRobot: run `make interop`")

SCRIPT = Path(__file__).parent / "scripts/lerobot_fine_tuning.py"
FIRST = {"chunk_size": 8, "image_size": [64, 64], "val_samples": 4}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot")
    for seed, (name, dims, cameras) in enumerate([("zarm", 3, 1), ("hand", 5, 2), ("twin", 3, 1)]):
        root = make_dataset(folder / name, lengths=[12] * 3, dims=dims, seed=seed)
        for camera in range(cameras):
            add_video(root, f"observation.images.view{camera}", camera)

    def call(out, *names, **settings):
        mixture = {"datasets": [{"root": name} for name in names]}
        return {"mixture": mixture, "out": out, "steps": 2, "batch_size": 4, **settings}

    def policy(kind, options):
        return FIRST | {"policy": {"type": f"lerobot:{kind}", "options": options}}

    calls = [
        call("act", "zarm", **policy("act", ACT)),
        call("wider", "hand", "zarm", init="act", freeze=["policy.model.encoder"]),
        call("fewer", "zarm", init="wider", steps=1),
        call("fewer", "zarm", resume=True),
        call("diffusion", "zarm", **policy("diffusion", DIFFUSION)),
        call("twins", "zarm", "twin", init="diffusion"),
    ]
    run_peer("lerobot", folder, SCRIPT, json.dumps(calls))
    return folder


@pytest.mark.parametrize(
    ("parent", "child"), [("act", "wider"), ("wider", "fewer"), ("diffusion", "twins")]
)
def test_the_old_robot_validates_at_step_0_as_in_the_parent(runs, parent, child):
    before, start = read_metrics(runs / parent)[-1], read_metrics(runs / child)[0]
    for key in ("Validation/zarm/Loss", "Validation/zarm/L1 Loss"):
        assert start[key] == pytest.approx(before[key], rel=1e-5)


def test_lerobot_loads_every_head_even_one_that_the_mixture_lacks(runs):
    assert json.loads((runs / "fewer/widths.json").read_text()) == {"zarm": 3, "hand": 5}


def test_a_frozen_part_stays(runs):
    old, new = (
        load_file(runs / r / "checkpoints/last/model.safetensors") for r in ("act", "wider")
    )
    changed = {name.split(".")[2] for name in old if old[name].tolist() != new[name].tolist()}
    assert "decoder" in changed and "encoder" not in changed
