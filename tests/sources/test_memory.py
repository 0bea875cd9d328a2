import numpy as np
import pytest
import torch
from PIL import Image

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture, RobomixWarning
from tests.support.sources import CAMERA, episodes, write_lerobot
from tests.support.streams import fitted
from tests.support.video import numbered_png

FIELDS = {"val_split_ratio": 0.4, "n_obs_history": 2, "action_freq": 15}
ENTRY = {
    "control_mode": "joint",
    "action_index": [2, 0],
    "use_delta_joint_actions": True,
    "delta_action_state_map": {0: 1},
    "image_transforms": {"enable": True},
}


def first_batches(entry, **fields):
    mixture, bundle = fitted([entry], **fields)
    options = {"batch_size": 16, "image_size": (20, 20)}
    stream = robomix.Stream(mixture, bundle, seed=3, **options)
    held_out = list(robomix.Stream.validation(mixture, bundle, **options))
    return [next(stream), *held_out], stream.state_dict(), bundle.fingerprint, mixture.plan()


def test_it_gives_the_very_batches_of_a_folder_of_that_name(tmp_path):
    root = write_lerobot(tmp_path / "a", episodes(), robot_type="arm")
    source = MemorySource(episodes(), fps=10, robot_type="arm")
    np.testing.assert_equal(
        first_batches({"source": source, "name": "a"} | ENTRY, **FIELDS),
        first_batches({"root": root} | ENTRY, **FIELDS),
    )


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("action", torch.from_numpy),
        ("action", lambda values: values[:, :, None]),
        ("action", list),
        ("task", None),
        (CAMERA, lambda images: torch.from_numpy(images).permute(0, 3, 1, 2) / 255),
        (CAMERA, lambda images: [Image.fromarray(image) for image in images]),
    ],
)
def test_other_forms_of_a_column_give_the_same_batches(column, change):
    given = episodes()
    for episode in given:
        per_frame = [episode["task"]] * len(episode["action"])
        episode[column] = change(episode[column]) if change else per_frame
    np.testing.assert_equal(
        first_batches({"source": MemorySource(given, 10), "name": "a"}),
        first_batches({"source": MemorySource(episodes(), 10), "name": "a"}),
    )


def test_cameras_are_told_by_their_axes_or_their_name():
    episode = {
        "action": np.zeros(2),
        "wrist": np.zeros((2, 8, 8, 3), np.uint8),
        "observation.image": [numbered_png(0)] * 2,
        "pose": np.zeros((2, 4, 4)),
        "task": "lift",
    }
    info = MemorySource([episode], 10).info
    assert (list(info.cameras), info.columns["pose"].width) == (["wrist", "observation.image"], 16)


def test_changing_the_arrays_afterwards_changes_nothing():
    actions = np.ones((3, 1))
    source = MemorySource([{"action": actions, "task": "lift"}], 10)
    actions[:] = 5
    assert (Mixture.open({"datasets": [source]}).chunks("MemorySource", 0)[0] == 1).all()


def test_one_source_in_two_entries_is_split_as_one_dataset():
    source = MemorySource(episodes(), 10)
    entries = [{"source": source, "name": name} for name in "ab"]
    for seed in range(10):
        a, b = Mixture.open({"datasets": entries}, seed=seed).plan()["datasets"]
        assert a["val_episodes"] == b["val_episodes"] != []


def test_episodes_without_a_task_are_warned_about():
    entry = {"source": MemorySource([{"action": [1]}], 10), "name": "a"}
    with pytest.warns(RobomixWarning, match="a: episode 0: the prompt is blank"):
        Mixture.open({"datasets": [entry]}).load()


GOOD = {"action": np.zeros((3, 2)), "task": "lift"}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"action": np.zeros((3, 2))}, "only one of episodes 0 and 1 has task"),
        (GOOD | {"action": np.zeros((3, 4))}, "episode 1: action is 4 wide"),
        (GOOD | {"action": np.zeros((0, 2))}, "episode 1 needs .* action has 0"),
        (GOOD | {"action": [[1, 2], [3]]}, "episode 1: action is not an array"),
        (GOOD | {"action": [None] * 3}, "episode 1: action holds object"),
        (GOOD | {"action": 1.0}, "episode 1: action is a single value"),
        (GOOD | {"task": ["lift"] * 2}, "action has 3, task has 2"),
    ],
)
def test_a_malformed_episode_is_named(second, message):
    with pytest.raises(DataError, match=message):
        MemorySource([GOOD, second], 10)


@pytest.mark.parametrize("arguments", [([], 10), (GOOD, 10), ([GOOD], 0), ([GOOD], "10"), (3, 10)])
def test_a_wrong_call_is_refused(arguments):
    with pytest.raises(ConfigError):
        MemorySource(*arguments)


@pytest.mark.parametrize("entry", [{"source": "data/arm"}, {"source": [GOOD]}])
def test_a_source_that_is_none_says_what_one_is(entry):
    with pytest.raises(ConfigError, match="source takes a class"):
        Mixture.open({"datasets": [entry]})


def test_a_source_beside_a_root_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="names other data too"):
        Mixture.open({"datasets": [{"source": MemorySource([GOOD], 10), "root": tmp_path}]})
