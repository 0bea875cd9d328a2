"""One arm beside two: a group that a member lacks is masked for it, and keeps its place."""

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, RobomixWarning, Stream
from robomix.bundle.statistics import compute
from tests.support.motions import CHUNK, STEPS, arms, fit, opened

# With quaternions an arm is 7 + 1 wide.
SPACE = {"relative": True, "rotation": "quat_xyzw"}
PLACES = {"right": range(8, 16), "both": range(16), "grippers": [7, 15], "left": range(8)}


def lab(**fields):
    entries = [arms(name, seed) for seed, name in enumerate(PLACES)]
    return opened(*entries, **{"action_space": SPACE} | fields)


@pytest.mark.parametrize("task_values", [1 << 23, 300])
def test_each_dimension_has_the_statistics_of_those_that_have_it(monkeypatch, task_values):
    monkeypatch.setattr(compute, "TASK_VALUES", task_values)
    monkeypatch.setattr(compute, "PIECE_VALUES", min(task_values, compute.PIECE_VALUES))
    mixture = lab()
    stats = fit(mixture).stats
    chunks = {name: mixture.chunks(name, 0)[0] for name in PLACES}
    for dim in range(16):
        values = np.ravel([chunks[n][..., p.index(dim)] for n, p in PLACES.items() if dim in p])
        head = {k: v[dim] for k, v in stats["heads"]["arm::eef"]["actions"].items() if k != "count"}
        assert [head["q01"], head["q90"]] == np.quantile(values, [0.01, 0.9]).tolist()
        assert [head["mean"], head["std"]] == pytest.approx([values.mean(), values.std()])
    own = stats["datasets"]["grippers"]["actions"]
    assert own["places"] == [7, 15]
    assert own["mean"] == pytest.approx(chunks["grippers"].mean(axis=(0, 1)))


@pytest.mark.parametrize("profile", [None, "opentau", "lerobot"])
def test_batches_mask_what_a_member_lacks(tmp_path, profile):
    mixture = lab()
    robomix.fit(mixture, 200, vocab_size=600, profile=profile).save(tmp_path)
    bundle = robomix.Bundle.load(tmp_path)
    batch = next(Stream(mixture, bundle, 32, image_size=None))
    assert set(batch["dataset"]) == set(PLACES)
    for row, (name, frame) in enumerate(zip(batch["dataset"], batch["frame"], strict=True)):
        actions, has = batch["actions"][row], batch["action_dim_mask"][row]
        assert np.flatnonzero(has).tolist() == list(PLACES[name])
        assert np.flatnonzero(batch["state_dim_mask"][row]).tolist() == list(PLACES[name])
        assert not actions[:, ~has].any()
        assert not batch["state"][row, ~has[:16]].any()
        chunk = mixture.chunks(name, 0)[0][frame]
        np.testing.assert_allclose(bundle.unnormalize(actions, name), chunk, atol=0.05)
        ids = batch["tokens"][row, batch["token_mask"][row]].tolist()
        assert bundle.encode(chunk, name) == [ids]
        np.testing.assert_allclose(bundle.decode([ids], name)[0], chunk, atol=0.5)
    page = (tmp_path / "report.html").read_text()
    assert page.count("<title>grippers: ") == 2
    assert "right.qw" in page


def test_one_arm_restores_to_its_own_columns():
    mixture, entry = lab(action_space={"relative": True}), arms("right", 0)
    [(_, stored, _)] = entry["source"].read([0], ["action", "observation.state"])
    chunks = mixture.chunks("right", 0)[0]
    assert chunks.shape[-1] == 10
    restored = fit(mixture).restore(chunks, stored["observation.state"], "right")
    np.testing.assert_allclose(restored.reshape(len(STEPS), -1), stored["action"][STEPS], atol=1e-6)
    with pytest.raises(ConfigError, match="right has actions of width 10"):
        fit(mixture).normalize(np.zeros((CHUNK, 20)), "right")


def test_groups_that_cannot_stand_in_one_order_are_refused():
    swapped = arms("both", 5) | {"name": "swapped"}
    swapped["action_groups"] = dict(reversed(swapped["action_groups"].items()))
    with pytest.raises(DataError, match=r"swapped has the groups right_grip .* left has left \("):
        opened(arms("left", 0), arms("both", 1), swapped)
    unlike = arms("grippers", 2)
    unlike["action_groups"] = {"left": {"kind": "values", "dims": [0, 1]}}
    with pytest.raises(DataError, match=r"grippers has the groups left \(values, 2 wide\)"):
        opened(arms("both", 1), unlike)


def test_a_head_that_nobody_fills_may_be_a_slip_of_the_pen():
    with pytest.warns(RobomixWarning, match="No member of arm::eef has all the groups"):
        mixture = opened(arms("left", 0), arms("right", 1))
    assert mixture.entry("right").layout("actions") == tuple(range(10, 20))
