"""OpenTau's real training script through `robomix launch`, with a pi05 of one small layer."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import robomix
from benchmarks.measure import peer
from robomix.reports.validation import read_metrics
from tests.interop.scripts import recorded_robots as robots
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset
from tests.support.peers import drawn, offline_env, run_peer, three_robots

pytestmark = pytest.mark.skipif(not peer("opentau"), reason="needs OpenTau: run `make interop`")

SCRIPT = Path(__file__).parent / "scripts/opentau_launch.py"
COMMON = ["--action_chunk=8", "--batch_size=4", "--num_workers=1", "--wandb.enable=false"]
COMMON += ["--use_policy_training_preset=true", "--last_checkpoint_only=false"]
POLICY = ["--policy.type=pi05", "--policy.n_action_steps=8", "--policy.proj_width=32"]
POLICY += ["--policy.use_torch_compile=false", "--policy.device=cpu", "--policy.num_steps=2"]
POLICY += ["--policy.prompt_max_length=48", "--policy.discrete_action_max_length=64"]
MEMORY = ["--policy.type=pi05_mem", *POLICY[1:], "--policy.history_interval=2"]
MEMORY += ["--policy.n_obs_steps=3", "--dataset_mixture.n_obs_history=3"]


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("opentau")
    root = add_video(make_dataset(folder / "arm"), "observation.images.top")
    section = {"datasets": [{"repo_id": "lab/arm", "root": str(root)}], "val_split_ratio": 0.4}
    (folder / "train_config.json").write_text(json.dumps({"dataset_mixture": section}))
    short = [*COMMON, *POLICY, "--steps=1"]
    job = {
        "memory": [*COMMON, *MEMORY, "--steps=1", "--output_dir=memory"],
        "failing": [*short, "--output_dir=failing"],
        "configured": [*short, "--output_dir=configured"],
        "delta": [*short, "--output_dir=delta"],
        "absolute": [
            *COMMON,
            "--policy.path=delta/checkpoints/000001",
            "--steps=1",
            "--output_dir=absolute",
        ],
        "mixture": three_robots(),
        "run": [*COMMON, *POLICY, "--steps=4", "--save_freq=2", "--val_freq=3", "--output_dir=run"],
        "resumed": ["--config_path=run/checkpoints/000002/train_config.json", "--resume=true"],
        "tuned": [
            *COMMON,
            "--policy.path=run/checkpoints/000004",
            "--steps=1",
            "--output_dir=tuned",
        ],
    }
    env = offline_env("opentau", folder) | {"DRAWN": "drawn"}
    run_peer("opentau", folder, SCRIPT, json.dumps(job), env=env)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def bundle(folder):
    return robomix.Bundle.load(folder / "run/checkpoints/000004/robomix/bundle")


def test_it_draws_by_the_weights_and_resumes_on_the_same_samples(folder):
    batches = drawn(folder / "drawn")
    names = Counter(name for batch in batches[:4] for name, *_ in batch)
    assert names == {"narrow": 10, "cr5": 4, "piper": 2}
    assert batches[4:6] == batches[2:4]


def test_its_policy_normalizes_once_and_so_gets_the_bundles_ids(folder, result, bundle):
    mixture, samples = robomix.Mixture.open(three_robots(), 8), drawn(folder / "drawn")[0]
    chunks = [(mixture.chunks(name, episode)[0][frame], name) for name, episode, frame in samples]
    assert result["first"]["ids"] == [bundle.encode(*chunk)[0] for chunk in chunks]
    assert result["first"]["widths"] == [chunk.shape[1] for chunk, _ in chunks]


def test_the_bars_lie_above_the_image_as_in_its_own_resize(result):
    assert result["first"]["bars"] == list(range(224 - 168))


def test_validation_comes_at_the_interval_and_the_end_and_is_weighted_by_the_shares(folder):
    rows = read_metrics(folder / "run/robomix")
    assert [row["step"] for row in rows] == [3, 4]
    for metric in ("Loss", "MSE Loss", "CE Loss"):
        narrow, cr5 = (rows[-1][f"Validation/{name}/{metric}"] for name in ("narrow", "cr5"))
        assert rows[-1][f"Validation/{metric}"] == pytest.approx((5 * narrow + 2 * cr5) / 7)


def test_its_own_loader_gives_each_robot_actions_in_its_units(result, bundle):
    for name in bundle.head_keys:
        stats = bundle.head(name).stats_in_use("actions")
        action = np.array(result["acts"][name][: len(stats.mean)])
        # An untrained flow gives about its noise, which is a few standard deviations.
        assert (np.abs(action - stats.mean) <= 6 * stats.std + 0.01 * np.abs(stats.mean)).all()


def test_a_pretrained_policy_takes_the_new_mixtures_statistics(result, bundle):
    [minima] = result["tuned"]["minima"]
    np.testing.assert_allclose(minima[:7], bundle.head("piper").stats["actions"].min, rtol=0.01)


def test_a_policy_with_a_memory_gets_its_history_at_its_interval(result):
    seen = result["history"]
    for row, episode in enumerate(seen["episode_index"]):
        frames = seen["frame_index"][row] + np.array([-4, -2, 0])
        recorded = robots.episode_of("plain", episode)["observation.state"][frames.clip(0)]
        np.testing.assert_allclose(seen["state"][row], recorded, rtol=0.01)
        assert seen["obs_history_is_pad"][row] == (frames < 0).tolist()


def test_the_checkpoint_is_saved_before_validation(result):
    assert result["saved"] == ["failing/checkpoints/000001/train_config.json"]


def test_a_train_configs_datasets_are_followed_as_the_mixture_and_otherwise_refused(folder, result):
    assert "other datasets" in result["other_datasets"]
    rows = read_metrics(folder / "configured/robomix")
    assert [row["step"] for row in rows if "Validation/lab/arm/Loss" in row] == [1, 2]


def test_a_base_with_delta_actions_stops_adding_the_state_to_absolute_ones(folder):
    base, tuned = (
        json.loads((folder / run / "checkpoints/000001/train_config.json").read_text())["policy"]
        for run in ("delta", "absolute")
    )
    assert base["delta_action_state_map"] == {"0": 2, "1": 0}
    assert tuned["delta_action_state_map"] is None
