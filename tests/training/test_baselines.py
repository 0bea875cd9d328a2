"""Validation beside holding the last action and the mean action, by joint and by step."""

import json

import numpy as np
import pytest
import torch

import robomix
from robomix import ConfigError
from robomix.policy import masked_l1
from robomix.training import train, validate
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.policies import LinearPolicy
from tests.support.runs import two_robots

CHUNK = 5
SETTINGS = {"steps": 1, "batch_size": 7, "chunk_size": CHUNK, "val_samples": None, "workers": 0}


class Constant(torch.nn.Module):
    def __init__(self, request):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.shape = request.options.get("steps", CHUNK), request.bundle.action_dim

    def forward(self, batch):
        l1 = masked_l1(torch.tensor(0.25), batch)
        return {"Loss": l1 + 0 * self.weight, "L1 Loss": l1}

    def sample_actions(self, batch, generator=None):
        return torch.full((len(batch["head"]), *self.shape), 0.25)


def plain(mixture, bundle, name, stored):
    """Each predictor's absolute errors in robot units, NaN where padded. `stored` is by episode."""
    [planned] = [own for own in mixture.plan()["datasets"] if own["name"] == name]
    mean = np.concatenate([mixture.chunks(name, e)[0] for e in planned["train_episodes"]])
    mean = mean.mean(axis=(0, 1)) if name == "crane" else mean[:, 0].mean(axis=0)
    errors = {"policy": [], "hold": [], "mean": []}
    for episode in planned["val_episodes"]:
        actions, is_pad = mixture.chunks(name, episode)
        # As stored, an action is held; so it differs from the chunk's first as those do.
        held = (
            actions[:, :1] - np.diff(stored[episode], axis=0, prepend=stored[episode][:1])[:, None]
        )
        guesses = {"policy": bundle.unnormalize([0.25] * 3, name), "hold": held, "mean": mean}
        for key, guess in guesses.items():
            errors[key].append(np.where(is_pad[..., None], np.nan, abs(guess - actions)))
    return {key: np.concatenate(own) for key, own in errors.items()}


def test_every_figure_equals_its_plain_formula_also_for_delta_actions(tmp_path):
    mixture = robomix.Mixture.open(two_robots(tmp_path), CHUNK)
    result = train(mixture, tmp_path / "run", policy=Constant, **SETTINGS)
    stored = {
        "arm#0": [smooth(n, 3, [0, e]) for e, n in enumerate((30, 40, 25, 35, 20))],
        "crane": [(500 + 100 * smooth(30, 4, e))[:, [3, 0, 1]] for e in range(4)],
    }
    found = {own["name"]: own for own in result.errors}
    for name, episodes in stored.items():
        spread = result.bundle.head(name).actions.spread
        for key, errors in plain(mixture, result.bundle, name, episodes).items():
            joints = np.nanmean(errors, axis=1).mean(axis=0)
            steps = np.nanmean((errors / spread).mean(axis=2), axis=0)
            assert found[name]["by_joint"][key] == pytest.approx(joints, rel=1e-4)
            assert found[name]["by_step"][key] == pytest.approx(steps, rel=1e-4)
            assert found[name]["l1"][key] == pytest.approx((joints / spread).mean(), rel=1e-4)
        assert result.metrics[-1][f"Validation/{name}/Hold L1"] == found[name]["l1"]["hold"]
        assert "hold" in found[name]["unbeaten"]


def test_the_built_in_policys_joints_add_up_to_its_l1_and_vqa_rows_have_no_baseline(finished):
    assert [own["name"] for own in finished.errors] == ["lab/arm#0", "hand", "lab/arm#1"]
    assert "Validation/questions/Hold L1" not in finished.metrics[-1]
    for own in finished.errors:
        spread = finished.bundle.head(own["name"]).actions.spread
        assert (own["by_joint"]["policy"] / spread).mean() == pytest.approx(
            own["l1"]["policy"], 1e-5
        )


def test_the_command_and_the_report_say_where_the_policy_loses(finished, cli):
    verdict = "The policy does not beat holding the last action on lab/arm#0, hand, lab/arm#1."
    printed = cli("validate", finished.folder, "--last").out
    assert verdict in printed and "joint, in robot units" in printed and "Hold L1" in printed
    assert verdict in (finished.folder / "report.html").read_text()
    details = json.loads(cli("validate", finished.folder, "--last", "--json", "--details").out)
    assert details["errors"] == finished.errors


def test_trimmed_episodes_and_quaternions_hold_the_step_before(tmp_path):
    from scipy.spatial.transform import Rotation

    # A turn through the angles at which a quaternion's largest component changes its sign.
    angles = np.linspace(0, 2 * np.pi, 41)
    poses = np.c_[angles, angles, angles, Rotation.from_euler("z", angles[:, None]).as_quat()]
    groups = {"hand": {"kind": "pose", "dims": list(range(7)), "rotation": "quat_xyzw"}}
    shifted = poses + np.eye(7)[0]
    entry = {"root": make_dataset(tmp_path / "arm", [poses, shifted]), "action_groups": groups}
    fields = {"action_space": {"rotation": "quat_xyzw"}, "defaults": {"trim": {"start": 3}}}
    mixture = write_mixture(tmp_path / "mixture.json", [entry], **fields)
    [own] = train(
        mixture,
        tmp_path / "run",
        policy=Constant,
        **SETTINGS | {"chunk_size": 1},
        config={"policy": {"options": {"steps": 1}}},
    ).errors
    assert own["joints"][0] == "hand.x"
    assert own["by_joint"]["hold"][0] == pytest.approx(np.pi / 20 * 37 / 38, rel=1e-4)
    assert max(own["by_joint"]["hold"][3:]) < np.pi / 40


def test_a_policy_that_cannot_sample_still_gets_its_verdict(quick_train, tmp_path):
    quick_train(tmp_path, policy=LinearPolicy, steps=1)
    checkpoint = robomix.load_checkpoint(tmp_path, policy=LinearPolicy)
    for own in validate(checkpoint).errors():
        assert (list(own["l1"]), list(own["by_joint"])) == (
            ["policy", "hold", "mean"],
            ["hold", "mean"],
        )
    assert "does not beat" in (tmp_path / "report.html").read_text()


def test_chunks_of_a_wrong_shape_are_named(tmp_path):
    config = {"policy": {"options": {"steps": 2}}}
    with pytest.raises(ConfigError, match=r"sample_actions gave the shape \(\d, 2, 3\)"):
        train(two_robots(tmp_path), tmp_path / "run", policy=Constant, config=config, **SETTINGS)
