"""One mixture file adds force, depth, a goal image and rewards, from training to serving."""

import numpy as np
import pytest

from robomix import ConfigError, DataError, Policy
from robomix.training import load_checkpoint, train, validate
from tests.support.features import LENGTHS, SIZE, recorded
from tests.support.formats import write_rlds
from tests.training.test_features import SETTINGS, Reader

MIXTURE = """
features:
  force: {column: wrench, offsets: [-2, -1, 0], normalize: quantile}
  depth: {camera: top_depth, kind: depth, offsets: [-1, 0]}
  goal: {camera: top, offsets: [last]}
  reward: {offsets: {from: 0, to: 3}, input: false}
datasets:
  - root: arm
    val_episodes: [3]
    camera_options: {top_depth: {depth_scale: 0.00025}}
"""


def observation_at(episode, frame):
    stored = recorded(episode)
    return {
        "prompt": "lift",
        "state": stored["observation.state"][frame],
        "images": {"top": stored["observation.top"][frame]},
        "force": stored["wrench"][max(frame - 2, 0) : frame + 1],
        "depth": stored["observation.top_depth"][max(frame - 1, 0) : frame + 1, ..., 0] * 0.00025,
        "goal": stored["observation.top"][-1],
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depth")
    write_rlds(folder / "arm", [recorded(episode) for episode in range(len(LENGTHS))])
    (folder / "mixture.yaml").write_text(MIXTURE)
    train(folder / "mixture.yaml", folder / "run", policy=Reader, image_size=SIZE, **SETTINGS)
    return folder / "run"


def test_a_policy_trains_validates_and_serves_on_force_depth_a_goal_and_rewards(run):
    result = validate(load_checkpoint(run, policy=Reader)).result()
    assert np.isfinite(result["Validation/L1 Loss"])
    validated = Reader.observation
    assert validated["depth"].shape == (LENGTHS[3], 2, *SIZE)
    assert 0.9 < validated["depth"].max() < 1
    assert validated["depth_mask"].all() and "reward" not in validated
    policy = Policy.load(run, policy=Reader, device="cpu")
    policy.warm_up()
    assert policy.metadata["features"]["depth"]["kind"] == "depth"
    assert policy.metadata["image_convention"] == "upright_rgb"
    for frame in (0, 1, 11):
        assert policy.infer(observation_at(3, frame))["actions"].shape == (4, 2)
        assert Reader.observation.keys() == validated.keys()
        for key, served in Reader.observation.items():
            np.testing.assert_array_equal(served[0], validated[key][frame], err_msg=key)


def test_a_client_may_send_holes_a_channel_axis_or_no_depth(run):
    policy, sent = Policy.load(run, policy=Reader, device="cpu"), observation_at(0, 5)
    policy.infer(sent)
    expected = Reader.observation["depth"]
    policy.infer(sent | {"depth": np.where(sent["depth"], sent["depth"], np.nan)[..., None]})
    np.testing.assert_array_equal(Reader.observation["depth"], expected)
    policy.infer(sent | {"depth": None})
    assert Reader.observation["depth"].shape == expected.shape
    assert not Reader.observation["depth_mask"].any()


@pytest.mark.parametrize(
    ("depth", "message"),
    [
        (np.full((48, 64), 700, np.uint16), "divide millimetres by 1000"),
        (np.full((48, 64), 700.0), "in metres"),
        (np.ones((2, 64, 3)), r"shape \(height, width\)"),
        (np.ones(64), r"shape \(height, width\)"),
        (np.ones((0, 64)), r"shape \(height, width\)"),
        (np.ones((3, 48, 64)), "3 steps"),
        ("depth.png", "array of numbers"),
    ],
)
def test_wrong_depth_is_refused(run, depth, message):
    policy = Policy.load(run, policy=Reader, device="cpu")
    with pytest.raises((ConfigError, DataError), match=message):
        policy.infer(observation_at(0, 5) | {"depth": depth})
