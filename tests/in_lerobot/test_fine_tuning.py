"""`--policy.path`: what a fine-tune takes over from a pretrained policy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import robomix
from robomix.runs import read_launched
from tests.in_lerobot import support
from tests.in_lerobot.support import ACT, CHUNK, POLICIES, STATE, Recording, arm, launch, saved

TOP, WRIST = "observation.images.top", "observation.images.wrist"
FROZEN = ["--policy.optimizer_lr=0"]


def pretrained(args, entry, *, is_ours=False, **options):
    """The folder of a pretrained policy, away from its run."""
    shutil.copytree(launch([entry], args, "first", **options) / "pretrained_model", "base")
    shutil.rmtree("first")
    if not is_ours:
        shutil.rmtree("base/robomix")
    return ["--policy.path=base"]


def cameras_of(checkpoint):
    return [key for key in saved(checkpoint / "pretrained_model")["input_features"] if key != STATE]


def test_cameras_keep_the_policys_order_and_its_image_size_also_after_a_resume():
    base = pretrained(POLICIES["diffusion"], arm("old"), image_size=(32, 40))
    entry = arm("new", ["wrist", "top"], seed=1)
    with support.batches_of("diffusion") as batches:
        checkpoint = launch([entry], base)
        config = f"--config_path={checkpoint}/pretrained_model/train_config.json"
        robomix.launch("lerobot", "out.json", [config, "--resume=true", "--steps=3"])
    assert cameras_of(checkpoint) == [TOP, WRIST]
    assert read_launched(checkpoint).bundle.manifest.datasets["new"].cameras == {0: TOP, 1: WRIST}
    assert [batch[TOP].shape[-2:] for batch in batches] == [(32, 40)] * 3


def test_unknown_cameras_take_free_places_which_are_printed(capfd):
    base = pretrained(ACT, arm("old", ["base_0_rgb", "left_wrist_0_rgb"]), image_size=32)
    checkpoint = launch([arm("new", ["gripper", "front", "side"])], base)
    assert [key.rpartition(".")[2] for key in cameras_of(checkpoint)] == [
        "front",
        "gripper",
        "side",
    ]
    printed = capfd.readouterr().err
    assert "camera observation.images.left_wrist_0_rgb gets observation.images.gripper" in printed
    assert "one more camera: observation.images.side" in printed


def test_a_rename_map_is_honoured_and_checked():
    base = pretrained(ACT, arm("old", ["camera1", "camera2"]), image_size=32)
    renamed = {TOP: "observation.images.camera2", WRIST: "observation.images.camera1"}
    entry = arm("new")
    checkpoint = launch([entry], [*base, f"--rename_map={json.dumps(renamed)}"])
    assert read_launched(checkpoint).bundle.manifest.datasets["new"].cameras == {0: WRIST, 1: TOP}
    assert cameras_of(checkpoint) == sorted(renamed.values())
    policy, before, after = support.load(checkpoint / "pretrained_model")
    assert after(policy.select_action(before(Recording(entry).tensors(0)))).shape == (1, 6)
    with pytest.raises(robomix.ConfigError, match=r"no dataset has a camera.*Did you mean"):
        launch([entry], [*base, f"--rename_map={json.dumps({TOP + 'p': TOP})}"], "typo")


def test_input_features_choose_the_cameras_and_their_size():
    features = {
        STATE: {"type": "STATE", "shape": [6]},
        WRIST: {"type": "VISUAL", "shape": [3, 32, 36]},
    }
    option, entry = f"--policy.input_features={json.dumps(features)}", arm("arm")
    with support.batches_of("act") as batches:
        assert cameras_of(launch([entry], [*ACT, option])) == [WRIST]
    assert batches[0][WRIST].shape[-2:] == (32, 36)
    with pytest.raises(robomix.ConfigError, match="gives the state 6 dimensions"):
        launch([arm("narrow", dims=4)], [*ACT, option], "refused")


@pytest.mark.parametrize("kind", ["act", "diffusion"])
@pytest.mark.parametrize(("dims", "cameras"), [(3, ["wrist"]), (6, ["wrist", "side", "top"])])
def test_a_wider_or_narrower_robot_keeps_the_weights_that_both_have(kind, dims, cameras):
    base = pretrained(POLICIES[kind], arm("old", dims=4), image_size=32)
    frozen = [*FROZEN, *["--policy.optimizer_lr_backbone=0"] * (kind == "act")]
    checkpoint = launch([arm("new", cameras, dims=dims)], [*base, *frozen])
    old, new = (
        load_file(f"{f}/model.safetensors") for f in ("base", checkpoint / "pretrained_model")
    )
    output = "model.action_head.weight" if kind == "act" else "diffusion.unet.final_conv.1.weight"
    assert len(new[output]) == dims
    assert torch.equal(new[output][:3], old[output][:3])
    if kind == "diffusion":
        encoder = "diffusion.rgb_encoder.{}.out.weight"
        wrist = cameras_of(checkpoint).index(WRIST)
        assert torch.equal(new[encoder.format(wrist)], old[encoder.format(1)])


def test_a_policy_that_robomix_trained_passes_on_its_bundle_and_its_episodes():
    entry = arm("arm", episodes=4)
    base = pretrained(ACT, entry | {"val_episodes": [3]}, is_ours=True, image_size=32)
    with pytest.raises(robomix.ConfigError, match="names episode 0, which an earlier bundle"):
        launch([entry | {"val_episodes": [0]}], base)
    checkpoint = launch([entry, arm("other", seed=1)], base, fields={"val_split_ratio": 0.9})
    record, bundle = read_launched(checkpoint)
    assert bundle.manifest.datasets["arm"].val_episodes == [3]
    assert (
        bundle.normalization["arm"]
        == robomix.Bundle.load("base/robomix/bundle").normalization["arm"]
    )
    assert (len(record.ancestors), record.image_size) == (1, (32, 32))


@support.needs_recent
@pytest.mark.parametrize("stays_relative", [True, False])
def test_a_policy_with_relative_actions_sends_what_was_recorded(stays_relative, small_models):
    relative = [*POLICIES["pi0"], "--policy.use_relative_actions=true"]
    base = pretrained(relative, arm("old"), image_size=32)
    entry, options = (
        arm("new", seed=1),
        ["--policy.use_relative_actions=false"] * (not stays_relative),
    )
    checkpoint = launch([entry], [*base, *options], fields={"val_split_ratio": 0})
    recording, bundle = Recording(entry), read_launched(checkpoint).bundle
    targets = recording.actions[:CHUNK] - recording.states[0] * ([stays_relative] * 5 + [0])
    _, before, after = support.load(checkpoint / "pretrained_model")
    before(recording.tensors(0))
    sent = after(torch.tensor(bundle.normalize(targets, "new"), dtype=torch.float32)[None])
    np.testing.assert_allclose(sent[0], recording.actions[:CHUNK], atol=2e-3)
    assert saved(checkpoint / "pretrained_model")["use_relative_actions"] == stays_relative


def test_a_run_that_has_only_a_version_1_record_is_served_exported_and_fine_tuned(cli):
    entries = [arm("narrow", dims=3), arm("wide", seed=1)]
    checkpoint = launch(entries, ACT, "first", image_size=32)
    ours = checkpoint / "robomix"
    record = {key: saved(ours, "launch.json")[key] for key in ("step", "image_size", "stream")}
    (ours / "launch.json").write_text(json.dumps(record | {"format_version": 1}))
    robots = saved(ours, "robots.json")
    for robot in robots.values():
        del robot["datasets"]
    (ours / "robots.json").write_text(json.dumps(robots))
    shutil.rmtree(ours / "heads/narrow/robomix")
    shutil.rmtree("first/robomix/as_trained")
    assert "--mixture" in cli("validate", "first").err
    assert cli("validate", "first", "--mixture", "first.json").code == 0
    assert (
        cli("export", "first", "--to", "lerobot", "--head", "wide", "--out", "wide_policy").code
        == 0
    )
    assert saved("wide_policy/wide")["output_features"]["action"]["shape"] == [6]
    tuned = read_launched(launch(entries[:1], [f"--policy.path={ours}/heads/narrow"]))
    assert tuned.bundle.parent and tuned.record.image_size == (32, 32)
    assert Path(tuned.record.ancestors[0].path) == checkpoint.resolve()
