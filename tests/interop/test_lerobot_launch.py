"""The real `lerobot-train` through `robomix launch`, with tiny models on images of 32 x 32."""

import json
import signal
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from robomix.training import read_metrics
from tests.support.peers import LEROBOTS, drawn, offline_env, run_peer, three_robots

SCRIPTS = Path(__file__).parent / "scripts"
WIDTHS = {"narrow": 3, "cr5": 5, "piper": 7}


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
PI = CHUNK | {"tokenizer_max_length": 32}
POLICIES = {
    "diffusion": DIFFUSION,
    "diffusion_one_encoder": [*DIFFUSION, "--policy.use_separate_rgb_encoder_per_camera=false"],
    "smolvla": policy(
        "smolvla", vlm_model_name="smolvlm", resize_imgs_with_padding=[32, 32], num_steps=2, **CHUNK
    ),
    "pi0": policy("pi0", num_inference_steps=2, **PI),
    "pi05": policy("pi05", num_inference_steps=2, **PI),
    "pi0_fast": policy(
        "pi0_fast",
        max_action_tokens=48,
        max_decoding_steps=2,
        validate_action_token_prefix="false",
        **PI,
    ),
}
REFUSED = {
    "The mixture decides the data": ([*ACT, "--dataset.repo_id=lab/arm"], {}),
    "--policy.chunk_size is 8": (ACT, {"action_chunk": 50}),
    "--policy.n_obs_steps is 2": (DIFFUSION, {"n_obs_history": 3}),
    "use_relative_actions": ([*POLICIES["pi0"], "--policy.use_relative_actions=true"], {}),
    "which the stream does not give": (policy("tdmpc"), {}),
    "A remote job": ([*ACT, "--job.target=cpu-basic"], {}),
}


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

    def result(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def validations(self, name):
        return read_metrics(self.folder / name / "robomix")


@pytest.fixture(scope="module", params=LEROBOTS)
def runs(request, shared, tmp_path_factory):
    """ACT in two processes; and in one, killed and then resumed."""
    runs = Runs(request.param, tmp_path_factory.mktemp(request.param))
    (runs.folder / "mixture.json").write_text(json.dumps(three_robots()))
    act = [*ACT, *runs.common, "--steps=6", "--eval_steps=4", "--max_eval_samples=18"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    two = [*act, "--batch_size=4", "--output_dir=two"]
    runs.command("two", *two, launcher=torchrun, GLOO_SOCKET_IFNAME="lo")
    one = [*act, "--batch_size=8", "--output_dir=one", "--save_freq=3"]
    runs.command("killed", *one, KILL_AT="6", code=-signal.SIGKILL)
    config = "one/checkpoints/last/pretrained_model/train_config.json"
    runs.command("resumed", f"--config_path={config}", "--resume=true")
    return runs


@pytest.fixture(scope="module")
def jobs(runs):
    """Those runs' heads, two steps of each other policy, and calls that are refused."""
    mixture = three_robots()
    brief = [*runs.common, "--steps=2", "--batch_size=8", "--max_eval_samples=4"]
    listed = [{"work": "heads", "out": "one", "mixture": mixture}]
    listed += [
        {"work": "train", "out": name, "mixture": mixture, "args": [*args, *brief]}
        for name, args in POLICIES.items()
    ]
    listed += [
        {"work": "refusal", "out": f"wrong{n}", "mixture": mixture | more, "args": [*args, *brief]}
        for n, (args, more) in enumerate(REFUSED.values())
    ]
    arm = {"datasets": mixture["datasets"][:1]}
    tuned = ["--policy.path=one/checkpoints/last/robomix/heads/narrow", *brief]
    listed.append({"work": "one_robot", "out": "tuned", "mixture": arm, "args": tuned})
    run_peer(runs.peer, runs.folder, SCRIPTS / "lerobot_launch.py", json.dumps(listed))
    return runs


def test_the_drawn_shares_are_the_weights(runs):
    names = [name for rank in (0, 1) for batch in runs.drawn("two", rank) for name, *_ in batch]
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


@pytest.mark.parametrize("name", ["one", *POLICIES])
def test_each_head_acts_through_lerobots_loaders_as_the_shared_network_does(jobs, name):
    result = jobs.result(name)
    for key, width in WIDTHS.items():
        head = result[key]
        assert len(head["action"]) == width
        assert np.isfinite(head["action"]).all()
        assert len(head["cameras"]) == (2 if key == "piper" else 1)
        gap = np.abs(np.subtract(head["ours"], head["theirs"]))
        assert (gap <= 1e-4 * np.array(head["spread"])).all()
        assert head["export_is_same"]
    assert np.isfinite(jobs.validations(name)[-1]["Validation/Loss"])


@pytest.mark.parametrize("name", ["one", *POLICIES])
def test_padding_stays_out_of_the_loss(jobs, name):
    result = jobs.result(name)
    assert result["loss"] == pytest.approx(result["loss_with_other_padding"], rel=1e-5)
    if name != "pi0_fast":
        assert result["learned"] == list(range(WIDTHS["narrow"]))


def test_pi0_fast_trains_on_the_bundles_ids_at_each_robots_width(jobs):
    for key in WIDTHS:
        theirs, ours = jobs.result("pi0_fast")[key]["ids"]
        assert theirs == ours


def test_with_one_robot_the_checkpoints_own_model_acts_in_robot_units(jobs):
    model, head = jobs.result("tuned")
    assert len(model) == WIDTHS["narrow"]
    assert model == head


@pytest.mark.parametrize(("number", "advice"), list(enumerate(REFUSED)))
def test_a_conflict_is_refused_with_advice(jobs, number, advice):
    assert advice in jobs.result(f"wrong{number}")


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
    run_peer(runs.peer, runs.folder, *command, env=offline_env(runs.peer, runs.folder))
    assert any("bridge_rlds" in key for key in runs.validations("formats")[-1])
