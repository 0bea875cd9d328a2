"""The real `lerobot-train` through `robomix launch` in several processes, on real data.

What one process can show is tested in tests/in_lerobot.
"""

import json
import signal
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from robomix.reports.validation import read_metrics
from tests.support.peers import LEROBOTS, drawn, offline_env, run_peer, three_robots

SCRIPTS = Path(__file__).parent / "scripts"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def policy(kind, **options):
    return [f"--policy.{name}={value}" for name, value in ({"type": kind} | options).items()]


CHUNK = {"chunk_size": 8, "n_action_steps": 8}
LAYERS = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 32, "n_encoder_layers": 1}
ACT = policy("act", pretrained_backbone_weights="null", n_vae_encoder_layers=1, **LAYERS, **CHUNK)
DIFFUSION = policy(
    "diffusion",
    pretrained_backbone_weights="null",
    use_group_norm="true",
    down_dims=[16, 32],
    horizon=8,
    n_action_steps=4,
    # The one sampler that draws no noise after the first, so that two networks can be compared.
    noise_scheduler_type="DDIM",
    num_inference_steps=2,
)


@dataclass
class Runs:
    peer: str
    folder: Path

    @property
    def common(self):
        tracker = "trackio" if self.peer == "lerobot" else "wandb"
        return [f"--{tracker}.enable=false", "--policy.device=cpu", "--num_workers=1"]

    def command(self, name, *args, launcher=(), code=0, **env):
        """`robomix launch` in processes of its own, which note what they draw under `name`."""
        env = offline_env(self.peer, self.folder) | {"DRAWN": name} | env
        launch = ["launch", "lerobot", "mixture.json", "--image-size=32", "--", *args]
        run_peer(
            self.peer, self.folder, *launcher, SCRIPTS / "watched.py", *launch, env=env, code=code
        )

    def drawn(self, name, rank=0):
        return drawn(self.folder / name, rank)

    def validations(self, name):
        return read_metrics(self.folder / name / "robomix")


@pytest.fixture(scope="module", params=LEROBOTS)
def runs(request, shared, tmp_path_factory):
    """ACT in two processes; and in one, killed and then resumed."""
    runs = Runs(request.param, tmp_path_factory.mktemp(request.param))
    (runs.folder / "mixture.json").write_text(json.dumps(three_robots()))
    act = [*ACT, *runs.common, "--steps=6", "--eval_steps=4", "--max_eval_samples=18"]
    two = [*act, "--batch_size=4", "--output_dir=two"]
    runs.command("two", *two, launcher=TORCHRUN, GLOO_SOCKET_IFNAME="lo")
    one = [*act, "--batch_size=8", "--output_dir=one", "--save_freq=3"]
    runs.command("killed", *one, KILL_AT="6", code=-signal.SIGKILL)
    config = "one/checkpoints/last/pretrained_model/train_config.json"
    runs.command("resumed", f"--config_path={config}", "--resume=true")
    return runs


def test_the_drawn_shares_are_the_weights(runs):
    # The launcher reads one batch more than the six steps use.
    names = [name for rank in (0, 1) for batch in runs.drawn("two", rank)[:6] for name, *_ in batch]
    assert Counter(names) == {"narrow": 30, "cr5": 12, "piper": 6}


def test_two_processes_see_disjoint_samples_and_together_those_of_one(runs):
    first, second = runs.drawn("two", 0), runs.drawn("two", 1)
    assert not {*chain(*first)} & {*chain(*second)}
    assert [a + b for a, b in zip(first, second, strict=True)][:5] == runs.drawn("killed")


def test_a_killed_run_resumes_on_the_same_samples(runs):
    unbroken = [a + b for a, b in zip(runs.drawn("two", 0), runs.drawn("two", 1), strict=True)]
    assert runs.drawn("resumed") == unbroken[3:]


@pytest.mark.parametrize("name", ["one", "two"])
def test_validation_comes_at_the_interval_and_the_end_and_is_weighted_by_the_shares(runs, name):
    rows = runs.validations(name)
    assert [row["step"] for row in rows] == [4, 6]
    for row in rows:
        narrow, cr5 = row["Validation/narrow/Loss"], row["Validation/cr5/Loss"]
        assert narrow != cr5
        assert row["Validation/Loss"] == pytest.approx((5 * narrow + 2 * cr5) / 7)


def test_two_processes_train_with_datasets_that_lack_cameras_or_a_state(runs, shared):
    """A batch of one sample often has no image at all, and all ranks must still agree."""
    mixture = three_robots()
    mixture["datasets"][0] |= {"cameras": []}
    stateless = shared / "other-formats/robosuite_demos/lift/panda/demo.hdf5"
    mixture["datasets"].append({"root": str(stateless)})
    mixture["weights"].append(2)
    (runs.folder / "masked.json").write_text(json.dumps(mixture))
    for name, args in (("act", ACT), ("diffusion", DIFFUSION)):
        own = [*args, *runs.common, "--steps=6", "--batch_size=1", f"--output_dir=masked_{name}"]
        options = ["--image-size=32", "--val-samples=3"]
        launch = ["-m", "robomix", "launch", "lerobot", "masked.json", *options, "--", *own]
        env = offline_env(runs.peer, runs.folder) | {"GLOO_SOCKET_IFNAME": "lo"}
        run_peer(runs.peer, runs.folder, *TORCHRUN, *launch, env=env)
        assert np.isfinite(runs.validations(f"masked_{name}")[-1]["Validation/narrow/Loss"])


def test_other_formats_with_filters_in_cached_blocks_under_accelerate(runs, shared):
    entries = [
        {"root": str(shared / "other-formats/bridge_rlds"), "cameras": ["image_0"], "weight": 3},
        {"root": str(shared / "datasets/piper_write_light"), "skip_idle": True, "weight": 1},
    ]
    mixture = {"datasets": entries, "defaults": {"trim": {"start": 2}}}
    (runs.folder / "formats.json").write_text(json.dumps(mixture))
    accelerate = ["-m", "accelerate.commands.launch", "--cpu", "--num_processes=1"]
    launch = ["launch", "lerobot", "formats.json", "--image-size=32", "--shuffle=blocks"]
    own = [*DIFFUSION, *runs.common, "--steps=2", "--batch_size=8", "--output_dir=formats"]
    command = [*accelerate, "-m", "robomix", *launch, "--cache=jpeg", "--", *own]
    # A cache of its own, so that no other test reads these JPEG frames.
    env = offline_env(runs.peer, runs.folder) | {"ROBOMIX_CACHE": str(runs.folder / "cache")}
    run_peer(runs.peer, runs.folder, *command, env=env)
    assert any("bridge_rlds" in key for key in runs.validations("formats")[-1])
