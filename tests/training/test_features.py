"""Features by the mixture file alone: from a dataset's folder to a policy that is served."""

import numpy as np
import pytest
import torch

from robomix import ConfigError, DataError, Mixture, Policy, RobomixWarning, Stream, compare
from robomix.policy import masked_l1
from robomix.training import load_checkpoint, train, validate
from tests.support.features import LENGTHS, SIZE, TOP, image_number, numbered_entry, wrench
from tests.support.runs import tiny_run
from tests.support.video import numbered_frame

FEATURES = {
    "state": {"offsets": [-4, -2, 0, 3]},
    "images": {"offsets": [-3, 0]},
    "force": {"column": "wrench", "offsets": [-2, -1, 0], "normalize": "quantile"},
    "goal": {"camera": "top", "offsets": ["last"]},
    "reward": {"offsets": {"from": 0, "to": 3}, "input": False},
}
SETTINGS = {"steps": 2, "batch_size": 16, "chunk_size": 4, "workers": 0, "device": "cpu"}


class Reader(torch.nn.Module):
    """Acts on all of its inputs, learns the other features, and keeps what it last acted on."""

    observation = None

    def __init__(self, request):
        super().__init__()
        self.inputs = [feature.name for feature in request.features.inputs]
        self.targets = [feature.name for feature in request.features.named if not feature.input]
        self.shape = request.bundle.chunk_size, request.bundle.action_dim
        self.layer = torch.nn.Linear(len(self.inputs), self.shape[0] * self.shape[1])

    def forward(self, batch):
        chunks = self._chunks(batch)
        l1 = masked_l1(chunks, batch)
        errors = [(batch[name].flatten(1).mean(1) - chunks[:, 0, 0]) ** 2 for name in self.targets]
        return {"Loss": l1 + sum(errors), "L1 Loss": l1}

    def sample_actions(self, observation, generator):
        Reader.observation = observation
        return self._chunks(observation)

    def _chunks(self, batch):
        means = [batch[name].float().flatten(1).mean(1) for name in self.inputs]
        return self.layer(torch.stack(means, dim=1)).unflatten(1, self.shape)


def mixture_with(**fields):
    return {"datasets": [numbered_entry(cameras=[TOP], val_episodes=[3])], **fields}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features") / "run"
    train(mixture_with(features=FEATURES), folder, policy=Reader, image_size=SIZE, **SETTINGS)
    return folder


def observation_at(episode, frame):
    """What a robot has at that frame. Early in the episode, it has fewer steps."""

    def frames(name):
        offsets = np.array([offset for offset in FEATURES[name]["offsets"] if offset <= 0])
        return frame + offsets[frame + offsets >= 0]

    def image(frame):
        return numbered_frame(image_number(TOP, episode, frame), SIZE)

    return {
        "prompt": "lift",
        "state": [[episode, step] for step in frames("state")],
        "images": {"top": [image(step) for step in frames("images")]},
        "force": wrench(episode, frames("force")),
        "goal": image(LENGTHS[episode] - 1),
    }


def test_validation_and_serving_give_the_policy_the_same_inputs(run):
    mixture = mixture_with(features=FEATURES)
    checkpoint = load_checkpoint(run, policy=Reader)
    assert np.isfinite(validate(checkpoint, mixture=mixture).result()["Validation/L1 Loss"])
    validated = Reader.observation
    assert {"force", "force_is_pad", "goal", "goal_mask"} <= validated.keys()
    assert not {"reward", "reward_mask", "actions"} & validated.keys()
    policy = Policy.load(run, policy=Reader, device="cpu")
    policy.warm_up()
    for frame in (0, 4, 11):
        assert policy.infer(observation_at(3, frame))["actions"].shape == (4, 2)
        assert Reader.observation.keys() == validated.keys()
        for key, served in Reader.observation.items():
            np.testing.assert_array_equal(served[0], validated[key][frame], err_msg=key)


def test_training_has_the_future_state_and_inference_does_not(run):
    checkpoint = load_checkpoint(run, policy=Reader)
    mixture = Mixture.open(mixture_with(features=FEATURES), chunk_size=4)
    [batch] = Stream.validation(mixture, checkpoint.bundle, image_size=SIZE)
    assert batch["state"][0, 3, 1] > batch["state"][0, 2, 1]
    validate(checkpoint, mixture=mixture)
    state, is_pad = Reader.observation["state"], Reader.observation["state_is_pad"]
    assert torch.equal(state[:, 3], state[:, 2])
    assert is_pad[:, 3].all()


