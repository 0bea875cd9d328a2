import math
from fractions import Fraction

import numpy as np
import pytest

from robomix import ConfigError, Mixture
from tests.support.datasets import make_dataset


def open_one(root, chunk_size, entry=None, **fields):
    config = {"datasets": [{"name": "A", "root": root, **(entry or {})}], **fields}
    return Mixture.open(config, chunk_size)


def plain_chunk(actions, frame, size, frames_per_step, strategy):
    steps, is_pad = [], []
    for step in range(size):
        position = frame + step * frames_per_step
        is_pad.append(position >= len(actions))
        position = min(position, len(actions) - 1)
        if strategy == "nearest":
            steps.append(actions[round(position)])
        else:
            low, high, share = math.floor(position), math.ceil(position), float(position % 1)
            steps.append((1 - share) * actions[low] + share * actions[high])
    return steps, is_pad


def test_chunks_keep_the_native_rate_and_never_read_the_next_episode(tmp_path):
    root = make_dataset(tmp_path, [np.arange(5.0), np.arange(100.0, 109)], fps=10)
    actions, is_pad = open_one(root, 8).chunks("A", episode=0)
    assert actions.shape == (5, 8, 1)
    assert actions[1, :, 0].tolist() == [1, 2, 3, 4, 4, 4, 4, 4]
    assert is_pad[1].tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize("strategy", ["nearest", "linear"])
@pytest.mark.parametrize("freq", [4, 10, 20, 30])
def test_resampled_chunks_equal_the_plain_version(tmp_path, strategy, freq):
    episodes = [np.random.default_rng(n).normal(size=(n, 2)) for n in (7, 12)]
    root = make_dataset(tmp_path, episodes, fps=10)
    mixture = open_one(root, 9, action_freq=freq, vector_resample_strategy=strategy)
    actions, is_pad = mixture.chunks("A", 1)
    plain = [
        plain_chunk(episodes[1], frame, 9, Fraction(10, freq), strategy) for frame in range(12)
    ]
    np.testing.assert_allclose(actions, [steps for steps, _ in plain], atol=1e-12)
    assert is_pad.tolist() == [mask for _, mask in plain]


def test_selected_episodes_give_the_same_chunks_as_in_the_full_dataset(tmp_path):
    root = make_dataset(tmp_path, lengths=[7, 4, 9, 3, 6], fps=10)
    full = open_one(root, 5, action_freq=20)
    some = open_one(root, 5, {"episodes": [4, 1, 2], "excluded_episodes": [2]}, action_freq=20)
    for episode in (1, 4):
        np.testing.assert_equal(some.chunks("A", episode), full.chunks("A", episode))
    with pytest.raises(ConfigError, match=r"A has no episode 2 selected\. It has 1, 4"):
        some.chunks("A", 2)


def test_delta_maps_stored_dimensions_through_the_selection(tmp_path):
    actions = np.arange(12.0).reshape(4, 3)
    states = 100 * np.arange(8.0).reshape(4, 2)
    entry = {
        "action_index": [2, 0],
        "state_index": [1],
        "use_delta_joint_actions": True,
        "delta_action_state_map": {"0": 1},
    }
    mixture = open_one(make_dataset(tmp_path, [actions], states=[states]), 2, entry)
    chunk = mixture.chunks("A", 0)[0][1]
    assert chunk.tolist() == [[5, 3 - 300], [8, 6 - 300]]
    [entry] = mixture.robots
    restored = entry.pipeline.inverse(entry.samples([1]))
    assert restored.actions.tolist() == [[[3, 5], [6, 8]]]


def test_history_ends_now_and_is_masked_before_the_episode(tmp_path):
    frames = [np.arange(4.0), np.arange(10.0, 16)]
    root = make_dataset(tmp_path, frames, states=frames, fps=10)
    samples = open_one(root, 2, n_obs_history=3, action_freq=5).robots[0].samples([4 + 3])
    assert samples.state[0, :, 0].tolist() == [10, 11, 13]
    assert samples.history_is_pad.tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"action_index": [3]}, "action_index asks for dimension 3, but action has 3"),
        ({"episodes": [9]}, "there is no episode 9; the dataset has 5 episodes.* 0 to 4"),
        ({"use_delta_joint_actions": True, "delta_action_state_map": {0: 5}}, "state dimension 5"),
    ],
)
def test_a_choice_that_the_dataset_lacks_is_named(tmp_path, entry, message):
    with pytest.raises(ConfigError, match=f"^A: .*{message}"):
        open_one(make_dataset(tmp_path), 4, entry)
