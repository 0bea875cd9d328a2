"""Each policy type on robots of different widths and cameras, some of which have none."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import robomix
from robomix.integrations.lerobot import export_run
from robomix.reports.validation import read_metrics
from robomix.torch import to_tensors
from tests.in_lerobot import support
from tests.in_lerobot.support import ACT, CHUNK, POLICIES, STATE, Recording, arm, launch, saved
from tests.interop.scripts.stand_ins import WORDS

ONE_ENCODER = [*POLICIES["diffusion"], "--policy.use_separate_rgb_encoder_per_camera=false"]
VARIANTS = POLICIES | {"diffusion_one_encoder": ONE_ENCODER}


@pytest.fixture
def entries():
    stateless = arm("stateless", dims=4, seed=3, columns={STATE: None})
    return {
        "narrow": arm("narrow", ["wrist"], dims=3)
        | {"data_features_name_mapping": {"camera1": "observation.images.wrist"}},
        "wide": arm("wide", seed=1),
        "blind": arm("blind", (), dims=5, seed=2),
        "stateless": stateless,
    }


def noise_of_one_seed():
    """Any width gets the first columns of the same noise."""
    noise = torch.randn(1, CHUNK, 32, generator=torch.Generator().manual_seed(0))

    def drawn(*args, size=None, **options):
        shape = size or (args[-1] if isinstance(args[-1], tuple) else args)
        return noise[..., : shape[-1]].expand(*shape).clone()

    return patch.multiple(torch, randn=drawn, normal=drawn)


def as_observation(recording):
    """The first step of an episode."""
    sent = recording.arrays(0)
    return {"state": [sent.pop(STATE)], "images": sent, "prompt": "move the block"}


@pytest.mark.parametrize("name", list(VARIANTS))
def test_each_folder_acts_as_the_shared_network_does(name, entries, small_models):
    checkpoint = launch(list(entries.values()), VARIANTS[name], image_size=(48, 64))
    heads = checkpoint / "robomix/heads"
    assert {folder.name for folder in heads.iterdir()} == {"narrow", "wide", "stateless"}
    assert np.isfinite(read_metrics(Path("out/robomix"))[-1]["Validation/blind/Loss"])
    shared = robomix.Policy.load("out", trust_factory=True)
    exported = export_run(Path("out"), None, is_trusted=True)[1].files
    for key in ("narrow", "wide", "stateless"):
        recording, folder = Recording(entries[key]), (heads / key).resolve()
        weights = (folder / "model.safetensors").read_bytes()
        assert exported[f"{key}/model.safetensors"] == weights
        if name == "pi0_fast":
            continue
        policy, before, after = support.load(folder, is_trusted=key == "stateless")
        with noise_of_one_seed():
            theirs = after(policy.select_action(before(recording.tensors(0))))[0]
            ours = shared.infer(as_observation(recording) | {"dataset": key})["actions"][0]
        np.testing.assert_allclose(theirs, ours, atol=0.02)
        assert saved(folder).get("action_feature_names", recording.joints) == recording.joints


@pytest.mark.parametrize("name", list(VARIANTS))
def test_padding_stays_out_of_the_loss(name, entries, small_models):
    launch([entries["narrow"], entries["wide"]], VARIANTS[name], image_size=32)
    run = robomix.load_checkpoint("out", trust_factory=True)
    stream = robomix.Stream(run.open_mixture("out.json"), run.bundle, 8, image_size=(32, 32))
    batch = to_tensors(next(stream) | {"seed": np.zeros(8, np.int64)})
    policy = run.policy.train()
    before = policy(batch)["Loss"][0].item()
    batch["images"][~batch["image_mask"][:, None].repeat(1, run.history, 1)] = 200
    assert policy(batch)["Loss"][0].item() == pytest.approx(before, rel=1e-5)
    if name != "pi0_fast":
        row = batch["dataset"].index("narrow")
        loss = policy({key: values[row : row + 1] for key, values in batch.items()})["Loss"]
        # Not the bias, whose gradient under an L1 loss is a sum of signs that can cancel.
        ends = ("action_head.weight", "final_conv.1.weight", "action_out_proj.weight")
        [last] = [weight for key, weight in policy.named_parameters() if key.endswith(ends)]
        by_dimension = torch.autograd.grad(loss, last)[0].flatten(1).abs().sum(1)
        assert by_dimension.nonzero().flatten().tolist() == [0, 1, 2]


def test_pi0_fast_trains_on_the_bundles_ids_and_a_moved_folder_decodes_them(
    entries, small_models, monkeypatch
):
    with support.batches_of("pi0_fast") as batches:
        checkpoint = launch([entries["narrow"], entries["wide"]], POLICIES["pi0_fast"])
    run = robomix.load_checkpoint("out", trust_factory=True)
    ours = next(robomix.Stream(run.open_mixture("out.json"), run.bundle, 8, seed=1000))
    shutil.copytree(checkpoint / "robomix/heads/narrow", "moved")
    shutil.rmtree("out")
    assert str(Path.cwd()) not in Path("moved/config.json").read_text()
    shutil.copytree("google", "moved/google")
    monkeypatch.chdir("moved")
    policy, _, after = support.load(".", is_trusted=True)
    for row, name in enumerate(ours["dataset"]):
        tokens = batches[0]["action.tokens"][row][batches[0]["action.token_mask"][row]]
        ids = ours["tokens"][row][ours["token_mask"][row]].tolist()
        assert (WORDS - 1 - policy.config.fast_skip_tokens - tokens[3:-1]).tolist() == ids
        if name == "narrow":
            decoded = after(policy.detokenize_actions(tokens[None, 1:], CHUNK, 3))
            np.testing.assert_allclose(decoded, run.bundle.decode([ids], name), atol=1e-3)


def test_a_policy_that_cannot_mask_leaves_out_what_it_cannot_use(capfd):
    sizes = {"gpt_n_layer": 1, "gpt_hidden_dim": 16, "gpt_input_dim": 16, "gpt_output_dim": 16}
    args = support.policy("vqbet", pretrained_backbone_weights="null", crop_shape="null", **sizes)
    launch([arm("filmed", ["top"]), arm("blind", ())], args, image_size=64)
    assert "Left out, with 50.0% of the mixture: blind" in capfd.readouterr().err


def test_a_launched_run_is_validated_compared_and_served(entries, cli):
    launch([entries["narrow"], entries["wide"]], ACT, "first", image_size=32)
    launch([entries["narrow"], entries["wide"]], [*ACT, "--seed=1"], "second", image_size=32)
    row = json.loads(cli("validate", "first", "--json").out)
    logged = read_metrics(Path("first/robomix"))[-1]
    assert row["Validation/narrow/Loss"] == pytest.approx(
        logged["Validation/narrow/Loss"], rel=0.05
    )
    differences = robomix.compare(["first", "second"])["runs"][1]["validation"]
    assert differences[0]["metric"] == "L1 Loss" and differences[0]["difference"] != 0
    policy = robomix.Policy.load("first/checkpoints/last/pretrained_model", "wide")
    policy.warm_up()
    assert policy.metadata["cameras"] == ["observation.images.top", "observation.images.wrist"]
    outcome = cli("train", "first.json", "--out", "tuned", "--init", "first")
    assert outcome.code == 2 and "--policy.path" in outcome.err


def test_diffusion_is_served_without_the_step_before_the_observation(entries):
    launch([entries["wide"]], POLICIES["diffusion"], image_size=32)
    policy = robomix.Policy.load("out")
    actions = policy.infer(as_observation(Recording(entries["wide"])))["actions"]
    assert actions.shape == (CHUNK - 1, 6) == (policy.metadata["chunk_size"], 6)
    assert np.isfinite(robomix.training.validate("out").result()["Validation/L1 Loss"])


@pytest.mark.parametrize("name", ["act", "diffusion", "smolvla"])
def test_plain_lerobot_train_goes_on_from_a_robots_folder(name, entries, small_models):
    checkpoint = launch([entries["narrow"], entries["wide"]], POLICIES[name], image_size=32)
    robomix.merge({"datasets": [entries["wide"]]}, "merged")
    args = [f"--policy.path={checkpoint}/robomix/heads/wide", "--output_dir=alone"]
    args += ["--dataset.repo_id=lab/arm", "--dataset.root=merged", "--dataset.video_backend=pyav"]
    with support.batches_of(name) as batches:
        support.run_script("lerobot-train", *support.BRIEF, *args)
    assert batches[0]["observation.images.top"].shape[-2:] == (32, 32)