def test_a_client_may_send_every_step_or_mark_the_padding(run):
    policy = Policy.load(run, policy=Reader, device="cpu")
    assert policy.metadata["features"]["state"]["offsets"] == [-4, -2, 0]
    assert policy.metadata["features"].keys() == {"state", "images", "force", "goal"}
    policy.infer(sent := observation_at(0, 8))
    wanted = Reader.observation["state"]
    policy.infer(sent | {"state": [[0, frame] for frame in range(4, 9)]})
    assert torch.equal(Reader.observation["state"], wanted)
    policy.infer(sent | {"state_is_pad": [True, False, False], "goal": None})
    assert Reader.observation["state_is_pad"].tolist() == [[True, False, False, True]]
    assert not Reader.observation["goal_mask"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"force": ...}, r"takes 'force'.*shape \(3, 2\)"),
        ({"goal": ...}, "takes 'goal'"),
        ({"force": [1, 2]}, r"Send \(3, 2\)"),
        ({"force": np.zeros((3, 5))}, r"Send \(3, 2\)"),
        ({"force": np.zeros((4, 2))}, r"4 steps, but .* \[-2, -1, 0\]"),
        ({"force": np.full((3, 2), np.nan)}, "force has NaN"),
        ({"force_is_pad": [True]}, "one flag for each step"),
        ({"state": np.zeros((4, 2))}, r"4 steps, but .* \[-4, -2, 0\]"),
        ({"goal": "goal.png"}, "goal must be an array of numbers"),
    ],
)
def test_a_wrong_feature_is_refused_by_name(run, change, message):
    sent = {
        key: value for key, value in (observation_at(0, 8) | change).items() if value is not ...
    }
    with pytest.raises((ConfigError, DataError), match=message):
        Policy.load(run, policy=Reader, device="cpu").infer(sent)


def test_validating_on_other_offsets_is_refused(run):
    other = mixture_with(features=FEATURES | {"goal": {"camera": "top"}})
    with pytest.raises(ConfigError, match=r"trained with goal at the offsets \['last'\]"):
        validate(load_checkpoint(run, policy=Reader), mixture=other)


def test_an_extra_column_is_needed_only_by_a_policy_that_reads_it(tmp_path):
    mixture = {"datasets": [numbered_entry(extra_columns={"force": "wrench"}, val_episodes=[3])]}
    sent = {"state": [0, 0], "prompt": "lift"}
    assert Policy.load(tiny_run(mixture, tmp_path / "built-in")).infer(sent)["actions"].any()
    train(mixture, tmp_path / "reader", policy=Reader, **SETTINGS)
    policy = Policy.load(tmp_path / "reader", policy=Reader, device="cpu")
    policy.infer(sent | {"force": [3, 4]})
    assert Reader.observation["force"].tolist() == [[3, 4]]
    with pytest.raises(ConfigError, match="takes 'force'"):
        policy.infer(sent)


def test_the_built_in_policy_is_never_shown_the_future(tmp_path):
    with pytest.raises(ConfigError, match="state has offsets in the future"):
        tiny_run(mixture_with(features=FEATURES), tmp_path / "refused", image_size=SIZE)
    features = FEATURES | {"state": {"offsets": [-4, -2, 0]}, "actions": {"offsets": [-1, 0, 1, 2]}}
    with pytest.warns(RobomixWarning, match="does not read force"):
        run = tiny_run(
            mixture_with(features=features), tmp_path / "run", image_size=SIZE, chunk_size=4
        )
    assert Policy.load(run).infer(observation_at(0, 5))["actions"].shape == (3, 2)


def test_a_target_cannot_become_an_input_of_a_trained_policy(run):
    other = mixture_with(features=FEATURES | {"reward": FEATURES["reward"] | {"input": True}})
    with pytest.raises(ConfigError, match="reward is now an input"):
        validate(load_checkpoint(run, policy=Reader), mixture=other)
    with pytest.raises(ConfigError, match="reward is now an input"):
        train(other, run, policy=Reader, resume=True, steps=3)


def test_a_fine_tune_refuses_a_feature_that_is_newly_normalized(run, tmp_path):
    reward = FEATURES["reward"] | {"normalize": "min_max"}
    other = mixture_with(features=FEATURES | {"reward": reward})
    with pytest.raises(ConfigError, match="normalization of reward is min_max, but was none"):
        train(other, tmp_path / "tuned", policy=Reader, init=run, **SETTINGS)


def test_chunks_that_start_at_other_offsets_are_not_compared(tmp_path):
    runs = [
        tiny_run(
            mixture_with(features={"actions": {"offsets": {"from": first, "to": first + 3}}}),
            tmp_path / f"from{first}",
            chunk_size=4,
            images=False,
        )
        for first in (0, -2)
    ]
    compared = compare(runs)["runs"][1]
    assert not compared["validation"]
    assert not compared["joints"]


def test_the_metadata_gives_the_image_size_where_only_a_feature_has_images(tmp_path):
    mixture = mixture_with(features={"goal": FEATURES["goal"]})
    mixture["datasets"][0]["cameras"] = []
    train(mixture, tmp_path / "run", policy=Reader, image_size=SIZE, **SETTINGS)
    policy = Policy.load(tmp_path / "run", policy=Reader, device="cpu")
    assert policy.metadata["image_size"] == list(SIZE)
